"""From a cell or a file to clean text, and from text to counts of its character n-grams."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from transferkit.errors import TransferkitError, UnreadableError, first_line
from transferkit.files import read_text
from transferkit.inputs.kinds import open_file
from transferkit.targets import printable

MOST_CHARACTERS = 1_000_000
LONGEST_NGRAM = 4
# With a small encoder's features, this is still narrow enough for the head to be solved exactly.
NGRAM_WIDTH = 3_584


class Text(str):
    """A text itself. A plain string names a file."""

    __slots__ = ()


def decode(source: Any) -> str:
    """The same text gives the same result, whichever system saved it."""
    if not isinstance(source, str):
        raise UnreadableError(f"a {type(source).__name__} is not text")
    if not isinstance(source, Text):
        try:
            open_file(source).close()
            source = read_text(Path(source), 4 * MOST_CHARACTERS)
        except (OSError, TransferkitError) as error:
            raise UnreadableError(getattr(error, "strerror", None) or first_line(error)) from None
    if len(source) > MOST_CHARACTERS:
        raise UnreadableError(f"longer than the limit of {MOST_CHARACTERS:,} characters")
    if not (text := unicodedata.normalize("NFC", printable(source)).replace("\r\n", "\n").strip()):
        raise UnreadableError("the text is empty")
    return text


def ngrams(text: str) -> np.ndarray:
    """Runs of 1 to 4 characters, hashed to a vector of length 1. Random signs let collisions cancel."""
    codes = np.frombuffer(f" {' '.join(text.lower().split())} ".encode("utf-32-le"), np.uint32).astype(np.uint64)
    runs = [codes]
    for length in range(1, LONGEST_NGRAM):
        runs.append(runs[-1][:-1] * np.uint64(0x100000001B3) + codes[length:])
    hashes = np.concatenate(runs) * np.uint64(0x9E3779B97F4A7C15)
    hashes = ((hashes ^ hashes >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(32)).astype(np.int64)
    counts = np.bincount((hashes >> 1) % NGRAM_WIDTH, (hashes & 1) * 2 - 1, NGRAM_WIDTH)
    # The root keeps the commonest letters from drowning the rest.
    return (np.sign(counts) * np.sqrt(np.abs(counts) / max(np.abs(counts).sum(), 1))).astype(np.float32)


def kinship(text: str) -> str:
    """A digest that texts share if they differ only in case and spacing, as they do to an uncased model."""
    return xxhash.xxh3_128_hexdigest(" ".join(text.casefold().split()).encode())
