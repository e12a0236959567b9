"""Sound as square pictures of its spectrum, for an image backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from transferkit.errors import TransferkitError
from transferkit.inputs.windows import FRAMES_PER_SECOND
from transferkit.models.architecture import Architecture
from transferkit.models.backbone import Cut, Place, sharing
from transferkit.models.hearing import Hearing, mel_power
from transferkit.models.image import ImageBackbone
from transferkit.models.pooling import COLUMNS
from transferkit.models.windowed import Group

DECIBELS = 80
# A window that is quieter than this is not brightened to match the others.
QUIETEST_DECIBELS = -30


class Spectrogram(Hearing):
    """A picture has `size` bands up to half the rate, and `size` steps of 20 ms."""

    def __init__(self, image: ImageBackbone, architecture: Architecture) -> None:
        super().__init__(architecture, image.size)
        depths = [depth for depth, tap in image.taps.items() if tap.layout != "vector"]
        if not depths:
            cause = image.obstacle or "it has no feature maps"
            raise TransferkitError(f"{self.name} cannot be cut: {cause}. Use spectrogram:resnet18, say.")
        self._take(image.ending_at((max(depths), COLUMNS)), "native")

    @property
    def body(self) -> Any:  # type: ignore[override]
        return self.image.body

    @property
    def limits(self) -> tuple[float, float]:
        return self.size / FRAMES_PER_SECOND, self.size / FRAMES_PER_SECOND

    def pictures(self, group: Group) -> torch.Tensor:
        power = mel_power(group.values(self.division), self.rate, self.size, 1 / FRAMES_PER_SECOND)
        # Where the step is no whole number of samples, there is a column too many or too few.
        level = functional.pad(power, (0, self.size - power.shape[2])).clamp(min=1e-12).log10() * 10
        level = level - level.amax((1, 2), keepdim=True).clamp(min=QUIETEST_DECIBELS)
        return self.image.normalize((level.clamp(min=-DECIBELS)[:, None] / DECIBELS + 1) * 255)

    def places(self) -> list[Place]:
        taps = self.image.taps
        return [place for place in super().places() if place[0] in taps and taps[place[0]].layout != "vector"]

    def channels(self, depth: int) -> int:
        return self.image.width_at((depth, COLUMNS))

    def cost(self, depth: int | None = None) -> int:
        return round(self.image.cost(depth) * max(self.frames_per_example / self.size, 1))

    def frames_at(self, group: Group, taps: Sequence[tuple[int, bool]]) -> list[torch.Tensor]:
        return self.image.features(self.pictures(group), [(depth, COLUMNS) for depth, _ in taps])

    def ending_at(self, place: Place) -> "Spectrogram":
        short = sharing(self)
        short._take(self.image.ending_at((place[0], COLUMNS)), place[1])
        return short

    def window_cut(self, frozen: int) -> Cut:
        return _PictureCut(self, self.image.cut(frozen))

    def _take(self, image: ImageBackbone, pooling: str) -> None:
        self.image, self.layers, self.pooling = image, image.layers, pooling
        self.eval()


@dataclass(frozen=True)
class _PictureCut:
    backbone: Spectrogram
    inner: Cut

    @property
    def names(self) -> list[str]:
        return self.inner.names

    def trunk(self, group: Group) -> list[torch.Tensor]:
        return [each[:, None] for each in self.inner.trunk(self.backbone.pictures(group))]

    def tail(self, values: list[torch.Tensor]) -> torch.Tensor:
        return self.inner.tail([each[:, 0] for each in values[:-1]])
