"""Examples listed in a table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transferkit.data.examples import Example
from transferkit.data.synthesis.drawing import Synthesis
from transferkit.errors import TransferkitError, note, some
from transferkit.inputs.audio import Stretch
from transferkit.inputs.kinds import AUDIO, TEXT, kind_of
from transferkit.inputs.text import Text
from transferkit.numerals import read_seconds
from transferkit.split_names import SPLIT_NAMES, TRAIN, TRAIN_ONLY
from transferkit.tables import Table, column_key, read_table
from transferkit.targets import class_name, printable

PATH_COLUMNS = (
    *("path", "file", "filename", "file_name", "filepath", "file_path"),
    *("image", "image_path", "audio", "audio_path"),
)
TEXT_COLUMNS = ("text", "sentence", "message", "review", "comment", "body", "content")
LABEL_COLUMNS = ("label", "labels", "class", "category", "target", "tags")
PERSON_COLUMNS = tuple(name + suffix for name in ("speaker", "writer", "patient") for suffix in ("", "_id"))
NO_GROUPS = "none"
_IN_SECONDS = r"(_?time)?(_?\(?(s|secs?|seconds)\)?)?"
_TIME_COLUMNS = {
    role: f"({names}){_IN_SECONDS}"
    for role, names in {
        "start": "start|begin|onset",
        "end": "end|stop",
        "offset": "offset",
        "duration": "duration",
    }.items()
}


class Recording(str):
    """The group of a file's stretches, named as their table leads to it."""

    __slots__ = ()


@dataclass(frozen=True)
class Reading:
    """What a user or a run says about the data."""

    input: str | None = None
    label_columns: Sequence[str] = ()
    group_column: str | None = None
    sample_rate: int | None = None
    training: bool = False
    """Other data may lack the group column, and some of several label columns."""
    synthesis: Synthesis = field(default_factory=Synthesis)


def read_listed(file: Path, reading: Reading, *, labelled: bool) -> list[Example]:
    """For training, metadata is every column with no role. For prediction, it is every column but the input."""
    sheet = _Sheet(file, read_table(file, (*PATH_COLUMNS, *TEXT_COLUMNS)))
    source, examples = sheet.inputs(reading.input, labelled)
    if not examples:
        raise TransferkitError(f"{file} has no {'labelled ' * labelled}rows.")
    roles = [source, *(sheet.label(examples, reading) if labelled else ())]
    others = {name: values for name, values in sheet.table.columns.items() if name not in roles}
    for row, example in enumerate(examples):
        example.metadata = {name: values[row] for name, values in others.items()}
    return examples


