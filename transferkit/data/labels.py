"""Reading a column of labels: whether it holds classes, sets of labels or numbers, and what each cell says."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from transferkit.errors import TransferkitError, note, some
from transferkit.numerals import bare_number, read_numbers, readings
from transferkit.targets import Classes, Labels, Number, Target, class_name, in_natural_order

MOST_CLASSES = 5_000
SEPARATORS = ";|,"
# With no more distinct values than these, numbers are taken for the names of classes.
FEW_DECIMALS, FEW_INTEGERS = 5, 20
_NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_FAILED_FORMULA = re.compile(r"#[A-Z/0]+[!?]|#{3,}")
_ITEM = r"""(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|(-?\d+\.?\d*|True|False))\)?"""

Label = str | tuple[str, ...] | float | None
"""A class, a set of labels, a number, or unknown."""


class ClassFolder(str):
    """A folder's name, which is a class however it is spelt."""

    __slots__ = ()


def recognise(cells: Sequence[Any], column: str) -> str:
    """The kind of target that the cells are."""
    if all(isinstance(cell, ClassFolder) for cell in cells):
        return Classes.kind
    values = _plain(cells, column, lists=True)
    if sets := [value for value in values if isinstance(value, tuple)]:
        rows = [cell for cell in cells if isinstance(cell, list | tuple)]
        if len({len(row) for row in rows}) == 1 and len(rows[0]) > 1 and _all_numbers(rows) and not _are_flags(rows):
            raise _rows_of_numbers(column)
        one_each = all(len(each) == 1 for each in sets) and not any(isinstance(cell, str) for cell in cells)
        return Classes.kind if one_each else Labels.kind
    counts = Counter(value for value in values if isinstance(value, str))
    numeric, several = _are_measurements(counts, column), _are_joined(counts)
    if numeric and several and not any("." in value or value.count(",") > 1 for value in counts):
        example = next(value for value in counts if "," in value)
        raise TransferkitError(
            f"{column} holds cells such as {example!r}, which could be a number or two labels. "
            'Set target_kind to "number" or "labels".'
        )
    return Number.kind if numeric else Labels.kind if several else Classes.kind


def parse(cells: Sequence[Any], kind: str, column: str, names: Sequence[str] = ()) -> list[Label]:
    """`names` are the labels of a trained model, which are never split."""
    values = _plain(cells, column, kind == Labels.kind, names)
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
    if kind == Labels.kind:
        counts = Counter(name for label in given for name in label)
        if once := [name for name in names if counts[name] == 1]:
            note(
                f"Labels with one example are missed whenever it is held out, which lowers macro F1: {some(once, 10)}."
            )
    return Classes(names) if kind == Classes.kind else Labels(names)


def _plain(cells: Sequence[Any], column: str, lists: bool, names: Sequence[str] = ()) -> list[Any]:
    """Each cell as a name, a set of names or None. With `lists`, text that spells a list is read as one."""
    # Most columns repeat a few values, which are then read once each.
    read: dict[str, Any] = {cell: class_name(cell) for cell in {each for each in cells if isinstance(each, str)}}
    # pandas writes 7 as 7.0 in any column that has an empty cell.
    is_whole = all(text is None or re.fullmatch(r"-?\d+(\.0)?", text) for text in read.values())
    if is_whole and not any(isinstance(cell, ClassFolder) for cell in read):
        read = {cell: text if text in (None, *names) else text.removesuffix(".0") for cell, text in read.items()}
    elif lists:
        read = {cell: _from_text(text) for cell, text in read.items()}
    cells = [read[cell] if isinstance(cell, str) else cell for cell in cells]
    rows = [cell for cell in cells if isinstance(cell, list | tuple)]
    if _are_flags(rows):
        cells = [[at for at, on in enumerate(cell) if on] if isinstance(cell, list | tuple) else cell for cell in cells]
    elif any(isinstance(each, float) and not each.is_integer() for row in rows for each in row):
        raise _rows_of_numbers(column)
    return [cell if cell is None or isinstance(cell, str) else _one(cell) for cell in cells]


def _all_numbers(rows: Sequence[Sequence[Any]]) -> bool:
    return all(isinstance(each, int | float) for row in rows for each in row)


def _are_flags(rows: Sequence[Sequence[Any]]) -> bool:
    even = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    return even and _all_numbers(rows) and all(each in (0, 1) for row in rows for each in row)


