"""Applying corrections to examples as they are read. The user's files stay as they are."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from transferkit.corrections import Correction, find_rows
from transferkit.data.examples import Example
from transferkit.data.labels import ClassFolder
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.inputs.text import Text
from transferkit.numerals import readings
from transferkit.progress import say
from transferkit.targets import class_name


def corrected(
    examples: list[Example], corrections: Sequence[Correction], targets: Sequence[str], strictly: bool = True
) -> list[Example]:
    """A later change overrules an earlier one. Unless `strictly`, some may be meant for other data."""
    if not corrections:
        return examples
    ids, starts = [str(each.id) for each in examples], [each.start for each in examples]
    found = find_rows(corrections, ids, starts, isinstance(examples[0].item, Text))
    if strictly and (lost := [each for each, rows in zip(corrections, found, strict=True) if not rows]):
        if len(lost) == len(corrections):
            raise TransferkitError(f"No correction names an example: they name {some(lost, 2)}, and not {ids[0]!r}.")
        note(f"{counted(len(lost), 'correction')} name no example here: {some(lost, 3)}.")
    dropped = {row for each, rows in zip(corrections, found, strict=True) if each.drop for row in rows}
    changed: set[int] = set()
    for position, name in enumerate(targets):
        given: dict[tuple[int, ...], list[str]] = defaultdict(list)
        originals = _originals({class_name(each.labels[position]) or "" for each in examples})
        for each, rows in zip(corrections, found, strict=True):
            given[tuple(rows)] += [originals.get(label, label)] if (label := each.labels.get(name)) else []
        new: dict[int, str] = {}
        for own, labels in given.items():
            # A table may list every example, and a row that only repeats a label overrules no change to it.
            now = [class_name(examples[row].labels[position]) for row in own]
            if Counter(now) != Counter(labels):
                new |= {row: label for label in labels for row, old in zip(own, now, strict=True) if label != old}
        if strictly and new:
            check_classes(new.values(), [each.labels[position] for each in examples])
        for row, label in new.items():
            old = examples[row].labels
            cell = ClassFolder(label) if isinstance(old[position], ClassFolder) else label
            examples[row].labels = (*old[:position], cell, *old[position + 1 :])
        changed |= new.keys()
    if changed or dropped:
        say(f"Corrected {counted(len(changed - dropped), 'label')}, and left out {counted(len(dropped), 'example')}.")
    elif strictly and not any(each.tags for each in corrections):
        note("The corrections change nothing. The right labels go under label; a column called suggested is not read.")
    return [each for row, each in enumerate(examples) if row not in dropped]


def _originals(names: set[str]) -> dict[str, str]:
    """The labels behind what a spreadsheet saves in their place: TRUE for true, and 1,5 for 1.5."""
    saved = {name.upper(): name for name in sorted(names) if name.lower() in ("true", "false")}
    saved |= {name.replace(".", ","): name for name in names if re.fullmatch(r"-?\d+\.\d+", name)}
    return {spelling: name for spelling, name in saved.items() if spelling not in names}


def check_classes(new: Collection[str], cells: Sequence[object]) -> None:
    """A slip of the keyboard, or a spreadsheet's 7 for 007, must not found a class."""
    if any(isinstance(cell, list | tuple | float) for cell in cells):
        return
    sizes = Counter(name for cell in cells if (name := class_name(cell)))
    is_numeric = all(isinstance(_loosely(name), float) for name in sizes)
    are_classes = isinstance(cells[0], ClassFolder) or not (
        any(set(name) & set(";|,[") for name in sizes) or (is_numeric and 2 * len(sizes) > sum(sizes.values()) / 2)
    )
    spellings = {_loosely(name): name for name in sizes}
    for label, count in Counter(new).items() if are_classes else ():
        if label not in sizes and (count < 2 or _loosely(label) in spellings):
            hint = f"Write {spellings[_loosely(label)]!r}" if _loosely(label) in spellings else "Mend its spelling"
            raise TransferkitError(
                f"A label is given as {label!r}, and the classes are {some(sorted(sizes), 12)}. "
                f"{hint}. A new class needs a distinct name and two examples."
            )


def _loosely(name: str) -> str | float:
    return next(iter(readings(name.replace("%", "")).values()), name.casefold())
