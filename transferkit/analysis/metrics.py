"""Scores of a classifier, with intervals that count copies and groups as what they are."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from transferkit.analysis.calibration import Calibration
from transferkit.analysis.cuts import Cuts
from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Interval, Rate, wilson
from transferkit.errors import TransferkitError, counted, fraction, some
from transferkit.results import Result, formatter, grid, percent, span, spoken
from transferkit.targets import class_name

if TYPE_CHECKING:
    from transferkit.analysis.audit import Audit

MOST_CLASSES_SHOWN = 30


@dataclass(frozen=True, repr=False)
class Scores(Result):
    """`intervals` holds 95% intervals, by the scores' names."""

    count: int
    intervals: dict[str, Interval]
    audit: "Audit | None" = field(default=None, kw_only=True, compare=False)
    """From `evaluate`, with audit_by."""
    headline: ClassVar[str] = "accuracy"

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(replace(self, audit=None)).items() if name != "audit"}
        values["intervals"] = {name: list(pair) for name, pair in self.intervals.items()}
        return values | ({"audit": self.audit.to_dict()} if self.audit else {})

    def __repr__(self) -> str:
        return "\n".join([*self._lines(), *(["", repr(self.audit)] if self.audit else [])])

    def _lines(self) -> list[str]:
        raise NotImplementedError

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**{**values, "intervals": {name: tuple(pair) for name, pair in values["intervals"].items()}})

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def with_interval(self, name: str | None = None) -> str:
        """Nothing for a score that there is not."""
        if (value := getattr(self, name := name or self.headline, None)) is None:
            return ""
        return f"{formatter(name)(value)} (95% interval {span(self.intervals[name], formatter(name))})"


@dataclass(frozen=True, repr=False)
class Metrics(Scores):
    """Of one class per example. All rates are fractions."""

    accuracy: float
    error: float
    macro_f1: float
    balanced_accuracy: float
    log_loss: float | None
    calibration_error: float
    per_class: dict[str, dict[str, Any]]
    commonest_class: dict[str, Any]
    """Its name, and the accuracy, balanced accuracy and macro F1 of always guessing it."""
    unknown_classes: list[str]
    """Classes that the model does not have. Their examples count as mistakes."""
    weighted_error: float | None = None
    answered: float | None = None
    """For a run that abstains, the share that it answers. The other scores count its guesses on the rest too."""
    answered_error: float | None = None

    def _lines(self) -> list[str]:
        guess = self.commonest_class
        facts = [
            ["Accuracy", f"{self.with_interval()} on {counted(self.count, 'example')}"],
            ["Balanced accuracy", self.with_interval("balanced_accuracy")],
            ["Macro F1", self.with_interval("macro_f1")],
            *conditional_facts(self),
            ["Log loss", "" if self.log_loss is None else f"{self.log_loss:.3f}"],
            ["Calibration error", percent(self.calibration_error)],
            [
                "Commonest class",
                f"always guessing {guess['name']} gives accuracy {percent(guess['accuracy'])}, "
                f"macro F1 {percent(guess['macro_f1'])}",
            ],
        ]
        return [*grid([fact for fact in facts if fact[1]], "<<", ""), "", *class_table(self.per_class)]


def conditional_facts(scores: Scores) -> list[list[str]]:
    titles = {"weighted_error": "Weighted error", "answered": "Answered", "answered_error": "Error when answered"}
    return [[title, scores.with_interval(name)] for name, title in titles.items()]


def rates_of(graded: Graded, *scores: str) -> dict[str, Rate]:
    """Accuracy, error and the other `scores`; and those that there are only with weights, or if the run abstains."""
    errors = {name: graded.error(name) for name in ("accuracy", *scores)}
    rates = {name: Rate(1 - error.value, error.worth) for name, error in errors.items()} | {"error": errors["accuracy"]}
    if graded.weights is not None:
        rates["weighted_error"] = graded.error("weighted_error")
    if graded.decision.least_confidence is not None:
        answered = ~graded.decision.abstains(graded.probabilities)
        rates["answered"] = Rate.of(answered, graded.units)
        rates |= {"answered_error": graded.part(answered).error()} if answered.any() else {}
    return rates


def values_of(rates: Mapping[str, Rate]) -> dict[str, Any]:
    return {name: rate.value for name, rate in rates.items()}


def class_table(per_class: Mapping[str, Any], heading: str = "class") -> list[str]:
    lines, shown = [], list(per_class)
    if len(shown) > MOST_CLASSES_SHOWN:
        shown = sorted(shown, key=lambda name: per_class[name]["f1"])[:MOST_CLASSES_SHOWN]
        lines.append(f"The {MOST_CLASSES_SHOWN} with the lowest F1, of {len(per_class):,}:")
    keys = [key for key in ("precision", "recall", "precision_in_use") if any(key in per_class[each] for each in shown)]
    rows = [[heading, *(cell for key in keys for cell in (spoken(key), "95% interval")), "F1", "count"]]
    for name in shown:
        own = per_class[name]
        rates = [
            cell
            for key in keys
            for cell in ((percent(own[key]), span(own[f"{key}_interval"])) if key in own else ("", ""))
        ]
        rows.append([name, *rates, percent(own["f1"]), f"{own['count']:,}"])
    return lines + grid(rows, "<" + ">" * (len(rows[0]) - 1), "")


