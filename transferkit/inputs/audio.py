"""From a file or an array to mono sound, which is never held whole if it is long."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xxhash

from transferkit.errors import UnreadableError
from transferkit.inputs import sound_files

MOST_SECONDS = 86_400
RATES = range(100, 768_001)
BLOCK = 2**19
"""Samples read at once. A clip of no more stays in memory."""
# Hand-made tables round their times.
SLACK_SECONDS = 0.5
MOST_CHANNELS = 8
"""Of an array. One with more is a batch."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """A part of a recording, in seconds."""

    path: str
    start: float
    end: float | None


class Clip:
    """Sound that has been read to its end once, and so is known to be whole."""

    def __init__(self, source: np.ndarray | str | bytes, rate: int, length: int, first: int = 0) -> None:
        self.source, self.rate, self.length, self.first = source, rate, length, first
        digest, count = xxhash.xxh3_128(str(rate).encode()), 0
        for block in self.blocks(BLOCK):
            if not np.isfinite(block).all():
                raise UnreadableError("it holds NaN or infinite samples")
            digest.update(block.data)
            _check_length(count := count + len(block), rate)
        if not count:
            raise UnreadableError("it holds no sound")
        self.length, self.digest = count, digest.hexdigest()
        if count == len(block):
            self.source = block

    @property
    def seconds(self) -> float:
        return self.length / self.rate

    @property
    def nbytes(self) -> int:
        return getattr(self.source, "nbytes", 0)

    def blocks(self, length: int) -> Iterator[np.ndarray]:
        """Consecutive runs of `length` samples; the last may be shorter."""
        if isinstance(self.source, np.ndarray):
            yield from (self.source[start : start + length] for start in range(0, self.length, length))
        else:
            yield from map(_mixed_down, sound_files.blocks(self.source, self.first, self.length, length))

    def whole(self) -> np.ndarray:
        return np.concatenate(list(self.blocks(BLOCK)))


def decode(source: Any, rate: int | None = None) -> Clip:
    """From a path, a `Stretch`, encoded bytes, (samples, rate), or samples at `rate`."""
    if isinstance(source, Clip):
        return source
    if not isinstance(source, str | bytes | Stretch):
        return _from_array(*(as_pair(source) or (source, rate)))
    file, start, end = (source.path, source.start, source.end) if isinstance(source, Stretch) else (source, 0, None)
    try:
        rate, length = sound_files.rate_and_length(file)
    except sound_files.WideSamplesError:
        from scipy.io import wavfile

        try:
            rate, samples = wavfile.read(io.BytesIO(file) if isinstance(file, bytes) else file)
        except Exception as error:  # SciPy raises many types on damaged files.
            raise UnreadableError(f"a damaged WAV file ({error})") from None
        first, length = _bounds(start, end, rate, len(samples))
        return _from_array(samples[first : first + length] / 2.0**63, rate, channels_last=True)
    first, length = _bounds(start, end, rate, length)
    return Clip(file, rate, length, first)


def as_pair(source: Any) -> tuple[Any, int] | None:
    """The samples and their rate, as soundfile, torchaudio, SciPy or a Hugging Face data set gives them."""
    if isinstance(source, Mapping) and source.keys() >= {"array", "sampling_rate"}:
        return source["array"], int(source["sampling_rate"])
    if isinstance(source, tuple | list) and len(source) == 2:
        for samples, rate in (source, source[::-1]):
            if isinstance(rate, Real) and (isinstance(samples, list) or len(getattr(samples, "shape", ()))):
                return samples, int(float(rate))
    return None


def _bounds(start: float, end: float | None, rate: int, length: int) -> tuple[int, int]:
    """The first sample, and how many there are."""
    if rate not in RATES:
        raise UnreadableError(f"its rate of {rate:,} Hz is outside the limits of {RATES[0]} to {RATES[-1]:,}")
    if (start and start * rate >= length) or (end or 0) > length / rate + SLACK_SECONDS:
        raise UnreadableError(f"start and end are in seconds, and the recording has only {length / rate:.2f}")
    first, last = round(start * rate), length if end is None else min(round(end * rate), length)
    if last != sound_files.UNKNOWN_LENGTH:
        _check_length(last - first, rate)
    return first, last - first


def _check_length(samples: int, rate: int) -> None:
    if samples > MOST_SECONDS * rate:
        raise UnreadableError(f"longer than the limit of {MOST_SECONDS:,} seconds")


def _from_array(samples: Any, rate: int | None, channels_last: bool = False) -> Clip:
    samples = np.asarray(samples.detach().cpu() if hasattr(samples, "detach") else samples)
    if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2):
        raise UnreadableError(f"an array of {samples.dtype} with shape {samples.shape} is not sound")
    if rate is None:
        raise UnreadableError("an array has no rate; give sample_rate, or pairs of (samples, rate)")
    if samples.dtype.kind != "f":
        # Samples of 16 bits are often held in wider integers, in which they would be next to silence.
        narrow = samples.itemsize > 2 and np.abs(samples).max(initial=0) <= 2**15
        half = 2.0**15 if narrow else 2.0 ** (8 * min(samples.itemsize, 4) - 1)
        samples = samples / half - (samples.dtype.kind == "u")
    if samples.ndim == 2 and min(samples.shape) > MOST_CHANNELS and not channels_last:
        raise UnreadableError(f"an array of shape {samples.shape} is not one clip; give each row with its rate")
    if samples.ndim == 2:
        samples = _mixed_down(samples if channels_last or len(samples) >= samples.shape[1] else samples.T)
    return Clip(np.ascontiguousarray(samples, np.float32), rate, _bounds(0, None, rate, len(samples))[1])


def _mixed_down(samples: np.ndarray) -> np.ndarray:
    """einsum is several times as fast as a mean along the short axis."""
    channels = samples.shape[1]
    return samples.ravel() if channels == 1 else np.einsum("sc->s", samples) / np.float32(channels)
