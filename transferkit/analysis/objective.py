"""The metric that a user cares about, as an error that each example contributes to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from transferkit.errors import TransferkitError

ERROR_NAMES = {
    "log_loss": "error",
    "accuracy": "error",
    "error": "error",
    "balanced_accuracy": "balanced error",
    "macro_f1": "1 - macro F1",
    "weighted_error": "weighted error",
}
"""What the error is called under each metric."""
EVEN_HANDED = ("balanced_accuracy", "macro_f1")


@dataclass(frozen=True)
class Objective:
    """A metric, with the weights of the examples that it will judge."""

    metric: str = "log_loss"
    weights: np.ndarray | None = None


def error_weights(
    metric: str, labels: Sequence[str], own: np.ndarray | None, by_class: str | Mapping[str, float]
) -> np.ndarray | None:
    """How much a mistake on each example counts: its own weight or, if that is the metric, its class's."""
    if own is not None or metric != "weighted_error":
        return own
    if by_class == "balanced":
        by_class = {name: 1 / count for name, count in Counter(labels).items()}
    return np.array([by_class.get(label, 1.0) if isinstance(by_class, Mapping) else 1.0 for label in labels])


def check_metric(metric: str) -> str:
    if metric not in ERROR_NAMES:
        raise TransferkitError(f"metric={metric!r} is not allowed. Use one of: {', '.join(ERROR_NAMES)}.")
    return metric


def contributions(
    metric: str, truth: np.ndarray, chosen: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """A loss per example whose mean is the metric's error and whose spread is its noise; and the weights in them."""
    wrong = (truth != chosen).astype(float)
    if metric in EVEN_HANDED:
        weights = 1 / np.bincount(truth)[truth]
    elif metric != "weighted_error" or weights is None or not weights.any():
        return wrong, None
    weights = weights / weights.mean()
    return _macro_f1_losses(truth, chosen) if metric == "macro_f1" else wrong * weights, weights


def _macro_f1_losses(truth: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Macro F1 is no mean over examples, so each gets the whole error plus its own first-order effect on it."""
    count, right = max(truth.max(), chosen.max()) + 1, truth == chosen
    mentions = np.bincount(truth, minlength=count) + np.bincount(chosen, minlength=count)
    f1 = 2 * np.bincount(truth, right, count) / np.maximum(mentions, 1)
    effects = (2 * right - f1[truth]) / mentions[truth] - f1[chosen] / mentions[chosen]
    return 1 - f1[mentions > 0].mean() - effects * len(truth) / (mentions > 0).sum()
