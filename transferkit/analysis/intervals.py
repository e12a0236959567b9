"""How far a measured rate can be trusted, when copies and groups are counted as what they are."""

import math
from dataclasses import dataclass

import numpy as np

from transferkit.results import ABSOLUTE_ERROR

Z_95 = 1.959964
Z_ONE_SIDED_90, Z_ONE_SIDED_95 = 1.281552, 1.644854
# The deviation of an absolute error over its mean, if errors are normal.
USUAL_VARIATION = 0.76

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Rate:
    value: float
    worth: float = math.inf
    """How many independent examples would measure it as precisely. Infinite for a rate that is exact."""
    count: int | None = None

    @classmethod
    def of(cls, losses: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None) -> "Rate":
        """The mean of `losses`, which already include any `weights`."""
        return cls(float(np.clip(losses.mean(), 0, 1)), effective_count(losses, units, weights), len(losses))

    @property
    def interval(self) -> Interval:
        return self.within(Z_95)

    def within(self, deviations: float) -> Interval:
        return (self.value, self.value) if math.isinf(self.worth) else wilson(self.value, self.worth, deviations)

    def minus(self, other: "Rate") -> Estimate:
        """For rates on different examples, by Newcombe's method."""
        (low, high), (other_low, other_high), gap = self.interval, other.interval, self.value - other.value
        below = math.hypot(self.value - low, other_high - other.value)
        return Estimate(gap, gap - below, gap + math.hypot(high - self.value, other.value - other_low))


class Amount(Rate):
    """A mean of sizes, which has no upper limit. Its `worth` is the square of the mean over its standard error."""

    @classmethod
    def of(cls, losses: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None) -> "Amount":
        mean, spread, unit_count = float(losses.mean()), standard_error(losses, units), len(np.unique(units))
        if not 0 < spread < math.inf:
            return cls(mean, unit_count / USUAL_VARIATION**2, len(losses))
        # A few groups may agree by luck, and never say more than as many independent examples would.
        spread = max(spread * _widening(unit_count), standard_error(losses, np.arange(len(losses))))
        return cls(mean, (mean / spread) ** 2, len(losses))

    def within(self, deviations: float) -> Interval:
        factor = math.exp(min(deviations / math.sqrt(self.worth), 5))
        return self.value / factor, self.value * factor


def rate_type(metric: str) -> type[Rate]:
    return Amount if metric == ABSOLUTE_ERROR else Rate


def wilson(rate: float, count: float, deviations: float = Z_95) -> Interval:
    low, high = wilson_bounds(np.array(rate), np.array(count), deviations)
    return float(low), float(high)


def wilson_bounds(rates: np.ndarray, counts: np.ndarray, deviations: float) -> tuple[np.ndarray, np.ndarray]:
    prior = deviations**2 / counts
    centre, margin = rates + prior / 2, np.sqrt(rates * (1 - rates) * prior + prior**2 / 4)
    return np.clip((centre - margin) / (1 + prior), 0, rates), np.clip((centre + margin) / (1 + prior), rates, 1)


def paired_gap(
    differences: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None, in_units: bool = False
) -> Estimate:
    """The mean of differences in loss on the same examples, which cancels how hard those examples happen to be."""
    gap = float(differences.mean())
    if in_units:
        count = len(np.unique(units))
        margin = Z_95 * standard_error(differences, units) * _widening(count) if count > 1 else 10 * abs(gap)
        return Estimate(gap, gap - margin, gap + margin)
    low, high = Rate.of(differences, units, weights).interval
    # Where no example does better, the gap is a plain proportion. Else the two kinds of difference partly cancel.
    if (differences < 0).any():
        margin = Z_95 * standard_error(differences, units)
        low, high = max(min(low, gap - margin), -1), min(max(high, gap + margin), 1)
    return Estimate(gap, low, high)


def standard_error(values: np.ndarray, units: np.ndarray) -> float:
    """Of the mean of `values`, with each unit as one draw."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], values - values.mean())
    return math.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / len(values) if len(totals) > 1 else math.inf


def effective_count(losses: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None) -> float:
    """How many independent, equally weighted examples would give the mean of `losses` as precisely."""
    shares = np.ones(len(losses)) if weights is None else weights
    positions = np.unique(units, return_inverse=True)[1]
    unit_count, rate, spread = int(positions.max()) + 1, losses.mean(), standard_error(losses.astype(float), units)
    if weights is None and unit_count == len(losses):
        return unit_count
    if not (1e-12 < spread < math.inf and 0 < rate < 1):
        return _evened(np.bincount(positions, shares))
    fewest = unit_count if weights is None else 1
    return float(np.clip(rate * (1 - rate) / (spread * _widening(unit_count)) ** 2, fewest, _evened(shares)))


def _widening(unit_count: int) -> float:
    """Student's t, to first order: the spread among a few units is itself uncertain."""
    return 1 + (Z_95**2 + 1) / (4 * (unit_count - 1))


def _evened(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights**2).sum())
