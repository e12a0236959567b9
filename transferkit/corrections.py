"""A user's review of some examples: better labels, tags, and which to leave out."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from transferkit.errors import TransferkitError, excerpt, some
from transferkit.numerals import read_seconds
from transferkit.tables import column_key, read_table
from transferkit.targets import class_name

_YES, _NO = ("1", "1.0", "true", "yes", "y", "x"), (None, "0", "0.0", "false", "no", "n")
# A spreadsheet rounds what it shows, and may save that.
SAME_SECONDS = 0.006
OPENING = 300


@dataclass(frozen=True)
class Correction:
    id: str
    """A path or a text."""
    labels: dict[str, str] = field(default_factory=dict)
    """By target, where one is given."""
    tags: Sequence[str] = ()
    drop: bool = False
    start: float | None = None
    """Which stretch of a recording."""

    def __str__(self) -> str:
        return repr(excerpt(self.id, 100))


def read_corrections(files: Sequence[str | os.PathLike[str]], targets: Sequence[str]) -> list[Correction]:
    return [each for file in files for each in _read(Path(file).expanduser(), targets)]


def _read(path: Path, targets: Sequence[str]) -> Iterator[Correction]:
    if not path.is_file():
        raise TransferkitError(f"There is no file {path}. Give a table with the columns path or text, and label.")
    table = read_table(path, ("path", "text"))
    columns = {column_key(name): cells for name, cells in table.columns.items()}
    ids = columns.get("path", columns.get("text"))
    labels = {name: columns[key] for name in targets if (key := column_key(name)) in columns}
    if len(targets) == 1 and "label" in columns:
        labels = {targets[0]: columns["label"]}
    # A target may itself be called tags.
    tags = columns.get("your_tags" if any(cells is columns.get("tags") for cells in labels.values()) else "tags")
    if ids is None or not (labels or tags is not None or "drop" in columns):
        wanted = some(targets) if len(targets) > 1 else "label"
        raise TransferkitError(
            f"{path} has the columns {some(table.columns, 12)}. It needs path or text, and {wanted}, tags or drop."
        )
    seconds = read_seconds(map(class_name, columns.get("start", ())), str(path))
    for row, line in enumerate(table.lines):
        drop, start, listed = (
            class_name(cells[row]) if cells else None for cells in (columns.get("drop"), columns.get("start"), tags)
        )
        if (drop := drop and drop.lower()) not in (*_YES, *_NO):
            raise TransferkitError(f"{path}, line {line}, has {drop!r} under drop. Use yes, or leave it empty.")
        if start and start not in seconds:
            raise TransferkitError(f"{path}, line {line}, has the start {start!r}. Use seconds.")
        given = {name: label for name, cells in labels.items() if (label := class_name(cells[row])) is not None}
        own = [tag.strip() for tag in (listed or "").split(";") if tag.strip()]
        yield Correction(str(ids[row] or ""), given, own, drop in _YES, seconds.get(start))


def as_corrections(tags: Any, targets: Sequence[str]) -> list[Correction]:
    """From files, or from a mapping of each tag to the ids that have it."""
    if not isinstance(tags, Mapping):
        listed: list[Any] = [tags] if isinstance(tags, str | os.PathLike) else list(tags or ())
        return listed if all(isinstance(each, Correction) for each in listed) else read_corrections(listed, targets)
    by_tag = {tag: [ids] if isinstance(ids, str | os.PathLike | int) else ids for tag, ids in tags.items()}
    return [Correction(str(each), tags=[str(tag)]) for tag, ids in by_tag.items() for each in ids]


def find_rows(
    corrections: Sequence[Correction], ids: Sequence[str], starts: Sequence[float | None], are_texts: bool
) -> list[list[int]]:
    """For each correction, the examples that it means. One spelling of a path may be the end of the other."""
    if not corrections:
        return []
    parts = (lambda text: (brief(text),)) if are_texts else _folders_and_name
    by_name: dict[str, list[tuple[tuple[str, ...], int]]] = defaultdict(list)
    for row, own in enumerate(map(parts, ids)):
        by_name[own[-1]].append((own, row))
    found = []
    for each in corrections:
        wanted = parts(each.id)
        near = [(own, row) for own, row in by_name[wanted[-1]] if own[-len(wanted) :] == wanted[-len(own) :]]
        near = [pair for pair in near if pair[0] == wanted] or near
        if len({own for own, _ in near}) > 1:
            listed = some((ids[row] for _, row in near), 3)
            raise TransferkitError(f"The correction for {each} could mean {listed}. Give more of its path.")
        found.append([row for _, row in near if _is_at(each.start, starts[row])])
    return found


def brief(text: str) -> str:
    """A text on one line, as short as names it. A long one would not fit in a page or a spreadsheet's cell."""
    line = " ".join(_composed(text).split())
    if len(line) <= 2 * OPENING:
        return line
    return f"{line[:OPENING].rstrip()}… #{xxhash.xxh3_64_hexdigest(line.encode())}"


def _is_at(wanted: float | None, start: float | None) -> bool:
    return wanted is None or start is None or abs(wanted - start) < SAME_SECONDS


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _folders_and_name(path: str) -> tuple[str, ...]:
    parts = posixpath.normpath(_composed(path.strip()).replace("\\", "/")).split("/")
    return tuple(part for part in parts if part not in ("", "..")) or ("",)
