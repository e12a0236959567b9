"""The pixels of a list of examples, decoded in threads and kept while they fit in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash

from transferkit.data.examples import Example
from transferkit.data.memory import Draw
from transferkit.errors import TransferkitError
from transferkit.inputs import image
from transferkit.inputs.image import UnreadableError
from transferkit.progress import track

MOST_KEPT_BYTES = 800_000_000
THREADS = min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

Result = TypeVar("Result")


class Pictures:
    def __init__(self, examples: Sequence[Example], *, deterministic: bool = False) -> None:
        self.items = [example.item for example in examples]
        self.ids = [example.id for example in examples]
        draws = [item for item in self.items if isinstance(item, Draw)]
        # A user's Dataset may not be safe in threads, and its random draws would come in no fixed order.
        self.threaded = not draws
        self.repeatable = deterministic or not draws
        """Whether an example gives the same picture every time, so that its features may be cached."""
        self.prepared = bool(draws) and _is_prepared(draws[0]())
        """Whether the pictures are a user's own tensors, to be used as they come."""
        if self.prepared and len(draws) < len(self.items):
            raise TransferkitError("Tensors from your own Dataset cannot be mixed with files, which are prepared here.")
        self.varies = False
        """After `check`, whether a Dataset was seen to draw at random."""
        self.keys: list[str] = []
        """After `check`, a digest of each picture's pixels."""
        self.sides: list[int] = []
        """After `check`, each picture's longer side, once reduced."""
        self._kept: dict[int, np.ndarray] = {}

    def check(self) -> dict[int, str]:
        """Decode everything once. Return the cause for each row that cannot be read."""
        failures, kept_bytes = {}, 0
        self.keys, self.sides = [""] * len(self.items), [0] * len(self.items)
        with track("Reading pictures", len(self.items)) as advance:
            for start in range(0, len(self.items), 256):
                rows = range(start, min(start + 256, len(self.items)))
                for row, pixels in zip(rows, self._each(self._decode, rows), strict=True):
                    if isinstance(pixels, UnreadableError):
                        failures[row] = str(pixels)
                        continue
                    self.keys[row] = _digest(pixels)
                    self.sides[row] = max(pixels.shape)
                    if self.repeatable and kept_bytes < MOST_KEPT_BYTES:
                        self._kept[row] = pixels
                        kept_bytes += pixels.nbytes
                advance(len(rows))
        if not self.repeatable:
            rows = range(0, len(self.items), max(1, len(self.items) // 32))
            again = zip(rows, self._each(self._decode, rows), strict=True)
            self.varies = any(isinstance(new, np.ndarray) and _digest(new) != self.keys[row] for row, new in again)
        return failures

    def content(self, row: int, size: int) -> str:
        """A name for all that an input of `size` shows of the picture. Past the reduced size, the key cannot tell."""
        if size <= image.REDUCED_SIDE or self.prepared:
            return self.keys[row]
        item = self.items[row]
        if isinstance(item, str):
            return xxhash.xxh3_128_hexdigest(Path(item).read_bytes())
        return xxhash.xxh3_128_hexdigest(self._decode(row, size).tobytes())

    def try_load(self, rows: Sequence[int], size: int) -> list[np.ndarray | UnreadableError]:
        """Bytes of shape (size, size, 3), or a prepared tensor as it came."""

        def load(row: int) -> np.ndarray:
            pixels = self._kept.get(row) if self.prepared or size <= image.REDUCED_SIDE else None
            pixels = self._decode(row, size) if pixels is None else pixels
            return pixels if self.prepared else image.resize(pixels, size)

        # Threads cost more than they save on thumbnails that are already decoded.
        small = size <= 64 and all(row in self._kept and self.sides[row] <= 64 for row in rows)
        return self._each(load, rows, threaded=not small)

    def load(self, rows: Sequence[int], size: int) -> np.ndarray:
        loaded = self.try_load(rows, size)
        for row, pixels in zip(rows, loaded, strict=True):
            if isinstance(pixels, UnreadableError):
                raise TransferkitError(f"{self.ids[row]} could be read at the start, and now cannot: {pixels}.")
        return stack(loaded)

    def ahead(self, make: Callable[[Any], Result], parts: Iterable[Any]) -> Iterator[Result]:
        """`map`, with the next result being made while this one is in use."""
        if not self.threaded:
            yield from map(make, parts)
            return
        with ThreadPoolExecutor(1) as pool:
            waiting = None
            for part in parts:
                ready, waiting = waiting, pool.submit(make, part)
                if ready:
                    yield ready.result()
            if waiting:
                yield waiting.result()

    def _decode(self, row: int, size: int = image.REDUCED_SIDE) -> np.ndarray:
        item = self.items[row]
        item = item() if isinstance(item, Draw) else item
        if item is None:
            raise UnreadableError("the row has no path")
        if not self.prepared:
            return image.decode(item, size)
        if not (_is_prepared(item) and item.ndim in (2, 3) and np.isfinite(item).all()):
            raise UnreadableError("not a tensor of finite numbers with shape (channels, height, width)")
        if item.ndim == 3 and item.shape[0] not in (1, 3):
            item = item.transpose(2, 0, 1)
        return item.reshape(-1, *item.shape[-2:]).astype(np.float32)

    def _each(
        self, work: Callable[[int], np.ndarray], rows: Sequence[int], threaded: bool = True
    ) -> list[np.ndarray | UnreadableError]:
        def attempt(row: int) -> np.ndarray | UnreadableError:
            try:
                return work(row)
            except UnreadableError as error:
                return error.with_traceback(None)

        if not (threaded and self.threaded) or len(rows) == 1:
            return [attempt(row) for row in rows]
        length = max(1, len(rows) // (4 * THREADS))
        parts = [rows[start : start + length] for start in range(0, len(rows), length)]
        with ThreadPoolExecutor(THREADS) as pool:
            return list(chain.from_iterable(pool.map(lambda part: [attempt(row) for row in part], parts)))


def stack(loaded: Sequence[Any]) -> np.ndarray:
    """One batch, with channels first."""
    if len(shapes := {pixels.shape for pixels in loaded}) > 1:
        raise TransferkitError(f"Your Dataset gives tensors of shapes {sorted(shapes)[:2]}. Resize them to one shape.")
    batch = np.stack(loaded)
    return batch.transpose(0, 3, 1, 2) if batch.dtype == np.uint8 else batch


def _digest(pixels: np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(str(pixels.shape).encode() + pixels.tobytes())


def _is_prepared(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "f"
