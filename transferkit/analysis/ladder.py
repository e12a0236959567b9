"""The ladder of errors: its gaps, which of them stand clear of the noise, and the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Z_95, Estimate, Rate, paired_gap
from transferkit.analysis.likeness import Likeness
from transferkit.results import ABSOLUTE_ERROR
from transferkit.split_names import DEV, TEST, TRAIN, TRAIN_DEV

BASELINE = "baseline"
BIAS, VARIANCE, MISMATCH, DEV_OVERFIT = GAPS = ("avoidable_bias", "variance", "data_mismatch", "dev_overfit")
ON_TARGET, INCONCLUSIVE = "on_target", "inconclusive"
# An error measured above the baseline is on target only if its interval ends within this, or half the baseline, of it.
NEAR = 0.05


@dataclass(frozen=True)
class Ladder:
    rates: Mapping[str, Rate]
    """Whichever of baseline, train, train_dev, dev and test are known, in that order."""
    metric: str = "error"
    tables: Mapping[str, Graded] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    """How a rung was measured, where that is not plain from its name."""
    likeness: Likeness | None = None
    """Of dev and test."""
    dev_is_drawn_from_training: bool = False
    train_is_whole: bool = False
    """Whether training error was measured on every training example, and so is no estimate."""
    frozen_errors: Sequence[Rate] = ()
    """Under tuned layers, the frozen head's train-dev and dev errors."""

    @classmethod
    def of(cls, rungs: Mapping[str, Rate | Graded | None], metric: str = "error") -> "Ladder":
        known = {name: rung for name in (BASELINE, TRAIN, TRAIN_DEV, DEV, TEST) if (rung := rungs.get(name))}
        rates = {name: rung.error(metric) if isinstance(rung, Graded) else rung for name, rung in known.items()}
        return cls(rates, metric, {name: rung for name, rung in known.items() if isinstance(rung, Graded)})

    @property
    def in_units(self) -> bool:
        """Whether the errors are those of a number, and so no shares."""
        return self.metric == ABSOLUTE_ERROR

    @property
    def held_out(self) -> list[str]:
        return [name for name in self.rates if name not in (BASELINE, TRAIN)]

    @cached_property
    def steps(self) -> dict[str, tuple[str, str]]:
        """The rungs on either side of each gap that can be measured."""
        steps = {}
        for lower, upper in pairwise(self.rates):
            if upper == TRAIN:
                steps[BIAS] = lower, upper
            elif lower == TRAIN:
                steps[VARIANCE] = lower, upper
            elif lower == TRAIN_DEV:
                steps[MISMATCH] = lower, upper
            elif lower == DEV:
                # A test set that is unlike the training data, from which dev was drawn, shows a mismatch.
                unlike = self.dev_is_drawn_from_training and self.likeness and self.likeness.different
                steps[MISMATCH if unlike else DEV_OVERFIT] = lower, upper
        return steps

    @cached_property
    def gaps(self) -> dict[str, Estimate]:
        return {name: self._gap(*rungs) for name, rungs in self.steps.items()}

    @cached_property
    def findings(self) -> list[str]:
        """The gaps that stand clear of the noise, the largest first. A gap of less than one example never does."""
        if self.on_target:
            return []
        clear = [
            name
            for name, gap in self.gaps.items()
            if (gap.low > 1e-12 or (name == MISMATCH and self.frozen_shows_mismatch))
            and (self.in_units or gap.value * (self.rates[self.steps[name][1]].count or math.inf) > 0.99)
        ]
        return sorted(clear, key=lambda name: -round(self.gaps[name].value, 12))

    @cached_property
    def frozen_shows_mismatch(self) -> bool:
        """Tuned layers have a small train-dev set. The frozen head has all of training, and may settle a doubt."""
        if not self.frozen_errors or MISMATCH not in self.gaps or self.gaps[MISMATCH].low > 1e-12:
            return False
        inner, dev = self.frozen_errors
        # Tuning may have closed the gap, so half of it must still show.
        return 0 < dev.minus(inner).low <= 2 * self.gaps[MISMATCH].value

    @cached_property
    def on_target(self) -> bool:
        judges = [self.rates[name] for name in self.held_out if name != TRAIN_DEV or len(self.held_out) == 1]
        if BASELINE not in self.rates or not judges:
            return False
        baseline = self.rates[BASELINE]
        if any(rate.minus(baseline).low > 1e-12 for rate in judges):
            return False
        near = max(0 if self.in_units else NEAR, baseline.value / 2)
        return judges[-1].value <= baseline.value or judges[-1].minus(baseline).high <= near

    @property
    def verdict(self) -> str:
        return ON_TARGET if self.on_target else next(iter(self.findings), INCONCLUSIVE)

    @property
    def resolution(self) -> float | None:
        """The least difference between two models that dev tells from noise, even if they share no mistakes."""
        if DEV not in self.rates or math.isinf(count := self.rates[DEV].worth):
            return None
        if self.in_units:
            return Z_95 * self.rates[DEV].value * math.sqrt(2 / count)
        rate = (self.rates[DEV].value * count + 2) / (count + 4)
        return min(Z_95 * math.sqrt(2 * rate * (1 - rate) / count), 1)

    def _gap(self, lower: str, upper: str) -> Estimate:
        below, above, baseline = self.rates[lower], self.rates[upper], self.rates.get(BASELINE)
        if lower == TRAIN and self.train_is_whole:
            below = Rate(below.value)
        gap = self._paired(lower, upper) or above.minus(below)
        if baseline is None:
            return gap
        # Only what lies above the baseline counts, so the upper rung has to clear both.
        over = above.minus(baseline)
        value = max(above.value, baseline.value) - max(below.value, baseline.value)
        under = min(baseline.minus(below).low, 0) if lower != BASELINE else 0
        return Estimate(value, min(max(min(gap.low, over.low), under), value), max(min(gap.high, over.high), value))

    def _paired(self, lower: str, upper: str) -> Estimate | None:
        first, second = self.tables.get(lower), self.tables.get(upper)
        if not (first and second) or first.rows is None or second.rows is None:
            return None
        _, in_first, in_second = np.intersect1d(first.rows, second.rows, return_indices=True)
        if len(in_first) < min(len(first), len(second)):
            return None
        first, second = first.part(in_first), second.part(in_second)
        (before, weights), (after, _) = first.losses(self.metric), second.losses(self.metric)
        gap = paired_gap(after - before, first.units, weights, self.in_units)
        # Where one rung has more examples than they share, the interval covers its estimate too.
        value = self.rates[upper].value - self.rates[lower].value
        shift = value - gap.value
        return Estimate(value, gap.low + min(shift, 0), gap.high + max(shift, 0))
