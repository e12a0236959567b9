"""The pixels of a list of examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from transferkit.data import reduced
from transferkit.data.contents import Contents
from transferkit.data.examples import Example
from transferkit.data.memory import Draw, as_item
from transferkit.errors import TransferkitError, UnreadableError
from transferkit.inputs import image
from transferkit.inputs.ground import Ground, light_share
from transferkit.inputs.kinds import IMAGE


class Pictures(Contents):
    kind = IMAGE
    keeps_reduced = False
    """Whether large files go through the cache, as suits those that train and are read again and again."""

    def __init__(self, examples: Sequence[Example], **options: Any) -> None:
        super().__init__(examples, **options)
        self._light: dict[int, float] = {}
        draws = [example.item for example in examples if isinstance(example.item, Draw)]
        self.prepared = bool(draws) and _is_prepared(draws[0]())
        if self.prepared and len(draws) < len(examples):
            raise TransferkitError("Tensors from your own Dataset cannot be mixed with files, which are prepared here.")
        if self.prepared and self.step:
            raise TransferkitError("Tensors from your own Dataset are used as they come. Move preprocess into it.")

    def is_light(self, size: int) -> bool:
        return size <= image.REDUCED_SIDE

    def learn_ground(self, train: np.ndarray, classes: np.ndarray) -> None:
        """After `check`."""
        if self.prepared or self.varies:
            return
        self.ground = Ground.of(np.array([self._light[row] for row in train.tolist()]), classes)
        for row in [row for row, light in self._light.items() if self.ground and self.ground.is_reversed(light)]:
            self.keys[row] = self._describe(row, self.decoded(row))[0]
        self.report_reversed()

    def content(self, row: int, size: int) -> str:
        """Past the reduced size, the key cannot tell."""
        if size <= image.REDUCED_SIDE or self.prepared:
            return self.keys[row]
        item = self.examples[row].item
        if isinstance(item, str) and not self.step:
            return self.keys[row] + xxhash.xxh3_128_hexdigest(Path(item).read_bytes())
        return self.keys[row] + xxhash.xxh3_128_hexdigest(self._decode(row, size).tobytes())

    def try_load(self, rows: Sequence[int], size: int) -> list[Any]:
        """Bytes of shape (size, size, 3), or a prepared tensor as it came."""

        def load(row: int) -> np.ndarray:
            pixels = self._kept.get(row) if self.prepared or size <= image.REDUCED_SIDE else None
            pixels = self._decode(row, size) if pixels is None else pixels
            return pixels if self.prepared else image.resize(self._on_ground(row, pixels), size)

        return self._each(load, rows)

    def stack(self, loaded: Sequence[Any]) -> np.ndarray:
        """With channels first."""
        if len(shapes := {pixels.shape for pixels in loaded}) > 1:
            raise TransferkitError(
                f"Your Dataset gives tensors of shapes {sorted(shapes)[:2]}. Resize them to one shape."
            )
        batch = np.stack(loaded)
        return batch.transpose(0, 3, 1, 2) if batch.dtype == np.uint8 else batch

    def _on_ground(self, row: int, pixels: np.ndarray) -> np.ndarray:
        """Prediction has no `check`, so an inversion is recorded wherever it is made."""
        if self.ground and self.ground.is_reversed(self._light[row] if row in self._light else light_share(pixels)):
            self.reversed.add(row)
            return 255 - pixels
        return pixels

    def _decode(self, row: int, size: int = image.REDUCED_SIDE) -> np.ndarray:
        item = self._item(row)
        if self.step:
            # At full size, since a crop needs the detail that reducing would lose.
            whole = Image.fromarray(image.decode(item, None))
            return self._stepped(row, lambda result: image.decode(as_item(result), size), whole)
        if self.keeps_reduced and isinstance(item, str) and size <= image.REDUCED_SIDE:
            return reduced.decode(item)
        if not self.prepared:
            return image.decode(item, size)
        if not (_is_prepared(item) and item.ndim in (2, 3) and np.isfinite(item).all()):
            raise UnreadableError("not a tensor of finite numbers with shape (channels, height, width)")
        if item.ndim == 3 and item.shape[0] not in (1, 3):
            item = item.transpose(2, 0, 1)
        return item.reshape(-1, *item.shape[-2:]).astype(np.float32)

    def _describe(self, row: int, decoded: np.ndarray) -> tuple[str, float, int]:
        if not self.prepared:
            self._light[row] = light_share(decoded)
            decoded = self._on_ground(row, decoded)  # So that an inverted copy is known for one.
        digest = xxhash.xxh3_128_hexdigest(str(decoded.shape).encode() + decoded.tobytes())
        return digest, max(decoded.shape), decoded.nbytes


def _is_prepared(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "f"