@dataclass(frozen=True)
class _Sheet:
    file: Path
    table: Table

    def find(self, role: str, wanted: Sequence[str], required: bool = False) -> str | None:
        keys = {column_key(name): name for name in self.table.columns}
        found = [keys[key] for key in map(column_key, wanted) if key in keys]
        if len(found) > 1 and wanted[0] not in keys:
            raise TransferkitError(
                f"In {self.file}, any of {some(found)} could be the {role}. Rename one to {wanted[0]!r}."
            )
        if not found and required:
            advice = "Set label_column to one or several, or rename one" if role == "label" else "Rename one"
            raise TransferkitError(
                f"{self.file} has no column {wanted[0]!r}, only {some(self.table.columns, 12)}. {advice}."
            )
        return next(iter(found), None)

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.table.lines[row]}"

    def inputs(self, wanted: str | None, labelled: bool) -> tuple[str, list[Example]]:
        """The column that holds the inputs, and an example for each row."""
        has_text = any(column_key(name) in TEXT_COLUMNS for name in self.table.columns)
        column = self.find("path", PATH_COLUMNS, required=not has_text)
        cells = self.table.columns[column] if column else []
        kinds = [kind_of(cell.strip()) for cell in cells if isinstance(cell, str)]
        # Beside pictures or clips, a text is their caption; beside anything else, a file's name says where it is from.
        if has_text and (wanted == TEXT or not column or (not wanted and not set(kinds) - {None, TEXT})):
            column = str(self.find("text", TEXT_COLUMNS))
            texts = [Text(printable("" if cell is None else str(cell))) for cell in self.table.columns[column]]
            names = [self.place(row) if labelled and not text.strip() else text for row, text in enumerate(texts)]
            return column, list(map(Example, names, texts))
        # A table of predictions spells its paths from the working folder, wherever it was saved.
        opening = [written for written in cells[:20] if written and isinstance(written, str)]
        homes = (self.file.parent, Path())
        home = next((each for each in homes if any(os.path.exists(_locate(each, name)) for name in opening)), homes[0])
        examples = []
        for row, written in enumerate(cells):
            if not isinstance(written, str | None):
                raise TransferkitError(
                    f"The column {column!r} of {self.file} holds {type(written).__name__}, not paths."
                )
            written = (written or "").strip()
            item = _locate(home, written) if written else None
            # Predictions repeat the table's own spelling, so that they can be joined to it.
            examples.append(Example((item or self.place(row)) if labelled else written, item))
        if wanted == AUDIO or 2 * kinds.count(AUDIO) > len(kinds):
            self._cut(examples, home)
        return str(column), examples

    def label(self, examples: list[Example], reading: Reading) -> list[str | None]:
        """Give the examples their labels, splits and groups. Return the columns used up."""
        wanted: list[Sequence[str]] = [(name,) for name in reading.label_columns] or [LABEL_COLUMNS]
        names = [self.find("label", each, required=reading.training) for each in wanted]
        if not any(names):
            self.find("label", wanted[0], required=True)
        cells = [self.table.columns[name] if name else [None] * len(examples) for name in names]
        split = self.find("split", ("split",))
        for row, (example, labels) in enumerate(zip(examples, zip(*cells, strict=True), strict=True)):
            own = self._split(split, row) if split else None
            example.labels, example.trains_only = labels, own == TRAIN_ONLY
            example.split = TRAIN if example.trains_only else own
        if reading.group_column == NO_GROUPS:
            for example in examples:
                example.group = None
            return [*names, split]
        group = self.find("group", (reading.group_column or "group",))
        grouping = group or (None if reading.group_column else self._people(examples, names, reading.training))
        for example, cell in zip(examples, self.table.columns[grouping] if grouping else (), strict=False):
            example.group = class_name(cell) or example.group
        return [*names, split, group]

    def _people(self, examples: list[Example], labels: list[str | None], training: bool) -> str | None:
        """A column of speakers, writers or patients, unless they are what is to be told apart."""
        column = next((name for name in self.table.columns if column_key(name) in PERSON_COLUMNS), None)
        if column is None or column in labels:
            return None
        people: dict[tuple[int, str], set[Any]] = defaultdict(set)
        for example, person in zip(examples, self.table.columns[column], strict=True):
            for position, label in enumerate(example.labels):
                people[position, str(label)].add(str(person))
        everyone = set().union(*people.values())
        if len(everyone) < 2 or (len(people) <= len(everyone) and all(len(each) == 1 for each in people.values())):
            return None
        if training:
            note(f"Rows with the same {column} are held out together. To turn that off, set group_column to none.")
        return column

    def _cut(self, examples: list[Example], home: Path) -> None:
        """Stretches of one recording are a group, unless the table has groups of its own."""
        found = {
            role: next((name for name in self.table.columns if re.fullmatch(pattern, column_key(name))), None)
            for role, pattern in _TIME_COLUMNS.items()
        }
        # An offset is where a sound ends after an onset, and where it starts before a duration.
        start = found["start"] or (found["offset"] if found["duration"] else None)
        end = found["end"] or (found["offset"] if found["start"] else None)
        length = None if end else found["duration"]
        if bool(start) != bool(end or length) and (start or end):
            lacking = "end" if start else "start"
            raise TransferkitError(
                f"{self.file} has the column {start or end!r} but no {lacking}. Add one, in seconds."
            )
        if start is None:
            if 2 * len({example.item for example in examples}) <= len(examples):
                note(f"{self.file} repeats its files, and each row is a whole file. Stretches need start and end.")
            return
        for row, (example, (first, last)) in enumerate(
            zip(examples, self._times(start, str(end or length)), strict=True)
        ):
            last = first + last if length and last is not None else last
            if last is not None and last <= first:
                raise TransferkitError(f"{self.place(row)}, ends at {last:g} s, which is not after {first:g} s.")
            if example.item:
                example.group = Recording(printable(Path(os.path.relpath(example.item, home)).as_posix()))
                example.item = Stretch(example.item, first, last)

    def _times(self, *columns: str) -> list[tuple[float, float | None]]:
        """Two columns are read as one, since either may show what a comma means."""
        cells = [[class_name(cell) for cell in self.table.columns[column]] for column in columns]
        seconds = read_seconds((cell for own in cells for cell in own), str(self.file))
        for column, own in zip(columns, cells, strict=True):
            for row, cell in enumerate(own):
                if cell and cell not in seconds:
                    raise TransferkitError(
                        f"{self.place(row)}, has the {column} {cell!r}. Use seconds, such as 83.5 or 1:23.5."
                    )
        return [(seconds.get(first, 0.0), seconds.get(last)) for first, last in zip(*cells, strict=True)]

    def _split(self, column: str, row: int) -> str | None:
        name = class_name(self.table.columns[column][row])
        if name is not None and column_key(name) == TRAIN_ONLY:
            return TRAIN_ONLY
        if name is not None and column_key(name) not in SPLIT_NAMES:
            raise TransferkitError(f"{self.place(row)}, has the split {name!r}. Use train, train_dev, dev or test.")
        return name and SPLIT_NAMES[column_key(name)]


def _locate(folder: Path, written: str) -> str:
    """A table made on Windows separates with backslashes, and one made on macOS may spell accents differently."""
    plain = written.replace("\\", "/")
    spellings = dict.fromkeys(
        (plain, written, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain))
    )
    paths = [str(folder / spelling) for spelling in spellings]
    return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])