def _rows_of_numbers(column: str) -> TransferkitError:
    return TransferkitError(
        f"{column} holds rows of numbers. Give each number a column, or in Python a mapping from names to lists. "
        'If they are the numbers of labels, set target_kind to "labels".'
    )


def _one(cell: Any) -> str | tuple[str, ...] | None:
    return _distinct(cell) if isinstance(cell, list | tuple | set | frozenset) else class_name(cell)


def _from_text(text: str | None) -> Any:
    """As pandas, NumPy and JSON write a list, a tuple or a set. A pair of numbers such as (0, 5) is a range's name."""
    if text is None or text == "set()":
        return text and []
    if text[0] + text[-1] not in ("[]", "()", "{}") or re.sub(_ITEM, "", text[1:-1]).strip(", \n"):
        return text
    items = [
        single + double if not bare else {"True": 1, "False": 0}[bare] if bare[0] in "TF" else float(bare)
        for single, double, bare in re.findall(_ITEM, text[1:-1])
    ]
    return text if text[0] == "(" and items and _all_numbers([items]) else items


def _distinct(parts: Any) -> tuple[str, ...]:
    return in_natural_order(filter(None, map(class_name, parts)))


def _are_joined(counts: Counter[str]) -> bool:
    """Names such as "Smith, John" have separators too, so the parts must be seen to combine freely."""
    separator = next((each for each in SEPARATORS if any(each in value for value in counts)), None)
    if separator is None:
        return False
    joined = {value: parts for value in counts if len(parts := _distinct(value.split(separator))) > 1}
    mentions = Counter(part for parts in joined.values() for part in parts)
    alone = sum(part in counts for part in mentions)
    # Counted by use, so that a long tail of rare labels does not hide the common ones.
    uses = [(part in counts or mentions[part] > 1, counts[value]) for value, parts in joined.items() for part in parts]
    recurring = sum(count for recurs, count in uses if recurs)
    return 3 * recurring >= 2 * sum(count for _, count in uses) > 0 and (alone >= 2 or separator != ",")


def _are_measurements(counts: Counter[str], column: str) -> bool:
    filled = [value for value in counts if value.lower() not in _NO_NUMBER and not _FAILED_FORMULA.fullmatch(value)]
    numbers = {value: bare_number(text) for value in filled if readings(text := value.replace("%", ""))}
    # If all are in brackets, they are ranges such as (0,5), and not losses.
    if all(value.startswith("(") for value in numbers):
        return False
    if len(numbers) < 0.9 * len(filled) or any(re.match(r"0\d", bare) for bare in numbers.values()):
        return False
    if not all(re.fullmatch(r"[+-]?\d+", bare) for bare in numbers.values()):
        return len(numbers) > FEW_DECIMALS
    integers, sizes = [int(bare) for bare in numbers.values()], [counts[value] for value in numbers]
    # Class numbers leave no gaps and have several examples each; prices and counts do neither.
    numbered = not integers or (min(integers) in (0, 1) and max(integers) - min(integers) < len(integers))
    if len(numbers) > FEW_INTEGERS and not numbered and sum(sizes) < 2 * len(sizes):
        return True
    if len(numbers) > FEW_INTEGERS and (not numbered or max(sizes) > 3 * min(sizes)):
        note(
            f"{column} holds {len(numbers):,} whole numbers, which are taken as the names of classes. "
            'If they are amounts, set target_kind to "number"; if not, "class" ends this warning.'
        )
    if len(numbers) > 1 and len(numbers) == len(filled) and (odd := counts.keys() - set(filled)):
        note(f"Among the numbers of {column}, {some(sorted(odd))} is taken as a class. If it is no label, empty it.")
    return False


def _numbers(texts: Sequence[str | None], column: str) -> list[float | None]:
    numbers = read_numbers((text.replace("%", "") for text in texts if text), column)

    def number(text: str | None) -> float | None:
        if text is None or text.lower() in _NO_NUMBER:
            return None
        if (value := numbers.get(text.replace("%", ""))) is not None and abs(value) < 1e30:
            return value
        raise TransferkitError(
            f'{column} holds numbers, and also {text!r:.60}. Mend it, or set target_kind to "class".'
        )

    return [number(text) for text in texts]
