"""From whatever a user gives as data to a list of examples."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from transferkit import store, tables
from transferkit.data import built_in, folders, idx, memory
from transferkit.data.correcting import check_classes
from transferkit.data.examples import Example
from transferkit.data.listed import NO_GROUPS, PERSON_COLUMNS, Reading, Recording, read_listed
from transferkit.data.recognition import input_type
from transferkit.data.synthesis.drawing import Synthesis, alphabet_of
from transferkit.errors import TransferkitError, some
from transferkit.inputs.audio import MOST_CHANNELS, Stretch, as_pair
from transferkit.inputs.kinds import AUDIO, NOUNS, kind_of
from transferkit.inputs.text import Text
from transferkit.recipe import FONTS, Recipe
from transferkit.split_names import TRAIN
from transferkit.tables import column_key
from transferkit.targets import class_name


def gather(recipe: Recipe, sources: Mapping[str, Any]) -> tuple[list[Example], str]:
    """The examples of the sources and the recipe's extra ones, and the type of input that they hold."""
    wanted = None if recipe.input == "auto" else recipe.input
    reading = Reading(wanted, recipe.label_columns, recipe.group_column, recipe.sample_rate, True, Synthesis.of(recipe))
    examples: list[Example] = []
    for split, source in sources.items():
        if source is None:
            continue
        if split != TRAIN and str(source).startswith(FONTS):
            raise TransferkitError(f"{split}={source} would score the model on synthetic examples. Give real ones.")
        found = read_labelled(source, reading)
        reading = replace(reading, input=input_type(found, reading.input, reading.sample_rate), training=False)
        if split != TRAIN:
            if any(example.split == split for example in examples):
                raise TransferkitError(f"{split} is given, but the data has a {split} split of its own. Keep one.")
            if any(example.split for example in found):
                found = [example for example in found if example.split == split]
            if not found:
                raise TransferkitError(f"{split}={source} is divided into splits, and none is {split}. Name one.")
            for example in found:
                example.split = split
                example.id = example.id if isinstance(example.item, str | Stretch) else f"{split}:{example.id}"
        examples += found
    examples += _read_extra(recipe.extra, reading, examples) if recipe.extra else []
    # Tables in different folders lead to one recording by different ways.
    names: dict[str, str] = {}
    for example in (example for example in examples if isinstance(example.group, Recording)):
        example.group = names.setdefault(os.path.realpath(example.item.path), str(example.group))
    return examples, str(reading.input)


def _read_extra(sources: Sequence[str], reading: Reading, others: Sequence[Example]) -> list[Example]:
    # A few rows cannot show by themselves that their speakers are groups, as those of the other data are.
    people = (name for name, cell in (others[0].metadata or {}).items() if class_name(cell) == others[0].group)
    people = (name for name in people if column_key(name) in PERSON_COLUMNS)
    reading = replace(reading, group_column=reading.group_column or next(people, None))
    examples = [each for source in sources for each in read_labelled(source, reading)]
    for example in examples:
        if example.split not in (None, TRAIN):
            raise TransferkitError(f"extra is for training only, and {example} is in {example.split}. Leave it out.")
        example.split, example.trains_only = TRAIN, True
    for position in range(len(others[0].labels)):
        given = [each.labels[position] for each in examples]
        check_classes(
            [name for cell in given if (name := class_name(cell))], [each.labels[position] for each in others]
        )
    return examples


def read_labelled(data: Any, reading: Reading) -> list[Example]:
    examples = _read_labelled(data, reading)
    if not examples:
        raise TransferkitError("The data holds no examples.")
    if len(examples[0].labels) < len(reading.label_columns):
        raise TransferkitError(
            f"The targets are {some(reading.label_columns)}, but the data has one label per example. "
            "Give a table with those columns, or in Python a mapping from their names to lists."
        )
    if reading.training and reading.group_column not in (None, NO_GROUPS) and not any(each.group for each in examples):
        raise TransferkitError(
            f"group_column={reading.group_column!r}, but the data is not a table with that column filled."
        )
    return examples


