"""`tk.Audit`: error, precision and recall by group, and whether the gaps are allowed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from transferkit.analysis import plots, slices
from transferkit.analysis.cases import Cases
from transferkit.analysis.graded import Graded, find_label
from transferkit.analysis.intervals import Amount, Estimate, Rate
from transferkit.analysis.objective import contributions
from transferkit.errors import TransferkitError, counted, some
from transferkit.recipe import Recipe
from transferkit.results import Result, amount, grid, percent, span, wrap
from transferkit.tables import column_key

SCORES = ("error", "precision", "recall")
FEWEST = 10
"""A score of fewer examples is shown, but is no part of a gap."""
LEAST_RATIO = 1.25
"""In a large set any difference is clear, so a finding also needs this many times the others' mistakes."""
MOST_GROUPS, MOST_PRINTED = 2_000, 20


@dataclass(frozen=True)
class Group:
    name: str
    count: int
    scores: dict[str, Estimate]
    """Those that it has examples for. The intervals of one score all hold together with 95% confidence."""
    counts: dict[str, int]


@dataclass(frozen=True)
class Gap:
    column: str
    score: str
    value: float
    worst: str
    best: str
    clear: bool
    """Whether the two groups' intervals lie apart."""
    limit: float | None

    @property
    def is_allowed(self) -> bool:
        return self.limit is None or self.value <= self.limit + 1e-12


@dataclass(frozen=True)
class Finding:
    column: str
    group: str
    score: str
    value: float
    elsewhere: float


class Audit(Result):
    """From labels, predictions and `metadata`, which maps each column's name to its values.

    Precision and recall are those of `positive_class`, which of two classes is the rarer; or else means over classes.
    `max_gap` holds for the columns in `gated`, by default all.
    """

    def __init__(
        self,
        labels: Any,
        predicted: Any = None,
        metadata: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        max_gap: float | Mapping[str, float] | None = None,
        positive_class: Any = None,
        classes: Sequence[Any] | None = None,
        groups: Any = None,
        gated: Sequence[str] | None = None,
    ) -> None:
        self.cases = cases = Cases.of(labels, predicted, classes, groups, metadata=metadata)
        wanted = Recipe(audit_by=by, max_gap=max_gap)
        limits = wanted.max_gap if isinstance(wanted.max_gap, dict) else {"error": wanted.max_gap}
        self.limits: dict[str, float] = {name: limit for name, limit in limits.items() if limit is not None}
        self.not_checked: list[str] = []
        self._gated = gated and [*map(column_key, gated)]
        self._scorer = Scorer.of(cases, positive_class)
        self.positive_class = (
            None if self._scorer.positive is None else self._scorer.graded.classes[self._scorer.positive]
        )
        partitions = self._partitions(wanted.audit_by)
        deviations = NormalDist().inv_cdf(1 - 0.025 / max(sum(len(each.names) for each in partitions), 1))
        self.groups = {each.column: self._groups(each, deviations) for each in partitions}
        """By column, the worst first."""
        self.gaps = [gap for column in self.groups for score in SCORES if (gap := self._gap(column, score))]
        self.findings = self._findings(partitions)
        """The groups that do clearly worse than the rest."""

    @property
    def passed(self) -> bool:
        """False if a gap is past its limit, or a limit could not be checked."""
        return not (self.limits and self.not_checked) and all(gap.is_allowed for gap in self.gaps)

    def show(self, value: float) -> str:
        return amount(value) if self.cases.is_number else percent(value)

    @property
    def meaning(self) -> str:
        which = f"are for {self.positive_class}" if self.positive_class else "are means over the classes"
        scores = "" if self.cases.is_number else f"Precision and recall {which}. "
        return f"{scores}The 95% intervals allow for {counted(sum(map(len, self.groups.values())), 'group')}."

    @property
    def verdicts(self) -> list[str]:
        lines = [
            f"{each.column}={each.group} is clearly worse: {each.score} {self.show(each.value)}, "
            f"against {self.show(each.elsewhere)} elsewhere."
            for each in self.findings[:MOST_PRINTED]
        ] or ["No group is clearly worse than the rest."] * bool(self.groups)
        for gap in (gap for gap in self.gaps if gap.limit is not None):
            noise = "" if gap.clear or gap.is_allowed else " It is within the noise; more examples would settle it."
            lines.append(
                f"{'Passed' if gap.is_allowed else 'FAILED'}: {gap.score} differs by {self.show(gap.value)} between "
                f"{gap.column} {gap.worst} and {gap.best}, and max_gap allows {self.show(gap.limit or 0)}.{noise}"
            )
        return lines + [
            f"{'FAILED, since max_gap cannot be checked' if self.limits else 'Not checked'}. {each}"
            for each in self.not_checked
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "split": self.cases.source,
            "positive_class": self.positive_class,
            "groups": {
                column: [
                    {"name": each.name, "count": each.count}
                    | {name: score.value for name, score in each.scores.items()}
                    | {"intervals": {name: [score.low, score.high] for name, score in each.scores.items()}}
                    for each in groups
                ]
                for column, groups in self.groups.items()
            },
            **{name: [*map(asdict, getattr(self, name))] for name in ("findings", "gaps")},
            "not_checked": self.not_checked,
            "passed": self.passed,
        }

    def plot(self, ax: Any = None) -> Any:
        return plots.audit(ax, self)

    def __repr__(self) -> str:
        lines = [wrap(each) for each in self.verdicts]
        for column, groups in self.groups.items():
            scores = [name for name in SCORES if any(name in each.scores for each in groups)]
            rows = [[column, "examples", *(cell for name in scores for cell in (name, "interval"))]]
            for each in groups[:MOST_PRINTED]:
                own = (each.scores.get(name) for name in scores)
                cells = ((self.show(it.value), span((it.low, it.high), self.show)) if it else ("", "") for it in own)
                rows.append([each.name, f"{each.count:,}", *(cell for pair in cells for cell in pair)])
            lines += ["", *grid(rows, "<" + ">" * (len(rows[0]) - 1), "")]
            lines += [f"... the worst {MOST_PRINTED} of {len(groups):,}"] * (len(groups) > MOST_PRINTED)
        return "\n".join(lines + (["", wrap(self.meaning)] if self.groups else []))

    def _partitions(self, by: Sequence[str] | None) -> list[slices.Partition]:
        found = [] if by else [each for each in slices.by_metadata(self.cases) if len(each.names) <= MOST_GROUPS]
        if not by and not found:
            self.not_checked.append("No column divides these examples into groups. Give the data as a table with one.")
        for column in by or ():
            try:
                found.append(partition_by(self.cases, column))
            except TransferkitError as error:
                self.not_checked.append(str(error))
        return found

    def _groups(self, partition: slices.Partition, deviations: float) -> list[Group]:
        groups = []
        for name, inside in zip(partition.names, partition.members(), strict=True):
            rates = self._scorer.rates(inside)
            scores = {score: Estimate(rate.value, *rate.within(deviations)) for score, rate in rates.items()}
            groups.append(Group(name, len(inside), scores, {score: rate.count or 0 for score, rate in rates.items()}))
        return sorted(groups, key=lambda each: (each.count < FEWEST, -each.scores["error"].value))

    def _gap(self, column: str, score: str) -> Gap | None:
        large = [each for each in self.groups[column] if each.counts.get(score, 0) >= FEWEST]
        limit = self.limits.get(score) if not self._gated or column_key(column) in self._gated else None
        if len(large) < 2:
            if limit is not None:
                self.not_checked.append(f"The {score} by {column} needs two groups with {FEWEST} examples for it.")
            return None
        lowest, *_, highest = sorted(large, key=lambda each: each.scores[score].value)
        low, high = lowest.scores[score], highest.scores[score]
        worst, best = (highest, lowest) if score == "error" else (lowest, highest)
        return Gap(column, score, high.value - low.value, worst.name, best.name, low.high < high.low, limit)

    def _findings(self, partitions: Sequence[slices.Partition]) -> list[Finding]:
        cases, graded, found = self.cases, self._scorer.graded, []
        tests = {"error": (cases.wrong, np.ones(len(cases), bool))}
        if self._scorer.positive is not None:
            tests |= {"precision": (graded.wrong, graded.chosen == self._scorer.positive)}
            tests |= {"recall": (graded.wrong, graded.truth == self._scorer.positive)}
        for score, (events, among) in tests.items():
            test = slices.Test(events, graded.units, np.zeros(len(cases), int), LEAST_RATIO, slices.LEVEL / len(tests))
            for each in test.excesses(partitions, among):
                inside, outside = (
                    self._scorer.rates(np.flatnonzero(side))[score].value for side in (each.inside, ~each.inside)
                )
                found.append(Finding(each.partition.column, each.partition.names[each.code], score, inside, outside))
        return found


