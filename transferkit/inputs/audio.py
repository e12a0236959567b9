"""From a file or an array to mono sound, which is never held whole if it is long."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xxhash

from transferkit.errors import UnreadableError, first_line
from transferkit.inputs.kinds import open_file

MOST_SECONDS = 86_400
RATES = range(100, 768_001)
BLOCK = 2**19
"""Samples read at once. A clip of no more stays in memory."""
# Hand-made tables round their times.
SLACK_SECONDS = 0.5
_UNIMPLEMENTED_FORMAT = 18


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
            count += len(block)
        # An MP3's header counts the encoder's padding too.
        if count < 0.98 * length - 2_304:
            raise UnreadableError(f"it is cut short, at {count / rate:.1f} of {length / rate:.1f} seconds")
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
        starts = range(0, self.length, length)
        if isinstance(self.source, np.ndarray):
            yield from (self.source[start : start + length] for start in starts)
            return
        with _opened(self.source) as sound:
            sound.seek(self.first)
            for start in starts:
                if len(block := sound.read(min(length, self.length - start), "float32", always_2d=True)):
                    yield _mixed_down(block)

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
        with _opened(file) as sound:
            _check_whole(sound)
            rate, length = sound.samplerate, sound.frames
    except _WideSamplesError:
        from scipy.io import wavfile

        rate, samples = wavfile.read(io.BytesIO(file) if isinstance(file, bytes) else file)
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
            if isinstance(rate, Real) and hasattr(samples, "shape") and len(samples.shape):
                return samples, int(float(rate))
    return None


class _WideSamplesError(UnreadableError):
    """A WAV file of 64-bit integers, which SciPy writes and libsndfile does not read."""


@contextmanager
def _opened(source: str | bytes) -> Iterator[Any]:
    import soundfile

    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open_file(source) as file:
            header = file.read(128)
        with soundfile.SoundFile(io.BytesIO(source) if isinstance(source, bytes) else _native(source)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        if error.code == _UNIMPLEMENTED_FORMAT and re.search(rb"(?s)WAVE.*fmt .{18}\x40\x00", header):
            raise _WideSamplesError from None
        raise UnreadableError("not WAV, FLAC, Ogg, MP3 or AIFF sound, or damaged") from None
    except OSError as error:
        raise UnreadableError(error.strerror or first_line(error)) from None


def _native(path: str) -> str | bytes:
    """soundfile cannot encode a name that is not UTF-8, and on Windows needs text."""
    return path if os.name == "nt" else os.fsencode(path)


def _check_whole(sound: Any) -> None:
    """libsndfile reads a truncated file as a shorter one, and says so only in its log."""
    sizes = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    # A program that writes to a pipe cannot know the size, and gives about 2 or 4 GB.
    if sizes and int(sizes[2]) + 64 < int(sizes[1]) < 0x7F000000:
        raise UnreadableError(f"it is cut short, at {int(sizes[2]):,} of {int(sizes[1]):,} bytes")
    if "lacks an end-of-stream" in sound.extra_info:
        raise UnreadableError("it is cut short")


def _bounds(start: float, end: float | None, rate: int, length: int) -> tuple[int, int]:
    """The first sample, and how many there are."""
    if rate not in RATES:
        raise UnreadableError(f"its rate of {rate:,} Hz is outside the limits of {RATES[0]} to {RATES[-1]:,}")
    if (start and start * rate >= length) or (end or 0) > length / rate + SLACK_SECONDS:
        raise UnreadableError(f"start and end are in seconds, and the recording has only {length / rate:.2f}")
    first, last = round(start * rate), length if end is None else min(round(end * rate), length)
    if last - first > MOST_SECONDS * rate:
        raise UnreadableError(f"longer than the limit of {MOST_SECONDS:,} seconds")
    return first, last - first


def _from_array(samples: Any, rate: int | None, channels_last: bool = False) -> Clip:
    samples = np.asarray(samples.detach().cpu() if hasattr(samples, "detach") else samples)
    if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2):
        raise UnreadableError(f"an array of {samples.dtype} with shape {samples.shape} is not sound")
    if rate is None:
        raise UnreadableError("an array has no rate; give sample_rate, or pairs of (samples, rate)")
    if samples.dtype.kind != "f":
        # Python's own integers become 64-bit ones, whatever they were read from.
        half = 2.0 ** (8 * samples.itemsize - 1) if samples.itemsize < 8 else 2.0**15
        samples = samples / half - (samples.dtype.kind == "u")
    if samples.ndim == 2:
        samples = _mixed_down(samples if channels_last or len(samples) >= samples.shape[1] else samples.T)
    return Clip(np.ascontiguousarray(samples, np.float32), rate, _bounds(0, None, rate, len(samples))[1])


def _mixed_down(samples: np.ndarray) -> np.ndarray:
    """einsum is several times as fast as a mean along the short axis."""
    channels = samples.shape[1]
    return samples.ravel() if channels == 1 else np.einsum("sc->s", samples) / np.float32(channels)
