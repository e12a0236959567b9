"""Predictions beside their true labels: what every analysis reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transferkit.analysis.intervals import Rate
from transferkit.analysis.objective import contributions
from transferkit.decision import LIKELIEST, Decision
from transferkit.errors import TransferkitError, some
from transferkit.targets import class_name

UNKNOWN = 2**16
"""A class number that no model has."""


@dataclass(frozen=True)
class Graded:
    classes: tuple[str, ...]
    """The model's, one for each column of `scores`."""
    unknown: tuple[str, ...]
    """Labels that the model does not have. `truth` numbers them after its own."""
    truth: np.ndarray
    chosen: np.ndarray
    units: np.ndarray
    """Rows with the same number are not independent."""
    scores: np.ndarray | None = None
    weights: np.ndarray | None = None
    rows: np.ndarray | None = None
    """Which examples these are, where two tables may hold the same ones."""
    decision: Decision = LIKELIEST

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        classes: Sequence[str],
        labels: Sequence[str],
        units: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> "Graded":
        """Probabilities against labels, matched by name."""
        unknown = tuple(sorted(set(labels) - set(classes)))
        position = {name: index for index, name in enumerate((*classes, *unknown))}
        truth = np.array([position[label] for label in labels], int)
        units = np.arange(len(truth)) if units is None else units
        return cls(tuple(classes), unknown, truth, scores.argmax(1), units, scores, weights, rows)

    @classmethod
    def unanswered(cls, labels: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None) -> "Graded":
        """Class numbers that await a model's choices. -1 stands for a class that the model lacks."""
        return cls((), (), np.where(labels < 0, UNKNOWN, labels), labels, units, weights=weights)

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes + self.unknown

    @property
    def wrong(self) -> np.ndarray:
        return self.truth != self.chosen

    @property
    def probabilities(self) -> np.ndarray:
        if self.scores is None:
            raise TransferkitError("This needs each class's score, not only the predicted labels.")
        return self.scores

    def answered(self, logits: Any) -> "Graded":
        return replace(self, chosen=np.asarray(logits.argmax(1)))

    def decided(self, decision: Decision) -> "Graded":
        return replace(self, chosen=decision.choose(self.probabilities), decision=decision)

    def part(self, positions: np.ndarray) -> "Graded":
        arrays = {name: value[positions] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def losses(self, metric: str) -> tuple[np.ndarray, np.ndarray | None]:
        return contributions(metric, self.truth, self.chosen, self.weights)

    def error(self, metric: str = "error") -> Rate:
        losses, weights = self.losses(metric)
        return Rate.of(losses, self.units, weights)

    def positive(self, name: object = None) -> int:
        """The position of the class to detect. Of two, it is by default the rarer."""
        return find_positive(name, self.classes, np.bincount(self.truth, minlength=len(self.classes)))


def find_positive(name: object, classes: Sequence[str], counts: np.ndarray) -> int:
    if name is None and len(classes) == 2:
        return int(counts[1] <= counts[0])
    if (wanted := class_name(name)) is None or wanted not in classes:
        given = "No class is named" if name is None else f"There is no class {name!r}"
        raise TransferkitError(f"{given} to detect. Set positive_class to one of: {some(classes, 12)}.")
    return classes.index(wanted)
