"""`tk.Comparison`: the best run that meets the requirements, and whether it is really the best."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from transferkit.analysis.audit import FEWEST, Scorer, partition_by
from transferkit.analysis.cases import Cases
from transferkit.analysis.criteria import COSTS, HIGHER, Requirement, shown
from transferkit.analysis.objective import ERROR_NAMES
from transferkit.analysis.slices import Partition
from transferkit.errors import TransferkitError, counted
from transferkit.results import ABSOLUTE_ERROR, Result, grid, span, spoken, wrap

LEVEL = 0.05
MOST_FLIPPED, FLIPS, SWAPS = 300, 9_999, 399
_FOR_NUMBERS = ("error", "weighted_error", ABSOLUTE_ERROR, "worst_error")


@dataclass(frozen=True)
class Entrant:
    name: str
    cases: Cases
    """The same examples, in the same order, for every entrant."""
    costs: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Standing:
    run: str
    scores: dict[str, float]
    interval: tuple[float, float] | None
    """Of the score to optimise."""
    unmet: list[str]
    p_value: float | None = None
    """Of the paired test against the winner."""


class Comparison(Result):
    """It comes from `tk.compare`."""

    def __init__(
        self,
        entrants: Sequence[Entrant],
        optimize: str,
        satisfy: Sequence[Requirement] = (),
        by: str | None = None,
        positive_class: Any = None,
        remarks: Sequence[str] = (),
    ) -> None:
        first = entrants[0].cases
        self.optimize, self.satisfy, self.remarks = optimize, satisfy, list(remarks)
        self.count, self.source = len(first), first.source
        self._is_number, self._positive_class = first.is_number, positive_class
        names = list(dict.fromkeys([optimize, *(each.name for each in satisfy), "size"]))
        for name in (name for name in names if name not in COSTS):
            if name not in _FOR_NUMBERS if first.is_number else name == ABSOLUTE_ERROR:
                raise TransferkitError(f"{name} does not apply to {first.graded.target}. Name another.")
        for each in (each for each in satisfy if each.limit > 1 and not first.is_number):
            if each.name not in (*COSTS, "log_loss"):
                raise TransferkitError(f"{each.name} is a fraction. Write {each.limit:g}% or {each.limit / 100:g}.")
        if by and not any(name.startswith("worst_") for name in names):
            raise TransferkitError("by names the groups for worst_error, worst_precision and worst_recall. Use one.")
        self._groups = _large_groups(first, by) if any(name.startswith("worst_") for name in names) else []
        standings = [self._standing(each, names) for each in entrants]
        # Counts of mistakes often tie, and then the better probabilities decide.
        ties = [0 if first.is_number else _losses(each.cases, "log_loss").mean() for each in entrants]
        sign = -1 if optimize in HIGHER else 1
        best, *others = sorted(
            range(len(entrants)),
            key=lambda at: (bool(standings[at].unmet), sign * standings[at].scores[optimize], ties[at]),
        )
        self.winner = None if standings[best].unmet else entrants[best].name
        self.runs = [standings[best]] + [
            replace(standings[at], p_value=self._p_value(entrants[best].cases, entrants[at].cases))
            if not standings[at].unmet and optimize not in COSTS
            else standings[at]
            for at in others
        ]
        """The winner first."""
        # To beat each of the others is one claim, so the tests need no allowance for their number.
        self.p_value = max((each.p_value for each in self.runs if each.p_value is not None), default=None)
        self.really_better = None if self.p_value is None else self.p_value < LEVEL

    @property
    def verdict(self) -> str:
        if self.winner is None:
            return "No run meets every requirement."
        if self.p_value is None:
            alone = all(each.unmet for each in self.runs[1:])
            return f"Choose {self.winner}: " + (
                "it alone meets every requirement." if alone else f"it has the least {self.optimize}."
            )
        rival = next(each.run for each in self.runs if each.p_value == self.p_value)
        chance = f"paired test, p {f'= {self.p_value:.2g}' if self.p_value >= 0.001 else '< 0.001'}"
        if self.really_better:
            others = ", and than the rest" if len(self.runs) > 2 else ""
            return f"Choose {self.winner}. It is really better than {rival} ({chance}){others}."
        if self.runs[0].scores[self.optimize] == self.runs[1].scores[self.optimize]:
            why = "" if self._is_number else f" {self.winner} comes first by log loss."
            return (
                f"{self.winner} and {self.runs[1].run} tie on {spoken(self.optimize)}.{why} More examples could tell."
            )
        return f"{self.winner} leads, but is not clearly better than {rival} ({chance}). More examples could tell."

    def to_dict(self) -> dict[str, Any]:
        facts = {
            name: getattr(self, name) for name in ("winner", "really_better", "p_value", "optimize", "count", "remarks")
        }
        return {
            **facts,
            "split": self.source,
            "satisfy": {each.name: each.limit for each in self.satisfy},
            "runs": [*map(asdict, self.runs)],
        }

    def __repr__(self) -> str:
        def show(value: float, name: str = self.optimize) -> str:
            return shown(name, value, self._is_number)

        _, *others = self.runs[0].scores
        rows = [["run", spoken(self.optimize), "95% interval", *map(spoken, others), ""]]
        for each in self.runs:
            unmet = ", ".join(rule.in_words(self._is_number) for rule in self.satisfy if rule.name in each.unmet)
            interval = span(each.interval, show) if each.interval else ""
            cells = (show(each.scores[name], name) for name in others)
            rows.append([each.run, show(each.scores[self.optimize]), interval, *cells, unmet and f"misses: {unmet}"])
        judged = f"Judged on {counted(self.count, f'{self.source} example'.strip())} that the runs share."
        table = grid(rows, "<" + ">" * (len(others) + 2) + "<")
        return "\n".join([wrap(self.verdict), "", *table, "", *map(wrap, [judged, *self.remarks])])

    def _standing(self, entrant: Entrant, names: Sequence[str]) -> Standing:
        scores = {name: entrant.costs[name] if name in COSTS else self._score(entrant.cases, name) for name in names}
        interval = None
        if self.optimize in ERROR_NAMES and self.optimize != "log_loss":
            low, high = entrant.cases.graded.error(self.optimize).interval
            interval = (1 - high, 1 - low) if self.optimize in HIGHER else (low, high)
        return Standing(
            entrant.name, scores, interval, [each.name for each in self.satisfy if not each.is_met(scores[each.name])]
        )

    def _score(self, cases: Cases, name: str) -> float:
        if name in ERROR_NAMES:
            error = float(_losses(cases, name).mean())
            return 1 - error if name in HIGHER else error
        scorer, score = Scorer.of(cases, self._positive_class), name.removeprefix("worst_")
        rates = [
            scorer.rates(inside).get(score) for inside in (self._groups if name != score else [np.arange(len(cases))])
        ]
        values = [rate.value for rate in rates if rate]
        return max(values) if score == "error" else min(values, default=0)

    def _p_value(self, first: Cases, second: Cases) -> float:
        """Were the two as good, it would be chance which of them gave each unit's answers."""
        units, generator = np.unique(first.graded.units, return_inverse=True)[1], np.random.default_rng(0)
        if self.optimize not in ERROR_NAMES:
            return self._by_swapping(first, second, generator.random((SWAPS, units.max() + 1))[:, units] < 0.5)
        totals = np.bincount(units, _losses(first, self.optimize) - _losses(second, self.optimize))
        if len(totals := totals[np.abs(totals) > 1e-12]) > MOST_FLIPPED:
            return math.erfc(abs(totals.sum()) / math.sqrt(2 * (totals**2).sum()))
        flipped = np.abs(generator.choice([-1.0, 1.0], (FLIPS, len(totals))) @ totals)
        return float((1 + (flipped >= abs(totals.sum()) - 1e-9).sum()) / (1 + FLIPS))

    def _by_swapping(self, first: Cases, second: Cases, swaps: np.ndarray) -> float:
        if first.graded.names != second.graded.names:
            raise TransferkitError(f"To optimise {self.optimize}, the runs need the same classes. Use accuracy.")
        answers = first.graded.chosen, second.graded.chosen

        def gap(swapped: np.ndarray) -> float:
            sides = (np.where(swapped, one.T, other.T).T for one, other in (answers, answers[::-1]))
            one, other = (
                self._score(replace(first, graded=replace(first.graded, chosen=each)), self.optimize) for each in sides
            )
            return abs(one - other)

        seen = gap(np.zeros(len(first), bool))
        return (1 + sum(gap(each) >= seen - 1e-12 for each in swaps)) / (1 + len(swaps))


def _losses(cases: Cases, name: str) -> np.ndarray:
    return cases.graded.log_losses if name == "log_loss" else cases.graded.losses(name)[0]


def _large_groups(cases: Cases, by: str | None) -> list[np.ndarray]:
    """With no column named, the groups are the classes."""
    if by is None and not cases.has_classes:
        raise TransferkitError("The worst group needs a column that names the groups. Give it as by.")
    partition = partition_by(cases, by) if by else Partition("label", cases.graded.names, cases.graded.truth)
    if not (groups := [each for each in partition.members() if len(each) >= (FEWEST if by else 1)]):
        raise TransferkitError(f"No {by} has {FEWEST} of the shared examples. Give more as data.")
    return groups