def measure(graded: Graded, frequencies: Mapping[Any, Any] | None = None) -> Metrics:
    """`frequencies` are the classes' expected shares in use, for which precision is then restated."""
    truth, known = graded.truth, graded.truth < len(graded.classes)
    rates = rates_of(graded, "macro_f1", "balanced_accuracy")
    actual = np.bincount(truth)
    share, present = float(actual.max() / len(truth)), int((actual > 0).sum())
    return Metrics(
        count=len(truth),
        log_loss=float(graded.log_losses[known].mean()) if known.any() else None,
        calibration_error=Calibration(graded).error,
        intervals={name: rate.interval for name, rate in rates.items()},
        per_class=per_class(graded, rates["error"].worth / len(truth), frequencies),
        commonest_class={
            "name": graded.names[actual.argmax()],
            "accuracy": share,
            "balanced_accuracy": 1 / present,
            "macro_f1": 2 * share / (1 + share) / present,
        },
        unknown_classes=list(graded.unknown),
        **values_of(rates),
    )


def per_class(graded: Graded, independence: float, frequencies: Mapping[Any, Any] | None) -> dict[str, dict[str, Any]]:
    truth, chosen, count = graded.truth, graded.chosen, len(graded.names)
    hits, actual, claimed = (np.bincount(index, minlength=count) for index in (truth[~graded.wrong], truth, chosen))
    classes = {}
    for at in np.flatnonzero(actual + claimed).tolist():
        own: dict[str, Any] = {"f1": float(2 * hits[at] / (actual[at] + claimed[at])), "count": int(actual[at])}
        for name, total in (("precision", claimed[at]), ("recall", actual[at])):
            own[name] = float(hits[at] / total) if total else 0.0
            own[f"{name}_interval"] = list(wilson(own[name], total * independence)) if total else [0.0, 1.0]
        own["average_precision"] = None
        if actual[at] and at < len(graded.classes):
            cuts = Cuts.of(graded.probabilities[:, at], truth == at)
            own["average_precision"] = float(np.diff(cuts.hits, prepend=0) @ (cuts.hits / cuts.taken) / actual[at])
        classes[at] = own
    if frequencies is not None:
        weights = (_expected_shares(frequencies, graded.names, actual) / np.maximum(actual, 1))[truth]
        for at, own in classes.items():
            own |= _precision_in_use(graded, weights, at, own["recall_interval"])
    return {graded.names[at]: own for at, own in classes.items()}


def _precision_in_use(graded: Graded, weights: np.ndarray, at: int, recall_interval: Interval) -> dict[str, Any]:
    """The interval pairs the worst recall with the most false alarms. For a rare class, the latter decide it."""
    others, flagged = graded.truth != at, graded.chosen == at
    share, rest, precision, bounds = weights[~others].sum(), weights[others].sum(), 0.0, [0.0, 1.0]
    if share and rest and weights[flagged].any():
        evened = weights[others] / weights[others].mean()
        alarms = Rate.of(flagged[others] * evened, graded.units[others], evened).interval[::-1]
        precision = float(weights[flagged & ~others].sum() / weights[flagged].sum())
        bounds = [
            float(share * hit / max(share * hit + rest * alarm, 1e-300))
            for hit, alarm in zip(recall_interval, alarms, strict=True)
        ]
    elif share:
        precision = float(flagged[~others].any())
    return {"precision_in_use": precision, "precision_in_use_interval": bounds}


def _expected_shares(frequencies: Mapping[Any, Any], names: tuple[str, ...], actual: np.ndarray) -> np.ndarray:
    """Classes that are not named share what is left, in their present proportions."""
    if not isinstance(frequencies, Mapping):
        raise TransferkitError(f"frequencies={frequencies!r} is not allowed. Use a mapping such as {{defect: 0.01}}.")
    given = {class_name(name): fraction(f"The frequency of {name}", share) for name, share in frequencies.items()}
    if absent := [name for name in given if name not in names or not actual[names.index(name)]]:
        raise TransferkitError(
            f"frequencies names {some(absent)}, of which the data has no example. "
            f"It has {some(np.array(names)[actual > 0], 12)}."
        )
    named, total = np.array([name in given for name in names]), sum(given.values())
    if total > 1.001 or (total < 0.999 and not actual[~named].any()):
        raise TransferkitError(
            f"frequencies add up to {total:g}. Make them add up to 1, or leave a class out to take the rest."
        )
    return np.where(
        named, [given.get(name, 0) for name in names], max(1 - total, 0) * actual / max(actual[~named].sum(), 1)
    )
