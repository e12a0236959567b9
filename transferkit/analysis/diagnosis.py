"""`tk.Diagnosis` and `tk.diagnose`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

from transferkit.analysis import foreign, plots, wording
from transferkit.analysis.advice import Advice, Setup, advise
from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Interval, Rate, rate_type
from transferkit.analysis.ladder import BASELINE, BIAS, ON_TARGET, Ladder
from transferkit.analysis.likeness import compare_predictions
from transferkit.analysis.objective import check_error, check_metric, given_rate
from transferkit.errors import TransferkitError, some
from transferkit.results import Result
from transferkit.split_names import DEV, TEST, TRAIN, TRAIN_DEV


@dataclass(frozen=True, repr=False)
class Diagnosis(Result):
    """What holds a model back. Errors are fractions, except that a number's is in its own units."""

    verdict: str
    """avoidable_bias, variance, data_mismatch, dev_overfit, on_target or inconclusive."""
    explanation: str
    errors: dict[str, float]
    """Those known of baseline, train, train_dev, dev and test."""
    gaps: dict[str, float]
    """Those measured of the first four verdicts. Only what lies above the baseline counts."""
    intervals: dict[str, Interval]
    """95% intervals of the errors and the gaps."""
    findings: list[str]
    """The gaps that stand clear of the noise, the largest first."""
    advice: list[Advice]
    tried: list[str]
    """Settings that were measured and were no better."""
    not_checked: dict[str, str]
    """Each with how to enable it."""
    counts: dict[str, int]
    sources: dict[str, str]
    metric: str
    dev_resolution: float | None
    """The least difference in error between two models that dev can show."""
    dev_and_test_alike: bool | None
    remarks: list[str]

    @classmethod
    def of(cls, ladder: Ladder, setup: Setup | None = None) -> "Diagnosis":
        setup = setup or Setup()
        ladder = _with_rival(ladder, setup)
        return cls(
            verdict=ladder.verdict,
            explanation=wording.explain(ladder),
            errors={name: rate.value for name, rate in ladder.rates.items()},
            gaps={name: round(gap.value, 12) for name, gap in ladder.gaps.items()},
            intervals={name: rate.interval for name, rate in ladder.rates.items()}
            | {name: (gap.low, gap.high) for name, gap in ladder.gaps.items()},
            findings=ladder.findings,
            advice=advise(ladder, setup),
            tried=wording.tried(setup),
            not_checked=wording.not_checked(ladder),
            counts={name: rate.count for name, rate in ladder.rates.items() if rate.count},
            sources=dict(ladder.sources),
            metric=ladder.metric,
            dev_resolution=ladder.resolution,
            dev_and_test_alike=not ladder.likeness.different if ladder.likeness else None,
            remarks=wording.remarks(ladder),
        )

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "intervals": {name: list(pair) for name, pair in self.intervals.items()}}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Diagnosis":
        intervals = {name: (low, high) for name, (low, high) in values["intervals"].items()}
        return cls(**{**values, "intervals": intervals, "advice": [Advice(**each) for each in values["advice"]]})

    def standing(self, gap: str) -> str:
        if gap in self.findings or self.gaps[gap] <= 0:
            return "clear" if gap in self.findings else "none"
        harmless = self.verdict == ON_TARGET and self.intervals[gap][0] > 0
        return "clear, but on target" if harmless else "within the noise"

    def plot(self, ax: Any = None) -> Any:
        return plots.ladder(ax, self)

    def __repr__(self) -> str:
        return wording.describe(self)


def _with_rival(ladder: Ladder, setup: Setup) -> Ladder:
    """With no baseline, a setting whose held-out error is clearly under this model's training error proves bias."""
    if BASELINE in ladder.rates or not setup.gains:
        return ladder
    best = min(setup.gains, key=lambda each: each.error)
    sources = {**ladder.sources, BASELINE: f"none given; what another {best.setting} reached"}
    rivalled = replace(
        ladder,
        rates={BASELINE: rate_type(ladder.metric)(best.error, best.count, best.count), **ladder.rates},
        sources=sources,
    )
    return rivalled if BIAS in rivalled.findings else ladder


