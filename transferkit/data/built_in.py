"""Data sets that have a name."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import platformdirs

from transferkit.data import idx, memory
from transferkit.data.examples import Example
from transferkit.data.listed import Reading
from transferkit.errors import TransferkitError, first_line

NAMES = ("digits", "mnist", *(prefix.removesuffix("-") for prefix in idx.EMNIST_CLASSES))


def read(name: str) -> list[Example]:
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return memory.from_items(np.rint(digits.images * (255 / 16)).astype(np.uint8), Reading(), digits.target)
    home = Path(os.environ.get("TRANSFERKIT_DATA") or platformdirs.user_data_path("transferkit")).expanduser()
    folder, prefix = (home / "MNIST/raw", "") if name == "mnist" else (home / "EMNIST/raw", f"{name}-")
    if len(list(folder.glob(f"{prefix}t*-idx?-ubyte"))) < 4:
        _download(name, home)
    return idx.read_idx(folder, prefix)


def _download(name: str, home: Path) -> None:
    from torchvision import datasets

    try:
        with redirect_stdout(sys.stderr):
            if name == "mnist":
                datasets.MNIST(home, download=True)
            else:
                datasets.EMNIST(home, name.partition("-")[2], download=True)
    except (RuntimeError, OSError) as error:
        raise TransferkitError(
            f"{name} cannot be downloaded: {first_line(error)}. Give a folder that holds its IDX files as the data."
        ) from error
