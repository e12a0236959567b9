"""The inputs that a server was sent, kept as a table that `suggest` and `fit` read."""

import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import xxhash

from transferkit.errors import TransferkitError
from transferkit.files import replacing
from transferkit.inputs.kinds import AUDIO, IMAGE, kind_of
from transferkit.serving.admission import Input
from transferkit.tables import write_csv
from transferkit.targets import printable

TABLE = "inputs.csv"
_USUAL_SUFFIXES = {IMAGE: ".png", AUDIO: ".wav"}


class InputLog:
    def __init__(self, folder: Path, gigabytes: float) -> None:
        if folder.exists() and not (folder / TABLE).is_file() and (folder.is_file() or any(folder.iterdir())):
            raise TransferkitError(f"{folder} is not a log of inputs and not empty. Choose another folder.")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder = folder
        (folder / TABLE).touch()
        self.room = gigabytes * 1e9 - sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def add(self, kind: str, model: str, inputs: Sequence[Input], answers: Sequence[dict[str, Any]]) -> None:
        """A log that cannot be written never fails a request."""
        if self.room <= 0:
            return
        try:
            self._add(kind, model, inputs, answers)
        except (OSError, UnicodeError, TransferkitError) as error:
            self.room = 0
            print(f"Inputs are no longer logged: {error}", file=sys.stderr, flush=True)

    def _add(self, kind: str, model: str, inputs: Sequence[Input], answers: Sequence[dict[str, Any]]) -> None:
        names = (
            {"path": [self._keep(kind, each) for each in inputs]}
            if kind in _USUAL_SUFFIXES
            else {"text": [printable(each.decoded) for each in inputs]}
        )
        columns = names | {
            "label": [None] * len(inputs),
            "served_label": [each.get("guess", each.get("label")) for each in answers],
            **{f"served_{name}": [each.get(name) for each in answers] for name in ("confidence", "novelty")},
            "model": [model] * len(inputs),
            "time": [datetime.now(UTC).isoformat(timespec="seconds")] * len(inputs),
        }
        with (self.folder / TABLE).open("a+", newline="", encoding="utf-8") as file:
            before = file.tell()
            file.seek(0)
            if before and file.readline().rstrip() != ",".join(columns):
                raise TransferkitError(f"{file.name} has been saved in another form, or is for another type of input.")
            write_csv(file, [columns], header=not before)
            self.room -= file.tell() - before
        if self.room <= 0:
            raise TransferkitError(f"{self.folder} has reached its limit.")

    def _keep(self, kind: str, each: Input) -> str:
        """Under a name from its content, so that a caller chooses no path and a repeat takes no room."""
        assert each.sent is not None
        suffix = os.path.splitext(each.name)[1].lower() if kind_of(each.name) == kind else _USUAL_SUFFIXES[kind]
        digest = xxhash.xxh3_128_hexdigest(each.sent)
        if not (file := self.folder / "files" / digest[:2] / f"{digest}{suffix}").exists():
            with replacing(file) as temporary:
                self.room -= temporary.write_bytes(each.sent)
        return file.relative_to(self.folder).as_posix()
