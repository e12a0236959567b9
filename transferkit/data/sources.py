"""From whatever a user gives as data to a list of examples."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from transferkit import store, tables
from transferkit.data import folders, idx, memory
from transferkit.data.examples import Example
from transferkit.data.listed import read_listed
from transferkit.errors import TransferkitError
from transferkit.inputs.kinds import kind_of


def read_labelled(
    data: Any, *, label_column: str | None = None, group_column: str | None = None, group_required: bool = True
) -> list[Example]:
    examples = _read_labelled(data, label_column, group_column)
    if not examples:
        raise TransferkitError("The data holds no examples.")
    if group_column and group_required and not any(example.group for example in examples):
        raise TransferkitError(f"group_column={group_column!r}, but the data is not a table with that column filled.")
    return examples


def _read_labelled(data: Any, label_column: str | None, group_column: str | None) -> list[Example]:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        if store.is_run(path):
            raise TransferkitError(f"{path} is a run, not data. To fit it again, give {path / store.RECIPE}.")
        if path.is_dir():
            return idx.read_idx(path) if idx.image_files(path) else folders.read_labelled(path)
        if str(data) == "digits" and not path.exists():
            return _scikit_learn_digits()
        if not path.exists():
            raise TransferkitError(f'There is no {path}. Give a folder, a table, a recipe or the built-in "digits".')
        if path.suffix.lower() not in tables.SUFFIXES:
            raise TransferkitError(
                f"{path} is not a folder or a CSV, TSV or Parquet table. Unpack it, or save it as one."
            )
        return read_listed(path, labelled=True, label_column=label_column, group_column=group_column)
    if isinstance(data, tuple) and len(data) == 2:
        return memory.from_items(*data)
    if hasattr(data, "columns"):
        raise TransferkitError("A DataFrame is not read as it is. Give its columns as the pair (paths, labels).")
    if memory.is_array(data):
        raise TransferkitError("An array alone has no labels. Give the pair (pictures, labels).")
    return memory.from_dataset(data, labelled=True)


def read_unlabelled(inputs: Any) -> list[Example]:
    """One picture, an array of them, a Dataset, or any mix of files, folders, tables and pictures."""
    if memory.is_array(inputs):
        # NumPy's convention puts colour last, and torch's first. Any other array of three axes is of grey pictures.
        colour_first = not isinstance(inputs, np.ndarray) and inputs.shape[:1] == (3,)
        inputs = memory.as_item(inputs)
        single = inputs.ndim == 2 or (inputs.ndim == 3 and (colour_first or inputs.shape[2] <= 4))
        return memory.from_items(inputs[None] if single else inputs)
    if isinstance(inputs, str | os.PathLike | bytes | Image.Image):
        inputs = [inputs]
    if any(kind.__module__.startswith("torch.utils.data") for kind in type(inputs).__mro__):
        return memory.from_dataset(inputs, labelled=False)
    if not isinstance(inputs, Iterable):
        raise TransferkitError(f"A {type(inputs).__name__} is not a picture. Give paths, PIL images or arrays.")
    given, examples = memory.from_items(list(inputs)), []
    for example in given:
        path = Path(example.item).expanduser() if isinstance(example.item, str) else None
        if path and os.path.isdir(path):
            examples += idx.read_idx(path) if idx.image_files(path) else folders.read_unlabelled(path)
        elif path and not os.path.exists(path) and (len(given) == 1 or kind_of(path.name) != "image"):
            raise TransferkitError(f"There is no {path}. Give pictures, folders or a table.")
        elif path and path.suffix.lower() in tables.SUFFIXES:
            examples += read_listed(path, labelled=False)
        else:
            example.item = str(path) if path else example.item
            examples.append(example)
    if not examples:
        raise TransferkitError("There are no inputs. Give pictures, folders or a table.")
    return examples


def _scikit_learn_digits() -> list[Example]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return memory.from_items(np.rint(digits.images * (255 / 16)).astype(np.uint8), digits.target)
