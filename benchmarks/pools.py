"""Random draws from whole data sets. A draw for training never meets the test split."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]


@dataclass
class Pool:
    train: Pair
    dev: Pair
    """Like the test split, and apart from it: other writers, where writers are known."""
    test: Pair


def load(folder: Path, name: str) -> Pool:
    """`folder` holds mnist (IDX files), letters.npz and usps.npz."""
    if name == "letters":
        data = np.load(folder / "letters.npz")
        parts = data["fold"] < 6, np.isin(data["fold"], (6, 7)), data["fold"] >= 8
        return Pool(*((data["x"][part], data["y"][part]) for part in parts))
    if name == "usps":
        data = np.load(folder / "usps.npz")
        (pictures, labels), test = ((data[f"x_{split}"], data[f"y_{split}"]) for split in ("train", "test"))
    else:
        (pictures, labels), test = (_idx(folder / "mnist", split) for split in ("train", "t10k"))
    cut = len(labels) * 2 // 3
    return Pool((pictures[:cut], labels[:cut]), (pictures[cut:], labels[cut:]), test)


def draw(source: Pair, count: int, seed: int) -> Pair:
    """As many of each class. With one seed, a smaller draw lies within a larger."""
    pictures, labels = source
    generator, classes = np.random.default_rng(seed), np.unique(labels)
    each = round(count / len(classes))
    rows = np.concatenate([generator.permutation(np.flatnonzero(labels == label))[:each] for label in classes])
    return pictures[rows], labels[rows]


def joined(*pairs: Pair) -> tuple[list[np.ndarray], np.ndarray]:
    return [picture for pictures, _ in pairs for picture in pictures], np.concatenate([pair[1] for pair in pairs])


def _idx(folder: Path, split: str) -> Pair:
    pictures = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(pictures, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)
