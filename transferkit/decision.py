"""From probabilities to answers."""

from dataclasses import dataclass

import numpy as np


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

    def _preferences(self, scores: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return scores
        preferences = scores.copy()
        preferences[:, self.positive] = np.where(scores[:, self.positive].astype(float) >= self.threshold, 2, -1)
        return preferences


LIKELIEST = Decision()
