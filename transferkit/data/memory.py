"""Examples given in Python: arrays, lists of pictures, clips or texts, and torch data sets."""

import bisect
import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike, fspath, path
from typing import Any

import numpy as np

from transferkit.data.examples import Example
from transferkit.data.labels import ClassFolder
from transferkit.data.listed import Reading
from transferkit.errors import TransferkitError, note, some
from transferkit.inputs.image import to_bytes
from transferkit.inputs.kinds import AUDIO, TEXT, kind_of
from transferkit.inputs.text import Text
from transferkit.tables import SUFFIXES
from transferkit.targets import class_name, printable

INPUT_KEYS = ("image", "images", "pixel_values", "img", "audio", "input_values", "text", "input", "inputs", "x")
LABEL_KEYS = ("label", "labels", "target", "targets", "class", "y")


@dataclass(slots=True)
class Draw:
    """One position of a user's Dataset. Each call may give another input."""

    dataset: "AsLoaded"
    position: int

    def __call__(self) -> Any:
        return as_item(self.dataset[self.position][0])


def unpack(sample: Any, label_columns: Sequence[str] = ()) -> tuple[Any, Any]:
    """The input and the label (or None) of one example or one batch. Several labels come as a mapping."""
    if isinstance(sample, Mapping):
        inputs = next((sample[key] for key in INPUT_KEYS if key in sample), None)
        if inputs is None:
            raise TransferkitError(
                f"An example has the keys {some(sample)}. Call its input 'image', 'audio' or 'text', its label 'label'."
            )
        if named := {name: sample[name] for name in label_columns if name in sample}:
            return inputs, named
        return inputs, next((sample[key] for key in LABEL_KEYS if key in sample), None)
    if isinstance(sample, tuple | list):
        # torchaudio's data sets give the samples, their rate and then the label.
        if len(sample) > 2 and isinstance(sample[1], int) and sample[1] >= 4_000 and _is_sound(sample[0]):
            return (sample[0], sample[1]), sample[2]
        return sample[0], sample[1] if len(sample) > 1 else None
    return sample, None


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or _is_tensor(value)


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "detach") and hasattr(value, "shape")


def _is_sound(value: Any) -> bool:
    return is_array(value) and (value.ndim == 1 or (value.ndim == 2 and len(value) <= 2))


def as_item(value: Any) -> Any:
    if hasattr(value, "read"):
        return value.read()
    if _is_tensor(value):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    return fspath(value) if isinstance(value, PathLike) else value


def from_items(items: Any, reading: Reading, labels: Any = None) -> list[Example]:
    is_sound = reading.input == AUDIO or reading.sample_rate
    if is_array(items) and as_item(items).dtype.kind in "biuf" and not is_sound:
        items = as_item(items)
        if items.ndim not in (3, 4):
            raise TransferkitError(
                f"The array has shape {items.shape}. For pictures, reshape it to (examples, height, width) or add a "
                "channel axis. For sound, give sample_rate."
            )
        # The range of values is judged over all the pictures, since one dark picture could pass for fractions of 1.
        items = to_bytes(items)
        if 0 < (brightest := items.max(initial=0)) < 32:
            note(f"The pictures are nearly black: the brightest pixel is {brightest} of 255. Scale them to 0 to 1.")
    row_shape = getattr(items, "shape", ())[1:]
    is_table = bool(row_shape) and np.asarray(items[:1]).dtype.kind in "OU"
    if isinstance(items, Mapping) or (is_table and row_shape != (1,)):
        raise TransferkitError(f"A {type(items).__name__} is not a list of inputs. Give one column of paths or texts.")
    items = np.asarray(items)[:, 0].tolist() if is_table else list(items)
    if _are_texts(items, reading.input):
        items = [each if isinstance(each, PathLike) else Text(printable(_as_text(each))) for each in items]
    items = [as_item(item) for item in items]
    rows = [()] * len(items) if labels is None else _label_rows(labels, reading.label_columns)
    if len(rows) != len(items):
        raise TransferkitError(f"There are {len(items):,} inputs and {len(rows):,} labels. Give one label each.")
    return [
        Example(item if isinstance(item, Text) else printable(item) if isinstance(item, str) else str(at), item, row)
        for at, (item, row) in enumerate(zip(items, rows, strict=True))
    ]


def label_setting(given: Any, data: Any) -> Any:
    """Unless label_column is given, labels that come as a mapping or a DataFrame name the targets."""
    labels = data[1] if isinstance(data, tuple) and len(data) == 2 else None
    is_named = isinstance(labels, Mapping) or hasattr(labels, "columns")
    return given or (list(_label_columns(labels)) if is_named else None)


