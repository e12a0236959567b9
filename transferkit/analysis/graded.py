"""Predictions beside their true labels: what every analysis reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transferkit.analysis.intervals import Rate, rate_type
from transferkit.analysis.objective import contributions, metric_for
from transferkit.decision import LIKELIEST, Decision, LabelsDecision, decision_for
from transferkit.errors import TransferkitError, some
from transferkit.targets import Classes, Target, class_name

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
    target: Target | None = None
    """Of several labels, `truth` and `chosen` have a column for each; of a number, they are the numbers."""

    @classmethod
    def against(
        cls,
        target: Target,
        scores: np.ndarray,
        labels: Sequence[Any],
        units: np.ndarray,
        weights: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> "Graded":
        """The scores of any kind of target. Examples with no label or no score are left out."""
        has = np.array([label is not None for label in labels], bool) & ~np.isnan(scores[:, 0])
        if not has.all():
            scores, labels, units = scores[has], [labels[at] for at in np.flatnonzero(has).tolist()], units[has]
            weights, rows = (each if each is None else each[has] for each in (weights, rows))
        if isinstance(target, Classes):
            return replace(cls.of(scores, target.names, labels, units, weights, rows), target=target)
        truth, decision = target.encode(labels), decision_for(target)
        return cls(target.names, (), truth, decision.choose(scores), units, scores, weights, rows, decision, target)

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
    def unanswered(
        cls, labels: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None, target: Target | None = None
    ) -> "Graded":
        """A truth that awaits a model's choices. Among class numbers, -1 stands for a class that the model lacks."""
        truth = labels if labels.dtype.kind == "f" else np.where(labels < 0, UNKNOWN, labels)
        return cls((), (), truth, labels, units, weights=weights, target=target)

    @classmethod
    def joined(cls, parts: Sequence["Graded"]) -> "Graded":
        """Those of one model's target on different examples, with no thresholds."""
        first, unknown = parts[0], tuple(sorted({name for part in parts for name in part.unknown}))
        if unknown:
            positions = {name: at for at, name in enumerate(first.classes + unknown)}
            parts = [
                replace(part, truth=np.array([positions[name] for name in part.names])[part.truth]) for part in parts
            ]
        names = [name for name, value in vars(first).items() if isinstance(value, np.ndarray) and len(parts) > 1]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], unknown=unknown, **arrays).decided(
            decision_for(first.target) if first.target is not None else LIKELIEST
        )

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes + self.unknown

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray((self.truth != self.chosen).reshape(len(self), -1).any(1))

    @property
    def probabilities(self) -> np.ndarray:
        if self.scores is None:
            raise TransferkitError("This needs each class's score, not only the predicted labels.")
        return self.scores

    @property
    def likelihoods(self) -> np.ndarray:
        """The probability of each example's class; or of each of its labels being as it is."""
        if self.truth.ndim == 2:
            return np.where(self.truth == 1, self.probabilities, 1 - self.probabilities)
        is_known = self.truth < len(self.classes)
        return np.asarray(self.probabilities[np.arange(len(self)), self.truth * is_known] * is_known)

    @property
    def log_losses(self) -> np.ndarray:
        """One for each example: of several labels, the mean over them."""
        return np.asarray(-np.log(self.likelihoods.clip(1e-12)).reshape(len(self), -1).mean(1))

    def answered(self, logits: Any) -> "Graded":
        if self.target is None or isinstance(self.target, Classes):
            return replace(self, chosen=np.asarray(logits).argmax(1))
        return replace(self, chosen=decision_for(self.target).choose(self.target.scores(np.asarray(logits))))

    def decided(self, decision: Decision) -> "Graded":
        return replace(self, chosen=decision.choose(self.probabilities), decision=decision)

    def part(self, positions: np.ndarray) -> "Graded":
        arrays = {name: value[positions] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def losses(self, metric: str) -> tuple[np.ndarray, np.ndarray | None]:
        return contributions(metric_for(self.target, metric), self.truth, self.chosen, self.weights)

    def error(self, metric: str = "error") -> Rate:
        losses, weights = self.losses(metric)
        return rate_type(metric_for(self.target, metric)).of(losses, self.units, weights)

    def one_label(self, position: int) -> "Graded":
        """One of several labels, as two classes: without it and with it."""
        assert isinstance(self.decision, LabelsDecision)
        name, scores, thresholds = self.classes[position], self.probabilities[:, position], self.decision.thresholds
        truth, chosen = (each[:, position].astype(int) for each in (self.truth, self.chosen))
        decision = Decision(1, thresholds[position]) if thresholds else LIKELIEST
        both = np.stack([1 - scores, scores], 1)
        return Graded((f"not {name}", name), (), truth, chosen, self.units, both, self.weights, self.rows, decision)

    def positive(self, name: object = None) -> int:
        """The position of the class to detect. Of two, it is by default the rarer."""
        return find_positive(name, self.classes, np.bincount(self.truth, minlength=len(self.classes)))


def find_positive(name: object, classes: Sequence[str], counts: np.ndarray) -> int:
    if name is None and len(classes) == 2:
        return int(counts[1] <= counts[0])
    return find_label(name, classes)


def find_label(name: object, classes: Sequence[str]) -> int:
    if (wanted := class_name(name)) is None or wanted not in classes:
        given = "No class is named" if name is None else f"There is no class {name!r}"
        raise TransferkitError(f"{given} to detect. Set positive_class to one of: {some(classes, 12)}.")
    return classes.index(wanted)
