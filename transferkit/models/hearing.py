"""What all backbones for sound share: windows of a clip, resampling, and a summary of its spectrum."""

import functools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torchaudio import transforms

from transferkit.errors import TransferkitError, UnreadableError
from transferkit.inputs import audio
from transferkit.inputs.audio import Clip
from transferkit.models.windowed import Group, Window, WindowedBackbone, in_groups, padded, pool

FRAMES_PER_SECOND = 50
SPECTRUM_BANDS = 64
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

    def windows(self, examples: Sequence[Clip]) -> Iterable[Iterable[Window]]:
        return (_windows(clip, *self.limits, self.trailing_frames) for clip in examples)

    def beside(self, examples: Sequence[Clip]) -> torch.Tensor:
        """Each band's level, its peak, its spread and how fast it changes: what networks are built to ignore."""
        rate = int(self.architecture.rate or self.rate)

        def levels(group: Group) -> list[torch.Tensor]:
            level = mel_power(waves(group, rate), rate, SPECTRUM_BANDS, 0.01).clamp(min=1e-8).log10().transpose(1, 2)
            earlier = functional.pad(level.transpose(1, 2), (max(SPECTRUM_LAGS), 0), "replicate").transpose(1, 2)
            changes = [(level - earlier[:, max(SPECTRUM_LAGS) - lag : -lag]).abs() for lag in SPECTRUM_LAGS]
            return [torch.cat([level, level.square(), *changes], 2)]

        with torch.no_grad():
            groups = in_groups((_windows(clip, 0, SPECTRUM_SECONDS) for clip in examples), self.device)
            means, peaks = pool(groups, len(examples), levels)[0].chunk(2, 1)
        level, squares, *changes = means.split(SPECTRUM_BANDS, 1)
        spread = (squares - level.square()).clamp(min=0).add(0.01).sqrt()
        # The factors make the parts vary about as much.
        return torch.cat([level, peaks[:, :SPECTRUM_BANDS], 2 * spread, *(6 * each for each in changes)], 1)

    def expect(self, extents: np.ndarray) -> None:
        self.frames_per_example = FRAMES_PER_SECOND * float(np.maximum(extents, self.limits[0]).mean())

    def probe(self, count: int) -> list[Clip]:
        samples = np.arange(count * self.rate // 2, dtype=np.int64) ** 2 % 251 / 500 - 0.25
        return [audio.decode(each, self.rate) for each in np.array_split(samples, count)]


def waves(group: Group, rate: int) -> torch.Tensor:
    """The windows at `rate`, padded with silence."""
    own_rate, frames = group.windows[0].shape
    batch = np.zeros((len(group.windows), max(len(window.values) for window in group.windows)), np.float32)
    for row, window in zip(batch, group.windows, strict=True):
        row[: len(window.values)] = window.values
    samples, length = torch.from_numpy(batch).to(group.shares.device), round(frames * rate / FRAMES_PER_SECOND)
    if own_rate != rate:
        with torch.autocast(samples.device.type, enabled=False):
            samples = _resampler(own_rate, rate, samples.device)(samples)
        # The filter rings on past a window's end, for as long as the longest of the group lets it.
        ends = torch.tensor([len(window.values) * rate // own_rate for window in group.windows], device=samples.device)
        samples = samples * (torch.arange(samples.shape[1], device=samples.device) < ends[:, None].clamp(min=1))
    return functional.pad(samples, (0, length - samples.shape[1]))


def mel_power(samples: torch.Tensor, rate: int, bands: int, hop: float) -> torch.Tensor:
    """With shape (windows, bands, moments), on a scale that does not depend on the rate."""
    with torch.autocast(samples.device.type, enabled=False):
        return _mel(rate, bands, hop, samples.device)(samples)[..., :-1]


def _windows(clip: Clip, shortest: float, longest: float, trailing: int = 0) -> Iterator[Window]:
    """Of equal length, so that the last is no scrap."""
    count = math.ceil(clip.length / int(longest * clip.rate))
    fewest, most = round(shortest * FRAMES_PER_SECOND), round(longest * FRAMES_PER_SECOND)
    for block in clip.blocks(math.ceil(clip.length / count)):
        real = len(block) / clip.rate * FRAMES_PER_SECOND
        frames = min(max(padded(math.ceil(real) + trailing, 5), fewest), most)
        yield Window(block, real / frames, frames, (clip.rate, frames))


def _refuse() -> Clip:
    raise UnreadableError("a text is not sound")


@functools.lru_cache(maxsize=16)
def _resampler(source: int, rate: int, device: torch.device) -> transforms.Resample:
    # The filter grows with the product of the two rates over their common factor: gigabytes for 44,101 Hz.
    ratio = Fraction(max(source, rate), min(source, rate)).limit_denominator(441)
    old, new = (ratio.numerator, ratio.denominator) if source > rate else (ratio.denominator, ratio.numerator)
    # The default filter leaves echoes above the old band that a logarithm makes plain.
    with torch.inference_mode(False):
        return transforms.Resample(old, new, "sinc_interp_kaiser", 32, rolloff=0.96, beta=10.0).to(device)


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
