"""`tk.PrecisionRecall`: what each threshold on one class's probability finds and misses."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from transferkit.analysis import foreign, plots
from transferkit.analysis.cuts import Cuts, Shares
from transferkit.analysis.graded import Graded, find_label
from transferkit.analysis.intervals import Interval
from transferkit.errors import TransferkitError, fraction
from transferkit.results import Result, grid, percent, span


@dataclass(frozen=True)
class Operating:
    """One threshold and what it gives."""

    threshold: float
    precision: float
    recall: float
    f1: float
    precision_interval: Interval
    recall_interval: Interval
    assured: bool = True
    """Whether the minimum asked for holds with 90% confidence."""


class PrecisionRecall(Result):
    """For `positive_class` against the rest. `frequency` restates precision for that share of positives in use."""

    def __init__(
        self,
        labels: Any,
        scores: Any = None,
        positive_class: Any = None,
        *,
        classes: Sequence[Any] | None = None,
        groups: Any = None,
        frequency: float | None = None,
    ) -> None:
        graded = (
            labels
            if isinstance(labels, Graded)
            else foreign.grade_detector(labels, scores, positive_class, groups, classes)
        )
        if graded.truth.ndim == 2:
            graded = graded.one_label(find_label(positive_class, graded.classes))
            positive_class = graded.classes[1]
        position = graded.positive(positive_class)
        self.positive_class, positives = graded.classes[position], graded.truth == position
        if positives.all() or not positives.any():
            raise TransferkitError(
                f"A threshold needs held-out examples of {self.positive_class!r} and of other classes."
            )
        cuts, found = Cuts.of(graded.probabilities[:, position], positives), graded.probabilities.argmax(1) == position
        self._cuts = cuts
        self._recall = Shares.of(
            cuts.hits, np.full(len(cuts.hits), positives.sum()), found[positives], graded.units[positives]
        )
        self._precision = Shares.of(cuts.hits, cuts.taken, found == positives, graded.units)
        self.frequency = seen = float(positives.mean())
        self._odds_factor = 1.0
        if frequency is not None:
            self.frequency = min(max(fraction("frequency", frequency), 1e-12), 1 - 1e-12)
            self._odds_factor = self.frequency / (1 - self.frequency) * (1 - seen) / seen
        self.thresholds, self.recall, self.precision = (
            cuts.thresholds,
            self._recall.values,
            _shift(self._precision.values, self._odds_factor),
        )
        self.f1 = 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-300)
        self.average_precision = float(np.diff(self.recall, prepend=0) @ self.precision)
        self.in_use = graded.decision.threshold if graded.decision.positive == position else None
        """The run's stored threshold, if it has one."""

    def at(self, threshold: float) -> Operating:
        if (at := self._cuts.position(threshold)) is None:
            return Operating(threshold, 0, 0, 0, (0, 1), (0, 0))
        return replace(self._operating(at), threshold=threshold)

    def best_f1(self) -> Operating:
        return self._operating(int(self.f1.argmax()))

    def for_recall(self, least: float) -> Operating:
        """The most precise cut that keeps this recall."""
        options, assured = self._recall.meeting(fraction("min_recall", least))
        return self._operating(int(options[self.precision[options].argmax()]), assured)

    def for_precision(self, least: float) -> Operating | None:
        """The cut that finds the most at this precision, if any does."""
        options, assured = self._precision.meeting(
            float(_shift(np.array(fraction("min_precision", least)), 1 / self._odds_factor))
        )
        return self._operating(int(options[self.recall[options].argmax()]), assured) if len(options) else None

    def to_dict(self) -> dict[str, Any]:
        curve = {name: getattr(self, name).tolist() for name in ("thresholds", "precision", "recall")}
        facts = {name: getattr(self, name) for name in ("positive_class", "frequency", "average_precision")}
        return {**facts, "best_f1": asdict(self.best_f1()), **curve}

    def plot(self, ax: Any = None) -> Any:
        return plots.precision_recall(ax, self)

    def __repr__(self) -> str:
        reaching = {
            f"recall {least:.0%}": self._operating(int((self.recall >= least).argmax()))
            for least in (0.5, 0.8, 0.95, 1)
        }
        named = {**reaching, "best F1": self.best_f1()} | (
            {} if self.in_use is None else {"in use": self.at(self.in_use)}
        )
        rows = [["", "threshold", "precision", "95% interval", "recall", "95% interval", "F1"]]
        for name, each in sorted(named.items(), key=lambda pair: -pair[1].threshold):
            precision, recall = (
                (percent(each.precision), span(each.precision_interval)),
                (percent(each.recall), span(each.recall_interval)),
            )
            rows.append([name, f"{each.threshold:.3g}", *precision, *recall, percent(each.f1)])
        title = f"{self.positive_class} ({percent(self.frequency)} of examples): "
        title += f"average precision {percent(self.average_precision)}"
        return "\n".join([title, *grid(rows, "<>>>>>>")])

    def _operating(self, at: int, assured: bool = True) -> Operating:
        low, high = (float(_shift(bound[at], self._odds_factor)) for bound in self._precision.intervals)
        least, most = (float(bound[at]) for bound in self._recall.intervals)
        threshold, precision, recall, f1 = (
            float(each[at]) for each in (self.thresholds, self.precision, self.recall, self.f1)
        )
        return Operating(threshold, precision, recall, f1, (low, high), (least, most), assured)


def _shift(precision: np.ndarray, odds_factor: float) -> np.ndarray:
    return precision * odds_factor / (precision * odds_factor + 1 - precision)