def diagnose(
    table: Any = None,
    /,
    *,
    baseline_error: float | None = None,
    train: Any = None,
    train_dev: Any = None,
    dev: Any = None,
    test: Any = None,
    counts: int | Mapping[str, int] | None = None,
    classes: Sequence[Any] | None = None,
    metric: str = "error",
) -> Diagnosis:
    """Diagnose any model from its error rates or its predictions.

    Each rung is an error rate, (labels, predicted) or (labels, predicted, groups). `predicted` holds labels, or scores
    whose columns `classes` names. `counts` gives the sizes behind rates, which are otherwise exact. Or give one
    `table`, or its file, with the columns split, label and predicted, and optionally group and weight.
    """
    metric = foreign.metric_of(table, check_metric(metric))
    named = {TRAIN: train, TRAIN_DEV: train_dev, DEV: dev, TEST: test}
    given: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    if table is not None and given:
        raise TransferkitError(f"Both a table and {some(given)} are given. Give one or the other.")
    given |= {} if table is None else foreign.grade_table(table, metric)
    if TRAIN_DEV in given and DEV not in given:
        given[DEV], from_training = given.pop(TRAIN_DEV), True
    else:
        from_training = False
    if baseline_error is not None:
        given[BASELINE] = check_error("baseline_error", baseline_error, metric)
    if len(given) < 2:
        raise TransferkitError("A diagnosis needs at least two of baseline_error, train, train_dev, dev and test.")
    sizes, classes = _sizes(counts, given, from_training), foreign.pooled_classes(given) if classes is None else classes
    rungs: dict[str, Rate | Graded] = {}
    for name, value in given.items():
        if isinstance(value, Real | str) or getattr(value, "ndim", None) == 0:
            rungs[name] = given_rate(name, value, metric, sizes.get(name))
        else:
            rungs[name] = foreign.grade_pair(value, name, classes, metric)
    if metric == "weighted_error" and table is None and any(isinstance(rung, Graded) for rung in rungs.values()):
        raise TransferkitError('metric="weighted_error" needs weights. Give a table with a weight column.')
    ladder = Ladder.of(rungs, metric)
    comparable = all(name in ladder.tables and ladder.tables[name].truth.dtype.kind != "f" for name in (DEV, TEST))
    likeness = compare_predictions(ladder.tables[DEV], ladder.tables[TEST]) if comparable else None
    sources = {DEV: "held out of training"} if from_training else {}
    return Diagnosis.of(replace(ladder, likeness=likeness, sources=sources, dev_is_drawn_from_training=from_training))


def _sizes(counts: Any, given: Mapping[str, Any], dev_is_train_dev: bool) -> dict[str, int]:
    measured = [name for name in given if name != BASELINE]
    if counts is None:
        return {}
    if isinstance(counts, tuple | list) and len(counts) == len(measured):
        counts = dict(zip([name for name in (TRAIN, TRAIN_DEV, DEV, TEST) if name in given], counts, strict=True))
    sizes = dict(counts) if isinstance(counts, Mapping) else dict.fromkeys(measured, counts)
    if dev_is_train_dev and TRAIN_DEV in sizes:
        sizes[DEV] = sizes.pop(TRAIN_DEV)
    for name, size in sizes.items():
        if name not in (BASELINE, TRAIN, TRAIN_DEV, DEV, TEST) or not (
            isinstance(size, Real) and 1 <= float(size) < math.inf
        ):
            raise TransferkitError(
                f"counts gives {name!r} as {size!r}. Use one number of examples, or one for each of {some(measured)}."
            )
    return {name: int(size) for name, size in sizes.items()}