@dataclass(frozen=True)
class Scorer:
    """Error, precision and recall for any part of some cases."""

    cases: Cases
    graded: Graded
    """The predictions of which precision and recall speak."""
    positive: int | None

    @classmethod
    def of(cls, cases: Cases, positive_class: Any) -> "Scorer":
        graded = cases.graded
        if cases.is_number and positive_class is not None:
            raise TransferkitError("positive_class needs classes or labels, and the target is a number.")
        if graded.truth.ndim == 2 and positive_class is not None:
            return cls(cases, graded.one_label(find_label(positive_class, graded.classes)), 1)
        detects = cases.has_classes and (positive_class is not None or len(graded.classes) == 2)
        return cls(cases, graded, graded.positive(positive_class) if detects else None)

    def rates(self, inside: np.ndarray) -> dict[str, Rate]:
        """Those that these positions have examples for."""
        losses, units = self.cases.losses[inside], slices.own_units(self.graded.units[inside])
        if self.cases.is_number:
            return {"error": Amount.of(losses, units)}
        rates, truth, chosen = {"error": Rate.of(losses, units)}, self.graded.truth[inside], self.graded.chosen[inside]
        for score, among, other in (("precision", chosen, truth), ("recall", truth, chosen)):
            if truth.ndim == 2:
                at, classes = np.nonzero(among)
                answers = np.where(other[at, classes], classes, -1)
            else:
                at = np.arange(len(truth)) if self.positive is None else np.flatnonzero(among == self.positive)
                classes, answers = among[at], other[at]
            rates |= {score: _balanced(classes, answers, units[at])} if len(at) else {}
        return rates


def partition_by(cases: Cases, column: str) -> slices.Partition:
    known = {column_key(name): name for name in cases.roster.metadata}
    if (name := known.get(column_key(column))) is None:
        raise TransferkitError(f"There is no column {column!r}, only: {some(known.values(), 12) or 'none'}.")
    if len((partition := slices.Partition.of(name, cases.column(name), FEWEST)).names) > MOST_GROUPS:
        raise TransferkitError(f"{name} has {len(partition.names):,} values; the limit is {MOST_GROUPS:,}.")
    return partition


def _balanced(classes: np.ndarray, answers: np.ndarray, units: np.ndarray) -> Rate:
    """The mean over the classes of the share that were answered with that class."""
    losses, weights = contributions("balanced_accuracy", classes, answers)
    missed = Rate.of(losses, units, weights)
    return Rate(1 - missed.value, missed.worth, missed.count)
