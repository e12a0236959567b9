"""A run as a folder: what it holds, and how it is written without ever being seen half-made."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from transferkit.errors import TransferkitError, first_line, some
from transferkit.files import replacing, temporary_name

FORMAT = 1
RECORD = "run.json"
RECIPE = "recipe.yaml"
WEIGHTS = "weights.safetensors"
EXAMPLES = "examples.parquet"
PREDICTIONS = "predictions.parquet"
DESCRIPTIONS = "descriptions.parquet"
REFERENCE = "reference.safetensors"
EXPORT = "export.json"
"""In an export, in place of the record."""
# The record comes last, because it is what marks a folder as a finished run.
FILES = (RECIPE, WEIGHTS, EXAMPLES, PREDICTIONS, DESCRIPTIONS, REFERENCE, RECORD)
_WHOLE = ".whole"
"""Files cannot all be replaced at once, so they wait here, from where whoever looks next can finish the move."""
STUDIES = "studies"
"""A folder for what is measured and drawn after the fit."""
CURVE_SETTINGS = ("regularization", "weight_decay", "tune_last", "backbone")
OUT_OF_FOLD = f"{STUDIES}/out_of_fold.parquet"
REPORT = "report.html"
MADE_LATER = (
    REPORT,
    OUT_OF_FOLD,
    *(
        f"{STUDIES}/{name}.{suffix}"
        for name in ("diagnosis", "thresholds", "learning_curve", *CURVE_SETTINGS)
        for suffix in ("json", "png")
    ),
)
"""What describes one model, and so must not outlast it."""


def is_run(folder: Path) -> bool:
    """This first ends any replacement of the run's files that was cut short."""
    if os.path.isdir(folder / _WHOLE):
        _move_in(folder)
    return os.path.isfile(folder / RECORD)


def is_export(folder: Path) -> bool:
    return os.path.isfile(folder / EXPORT) and not is_run(folder)


def read_record(folder: Path) -> dict[str, Any]:
    if not is_run(folder):
        cause = f"it has no {RECORD}" if folder.exists() else "there is no such folder"
        cause = "it is an export, which only predicts" if is_export(folder) else cause
        raise TransferkitError(f"{folder} is not a run: {cause}. Give the folder that `transferkit fit` wrote.")
    record = read_versioned(folder, RECORD)
    if missing := [name for name in FILES if name not in (DESCRIPTIONS, REFERENCE) and not (folder / name).is_file()]:
        raise TransferkitError(f"{folder} lacks {some(missing)}. Copy the whole of the run's folder.")
    return record


def read_versioned(folder: Path, name: str) -> dict[str, Any]:
    try:
        record = json.loads((folder / name).read_bytes())
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise TransferkitError(f"{folder / name} is damaged, or not transferkit's: {first_line(error)}.") from None
    if newer:
        raise TransferkitError(
            f"{folder} has format {record['format']}, and this transferkit reads up to {FORMAT}. Upgrade transferkit."
        )
    return record


def write_record(folder: Path, record: dict[str, Any]) -> None:
    write_json(folder / RECORD, {"format": FORMAT, **record})


def write_json(path: Path, values: dict[str, Any]) -> None:
    write_text(path, json.dumps(values, indent=1, ensure_ascii=False, allow_nan=False))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def check_destination(folder: Path | None, overwrite: bool) -> None:
    """Refuse a destination that cannot be written, or where writing would lose something."""
    nearest = (folder or Path("runs")).absolute()
    nearest = next(path for path in (nearest, *nearest.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise TransferkitError(f"The run cannot be saved: {nearest} is not a folder that can be written to. Set out.")
    if folder is None or not folder.exists():
        return
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if is_run(folder) and not overwrite:
        raise TransferkitError(
            f"{folder} holds a finished run with other settings or data. "
            "Choose another folder, or replace it with --overwrite (overwrite=True in Python)."
        )
    if names and not is_run(folder) and (not overwrite or set(names) & set(FILES)):
        raise TransferkitError(f"{folder} is not a run and not empty: it holds {some(names)}. Choose another folder.")


def write(folder: Path | None, overwrite: bool, fill: Callable[[Path], None], scratch: Path | None = None) -> Path:
    """Have `fill` write a run's files, then move them to `folder`, or to the next numbered folder under runs/.

    They are written in `scratch`, which must be on the same file system.
    """
    in_place = folder is not None and folder.is_dir()
    home = Path("runs") if folder is None else folder if in_place else folder.parent
    staging = (scratch or home) / temporary_name()
    staging.mkdir(parents=True)
    try:
        fill(staging)
        for name in FILES:
            with (staging / name).open("r+b") as file:
                os.fsync(file.fileno())
        if folder is None:
            return _number(staging, home)
        check_destination(folder, overwrite)
        if not in_place:
            return staging.rename(folder)
        # The folder itself stays: it may be a mount point, or hold files of the user's own.
        for name in MADE_LATER:
            (folder / name).unlink(missing_ok=True)
        staging.rename(folder / _WHOLE)
        _move_in(folder)
        return folder
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move_in(folder: Path) -> None:
    # Another process may be doing the same.
    for name in FILES:
        with suppress(FileNotFoundError):
            (folder / _WHOLE / name).replace(folder / name)
    with suppress(FileNotFoundError):
        (folder / _WHOLE).rmdir()


def _number(staging: Path, home: Path) -> Path:
    while True:
        taken = [int(path.name) for path in home.iterdir() if path.name.isdecimal()]
        folder = home / f"{max(taken, default=0) + 1:03}"
        try:
            return staging.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another fit took the number first.
                raise
