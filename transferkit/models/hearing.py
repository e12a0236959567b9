"""What all backbones for sound share: how a clip is divided, and a summary of its spectrum."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchaudio import transforms

from transferkit.errors import TransferkitError, UnreadableError
from transferkit.inputs import audio
from transferkit.inputs.audio import Clip
from transferkit.inputs.windows import FRAMES_PER_SECOND, SPECTRUM_BANDS, OfSound, spectrum_summary
from transferkit.models.windowed import Group, WindowedBackbone, in_groups, pool

SPECTRUM_SECONDS = 10
SPECTRUM_LAGS = (1, 4, 16)
"""In steps of 10 ms. How much a band changes over each tells a hum from a rattle from a tick."""


class Hearing(WindowedBackbone):
    poolings = ("mean", "mean+max", "mean+spectrum")
    beside_name, beside_width = "spectrum", SPECTRUM_BANDS * (3 + len(SPECTRUM_LAGS))
    trailing_frames = 0
    """Of silence, after every window that has room for them."""
    frames_per_example = 10.0 * FRAMES_PER_SECOND

    @property
    def rate(self) -> int:
        """The network's own."""
        return int(self.architecture.preprocessing.get("sampling_rate") or self.architecture.rate or 0)

    @property
    def limits(self) -> tuple[float, float]:
        """The seconds in the shortest window, once padded, and in the longest."""
        raise NotImplementedError

    def examples(self, batch: Any) -> Sequence[Clip]:
        try:
            return [audio.decode(each, self.rate) if not isinstance(each, str) else _refuse() for each in batch]
        except (UnreadableError, TypeError) as error:
            raise TransferkitError(
                f"{self.name} takes a batch of clips, each (samples, rate) or samples at {self.rate:,} Hz: {error}."
            ) from None

    @property
    def division(self) -> OfSound:
        return OfSound(self.rate, *self.limits, self.trailing_frames)

    @property
    def spectrum_division(self) -> OfSound:
        return OfSound(int(self.architecture.rate or self.rate), 0, SPECTRUM_SECONDS)

    def levels(self, group: Group) -> torch.Tensor:
        division, most = self.spectrum_division, max(SPECTRUM_LAGS)
        level = mel_power(group.values(division), division.rate, SPECTRUM_BANDS, 0.01).clamp(min=1e-8).log10()
        earlier = torch.cat([level[..., :1].expand(-1, -1, most), level], 2)
        changes = [(level - earlier[..., most - lag : -lag]).abs() for lag in SPECTRUM_LAGS]
        return torch.cat([level, level.square(), *changes], 1).transpose(1, 2)

    def beside(self, examples: Sequence[Clip]) -> torch.Tensor:
        """Each band's level, its peak, its spread and how fast it changes: what networks are built to ignore."""
        with torch.no_grad():
            groups = in_groups(self.spectrum_division.divide(examples), self.device)
            return spectrum_summary(pool(groups, len(examples), lambda group: [self.levels(group)])[0], torch)

    def expect(self, extents: np.ndarray) -> None:
        self.frames_per_example = FRAMES_PER_SECOND * float(np.maximum(extents, self.limits[0]).mean())

    def probe(self, count: int) -> list[Clip]:
        samples = np.arange(count * self.rate // 2, dtype=np.int64) ** 2 % 251 / 500 - 0.25
        return [audio.decode(each, self.rate) for each in np.array_split(samples, count)]


def mel_power(samples: torch.Tensor, rate: int, bands: int, hop: float) -> torch.Tensor:
    """With shape (windows, bands, moments), on a scale that does not depend on the rate."""
    with torch.autocast(samples.device.type, enabled=False):
        return _mel(rate, bands, hop, samples.device)(samples)[..., :-1]


def _refuse() -> Clip:
    raise UnreadableError("a text is not sound")


@functools.lru_cache(maxsize=16)
def _mel(rate: int, bands: int, hop: float, device: torch.device) -> transforms.MelSpectrogram:
    window = max(round(0.046 * rate), 4)
    points = 2 ** math.ceil(math.log2(max(window, 4 * bands)))
    with torch.inference_mode(False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "At least one mel filterbank")  # The lowest, at a large size.
        made = transforms.MelSpectrogram(
            rate, points, window, max(round(hop * rate), 1), n_mels=bands, normalized=True, pad_mode="constant"
        )
    made.mel_scale.fb *= 1_024 / points
    return made.to(device)
