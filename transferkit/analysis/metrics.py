"""Scores of a classifier, with intervals that count copies and groups as what they are."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from transferkit.errors import counted

Z_95 = 1.959964
RESAMPLES = 300
MOST_CLASSES_SHOWN = 30

Interval = tuple[float, float]


@dataclass(frozen=True, repr=False)
class Metrics:
    """All rates are fractions. `intervals` holds a 95% interval for each of the first four rates."""

    count: int
    accuracy: float
    error: float
    macro_f1: float
    balanced_accuracy: float
    log_loss: float | None
    intervals: dict[str, Interval]
    per_class: dict[str, dict[str, float]]
    unknown_classes: list[str]
    """Classes that the model does not have. Their examples count as mistakes."""

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "intervals": {name: list(pair) for name, pair in self.intervals.items()}}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Metrics":
        return cls(**{**values, "intervals": {name: tuple(pair) for name, pair in values["intervals"].items()}})

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def with_interval(self, name: str = "accuracy") -> str:
        low, high = self.intervals[name]
        return f"{getattr(self, name):.1%} (95% interval {low:.1%} to {high:.1%})"

    def __repr__(self) -> str:
        lines = [
            f"Accuracy           {self.with_interval()} on {counted(self.count, 'example')}",
            f"Balanced accuracy  {self.with_interval('balanced_accuracy')}",
            f"Macro F1           {self.with_interval('macro_f1')}",
            *([] if self.log_loss is None else [f"Log loss           {self.log_loss:.3f}"]),
            "",
        ]
        shown = list(self.per_class)
        if len(shown) > MOST_CLASSES_SHOWN:
            shown = sorted(shown, key=lambda name: self.per_class[name]["f1"])[:MOST_CLASSES_SHOWN]
            lines.append(f"The {MOST_CLASSES_SHOWN} classes with the lowest F1, of {len(self.per_class):,}:")
        width = max(map(len, ["class", *shown]))
        lines.append(f"{'class':{width}}  precision  recall      F1    count")
        for name in shown:
            row = self.per_class[name]
            lines.append(
                f"{name:{width}}  {row['precision']:9.1%}  {row['recall']:6.1%}  {row['f1']:6.1%}  {row['count']:7,}"
            )
        return "\n".join(lines)


def measure(scores: np.ndarray, classes: Sequence[str], labels: Sequence[str], units: np.ndarray) -> Metrics:
    """Score probabilities against labels, by name. Rows with the same number in `units` are not independent."""
    unknown = sorted(set(labels) - set(classes))
    names = [*classes, *unknown]
    position = {name: index for index, name in enumerate(names)}
    truth, chosen = np.array([position[label] for label in labels]), scores.argmax(1)
    correct, known = truth == chosen, truth < len(classes)
    units = np.unique(units, return_inverse=True)[1]

    def rates(weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """Precision, recall and F1 per class, and which classes occur."""
        hits, actual, claimed = (
            np.bincount(index, weight, len(names))
            for index, weight in ((truth, weights * correct), (truth, weights), (chosen, weights))
        )
        tiny = np.finfo(float).tiny
        return hits / (claimed + tiny), hits / (actual + tiny), 2 * hits / (actual + claimed + tiny), actual, claimed

    def averages(weights: np.ndarray) -> tuple[float, float]:
        _, recall, f1, actual, claimed = rates(weights)
        return float(f1[actual + claimed > 0].mean()), float(recall[actual > 0].mean())

    everyone = np.ones(len(truth))
    precision, recall, f1, actual, claimed = rates(everyone)
    macro_f1, balanced = averages(everyone)
    accuracy = float(correct.mean())
    count = effective_count(correct, units)
    low, high = wilson(accuracy, count)
    # Weighting whole units at random (the Bayesian bootstrap) never leaves a class out of a resample.
    generator = np.random.default_rng(0)
    spreads = np.std([averages(generator.exponential(size=units.max() + 1)[units]) for _ in range(RESAMPLES)], axis=0)
    intervals = {"accuracy": (low, high), "error": (1 - high, 1 - low)}
    for name, value, spread in zip(("macro_f1", "balanced_accuracy"), (macro_f1, balanced), spreads, strict=True):
        # Resampling sees no spread in a perfect score, so the interval is never narrower than a proportion's.
        intervals[name] = wilson(value, min(count, value * (1 - value) / spread**2) if spread > 1e-9 else count)
    picked = scores[known, truth[known]]
    return Metrics(
        count=len(truth),
        accuracy=accuracy,
        error=float((~correct).mean()),
        macro_f1=macro_f1,
        balanced_accuracy=balanced,
        log_loss=float(-np.log(np.maximum(picked, 1e-12)).mean()) if known.any() else None,
        intervals=intervals,
        per_class={
            name: {
                "precision": float(precision[at]),
                "recall": float(recall[at]),
                "f1": float(f1[at]),
                "count": int(actual[at]),
            }
            for at, name in enumerate(names)
            if actual[at] + claimed[at]
        },
        unknown_classes=unknown,
    )


def wilson(rate: float, count: float) -> Interval:
    centre = rate + Z_95**2 / (2 * count)
    margin = Z_95 * math.sqrt(rate * (1 - rate) / count + Z_95**2 / (4 * count**2))
    scale = 1 + Z_95**2 / count
    return max(0.0, min(rate, (centre - margin) / scale)), min(1.0, max(rate, (centre + margin) / scale))


def standard_error(values: np.ndarray, units: np.ndarray) -> float:
    """Of the mean of `values`, with each unit as one draw."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], values - values.mean())
    return math.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / len(values) if len(totals) > 1 else math.inf


def effective_count(correct: np.ndarray, units: np.ndarray) -> float:
    """How many independent examples would give an estimate as precise."""
    unit_count, spread = len(np.unique(units)), standard_error(correct.astype(float), units)
    if unit_count == len(correct) or not 0 < spread < math.inf:
        return unit_count
    # Student's t, to first order: the spread among a few units is itself uncertain.
    widening = 1 + (Z_95**2 + 1) / (4 * (unit_count - 1))
    return float(np.clip(correct.var() / (spread * widening) ** 2, unit_count, len(correct)))
