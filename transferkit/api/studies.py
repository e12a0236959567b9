"""Curves kept in a run's folder, where the diagnosis finds them."""

import json
from pathlib import Path
from typing import Any

from transferkit import store
from transferkit.analysis.curve import Curve
from transferkit.analysis.validation import ValidationCurve
from transferkit.errors import TransferkitError, first_line, note

LEARNING_CURVE = "learning_curve"


class Studies:
    def __init__(self, run: Path) -> None:
        self.folder = run / store.STUDIES
        self._unsaved: dict[str, Any] = {}

    def keep(self, name: str, result: Curve | ValidationCurve) -> None:
        try:
            store.write_json(self.folder / f"{name}.json", result.to_dict())
        except OSError as error:
            self._unsaved[name] = result
            note(f"The curve cannot be kept in {self.folder}: {error.strerror}.")

    def learning_curve(self) -> Curve | None:
        return self._find(LEARNING_CURVE, Curve)

    def validation_curves(self) -> list[ValidationCurve]:
        return [found for setting in store.CURVE_SETTINGS if (found := self._find(setting, ValidationCurve))]

    def _find(self, name: str, kind: type[Curve | ValidationCurve]) -> Any:
        file = self.folder / f"{name}.json"
        if name in self._unsaved or not file.is_file():
            return self._unsaved.get(name)
        try:
            return kind.from_dict(json.loads(file.read_bytes()))
        except (ValueError, KeyError, TypeError) as error:
            raise TransferkitError(
                f"{file} is damaged: {first_line(error)}. Delete it, and measure it again."
            ) from None
