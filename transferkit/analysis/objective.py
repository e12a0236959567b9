"""The metric that a user cares about, as an error that each example contributes to."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from transferkit.analysis.intervals import USUAL_VARIATION, Rate, rate_type
from transferkit.errors import TransferkitError, fraction
from transferkit.results import ABSOLUTE_ERROR
from transferkit.targets import Labels, Number, Target

ERROR_NAMES = {
    "log_loss": "error",
    "accuracy": "error",
    "error": "error",
    "balanced_accuracy": "balanced error",
    "macro_f1": "1 - macro F1",
    "weighted_error": "weighted error",
    ABSOLUTE_ERROR: "mean absolute error",
}
"""What the error is called under each metric."""
EVEN_HANDED = ("balanced_accuracy", "macro_f1")


@dataclass(frozen=True)
class Objective:
    """A metric, with the weights of the examples that it will judge."""

    metric: str = "log_loss"
    weights: np.ndarray | None = None


def metric_for(target: Target | None, metric: str) -> str:
    """The metric, or the nearest that this kind of target has."""
    if isinstance(target, Number) or (target and metric == ABSOLUTE_ERROR):
        return ABSOLUTE_ERROR if isinstance(target, Number) else "error"
    return "macro_f1" if isinstance(target, Labels) and metric == "balanced_accuracy" else metric


def error_weights(
    metric: str, labels: Sequence[Any], own: np.ndarray | None, by_class: str | Mapping[str, float]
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


def check_error(name: str, value: Any, metric: str) -> float:
    if metric != ABSOLUTE_ERROR:
        return fraction(name, value)
    with suppress(TypeError, ValueError):
        if 0 <= float(value) < math.inf:
            return float(value)
    raise TransferkitError(f"{name}={value!r:.80} is not allowed. Use a mean absolute error, in the number's units.")


def given_rate(name: str, value: Any, metric: str, count: int | None) -> Rate:
    """An error that a user measured on `count` examples, or knows exactly."""
    worth = (count or math.inf) / (USUAL_VARIATION**2 if metric == ABSOLUTE_ERROR else 1)
    return rate_type(metric)(check_error(name, value, metric), worth, count)


def contributions(
    metric: str, truth: np.ndarray, chosen: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """A loss per example whose mean is the metric's error and whose spread is its noise; and the weights in them."""
    if metric == ABSOLUTE_ERROR:
        shares = weights / weights.mean() if weights is not None and weights.any() else None
        return np.abs(truth - chosen) * (1 if shares is None else shares), shares
    if truth.ndim == 2 and metric == "macro_f1":
        return _label_f1_losses(truth == 1, chosen), None
    wrong = (truth != chosen).reshape(len(truth), -1).any(1).astype(float)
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


def _label_f1_losses(truth: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The same, where an example has any number of labels."""
    hits, own = truth & chosen, truth.astype(np.float32) + chosen
    mentions = own.sum(0)
    if not mentions.any():
        return np.zeros(len(truth))
    f1 = 2 * hits.sum(0) / np.maximum(mentions, 1)
    effects = ((2 * hits - f1 * own) / np.maximum(mentions, 1)).sum(1)
    return 1 - f1[mentions > 0].mean() - effects * len(truth) / (mentions > 0).sum()
