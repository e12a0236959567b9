"""Folders of MNIST-style IDX files."""

import gzip
import math
import re
import string
import struct
import zlib
from pathlib import Path

import numpy as np

from transferkit.data.examples import Example
from transferkit.data.labels import ClassFolder
from transferkit.errors import TransferkitError, first_line, some
from transferkit.split_names import TEST, TRAIN

MOST_BYTES = 4_000_000_000
_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
# Its letters are numbered from 1, and each holds both cases.
EMNIST_CLASSES = {
    "emnist-letters-": string.ascii_lowercase,
    "emnist-balanced-": _MERGED,
    "emnist-bymerge-": _MERGED,
    "emnist-byclass-": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "emnist-digits-": string.digits,
}
_IMAGES = re.compile(r"(?!\.)(.*?)(train|t10k|test)-images[-.]idx3-ubyte(\.gz)?")


def image_files(folder: Path) -> list[re.Match[str]]:
    return [match for path in sorted(folder.iterdir()) if path.is_file() and (match := _IMAGES.fullmatch(path.name))]


def read_idx(folder: Path, only: str | None = None) -> list[Example]:
    """`only` is how the files of one set begin, where a folder holds several."""
    # torchvision keeps each file both packed and unpacked.
    files = {(match[1], TRAIN if match[2] == "train" else TEST): match[0] for match in reversed(image_files(folder))}
    files = {key: name for key, name in files.items() if only in (None, key[0])}
    if len(sets := {prefix for prefix, _ in files}) > 1:
        raise TransferkitError(
            f"{folder} holds several data sets: {some(sorted(sets))}. Put one in a folder of its own."
        )
    examples = []
    for (prefix, split), name in files.items():
        stem = name.partition("-images")[0]
        label_files = sorted(folder.glob(f"{stem}-labels?idx1-ubyte*"))
        if not label_files:
            raise TransferkitError(f"{folder / name} has no {stem}-labels-idx1-ubyte beside it.")
        images, labels = _read(folder / name, 3), _read(label_files[0], 1)
        if len(images) != len(labels):
            raise TransferkitError(f"{folder / name} has {len(images):,} pictures for {len(labels):,} labels.")
        if prefix.lower().startswith("emnist"):  # EMNIST stores its pictures transposed.
            images = images.transpose(0, 2, 1)
        names = dict(enumerate(EMNIST_CLASSES.get(prefix.lower(), ""), prefix.lower() == "emnist-letters-"))
        examples += [
            Example(f"{stem}:{row}", image, (ClassFolder(names.get(label, label)),), split)
            for row, (image, label) in enumerate(zip(images, labels.tolist(), strict=True))
        ]
    return examples


def _read(path: Path, dimensions: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            kind, *shape = struct.unpack(f">{dimensions + 1}I", file.read(4 * (dimensions + 1)))
            if kind != 0x800 + dimensions:
                raise ValueError("its header is not that of unsigned bytes")
            if math.prod(shape) > MOST_BYTES:
                raise ValueError(f"it is past the limit of {MOST_BYTES:,} bytes")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (ValueError, OSError, EOFError, struct.error, zlib.error) as error:
        raise TransferkitError(f"{path} cannot be read as a whole IDX file: {first_line(error)}.") from None
