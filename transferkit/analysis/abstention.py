"""`tk.Abstention`: error against the share of examples answered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transferkit.analysis import foreign, plots
from transferkit.analysis.cuts import Cuts, Shares
from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Interval
from transferkit.errors import fraction
from transferkit.results import Result, grid, percent, span


@dataclass(frozen=True)
class Answering:
    """One confidence threshold and what it gives."""

    threshold: float
    answered: float
    error: float
    error_interval: Interval
    assured: bool = True
    """Whether the target holds with 90% confidence."""


class Abstention(Result):
    """What happens when the least confident answers are left to a person.

    `stand_in` holds a weaker model's predictions for other examples. Each counts at the confidence that has its rank
    among this model's own, which adds evidence where those are few.
    """

    def __init__(
        self,
        labels: Any,
        scores: Any = None,
        *,
        classes: Sequence[Any] | None = None,
        groups: Any = None,
        stand_in: Graded | None = None,
    ) -> None:
        graded = labels if isinstance(labels, Graded) else foreign.grade(labels, scores, groups, classes)
        confidences, wrong, units = graded.decision.confidences(graded.probabilities), graded.wrong, graded.units
        if stand_in is not None:
            other = stand_in.decided(graded.decision)
            ranks = (other.decision.confidences(other.probabilities).argsort().argsort() + 0.5) / len(other)
            confidences = np.append(confidences, np.quantile(confidences, ranks))
            wrong, units = np.append(wrong, other.wrong), np.append(units, other.units)
        self._cuts = cuts = Cuts.of(confidences, ~wrong)
        self._right = Shares.of(cuts.hits, cuts.taken, wrong, units)
        self.thresholds, self.answered, self.errors = cuts.thresholds, cuts.taken / len(wrong), 1 - self._right.values
        self.highs, self.lows = (1 - bound for bound in self._right.intervals)
        self.in_use = graded.decision.least_confidence
        """The run's stored threshold, if it has one."""

    def at(self, threshold: float) -> Answering:
        if (at := self._cuts.position(threshold)) is None:
            return Answering(threshold, 0, 0, (0, 1))
        return replace(self._answering(at), threshold=threshold)

    def for_error(self, target_error: float) -> Answering | None:
        """The cut that answers the most at this error, if any does."""
        least = 1 - fraction("target_error", target_error)
        # A few answers that were all right by luck do not count, unless the model was also that sure of them.
        options, assured = self._right.meeting(least, self._cuts.mean_scores >= min(least, 0.99))
        return self._answering(int(options[-1]), assured) if len(options) else None

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in ("thresholds", "answered", "errors", "lows", "highs")}

    def plot(self, ax: Any = None) -> Any:
        return plots.abstention(ax, self)

    def __repr__(self) -> str:
        marks = {
            self._answering(int((self.answered >= share).argmax())): "" for share in (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 1)
        }
        marks |= {self.at(self.in_use): "in use"} if self.in_use is not None and self.in_use <= 1 else {}
        rows = [["least confidence", "answered", "error", "95% interval", ""]]
        for each in sorted(marks, key=lambda each: each.answered):
            rows.append(
                [
                    f"{each.threshold:.4f}",
                    percent(each.answered),
                    percent(each.error),
                    span(each.error_interval),
                    marks[each],
                ]
            )
        return "\n".join(["Answering only the most confident:", *grid(rows, ">>>><")])

    def _answering(self, at: int, assured: bool = True) -> Answering:
        threshold, answered, error = (float(each[at]) for each in (self.thresholds, self.answered, self.errors))
        return Answering(threshold, answered, error, (float(self.lows[at]), float(self.highs[at])), assured)
