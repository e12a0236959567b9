"""Reading a column of labels: whether it holds classes, sets of labels or numbers, and what each cell says."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from transferkit.errors import TransferkitError, note, some
from transferkit.targets import Classes, Labels, Number, Target, class_name, in_natural_order

MOST_CLASSES = 5_000
SEPARATORS = ";|,"
# With no more distinct values than these, numbers are taken for the names of classes.
FEW_DECIMALS, FEW_INTEGERS = 5, 20
_NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Label = str | tuple[str, ...] | float | None
"""A class, a set of labels, a number, or unknown."""


class ClassFolder(str):
    """A folder's name, which is a class however it is spelt."""

    __slots__ = ()


def recognise(cells: Sequence[Any], column: str) -> str:
    """The kind of target that the cells are."""
    if all(isinstance(cell, ClassFolder) for cell in cells):
        return Classes.kind
    values = _plain(cells, column, _from_text)
    if sets := [value for value in values if isinstance(value, tuple)]:
        one_each = all(len(each) == 1 for each in sets) and not any(isinstance(cell, str) for cell in cells)
        return Classes.kind if one_each else Labels.kind
    counts = Counter(value for value in values if isinstance(value, str))
    numeric, several = _are_measurements(counts, column), _are_joined(counts)
    if numeric and several:
        example = next(value for value in counts if "," in value)
        raise TransferkitError(
            f"{column} holds cells such as {example!r}, which could be a number or two labels. "
            'Set target_kind to "number" or "labels".'
        )
    return Number.kind if numeric else Labels.kind if several else Classes.kind


def parse(cells: Sequence[Any], kind: str, column: str, names: Sequence[str] = ()) -> list[Label]:
    """`names` are the labels of a trained model, which are never split."""
    values = _plain(cells, column, _from_text if kind == Labels.kind else lambda text: text)
    if kind == Labels.kind:
        texts = {value for value in values if isinstance(value, str)} - set(names)
        separator = next((each for each in SEPARATORS if any(each in text for text in texts)), None)
        return [
            _distinct(value.split(separator) if value in texts else [value]) if isinstance(value, str) else value
            for value in values
        ]
    if several := next((value for value in values if isinstance(value, tuple) and len(value) > 1), None):
        raise TransferkitError(f"{column} has one {kind} per example, but one example has: {some(several)}.")
    singles = [next(iter(value), None) if isinstance(value, tuple) else value for value in values]
    return list(singles) if kind == Classes.kind else list(_numbers(singles, column))


def learn(labels: Sequence[Any], kind: str, column: str, hint: str = "") -> Target:
    """The target that these training labels describe."""
    given = [label for label in labels if label is not None]
    if not given:
        raise TransferkitError(f"There is no training data with a {column}.")
    if kind == Number.kind:
        if min(given) == max(given):
            raise TransferkitError(f"Every training example has the {column} {given[0]:g}. Give some that differ.")
        return Number(float(np.mean(given)), float(np.std(given)))
    names = in_natural_order(given if kind == Classes.kind else (name for label in given for name in label))
    if len(names) > MOST_CLASSES:
        raise TransferkitError(
            f"{column} names {len(names):,} classes; the limit is {MOST_CLASSES:,}. Check it, or set target_kind."
        )
    if len(set(given)) < 2:
        where = "" if column == "label" else f" in {column}"
        raise TransferkitError(
            f"The training data has one class only{where}, {some(names)!r}. Give at least two classes{hint or '.'}"
        )
    return Classes(names) if kind == Classes.kind else Labels(names)


