"""Training on parts of the data, for a learning curve."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from transferkit.analysis.answer_key import AnswerKey, Rates
from transferkit.analysis.curve import Curve
from transferkit.analysis.intervals import rate_type
from transferkit.analysis.objective import metric_for
from transferkit.data import splits
from transferkit.errors import TransferkitError
from transferkit.progress import showing, track
from transferkit.targets import known
from transferkit.training import team
from transferkit.training.features import logits_at
from transferkit.training.problem import Problem, spread
from transferkit.training.solver import Solution, solve
from transferkit.workspace import Workspace

SMALLEST_SHARE = 1 / 16
FEWEST_TO_LEAVE_OUT = 10
MOST_FITS = 1_000
TRAINING_SAMPLE = 1_000

Errors = tuple[Rates, Rates]
"""On training and on held-out examples."""
Fit = Callable[[np.ndarray], Errors]
"""Trains on the examples at some positions."""


@dataclass(frozen=True)
class Schedule:
    sizes: int | Sequence[float] = 5
    """How many sizes; or each size, as a number of examples or as a fraction of them."""
    repeats: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        sizes: Any = [self.sizes] if isinstance(self.sizes, Integral) else self.sizes
        if (
            isinstance(sizes, str | Real)
            or not len(sizes)
            or not all(isinstance(size, Real) and 0 < float(size) < np.inf for size in sizes)
        ):
            raise TransferkitError(f"sizes={self.sizes!r} is not allowed. Use how many, such as 5, or a list of sizes.")
        if not isinstance(self.repeats, Integral) or self.repeats < 1:
            raise TransferkitError(f"repeats={self.repeats!r} is not allowed. Use a number from 1.")
        if (fits := self.repeats * (self.sizes if isinstance(self.sizes, Integral) else len(sizes))) > MOST_FITS:
            raise TransferkitError(
                f"That curve needs {fits:,} fits; the limit is {MOST_FITS:,}. Use fewer sizes or repeats."
            )

    def measure(
        self,
        fit: Fit,
        pool: AnswerKey,
        examples: Mapping[str, int] | None = None,
        workspace: Workspace | None = None,
        part: tuple[int, int] = (0, 1),
    ) -> dict[str, Curve]:
        """Each fit gives a point on every target's curve.

        Of several jobs, each takes a `part` and leaves it in the `workspace`. All but the last to end get no curve.
        """
        subsets = self.subsets(pool)

        def kept(number: int) -> Errors | None:
            if not (stored := workspace and workspace.read(str(number))):
                return None
            train, dev = (
                {name: rate_type(metric_for(pool.targets[name], pool.metric))(**rate) for name, rate in side.items()}
                for side in stored
            )
            return train, dev

        def measured(number: int) -> Errors:
            if not (errors := kept(number)):
                torch.manual_seed(self.seed + number)  # So that a point does not depend on who measures it.
                with showing(False):
                    errors = fit(subsets[number][1])
                if workspace:
                    with suppress(OSError) if part[1] == 1 else nullcontext():
                        workspace.write(
                            str(number), [{name: asdict(rate) for name, rate in side.items()} for side in errors]
                        )
            advance(len(subsets[number][1]))
            return errors

        own = range(part[0], len(subsets), part[1])
        with track("Learning curve", sum(len(subsets[number][1]) for number in own)) as advance:
            found = dict(zip(own, team.shared_out(measured, own), strict=True))
        fits = [(size, *errors) for at, (size, _) in enumerate(subsets) if (errors := found.get(at) or kept(at))]
        return self._curves(fits, pool, examples) if len(fits) == len(subsets) else {}

    def _curves(
        self, fits: Sequence[tuple[int, Rates, Rates]], pool: AnswerKey, examples: Mapping[str, int] | None
    ) -> dict[str, Curve]:
        curves = {}
        for name, target in pool.targets.items():
            # A target's examples are those that have its label.
            share, metric = known(pool.truths[name]).mean(), metric_for(target, pool.metric)
            own = [
                (max(round(size * share), 1), dev[name], train[name])
                for size, train, dev in fits
                if name in train and name in dev
            ]
            if own:
                sizes, judged, trained = zip(*own, strict=True)
                curves[name] = Curve(sizes, judged, trained, metric=metric, examples=(examples or {}).get(name))
        return curves

    def subsets(self, pool: AnswerKey) -> list[tuple[int, np.ndarray]]:
        """Each with its size, the mean of its repeats'. They hold whole units, and within a repeat they are nested."""
        # Numbered from 0, since one of several targets may lack some labels, whose stratum is negative.
        labels, units = np.unique(splits.strata(list(pool.truths.values())), return_inverse=True)[1], pool.units
        generator, unit_count = np.random.default_rng(self.seed), len(np.unique(units))
        turns = [splits.stratified_turns(labels, units, generator) for _ in range(self.repeats)]
        # Every class is in every subset.
        fewest = max(int(each[labels == label].min()) for each in turns for label in np.unique(labels)) + 1
        subsets = []
        for taken in np.unique(np.rint(self._shares(len(labels), fewest / unit_count) * unit_count).clip(fewest)):
            drawn = [np.flatnonzero(each < taken) for each in turns[: 1 if taken == unit_count else None]]
            subsets += [(round(np.mean([len(each) for each in drawn])), positions) for positions in drawn]
        return subsets

    def _shares(self, count: int, least: float) -> np.ndarray:
        if isinstance(self.sizes, Integral):
            return np.geomspace(1, max(SMALLEST_SHARE, least), int(self.sizes))
        shares = np.array([size if size <= 1 else size / count for size in np.asarray(self.sizes, float)])
        if shares.max() > 1:
            raise TransferkitError(f"sizes holds {shares.max() * count:,.0f}, but only {count:,} examples can train.")
        return shares


def training_sample(positions: np.ndarray) -> np.ndarray:
    return positions[spread(len(positions), TRAINING_SAMPLE).numpy()]


@dataclass(frozen=True)
class SolvedHeads:
    """Heads on parts of one set of features. With no dev set, each is judged on all the examples that it can be."""

    problems: Sequence[Problem]
    kind: str
    regularization: float | None
    train: AnswerKey
    dev: AnswerKey | None
    synthetic: np.ndarray | None = None

    def __call__(self, positions: np.ndarray) -> Errors:
        parts = [problem.part(positions) for problem in self.problems]
        return self.errors(solve(parts, self.kind, self.regularization), positions)

    def errors(self, solution: Solution, positions: np.ndarray) -> Errors:
        real = positions if self.synthetic is None else positions[~self.synthetic[positions]]
        sample, held_out, features = training_sample(real), solution.held_out, self.problems[0].features
        train = self.train.part(sample).errors(logits_at(solution.head, features, sample))
        if self.dev:
            return train, self.dev.errors(held_out.logits)
        rest = np.setdiff1d(np.arange(len(self.train)), positions)
        checks = []
        for whole, checked in zip(self.problems, held_out.checks, strict=True):
            others = (splits.checkable(whole.labels, whole.units) & whole.unseen)[rest]
            # Leaving one of a class's few examples out shows a much smaller set than this, so the rest judge alone.
            labels = np.unique(splits.strata([whole.labels[positions]]), return_inverse=True)[1]
            enough = (np.bincount(labels)[labels] >= FEWEST_TO_LEAVE_OUT) | (others.sum() < checked.sum())
            checks.append(np.concatenate([checked & enough, others]))
        logits = torch.cat([held_out.logits, logits_at(solution.head, features, rest)])
        return train, self.train.part(np.concatenate([positions, rest])).errors(logits, np.stack(checks))
