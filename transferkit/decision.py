"""From scores to answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transferkit.targets import Target


@dataclass(frozen=True)
class Decision:
    """By default, the likeliest class, always."""

    positive: int | None = None
    """The position of a class that is answered exactly when its probability reaches `threshold`."""
    threshold: float | None = None
    least_confidence: float | None = None
    """An answer with a lower probability is withheld."""

    def choose(self, scores: np.ndarray) -> np.ndarray:
        return self._preferences(scores).argmax(1)

    def rank(self, scores: np.ndarray) -> np.ndarray:
        return np.argsort(-self._preferences(scores), axis=1, kind="stable")

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return scores[np.arange(len(scores)), self.choose(scores)]

    def abstains(self, scores: np.ndarray) -> np.ndarray:
        return self.confidences(scores).astype(float) < (self.least_confidence or 0)

    def rule(self, names: Sequence[str]) -> str | None:
        """Its threshold for one class, in words."""
        if self.positive is None or self.threshold is None:
            return None
        if self.threshold > 1:
            return f"never predicts {names[self.positive]}"
        return f"predicts {names[self.positive]} from a probability of {self.threshold:.3g}"

    def _preferences(self, scores: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return scores
        preferences = scores.copy()
        preferences[:, self.positive] = np.where(scores[:, self.positive].astype(float) >= self.threshold, 2, -1)
        return preferences


@dataclass(frozen=True)
class LabelsDecision(Decision):
    """Each label is given when its probability reaches its own threshold, by default a half."""

    thresholds: list[float] | None = None

    def choose(self, scores: np.ndarray) -> np.ndarray:
        return scores.astype(float) >= (0.5 if self.thresholds is None else np.array(self.thresholds))

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """The chance that every label is right, were they independent."""
        return np.where(self.choose(scores), scores, 1 - scores).prod(1)


@dataclass(frozen=True)
class NumberDecision(Decision):
    """The truth lies within `margin` of the answer for a share `coverage` of examples."""

    margin: float | None = None
    coverage: float | None = None

    def choose(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return np.full(len(scores), self.coverage or np.nan)


LIKELIEST = Decision()


def decision_for(target: Target, **values: Any) -> Decision:
    return {"class": Decision, "labels": LabelsDecision, "number": NumberDecision}[target.kind](**values)