def _read_labelled(data: Any, reading: Reading) -> list[Example]:
    if isinstance(data, str | os.PathLike):
        if str(data).startswith(FONTS):
            return list(reading.synthesis.examples(alphabet_of(str(data).removeprefix(FONTS))))
        path = Path(data).expanduser()
        if store.is_run(path):
            raise TransferkitError(f"{path} is a run, not data. To fit it again, give {path / store.RECIPE}.")
        if path.is_dir():
            return idx.read_idx(path) if idx.image_files(path) else folders.read_labelled(path, reading.input)
        if str(data) in built_in.NAMES and not path.exists():
            return built_in.read(str(data))
        if not path.exists():
            raise TransferkitError(
                f"There is no {path}. Give a folder, a table, a recipe or a built-in name: {', '.join(built_in.NAMES)}."
            )
        if path.suffix.lower() not in tables.SUFFIXES:
            raise TransferkitError(
                f"{path} is not a folder or a CSV, TSV or Parquet table. Unpack it, or save it as one."
            )
        return read_listed(path, reading, labelled=True)
    if isinstance(data, tuple) and len(data) == 2:
        return memory.from_items(data[0], reading, data[1])
    if hasattr(data, "columns"):
        raise TransferkitError(
            "A DataFrame is not read as it is. Give its columns as the pair (paths or texts, labels)."
        )
    if memory.is_array(data):
        raise TransferkitError("An array alone has no labels. Give the pair (inputs, labels).")
    return memory.from_dataset(data, reading, labelled=True)


def read_unlabelled(inputs: Any, reading: Reading) -> list[Example]:
    """One input, an array of them, a Dataset, or any mix of files, folders, tables and inputs."""
    noun = NOUNS[str(reading.input)]
    if any(kind.__module__.startswith("torch.utils.data") for kind in type(inputs).__mro__):
        return memory.from_dataset(inputs, reading, labelled=False)
    if hasattr(inputs, "columns"):
        raise TransferkitError("A DataFrame is not read as it is. Give its column of paths or texts.")
    if (
        reading.input == AUDIO
        and isinstance(inputs, list)
        and inputs
        and all(isinstance(each, Real) for each in inputs[:3])
    ):
        inputs = np.array(inputs)
    if memory.is_array(inputs) and memory.as_item(inputs).dtype.kind in "biuf":
        return memory.from_items(inputs[None] if _is_single(inputs, reading.input) else inputs, reading)
    if isinstance(inputs, str | os.PathLike | bytes | Image.Image) or hasattr(inputs, "read") or as_pair(inputs):
        inputs = [as_location(inputs) if isinstance(inputs, str) else inputs]
    if not isinstance(inputs, Iterable):
        raise TransferkitError(f"A {type(inputs).__name__} is not a {noun}. Give {noun}s, paths or a table.")
    given, examples = memory.from_items(inputs, reading), []
    for example in given:
        is_path = isinstance(example.item, str) and not isinstance(example.item, Text)
        path = Path(example.item).expanduser() if is_path else None
        if path and os.path.isdir(path):
            examples += idx.read_idx(path) if idx.image_files(path) else folders.read_unlabelled(path, reading.input)
        elif path and not os.path.exists(path) and (len(given) == 1 or kind_of(path.name) != reading.input):
            raise TransferkitError(f"There is no {path}. Give {noun}s, folders or a table.")
        elif path and path.suffix.lower() in tables.SUFFIXES and kind_of(path.name) != reading.input:
            examples += read_listed(path, reading, labelled=False)
        else:
            example.item = str(path) if path else example.item
            examples.append(example)
    if not examples:
        raise TransferkitError(f"There are no inputs. Give {noun}s, folders or a table.")
    return examples


def as_location(given: str) -> str | Path:
    """A string on its own names a file or a folder if there is one, or if it can be little else."""
    suffix = os.path.splitext(given)[1].lower()
    one_word = (kind_of(given) or given.endswith("/")) and not re.search(r"\s", given)
    named = (one_word or suffix in tables.SUFFIXES) and "://" not in given
    return Path(given) if named or (given.strip("./ ") and os.path.exists(os.path.expanduser(given))) else given


def _is_single(array: Any, kind: str | None) -> bool:
    if kind == AUDIO:
        # Two rows, or a few columns, are the channels of one clip.
        return array.ndim == 1 or (array.ndim == 2 and (len(array) <= 2 or array.shape[1] <= MOST_CHANNELS))
    # NumPy's convention puts colour last, and torch's first. Any other array of three axes is of grey pictures.
    colour_first = not isinstance(array, np.ndarray) and array.shape[:1] == (3,)
    return array.ndim == 2 or (array.ndim == 3 and (colour_first or array.shape[2] <= 4))
