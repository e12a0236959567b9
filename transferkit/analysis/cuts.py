"""Every way to cut examples by a score, and which cut keeps a promise."""

from dataclasses import dataclass

import numpy as np

from transferkit.analysis.intervals import Z_95, Z_ONE_SIDED_90, effective_count, wilson_bounds


@dataclass(frozen=True)
class Cuts:
    """From the strictest cut to the one that takes everything. Equal scores stay together."""

    thresholds: np.ndarray
    taken: np.ndarray
    hits: np.ndarray
    mean_scores: np.ndarray
    lowest_scores: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, hits: np.ndarray) -> "Cuts":
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order].astype(float)
        ends = np.flatnonzero(np.diff(ranked, append=-1))
        # Half-way to the next score, so that rounding cannot move a held-out example across.
        thresholds = np.append((ranked[ends[:-1]] + ranked[ends[1:]]) / 2, 0)
        return cls(thresholds, ends + 1, hits[order].cumsum()[ends], ranked.cumsum()[ends] / (ends + 1), ranked[ends])

    def position(self, threshold: float) -> int | None:
        """The cut that takes the same examples as this threshold, unless that takes none."""
        reached = int((self.lowest_scores >= threshold).sum())
        return reached - 1 if reached else None


@dataclass(frozen=True)
class Shares:
    """Measured proportions, with what they are worth in independent examples."""

    values: np.ndarray
    worth: np.ndarray

    @classmethod
    def of(cls, hits: np.ndarray, totals: np.ndarray, outcomes: np.ndarray, units: np.ndarray) -> "Shares":
        """`outcomes` and `units` are those of all the examples, and say how much copies repeat each other."""
        return cls(hits / totals, totals * effective_count(outcomes, units) / len(outcomes))

    @property
    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        return wilson_bounds(self.values, self.worth, Z_95)

    @property
    def assured(self) -> np.ndarray:
        """What each is at least, with 90% confidence. A cut that only just meets a target misses it half the time."""
        return wilson_bounds(self.values, self.worth, Z_ONE_SIDED_90)[0]

    def meeting(self, least: float, plausible: np.ndarray | bool = True) -> tuple[np.ndarray, bool]:
        """The cuts that surely reach `least`; or, with False, the surest of those that were seen to."""
        if len(sure := np.flatnonzero(self.assured >= least)):
            return sure, True
        seen = np.flatnonzero((self.values >= least) & plausible)
        return seen[self.assured[seen] == self.assured[seen].max(initial=0)], False
