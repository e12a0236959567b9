"""Examples given in Python: arrays, lists of pictures, and torch data sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np

from transferkit.data.examples import Example
from transferkit.errors import TransferkitError, some
from transferkit.inputs.image import to_bytes
from transferkit.targets import class_name, printable

INPUT_KEYS = ("image", "images", "pixel_values", "img", "input", "inputs", "x")
LABEL_KEYS = ("label", "labels", "target", "targets", "class", "y")


@dataclass(slots=True)
class Draw:
    """One position of a user's Dataset. Each call may give another picture."""

    dataset: Any
    position: int

    def __call__(self) -> Any:
        return as_item(unpack(self.dataset[self.position])[0])


def unpack(sample: Any) -> tuple[Any, Any]:
    """The input and the label (or None) of one example or one batch."""
    if isinstance(sample, Mapping):
        inputs = next((sample[key] for key in INPUT_KEYS if key in sample), None)
        if inputs is None:
            raise TransferkitError(
                f"An example has the keys {some(sample)}. Call its picture 'image', its label 'label'."
            )
        return inputs, next((sample[key] for key in LABEL_KEYS if key in sample), None)
    if isinstance(sample, tuple | list):
        return sample[0], sample[1] if len(sample) > 1 else None
    return sample, None


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def as_item(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    return fspath(value) if isinstance(value, PathLike) else value


def from_items(items: Any, labels: Any = None) -> list[Example]:
    if is_array(items) and as_item(items).dtype.kind in "biuf":
        items = as_item(items)
        if items.ndim not in (3, 4):
            raise TransferkitError(
                f"The array has shape {items.shape}. Reshape it to (examples, height, width) or add a channel axis."
            )
        # The range of values is judged over all the pictures, since one dark picture could pass for fractions of 1.
        items = to_bytes(items)
    items = [as_item(item) for item in items]
    names: Sequence[str | None] = [None] * len(items) if labels is None else [_label(each) for each in as_item(labels)]
    if len(names) != len(items):
        raise TransferkitError(f"There are {len(items):,} pictures and {len(names):,} labels. Give one label each.")
    return [
        Example(printable(item) if isinstance(item, str) else str(position), item, name)
        for position, (item, name) in enumerate(zip(items, names, strict=True))
    ]


def from_dataset(dataset: Any, labelled: bool) -> list[Example]:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise TransferkitError(
            f"A {type(dataset).__name__} cannot be indexed. Give a folder, a table, (pictures, labels), or a Dataset "
            "with a length. A stream can train a tk.TransferModel through its own DataLoader."
        )
    examples = [Example(str(position), Draw(dataset, position)) for position in range(len(dataset))]
    names = class_names(dataset)
    for position, example in enumerate(examples if labelled else ()):
        example.label = _label(unpack(dataset[position])[1], names)
    return examples


def class_names(dataset: Any) -> Sequence[str]:
    """The names behind a Dataset's numeric labels, where it has them, as torchvision's do."""
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return [str(name) for name in getattr(dataset, "classes", ())]


def _label(value: Any, names: Sequence[str] = ()) -> str:
    value = as_item(value)
    if np.size(value) != 1:
        raise TransferkitError(
            f"A label has shape {np.shape(value)}. Give each example one class, as a name or a number."
        )
    value = np.asarray(value).item()
    name = class_name(names[value] if isinstance(value, int) and 0 <= value < len(names) else value)
    if name is None:
        raise TransferkitError("An example has no label. Give (picture, label) pairs, and leave out those with none.")
    return name
