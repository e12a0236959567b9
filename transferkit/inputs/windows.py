"""Dividing clips and texts into windows.

A window is padded to a length that depends on itself alone, and runs only beside windows of that length. So no network
can let one example change the features of another.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from transferkit.inputs.audio import Clip

FRAMES_PER_SECOND = 50
MOST_WAITING_GROUPS = 16
SPECTRUM_BANDS = 64
TEXTS_AT_ONCE = 64
# A shorter or softer filter leaves echoes above the old band, which a logarithm makes plain.
CROSSINGS, ROLL_OFF, KAISER = 32, 0.96, 10.0


@dataclass(frozen=True)
class Window:
    values: Any
    """Samples, token numbers, or the tensors that a trunk made of them."""
    share: float
    """How much of it is real, once padded."""
    frames: int
    """About how many the network makes of it."""
    shape: Any
    """Windows with the same one can run together."""


def padded(length: int, step: int) -> int:
    """Rounded up to one of few lengths, which wastes an eighth at most beyond the first steps."""
    step *= max(2 ** (length // step).bit_length() // 16, 1)
    return max(-(-length // step), 1) * step


def alike(examples: Iterable[Iterable[Window]], most_frames: int) -> Iterator[tuple[list[int], list[Window]]]:
    """Windows that can run together, with each one's example. A long recording is never held whole."""
    waiting: dict[Hashable, list[tuple[int, Window]]] = defaultdict(list)
    held = 0

    def release(shape: Hashable) -> tuple[list[int], list[Window]]:
        nonlocal held
        owners, windows = zip(*waiting.pop(shape), strict=True)
        held -= len(windows) * windows[0].frames
        return list(owners), list(windows)

    for owner, windows in enumerate(examples):
        for window in windows:
            waiting[window.shape].append((owner, window))
            held += window.frames
            if (
                len(waiting[window.shape]) + 1
            ) * window.frames > most_frames or held > MOST_WAITING_GROUPS * most_frames:
                yield release(window.shape)
    yield from map(release, list(waiting))


@dataclass(frozen=True)
class OfSound:
    rate: int
    shortest: float
    """Seconds, once padded."""
    longest: float
    trailing: int = 0
    """Frames of silence, after every window that has room for them."""

    def divide(self, clips: Sequence[Clip]) -> Iterator[Iterator[Window]]:
        return map(self._divided, clips)

    def stack(self, windows: Sequence[Window]) -> np.ndarray:
        """At `rate`, and padded with silence."""
        own_rate, frames = windows[0].shape
        batch = np.zeros((len(windows), round(frames * self.rate / FRAMES_PER_SECOND)), np.float32)
        for row, window in zip(batch, windows, strict=True):
            samples = resampled(window.values, own_rate, self.rate)[: len(row)]
            row[: len(samples)] = samples
        return batch

    def _divided(self, clip: Clip) -> Iterator[Window]:
        """Of equal length, so that the last is no scrap."""
        count = math.ceil(clip.length / int(self.longest * clip.rate))
        fewest, most = round(self.shortest * FRAMES_PER_SECOND), round(self.longest * FRAMES_PER_SECOND)
        for block in clip.blocks(math.ceil(clip.length / count)):
            real = len(block) / clip.rate * FRAMES_PER_SECOND
            frames = min(max(padded(math.ceil(real) + self.trailing, 5), fewest), most)
            yield Window(block, real / frames, frames, (clip.rate, frames))


def resampled(samples: np.ndarray, source: int, rate: int) -> np.ndarray:
    """As one product of matrices, which is several times as fast as SciPy's loop and needs no torch."""
    if source == rate:
        return samples
    filters, step, reach = _filters(source, rate)
    stretches = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (reach, reach + step)), len(filters))[::step]
    return np.asarray((np.ascontiguousarray(stretches) @ filters).ravel()[: max(len(samples) * rate // source, 1)])


@functools.lru_cache(maxsize=16)
def _filters(source: int, rate: int) -> tuple[np.ndarray, int, int]:
    """A windowed sinc for each new sample in a period; the old samples in a period; and how far they reach."""
    # The filters grow with the product of the two rates over their common factor: gigabytes for 44,101 Hz.
    ratio = Fraction(max(source, rate), min(source, rate)).limit_denominator(441)
    old, new = (ratio.numerator, ratio.denominator) if source > rate else (ratio.denominator, ratio.numerator)
    # Several short periods at once spare copying each sample many times over.
    old, new = old * (repeats := max(64 // old, 1)), new * repeats
    cutoff = min(old, new) * ROLL_OFF
    reach = math.ceil(CROSSINGS * old / cutoff)
    times = ((np.arange(-reach, reach + old)[:, None] / old - np.arange(new) / new) * cutoff).clip(
        -CROSSINGS, CROSSINGS
    )
    window = np.i0(KAISER * np.sqrt(1 - (times / CROSSINGS) ** 2)) / np.i0(KAISER)
    return (np.sinc(times) * window * cutoff / old).astype(np.float32), old, reach


class Tokens(list[int]):
    """Stands in for a text, in checks that must not need the tokenizer."""


@dataclass(frozen=True)
class OfText:
    tokenizer: str
    """As JSON."""
    most: int
    """Tokens in a window."""
    padding: int

    def divide(self, texts: Sequence[Any]) -> Iterator[Iterable[Window]]:
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            if isinstance((part := list(texts[start : start + TEXTS_AT_ONCE]))[0], Tokens):
                yield from ([self._window(tokens)] for tokens in part)
            else:
                encodings = self._parsed[0].encode_batch_fast(part, add_special_tokens=False)
                yield from (self._divided(encoding.ids) for encoding in encodings)

    def stack(self, windows: Sequence[Window]) -> np.ndarray:
        tokens = np.full((len(windows), windows[0].frames), self.padding, np.int64)
        for row, window in zip(tokens, windows, strict=True):
            row[: len(window.values)] = window.values
        return tokens

    def _divided(self, tokens: list[int]) -> Iterator[Window]:
        """Of equal length, each between the marks that the network was trained with."""
        _, opening, closing = self._parsed
        count = max(math.ceil(len(tokens) / (self.most - len(opening) - len(closing))), 1)
        for number in range(count):
            own = tokens[len(tokens) * number // count : len(tokens) * (number + 1) // count]
            yield self._window(opening + own + closing or [0])

    def _window(self, tokens: list[int]) -> Window:
        frames = min(padded(len(tokens), 8), self.most)
        return Window(tokens, len(tokens) / frames, frames, frames)

    @functools.cached_property
    def _parsed(self) -> tuple[Any, list[int], list[int]]:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        marked = tokenizer.encode("a")
        own = [at for at, special in enumerate(marked.special_tokens_mask) if not special] or [len(marked.ids) // 2]
        return tokenizer, marked.ids[: own[0]], marked.ids[own[-1] + 1 :]


def spectrum_summary(pooled: Any, library: Any) -> Any:
    """From the means and peaks of levels, their squares and their changes. `library` is NumPy or torch."""
    means, peaks = pooled[:, : pooled.shape[1] // 2], pooled[:, pooled.shape[1] // 2 :]
    level, squares, changes = (
        means[:, :SPECTRUM_BANDS],
        means[:, SPECTRUM_BANDS : 2 * SPECTRUM_BANDS],
        means[:, 2 * SPECTRUM_BANDS :],
    )
    # The factors make the parts vary about as much.
    return library.hstack(
        [level, peaks[:, :SPECTRUM_BANDS], 2 * ((squares - level**2).clip(0) + 0.01) ** 0.5, 6 * changes]
    )
