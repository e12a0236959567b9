"""CSV, TSV and Parquet tables, as people and spreadsheets save them."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from transferkit.errors import TransferkitError, first_line, some
from transferkit.files import read_text, replacing

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
MOST_BYTES = 2_000_000_000
MOST_ROWS_ABOVE_HEADER = 50

Columns = Mapping[str, Any]

# The usual limit of 131,072 characters a cell is under that for a text.
csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))

# What a spreadsheet would run, behind any number of our own escapes. A lone sign or a signed number is not run.
_FORMULA = re.compile(r"'*(?:\s*[=@].|[\t\r]|\s*[+-](?!(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\Z).)", re.DOTALL)


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[Any]]
    lines: Sequence[int]
    """Where each row stands in the file, for messages."""


def escape(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def column_key(name: str) -> str:
    """Headers match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_table(path: Path, anchors: Collection[str]) -> Table:
    """Read a table whose header is the first row that holds one of the column keys in `anchors`."""
    if path.suffix.lower() == ".parquet":
        table = read_arrow(path)
        return Table(table.to_pydict(), range(1, table.num_rows + 1))
    text = read_text(path, MOST_BYTES)
    try:
        separator, header_line, header = _find_header(text, anchors, path)
        rows = _body(text, separator, header_line, len(header))
    except csv.Error as error:
        raise TransferkitError(f"{path} cannot be read as a table: {error}. Look for an unpaired quote.") from None
    keys = [column_key(name) for name in header if name]
    if len(set(keys)) < len(keys):
        raise TransferkitError(f"{path} has two columns called {max(keys, key=keys.count)!r}. Rename one.")
    # Files that were joined end to end repeat their header.
    rows = [(line, row) for line, row in rows if len(keys) < 2 or not _repeats(header, row)]
    for line, row in rows:
        if any(cell.strip() for cell in row[len(header) :]):
            raise TransferkitError(
                f"{path}, line {line}, has {len(row)} cells under {len(header)} headings. "
                f"Put quotes around any cell that holds {separator!r}."
            )
    columns = {}
    for position, name in enumerate(header):
        cells = [unescape(row[position]) if position < len(row) else "" for _, row in rows]
        if name or any(cells):
            columns[name or f"column_{position + 1}"] = cells
    return Table(columns, [line for line, _ in rows])


def _repeats(header: list[str], row: list[str]) -> bool:
    return row[-1].strip() == header[-1] and [cell.strip("\ufeff ") for cell in row] == header


def _body(text: str, separator: str, header_line: int, width: int) -> list[tuple[int, list[str]]]:
    """A spreadsheet quotes the cells of a TSV, and a program usually leaves a quotation mark as it is."""

    def read(**options: Any) -> list[tuple[int, list[str]]]:
        return [(line, row) for line, row in _rows(text, separator, **options) if line > header_line]

    plain = read(quoting=csv.QUOTE_NONE) if separator == "\t" and width > 1 and '"' in text else []
    if not plain or any(len(row) != width for _, row in plain):
        return read(strict=True)
    with suppress(csv.Error):
        if len(quoted := read(strict=True)) == len(plain):
            return quoted
    return plain


def _rows(text: str, separator: str, **options: Any) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, **options)
    return ((reader.line_num, row) for row in reader if any(cell.strip() for cell in row))


def _find_header(text: str, anchors: Collection[str], path: Path) -> tuple[str, int, list[str]]:
    opening = text[:100_000]
    found = []
    # A header of one column shows no separator, so the one that the file declares comes first.
    declared = re.match(r'"?sep=([,;\t|])', text, re.IGNORECASE)
    first = declared[1] if declared else "\t" if path.suffix.lower() == ".tsv" else ","
    for separator in dict.fromkeys(first + ",;\t|"):
        rows = list(islice(_rows(opening, separator), MOST_ROWS_ABOVE_HEADER + 5))
        for at, (line, row) in enumerate(rows[:MOST_ROWS_ABOVE_HEADER]):
            # A text may hold such a word between separators, but the rows below it are then not divided alike.
            below = [len(each) > 1 for _, each in rows[at + 1 : at + 6]]
            if any(column_key(cell) in anchors for cell in row) and (
                at == 0 or len(row) == 1 or 2 * sum(below) > len(below)
            ):
                found.append((separator, line, [unescape(cell.strip()) for cell in row]))
    if not found:
        raise TransferkitError(
            f"{path} has no column called {next(iter(anchors))!r}; it starts with [{some(opening.splitlines()[:1])}]. "
            "Give it a header row such as `path,label` or `text,label`."
        )
    # A title above the table may be one such word, so a row with several headings comes first.
    return min(found, key=lambda header: (sum(map(bool, header[2])) < 2, header[1], -len(header[2])))


def read_arrow(path: Path) -> Any:
    """A Parquet file as pyarrow holds it."""
    import pyarrow
    import pyarrow.parquet

    try:
        # Arrow's threads would release a Python file's buffers late, which aborts a process that is exiting by then.
        with pyarrow.OSFile(os.fsencode(path)) as file:
            return pyarrow.parquet.ParquetFile(file).read()
    except pyarrow.ArrowException as error:
        raise TransferkitError(f"{path} cannot be read as Parquet: {first_line(error)}.") from None


def write_csv(file: TextIO, parts: Iterable[Columns], separator: str = ",", header: bool = True) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    # Some versions of Python leave a lone carriage return unquoted, which would start a new row.
    quoting = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for position, columns in enumerate(parts):
        if header and position == 0:
            writer.writerow(map(escape, columns))
        for row in zip(*columns.values(), strict=True):
            has_return = any(isinstance(cell, str) and "\r" in cell for cell in row)
            (quoting if has_return else writer).writerow(
                escape(cell) if isinstance(cell, str) else cell for cell in row
            )


def write_table(path: Path, parts: Iterable[Columns]) -> None:
    """Write the parts one after another, in the format that the name asks for."""
    with replacing(path.expanduser()) as temporary:
        if path.suffix.lower() == ".parquet":
            _write_parquet(temporary, parts)
        else:
            with temporary.open("w", newline="", encoding="utf-8") as file:
                write_csv(file, parts, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_parquet(path: Path, parts: Iterable[Columns]) -> None:
    import pyarrow
    import pyarrow.parquet

    with path.open("wb") as file, ExitStack() as stack:
        writer = None
        for columns in parts:
            table = pyarrow.table({name: _as_column(cells) for name, cells in columns.items()})
            if writer is None:
                # A column that is empty in the first part, as that of errors usually is, holds text.
                fields = [
                    (each.name, pyarrow.string() if each.type == pyarrow.null() else each.type) for each in table.schema
                ]
                # Looking for repeats among scores takes longer than writing them.
                repeating = [each.name for each in table.schema if not pyarrow.types.is_nested(each.type)]
                writer = stack.enter_context(
                    pyarrow.parquet.ParquetWriter(file, pyarrow.schema(fields), use_dictionary=repeating)
                )
            writer.write_table(table.cast(writer.schema))


def _as_column(cells: Any) -> Any:
    import pyarrow

    if getattr(cells, "ndim", 1) == 1:
        return cells
    return pyarrow.FixedSizeListArray.from_arrays(cells.ravel(), cells.shape[1])


def as_array(column: Any) -> np.ndarray:
    """A column of numbers from `read_arrow`, or of equally long lists of them."""
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    # Unlike to_numpy, this does not import pandas.
    return (
        np.from_dlpack(values.flatten()).reshape(len(column), -1)
        if hasattr(values, "flatten")
        else np.from_dlpack(values)
    )
