"""The truth of every target for some examples, against which a head's outputs are marked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Rate
from transferkit.analysis.objective import Objective
from transferkit.targets import Targets, known, spans

Rates = dict[str, Rate]
"""By target. One that has no label among the examples is absent."""


@dataclass(frozen=True)
class AnswerKey:
    targets: Targets
    truths: Mapping[str, np.ndarray]
    units: np.ndarray
    metric: str = "log_loss"
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    """How much each example's mistake counts, for the targets where that varies."""

    def __len__(self) -> int:
        return len(self.units)

    def objective(self, name: str) -> Objective:
        return Objective(self.metric, self.weights.get(name))

    def part(self, positions: np.ndarray) -> "AnswerKey":
        truths, weights = ({name: own[positions] for name, own in each.items()} for each in (self.truths, self.weights))
        return replace(self, truths=truths, units=self.units[positions], weights=weights)

    def errors(self, outputs: Any, checks: np.ndarray | None = None) -> Rates:
        """`checks` says, for each target, which examples count."""
        outputs, rates = np.asarray(outputs), {}
        for at, (name, span) in enumerate(spans(self.targets).items()):
            target, truth = self.targets[name], self.truths[name]
            if len(rows := np.flatnonzero(known(truth) & (True if checks is None else checks[at]))):
                graded = Graded.unanswered(truth, self.units, self.weights.get(name), target).part(rows)
                rates[name] = graded.answered(outputs[rows, span]).error(self.metric)
        return rates