def _plain(cells: Sequence[Any], column: str, from_text: Callable[[Any], Any]) -> list[str | tuple[str, ...] | None]:
    """Each cell as a name, a set of names or None."""
    rows = [cell for cell in cells if isinstance(cell, list | tuple)]
    if not rows:
        # Most columns repeat a few values, which are then read once each.
        read = {cell: from_text(class_name(cell)) for cell in {each for each in cells if isinstance(each, str)}}
        return [read[cell] if isinstance(cell, str) else _one(cell) for cell in cells]
    flags = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    if flags and all(isinstance(each, int | float) and each in (0, 1) for row in rows for each in row):
        cells = [[at for at, on in enumerate(cell) if on] if isinstance(cell, list | tuple) else cell for cell in cells]
    elif any(isinstance(each, float) and not each.is_integer() for row in rows for each in row):
        raise TransferkitError(
            f"{column} holds rows of numbers. Give each number a column, or in Python a mapping from names to lists."
        )
    return [_one(cell) for cell in cells]


def _one(cell: Any) -> str | tuple[str, ...] | None:
    return _distinct(cell) if isinstance(cell, list | tuple | set | frozenset) else class_name(cell)


def _from_text(text: str | None) -> str | tuple[str, ...] | None:
    """pandas and JSON write a list as ['a', 'b']."""
    if text and re.fullmatch(r"""\[\s*(('[^']*'|"[^"]*"|\d+)[\s,]*)*\]""", text[:10_000].replace("\n", " ")):
        return _distinct(["".join(parts) for parts in re.findall(r"""'([^']*)'|"([^"]*)"|(\d+)""", text)])
    return text


def _distinct(parts: Any) -> tuple[str, ...]:
    return in_natural_order(filter(None, map(class_name, parts)))


def _are_joined(counts: Counter[str]) -> bool:
    """Names such as "Smith, John" have separators too, so the parts must be seen to combine freely."""
    separator = next((each for each in SEPARATORS if any(each in value for value in counts)), None)
    if separator is None:
        return False
    joined = [parts for value in counts if len(parts := _distinct(value.split(separator))) > 1]
    mentions = Counter(part for parts in joined for part in parts)
    alone = sum(part in counts for part in mentions)
    recurring = sum(part in counts or count > 1 for part, count in mentions.items())
    return 2 * recurring > len(mentions) and (alone >= 2 or separator != ",")


def _are_measurements(counts: Counter[str], column: str) -> bool:
    filled = [value for value in counts if value.lower() not in _NO_NUMBER]
    numbers = [value for value in filled if _NUMBER.fullmatch(value)]
    if len(numbers) < 0.9 * len(filled) or any(re.match(r"0\d", value) for value in numbers):
        return False
    if not all(re.fullmatch(r"[+-]?\d+", value) for value in numbers):
        return len(numbers) > FEW_DECIMALS
    if len(numbers) <= FEW_INTEGERS:
        return False
    integers, sizes = [int(value) for value in numbers], [counts[value] for value in numbers]
    # Class numbers leave no gaps and have several examples each; prices and counts do neither.
    numbered = min(integers) in (0, 1) and max(integers) - min(integers) < len(integers)
    if not numbered and sum(sizes) < 2 * len(sizes):
        return True
    if not numbered:
        note(
            f"{column} holds {len(numbers):,} whole numbers, which are taken as the names of classes. "
            'If they are amounts, set target_kind to "number".'
        )
    return False


def _numbers(texts: Sequence[str | None], column: str) -> list[float | None]:
    commas = [text for text in texts if text and "," in text]
    if commas and all(_THOUSANDS.fullmatch(text) for text in commas):
        raise TransferkitError(
            f"{column} holds {commas[0]!r}, where the comma could mark thousands or decimals. "
            "Save the numbers with no separator for thousands, and a point for decimals."
        )

    def number(text: str | None) -> float | None:
        if text is None or text.lower() in _NO_NUMBER:
            return None
        with suppress(ValueError):
            if math.isfinite(value := float(text.replace(",", "."))) and abs(value) < 1e30:
                return value
        raise TransferkitError(
            f'{column} holds numbers, and also {text!r:.60}. Mend it, or set target_kind to "class".'
        )

    return [number(text) for text in texts]
