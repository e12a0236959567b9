"""Examples listed in a table."""

import os
import unicodedata
from pathlib import Path

from transferkit.data.examples import Example
from transferkit.data.folders import not_pictures
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.inputs.kinds import kind_of
from transferkit.split_names import SPLIT_NAMES
from transferkit.tables import Table, column_key, read_table
from transferkit.targets import class_name

PATH_COLUMNS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
LABEL_COLUMNS = ("label", "class", "category", "target")


def read_listed(
    file: Path, *, labelled: bool, label_column: str | None = None, group_column: str | None = None
) -> list[Example]:
    """For training, metadata is every column with no role. For prediction, it is every column but the path."""
    table = read_table(file, (*PATH_COLUMNS, "text"))
    keys = {column_key(name): name for name in table.columns}
    if "text" in keys and not keys.keys() & set(PATH_COLUMNS):
        raise not_pictures(file, "text")

    def find(role: str, named: str | None, usual: tuple[str, ...], required: bool = False) -> str | None:
        wanted = (column_key(named),) if named else usual
        found = [keys[key] for key in wanted if key in keys]
        if len(found) > 1 and wanted[0] not in keys:
            raise TransferkitError(f"In {file}, any of {some(found)} could be the {role}. Rename one to {role!r}.")
        if not found and required:
            advice = "Set label_column, or rename one" if role == "label" else "Rename one"
            raise TransferkitError(f"{file} has no column {wanted[0]!r}, only {some(table.columns, 12)}. {advice}.")
        return next(iter(found), None)

    roles = {"path": find("path", None, PATH_COLUMNS, required=True)}
    if labelled:
        roles["label"] = find("label", label_column, LABEL_COLUMNS, required=True)
        roles["split"] = find("split", None, ("split",))
        roles["group"] = find("group", group_column, ("group",))
    cells = {role: table.columns[name] for role, name in roles.items() if name}
    others = {name: values for name, values in table.columns.items() if name not in roles.values()}

    # A table of predictions spells its paths from the working folder, wherever it was saved.
    opening = [written for written in cells["path"][:20] if written and isinstance(written, str)]
    homes = (home for home in (file.parent, Path()) if any(os.path.exists(_locate(home, each)) for each in opening))
    home = next(homes, file.parent)
    examples = []
    for row, written in enumerate(cells["path"]):
        if not isinstance(written, str | None):
            raise TransferkitError(f"The column {roles['path']!r} of {file} holds {type(written).__name__}, not paths.")
        written = (written or "").strip()
        item = _locate(home, written) if written else None
        # Predictions repeat the table's own spelling, so that they can be joined to it.
        name = (item or f"{file}, line {table.lines[row]}") if labelled else written
        example = Example(name, item, metadata={name: values[row] for name, values in others.items()})
        if labelled:
            example.label = class_name(cells["label"][row])
            example.group = class_name(cells["group"][row]) if "group" in cells else None
            example.split = _split(file, table, row, class_name(cells["split"][row])) if "split" in cells else None
        examples.append(example)
    if 2 * sum(kind_of(example.id) == "audio" for example in examples) > len(examples):
        raise not_pictures(file, "sound")
    if labelled:
        lines = [line for line, example in zip(table.lines, examples, strict=True) if example.label is None]
        examples = [example for example in examples if example.label is not None]
        if lines and examples:
            note(f"Left out {counted(len(lines), 'row')} of {file} with no label, at line {some(lines)}.")
    if not examples:
        raise TransferkitError(f"{file} has no {'labelled ' if labelled else ''}rows.")
    return examples


def _split(file: Path, table: Table, row: int, name: str | None) -> str | None:
    if name is not None and name.lower() not in SPLIT_NAMES:
        raise TransferkitError(
            f"{file}, line {table.lines[row]}, has the split {name!r}. Use train, train_dev, dev or test."
        )
    return name and SPLIT_NAMES[name.lower()]


def _locate(folder: Path, written: str) -> str:
    """A table made on Windows separates with backslashes, and one made on macOS may spell accents differently."""
    plain = written.replace("\\", "/")
    spellings = dict.fromkeys(
        (plain, written, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain))
    )
    paths = [str(folder / spelling) for spelling in spellings]
    return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])
