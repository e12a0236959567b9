"""`tk.Calibration`: whether a confidence means what it says."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from transferkit.analysis import foreign, plots
from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Interval, Rate
from transferkit.results import Result, grid, percent, span

# Most answers are confident, so the bins narrow toward 1.
EDGES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Bin:
    confidence: float
    accuracy: float
    interval: Interval
    count: int


class Calibration(Result):
    """The accuracy of answers, grouped by their confidence."""

    def __init__(
        self, labels: Any, scores: Any = None, *, classes: Sequence[Any] | None = None, groups: Any = None
    ) -> None:
        graded = labels if isinstance(labels, Graded) else foreign.grade(labels, scores, groups, classes)
        confidences = graded.decision.confidences(graded.probabilities)
        places = np.digitize(confidences, EDGES)
        self.bins = []
        for inside in (places == place for place in np.unique(places)):
            right = Rate.of(~graded.wrong[inside], graded.units[inside])
            self.bins.append(Bin(float(confidences[inside].mean()), right.value, right.interval, int(inside.sum())))
        self.error = sum(abs(each.confidence - each.accuracy) * each.count for each in self.bins) / len(graded)
        """The expected calibration error. Noise alone makes it a few points on a few hundred examples."""

    def to_dict(self) -> dict[str, Any]:
        return {"error": self.error, "bins": [asdict(each) for each in self.bins]}

    def plot(self, ax: Any = None) -> Any:
        return plots.calibration(ax, self)

    def __repr__(self) -> str:
        rows = [["confidence", "right", "95% interval", "examples"]]
        rows += [
            [percent(each.confidence), percent(each.accuracy), span(each.interval), f"{each.count:,}"]
            for each in self.bins
        ]
        return "\n".join([f"Confidence and accuracy differ by {percent(self.error)} on average.", *grid(rows, ">>>>")])
