"""Recordings as a stream of short windows, each with its times."""

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from transferkit.data.contents import Contents
from transferkit.data.examples import Example
from transferkit.errors import TransferkitError, UnreadableError
from transferkit.inputs.audio import BLOCK, Clip, Stretch

SHORTEST, LONGEST = 0.01, 600
SAMPLES_PER_PART = 2**23
ROWS_PER_PART = 256


def check_window(window: Any, hop: Any) -> tuple[float, float]:
    if window is None:
        raise TransferkitError("hop needs a window. Give that too, in seconds.")
    for name, value in (("window", window), ("hop", window if hop is None else hop)):
        if not (isinstance(value, Real) and SHORTEST <= float(value) <= LONGEST):
            raise TransferkitError(f"{name}={value!r} is not allowed. Use seconds, from {SHORTEST} to {LONGEST}.")
    return float(window), float(hop or window)


def columns(own: Sequence[str]) -> list[str]:
    """The metadata of windows, from that of their recordings."""
    return ["start", "end", *map(_renamed, own)]


def in_windows(sounds: Contents, window: float, hop: float, advance: Callable[[int], None]) -> Iterator[list[Example]]:
    """Parts of bounded size. A recording that cannot be read is passed on whole, to be marked as such."""
    part: list[Example] = []
    samples = 0
    for row, example in enumerate(sounds.examples):
        (clip,) = sounds.try_load([row], 0)
        offset = example.item.start if isinstance(example.item, Stretch) else 0
        metadata = {_renamed(name): cell for name, cell in (example.metadata or {}).items()}
        advance(1)
        if isinstance(clip, UnreadableError):
            part.append(Example(example.id, example.item, metadata={"start": None, "end": None, **metadata}))
            continue
        for first, piece in _pieces(clip, max(round(window * clip.rate), 1), hop * clip.rate):
            start, end = (round(offset + each / clip.rate, 6) for each in (first, first + len(piece)))
            part.append(Example(example.id, (piece, clip.rate), metadata={"start": start, "end": end, **metadata}))
            samples += len(piece)
            if len(part) >= ROWS_PER_PART or samples >= SAMPLES_PER_PART:
                yield part
                part, samples = [], 0
    if part:
        yield part


def _renamed(name: str) -> str:
    return f"given_{name}" if name in ("start", "end") else name


def _pieces(clip: Clip, length: int, hop: float) -> Iterator[tuple[int, np.ndarray]]:
    """A remainder of under a tenth of a window says nothing alone, and joins the last."""
    count = max(math.ceil((clip.length - min(length, hop) / 10 - max(length, hop)) / hop), 0) + 1
    blocks, held, held_from = clip.blocks(BLOCK), np.zeros(0, np.float32), 0
    for number in range(count):
        first = round(number * hop)
        last = clip.length if number == count - 1 and hop <= length else min(first + length, clip.length)
        while held_from + len(held) < last:
            dropped = min(first - held_from, len(held))
            held, held_from = np.concatenate([held[dropped:], next(blocks)]), held_from + dropped
        yield first, held[first - held_from : last - held_from]
