"""Examples given in Python: arrays, lists of pictures, and torch data sets."""

import bisect
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from os import PathLike, fspath
from typing import Any

import numpy as np

from transferkit.data.examples import Example
from transferkit.errors import TransferkitError, note, some
from transferkit.inputs.image import to_bytes
from transferkit.targets import class_name, printable

INPUT_KEYS = ("image", "images", "pixel_values", "img", "input", "inputs", "x")
LABEL_KEYS = ("label", "labels", "target", "targets", "class", "y")


@dataclass(slots=True)
class Draw:
    """One position of a user's Dataset. Each call may give another picture."""

    dataset: "AsLoaded"
    position: int

    def __call__(self) -> Any:
        return as_item(self.dataset[self.position][0])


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
        if 0 < (brightest := items.max(initial=0)) < 32:
            note(f"The pictures are nearly black: the brightest pixel is {brightest} of 255. Scale them to 0 to 1.")
    if isinstance(labels, Mapping | str):
        raise TransferkitError(f"The labels are a {type(labels).__name__}. Give a list, in the pictures' order.")
    items = [as_item(item) for item in items]
    names: Sequence[str | None] = [None] * len(items) if labels is None else [_label(each) for each in as_item(labels)]
    if len(names) != len(items):
        raise TransferkitError(f"There are {len(items):,} pictures and {len(names):,} labels. Give one label each.")
    return [
        Example(printable(item) if isinstance(item, str) else str(position), item, name)
        for position, (item, name) in enumerate(zip(items, names, strict=True))
    ]


def from_dataset(data: Any, labelled: bool) -> list[Example]:
    """A Dataset's examples, or those that a DataLoader would give."""
    dataset = AsLoaded.of(data)
    examples = [Example(str(position), Draw(dataset, position)) for position in dataset.positions]
    for example in examples if labelled else ():
        position = example.item.position
        example.label = _label(dataset[position][1], dataset.names or class_names(dataset.source, position))
    return examples


@dataclass
class AsLoaded:
    """A Dataset as its DataLoader sees it: only what the sampler picks, after the loader's own collation."""

    source: Any
    positions: Sequence[int]
    collate: Any = None
    names: Sequence[str] = ()
    """The names of numeric labels, in place of the Dataset's own."""

    @classmethod
    def of(cls, data: Any) -> "AsLoaded":
        if isinstance(data, cls):
            return data
        is_loader = hasattr(data, "batch_sampler")
        source = data.dataset if is_loader else data
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")) or isinstance(source, Mapping):
            raise TransferkitError(
                f"A {type(source).__name__} is not data. Give a folder, a table, (pictures, labels), or a Dataset "
                "with a length. A stream can train a tk.TransferModel through its own DataLoader."
            )
        if not is_loader:
            return cls(source, range(len(source)))
        from torch.utils import data as torch_data

        sampler = getattr(data.batch_sampler, "sampler", None)
        if isinstance(sampler, torch_data.RandomSampler):
            picked: Any = range(len(sampler.data_source))
        elif isinstance(sampler, torch_data.WeightedRandomSampler):
            picked = sampler.weights.nonzero().flatten()
        elif data.batch_sampler is None:
            raise TransferkitError("A DataLoader with batch_size=None cannot be read by example. Give its Dataset.")
        else:
            # A copy, since drawing from the sampler itself would change the order that it gives next.
            batches = copy.deepcopy(data.batch_sampler, {id(source): source})
            picked = chain.from_iterable(batches) if sampler is None else batches.sampler
        collate = None if data.collate_fn is torch_data.default_collate else data.collate_fn
        return cls(source, sorted({int(position) for position in picked}), collate)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        if self.collate is None:
            return unpack(self.source[position])
        inputs, labels = unpack(self.collate([self.source[position]]))
        return inputs[0], None if labels is None else labels[0]


def class_names(dataset: Any, position: int = 0) -> Sequence[Any]:
    """The names behind the numeric label at a position, where the Dataset has them, as torchvision's do."""
    if hasattr(dataset, "cumulative_sizes"):
        part = bisect.bisect_right(dataset.cumulative_sizes, position)
        return class_names(dataset.datasets[part], position - [0, *dataset.cumulative_sizes][part])
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return class_names(dataset.dataset, int(dataset.indices[position]))
    # After a target_transform, the numbers are no longer those of the names.
    return () if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", ())


def _label(value: Any, names: Sequence[Any] = ()) -> str:
    value = value.as_py() if hasattr(value, "as_py") else as_item(value)
    if np.size(value) != 1:
        raise TransferkitError(
            f"A label has shape {np.shape(value)}. Give each example one class, as a name or a number."
        )
    value = np.asarray(value).item()
    name = class_name(names[value] if isinstance(value, int) and 0 <= value < len(names) else value)
    if name is None:
        raise TransferkitError("An example has no label. Give (picture, label) pairs, and leave out those with none.")
    return name
