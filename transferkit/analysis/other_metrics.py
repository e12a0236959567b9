"""Scores of several labels per example, and of a number."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from transferkit.analysis import metrics
from transferkit.analysis.calibration import Calibration
from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Amount, Rate
from transferkit.analysis.metrics import Metrics, Scores
from transferkit.decision import NumberDecision
from transferkit.errors import TransferkitError, counted, some
from transferkit.results import ABSOLUTE_ERROR, amount, grid, percent
from transferkit.targets import Labels, Number, Target, class_name


@dataclass(frozen=True, repr=False)
class LabelMetrics(Scores):
    """All rates are fractions."""

    accuracy: float
    """The share of examples with every label right."""
    error: float
    macro_f1: float
    micro_f1: float
    hamming_loss: float
    """The share of wrong answers, with one answer per example and label."""
    mean_average_precision: float | None
    log_loss: float
    calibration_error: float
    per_class: dict[str, dict[str, Any]]
    weighted_error: float | None = None
    answered: float | None = None
    answered_error: float | None = None

    def _lines(self) -> list[str]:
        facts = [
            ["Every label right", f"{self.with_interval()} on {counted(self.count, 'example')}"],
            ["Macro F1", self.with_interval("macro_f1")],
            ["Micro F1", percent(self.micro_f1)],
            ["Mean average precision", percent(self.mean_average_precision)],
            ["Hamming loss", percent(self.hamming_loss)],
            *metrics.conditional_facts(self),
            ["Log loss", f"{self.log_loss:.3f} a label"],
        ]
        lines = grid([fact for fact in facts if fact[1]], "<<", "")
        return [*lines, "", *metrics.class_table(self.per_class, "label")]


@dataclass(frozen=True, repr=False)
class NumberMetrics(Scores):
    """Errors are in the number's own units."""

    mean_absolute_error: float
    root_mean_squared_error: float
    r2: float | None
    mean_error: float
    """Above 0 if the answers run high."""
    median_guess_error: float
    """The mean absolute error of always answering these examples' median."""
    covered: float | None = None
    """The share of truths that lie in the range given with the answer."""
    headline: ClassVar[str] = ABSOLUTE_ERROR

    @property
    def error(self) -> float:
        return self.mean_absolute_error

    def _lines(self) -> list[str]:
        facts = [
            ["Mean absolute error", f"{self.with_interval()} on {counted(self.count, 'example')}"],
            ["Root mean squared error", amount(self.root_mean_squared_error)],
            ["R²", "" if self.r2 is None else f"{self.r2:.3f}"],
            ["Mean error", f"{amount(self.mean_error)} (answers run {'high' if self.mean_error > 0 else 'low'})"],
            ["Inside the range", self.with_interval("covered")],
            ["Guessing the median", f"gives a mean absolute error of {amount(self.median_guess_error)}"],
        ]
        return grid([fact for fact in facts if fact[1]], "<<", "")


def scores_type(target: Target) -> type[Scores]:
    kinds: dict[str, type[Scores]] = {"class": Metrics, "labels": LabelMetrics, "number": NumberMetrics}
    return kinds[target.kind]


def measure(graded: Graded, frequencies: Mapping[Any, Any] | None = None) -> Scores:
    """Those that suit the kind of target. `frequencies` are expected shares in use, for which precision is restated."""
    if isinstance(graded.target, Labels):
        return _of_labels(graded, {class_name(name): share for name, share in (frequencies or {}).items()})
    if isinstance(graded.target, Number):
        if frequencies:
            raise TransferkitError("frequencies are those of classes, and a number has none. Leave them out.")
        return _of_numbers(graded)
    return metrics.measure(graded, frequencies)


def _of_labels(graded: Graded, frequencies: Mapping[Any, Any]) -> LabelMetrics:
    if strange := [name for name in frequencies if name not in graded.classes]:
        raise TransferkitError(f"frequencies names {some(strange)}, but the labels are {some(graded.classes, 12)}.")
    truth, chosen = graded.truth == 1, graded.chosen
    rates = metrics.rates_of(graded, "macro_f1")
    per_class: dict[str, Any] = {}
    for position, name in enumerate(graded.classes):
        share = {name: frequencies[name]} if name in frequencies else None
        found = metrics.per_class(graded.one_label(position), rates["error"].worth / len(graded), share)
        per_class |= {name: found[name]} if name in found else {}
    precisions = [own["average_precision"] for own in per_class.values() if own["count"]]
    return LabelMetrics(
        count=len(graded),
        intervals={name: rate.interval for name, rate in rates.items()},
        micro_f1=float(2 * (truth & chosen).sum() / mentions) if (mentions := truth.sum() + chosen.sum()) else 1.0,
        hamming_loss=float((truth != chosen).mean()),
        mean_average_precision=float(np.mean(precisions)) if precisions else None,
        log_loss=float(graded.log_losses.mean()),
        calibration_error=Calibration(graded).error,
        per_class=per_class,
        **metrics.values_of(rates),
    )


def _of_numbers(graded: Graded) -> NumberMetrics:
    truth, residuals = graded.truth, graded.chosen - graded.truth
    rates, squared = {ABSOLUTE_ERROR: graded.error(ABSOLUTE_ERROR)}, Amount.of(residuals**2, graded.units)
    if isinstance(graded.decision, NumberDecision) and graded.decision.margin is not None:
        rates["covered"] = Rate.of(np.abs(residuals) <= graded.decision.margin, graded.units)
    low, high = squared.interval
    return NumberMetrics(
        count=len(graded),
        intervals={name: rate.interval for name, rate in rates.items()}
        | {"root_mean_squared_error": (low**0.5, high**0.5)},
        root_mean_squared_error=squared.value**0.5,
        r2=float(1 - squared.value / truth.var()) if np.ptp(truth) else None,
        mean_error=float(residuals.mean()),
        median_guess_error=float(np.abs(truth - np.median(truth)).mean()),
        **metrics.values_of(rates),
    )