def from_dataset(data: Any, reading: Reading, labelled: bool) -> list[Example]:
    """A Dataset's examples, or those that a DataLoader would give."""
    dataset = replace(AsLoaded.of(data), label_columns=reading.label_columns)
    examples = [Example(str(position), Draw(dataset, position)) for position in dataset.positions]
    for example in examples if labelled else ():
        position = example.item.position
        label = dataset[position][1]
        if label is None:
            raise TransferkitError("An example has no label. Give (input, label) pairs, and leave out those with none.")
        if isinstance(label, Mapping):
            if not label.keys() & set(reading.label_columns):
                raise TransferkitError(f"An example has the labels {some(label)}. Name those to learn as label_column.")
            example.labels = tuple(_label(label.get(name)) for name in reading.label_columns)
        else:
            example.labels = (_label(label, dataset.names or class_names(dataset.source, position)),)
    return examples


def _are_texts(items: list[Any], wanted: str | None) -> bool:
    """Strings are texts unless most of them name files."""
    sample = [each for each in items[:: len(items) // 200 + 1] if isinstance(each, str)]
    if wanted not in (None, TEXT) or not (sample or wanted):
        return False
    if wanted:
        named = (not isinstance(each, Text) and (kind_of(each) or each.lower().endswith(SUFFIXES)) for each in sample)
        return not (sample and all(named) and any(map(path.isfile, sample)))
    return 2 * sum(kind_of(each) not in (None, TEXT) or path.isfile(each) for each in sample) <= len(sample)


def _as_text(value: Any) -> str:
    if not isinstance(value, str | bytes) and (isinstance(value, Iterable) or hasattr(value, "getbands")):
        raise TransferkitError(f"A {type(value).__name__} is not text.")
    return value if isinstance(value, str) else class_name(value) or ""


def _label_columns(labels: Any) -> dict[str, Any]:
    columns = {str(name): values for name, values in labels.items()}
    if not columns or not all(hasattr(each, "__len__") and not isinstance(each, str) for each in columns.values()):
        raise TransferkitError(
            "The labels are a mapping to single values. Give a list in the inputs' order, or one for each target."
        )
    if len({len(each) for each in columns.values()}) > 1:
        raise TransferkitError("The lists of labels differ in length. Give None where a label is not known.")
    return columns


def _label_rows(labels: Any, names: Sequence[str]) -> list[tuple[Any, ...]]:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise TransferkitError("The labels are one value. Give a list, in the inputs' order.")
    if not (isinstance(labels, Mapping) or hasattr(labels, "columns")):
        return [(_label(each),) for each in as_item(labels)]
    columns = _label_columns(labels)
    if names and not columns.keys() & set(names):
        raise TransferkitError(f"The labels are for {some(columns)}, and the targets are {some(names)}.")
    absent = [None] * len(next(iter(columns.values())))
    return list(zip(*(map(_label, as_item(columns.get(name, absent))) for name in names or columns), strict=True))


@dataclass
class AsLoaded:
    """A Dataset as its DataLoader sees it: only what the sampler picks, after the loader's own collation."""

    source: Any
    positions: Sequence[int]
    collate: Any = None
    names: Sequence[str] = ()
    """The names of numeric labels, in place of the Dataset's own."""
    label_columns: Sequence[str] = ()

    @classmethod
    def of(cls, data: Any) -> "AsLoaded":
        if isinstance(data, cls):
            return data
        is_loader = hasattr(data, "batch_sampler")
        source = data.dataset if is_loader else data
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")) or isinstance(source, Mapping):
            raise TransferkitError(
                f"A {type(source).__name__} is not data. Give a folder, a table, (inputs, labels), or a Dataset "
                "with a length. A stream can train a tk.TransferModel through its own DataLoader."
            )
        if not is_loader:
            return cls(source, range(len(source)))
        from torch.utils import data as torch_data

        sampler = getattr(data.batch_sampler, "sampler", None)
        if isinstance(sampler, torch_data.RandomSampler):
            picked: Any = range(len(sampler.data_source))
        elif isinstance(sampler, torch_data.DistributedSampler):
            # Lightning wraps a user's own sampler as the dataset of this one.
            inner = getattr(sampler.dataset, "_sampler", None)
            whole = torch_data.DataLoader(source, sampler=inner or range(len(source)), collate_fn=data.collate_fn)
            picked = cls.of(whole).positions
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
            return unpack(self.source[position], self.label_columns)
        inputs, labels = unpack(self.collate([self.source[position]]), self.label_columns)
        if isinstance(labels, Mapping):
            return inputs[0], {name: column[0] for name, column in labels.items()}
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


def _label(value: Any, names: Sequence[Any] = ()) -> Any:
    """As a plain Python value."""
    value = value.as_py() if hasattr(value, "as_py") else as_item(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 and value.dtype.kind in "biuf" else value.tolist()
    elif isinstance(value, list | tuple):
        value = [each.item() if hasattr(each, "item") else each for each in value]
        value = value[0] if len(value) == 1 and isinstance(value[0], float) else value
    if isinstance(value, list) and names and len(value) == len(names) and set(value) <= {0, 1}:
        return [name for name, present in zip(names, value, strict=True) if present]
    return ClassFolder(names[value]) if isinstance(value, int) and 0 <= value < len(names) else value
