"""Curves kept in a run's folder, where the diagnosis finds them."""

import json
from pathlib import Path
from typing import Any

from transferkit import store
from transferkit.analysis.curve import Curve
from transferkit.analysis.validation import ValidationCurve
from transferkit.errors import TransferkitError, first_line, note
from transferkit.results import ByTarget
from transferkit.targets import Targets, unfolded

LEARNING_CURVE = "learning_curve"


class Studies:
    def __init__(self, run: Path, targets: Targets) -> None:
        self.folder, self.targets = run / store.STUDIES, targets
        self._unsaved: dict[str, dict[str, Any]] = {}

    def keep(self, name: str, curves: dict[str, Any]) -> Any:
        """Return them as a user gets them."""
        result = ByTarget.or_only(curves, self.targets)
        try:
            store.write_json(self.folder / f"{name}.json", result.to_dict())
        except OSError as error:
            self._unsaved[name] = curves
            note(f"The curve cannot be kept in {self.folder}: {error.strerror}.")
        return result

    def learning_curve(self, target: str) -> Curve | None:
        return self.find(LEARNING_CURVE).get(target)

    def validation_curves(self, target: str) -> list[ValidationCurve]:
        return [found for setting in store.CURVE_SETTINGS if (found := self.find(setting).get(target))]

    def curves(self, target: str) -> list[Curve | ValidationCurve]:
        """All that have been measured."""
        return [each for each in (self.learning_curve(target), *self.validation_curves(target)) if each]

    def find(self, name: str) -> dict[str, Any]:
        """By target."""
        file, kind = self.folder / f"{name}.json", Curve if name == LEARNING_CURVE else ValidationCurve
        if name in self._unsaved or not file.is_file():
            return self._unsaved.get(name, {})
        try:
            stored = json.loads(file.read_bytes())
            parts = unfolded(stored["targets"] if len(self.targets) > 1 else stored, self.targets)
            return {target: kind.from_dict(values) for target, values in parts.items()}
        except (ValueError, KeyError, TypeError) as error:
            raise TransferkitError(
                f"{file} is damaged: {first_line(error)}. Delete it, and measure it again."
            ) from None
