"""Drawing results. Each function takes matplotlib Axes, or None for new ones, and returns them."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit.analysis.objective import ERROR_NAMES
from transferkit.errors import TransferkitError
from transferkit.files import replacing
from transferkit.results import ABSOLUTE_ERROR, formatter, percent, spoken

if TYPE_CHECKING:
    from transferkit.analysis.abstention import Abstention
    from transferkit.analysis.audit import Audit
    from transferkit.analysis.calibration import Calibration
    from transferkit.analysis.curve import Curve
    from transferkit.analysis.detection import PrecisionRecall
    from transferkit.analysis.diagnosis import Diagnosis
    from transferkit.analysis.validation import ValidationCurve

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {"baseline": "#777777", "train": "#0072B2", "train_dev": "#009E73", "dev": "#D55E00", "test": "#CC79A7"}
SUFFIXES = (".png", ".svg", ".pdf")
PANEL = (6.4, 4.0)


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise TransferkitError(f"A plot cannot be written to {path}. Name a file that ends in {', '.join(SUFFIXES)}.")


def save(path: Path, *drawers: Callable[[Any], Any]) -> None:
    """Write panels to one file, with no window and none of pyplot's state."""
    from matplotlib.figure import Figure

    check_destination(path)
    columns = min(len(drawers), 2)
    rows = math.ceil(len(drawers) / columns)
    figure = Figure((PANEL[0] * columns, PANEL[1] * rows), dpi=110, layout="constrained")
    for position, draw in enumerate(drawers, 1):
        draw(figure.add_subplot(rows, columns, position))
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower())


def ladder(ax: Any, diagnosis: "Diagnosis") -> Any:
    show, across = formatter(diagnosis.metric), f"{ERROR_NAMES[diagnosis.metric]}, with 95% intervals"
    ax = _axes(ax, f"Verdict: {spoken(diagnosis.verdict)}", across, "", "x" * (diagnosis.metric != ABSOLUTE_ERROR))
    names, errors = list(diagnosis.errors), np.array(list(diagnosis.errors.values()))
    lows, highs = np.array([diagnosis.intervals[name] for name in names]).T
    ax.barh(range(len(names)), errors, 0.45, color=[COLOURS[name] for name in names])
    ax.errorbar(errors, range(len(names)), xerr=[errors - lows, highs - errors], fmt="none", color="#222222", lw=1)
    for row, (error, high) in enumerate(zip(errors, highs, strict=True)):
        ax.annotate(show(error), (high, row), (5, 0), textcoords="offset points", va="center")
    # The gaps stand between the rungs, in order; there is none between a baseline and a held-out rung.
    for row, (name, gap) in enumerate(diagnosis.gaps.items(), len(names) - 1 - len(diagnosis.gaps)):
        clear = name in diagnosis.findings
        text = f"{spoken(name)}: {show(gap)}" + ("" if clear or gap <= 0 else f", {diagnosis.standing(name)}")
        style = {"weight": "bold"} if clear else {"color": "#666666"}
        ax.text(0.015, row + 0.5, text, transform=ax.get_yaxis_transform(), va="center", fontsize=9, **style)
    ax.set_yticks(range(len(names)), map(spoken, names))
    ax.set(xlim=(0, (highs.max() or 0.01) * 1.18), ylim=(len(names) - 0.5, -0.5))
    ax.grid(False, axis="y")
    return ax


def history(ax: Any, diagnoses: Sequence["Diagnosis"], epochs: Sequence[int]) -> Any:
    last = diagnoses[-1]
    ax = _error_axes(ax, f"Verdict at the last epoch: {spoken(last.verdict)}", "epoch", last.metric)
    for name in last.errors:
        known = [
            (epoch, each.errors[name], each.intervals[name])
            for epoch, each in zip(epochs, diagnoses, strict=True)
            if name in each.errors
        ]
        _line(ax, name, *zip(*known, strict=True))
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return _finish(ax)


def learning_curve(ax: Any, curve: "Curve") -> Any:
    ax = _error_axes(ax, "Learning curve", "training examples", curve.metric)
    sizes = [point.size for point in curve.points]
    _train_and_dev(ax, sizes, curve.points)
    if curve.forecast:
        ahead = [curve.error_at(round(size)) for size in np.geomspace(sizes[-1], curve.forecast[-1].size, 12)]
        across, values, lows, highs = zip(
            *((each.size, each.value, each.low, each.high) for each in ahead), strict=True
        )
        ax.plot(across, values, "--", color=COLOURS["dev"], label="forecast")
        ax.fill_between(across, lows, highs, color=COLOURS["dev"], alpha=0.08, lw=0)
        for each in curve.forecast:
            text = formatter(curve.metric)(each.value)
            ax.annotate(text, (each.size, each.value), (0, 6), textcoords="offset points", ha="center")
    if curve.target_error is not None:
        ax.axhline(curve.target_error, color=COLOURS["baseline"], ls=":", label="target")
    ticks = sizes[:: math.ceil(len(sizes) / 7)] + [each.size for each in curve.forecast]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
    ax.minorticks_off()
    return _finish(ax)


def validation_curve(ax: Any, curve: "ValidationCurve") -> Any:
    ax = _error_axes(ax, "Validation curve", curve.setting, curve.metric)
    values = [point.value for point in curve.points]
    _train_and_dev(ax, range(len(values)), curve.points)
    ax.axvline(values.index(curve.own_value), color=COLOURS["baseline"], ls=":", label="this run")
    names = [f"{value:g}" if isinstance(value, float) else str(value)[-34:].replace(".", "\n.") for value in values]
    ax.set_xticks(range(len(values)), names, parse_math=False, fontsize=8)
    ax.set_xlim(-0.4, len(values) - 0.6)
    return _finish(ax)


def precision_recall(ax: Any, curve: "PrecisionRecall") -> Any:
    title = f"{curve.positive_class}: average precision {percent(curve.average_precision)}"
    ax = _axes(ax, title, "recall", "precision", "xy")
    ax.step([0, *curve.recall], [curve.precision[0], *curve.precision], color=COLOURS["train"])
    ax.axhline(curve.frequency, color=COLOURS["baseline"], ls=":", label="guessing")
    marks = {"best F1": (curve.best_f1(), "o")} | (
        {} if curve.in_use is None else {"in use": (curve.at(curve.in_use), "x")}
    )
    for name, (point, marker) in marks.items():
        ax.plot(
            point.recall,
            point.precision,
            marker,
            ms=8,
            label=f"{name}, threshold {point.threshold:.2g}",
            color=COLOURS["dev" if marker == "o" else "train_dev"],
        )
    ax.set(xlim=(0, 1.02), ylim=(0, 1.03))
    return _finish(ax)


def calibration(ax: Any, result: "Calibration") -> Any:
    ax = _axes(ax, f"Calibration error {percent(result.error)}", "confidence", "share right", "xy")
    ax.plot([0, 1], [0, 1], ":", color=COLOURS["baseline"], label="perfect")
    across, values, lows, highs = np.array([(each.confidence, each.accuracy, *each.interval) for each in result.bins]).T
    ax.errorbar(
        across,
        values,
        [values - lows, highs - values],
        fmt="o",
        color=COLOURS["train"],
        lw=1,
        label="measured, with 95% intervals",
    )
    ax.set(xlim=(0, 1.02), ylim=(0, 1.03))
    return _finish(ax)


def abstention(ax: Any, curve: "Abstention") -> Any:
    ax = _axes(ax, "Abstaining", "share answered, the most confident first", "error when answered", "xy")
    ax.plot(curve.answered, curve.errors, color=COLOURS["dev"], label="error, with its 95% interval")
    ax.fill_between(curve.answered, curve.lows, curve.highs, color=COLOURS["dev"], alpha=0.15, lw=0)
    if curve.in_use is not None and curve.in_use <= 1:
        point = curve.at(curve.in_use)
        ax.plot(
            point.answered,
            point.error,
            "x",
            ms=8,
            color=COLOURS["train_dev"],
            label=f"in use, confidence from {curve.in_use:.3f}",
        )
    ax.set(xlim=(0, 1.01), ylim=(0, 1.3 * curve.highs[curve.answered >= 0.3].max()))
    return _finish(ax)


def numbers(ax: Any, truth: np.ndarray, answers: np.ndarray, most: int = 1_000) -> Any:
    ax, shown = _axes(ax, "", "label", "answer", ""), slice(None, None, len(truth) // most + 1)
    ax.plot(*[[truth.min(), truth.max()]] * 2, ":", color=COLOURS["baseline"])
    ax.plot(truth[shown], answers[shown], ".", color=COLOURS["train"], alpha=0.5)
    return ax


def audit(ax: Any, result: "Audit", most: int = 20) -> Any:
    is_number = result.cases.is_number
    ax = _axes(ax, "Error by group", "error, with 95% intervals that hold together", "", "x" * (not is_number))
    shown = [
        (column, each) for column, own in result.groups.items() for each in own[: max(most // len(result.groups), 2)]
    ]
    worse = {(each.column, each.group) for each in result.findings}
    for row, (column, group) in enumerate(shown):
        error, colour = group.scores["error"], COLOURS["dev" if (column, group.name) in worse else "train"]
        ax.errorbar(
            error.value, row, xerr=[[error.value - error.low], [error.high - error.value]], fmt="o", color=colour
        )
    ax.set_yticks(range(len(shown)), [f"{column}={each.name}"[-30:] for column, each in shown], parse_math=False)
    ax.set(xlim=(0, None), ylim=(max(len(shown), 1) - 0.5, -0.5))
    return ax


def _error_axes(ax: Any, title: str, across: str, metric: str) -> Any:
    return _axes(ax, title, across, ERROR_NAMES[metric], "y" * (metric != ABSOLUTE_ERROR))


def _axes(ax: Any, title: str, across: str, up: str, percentages: str = "y") -> Any:
    from matplotlib.ticker import FuncFormatter

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=PANEL, layout="constrained")[1]
    ax.set_title(title, loc="left", parse_math=False)  # A class's name may hold dollar signs.
    ax.set(xlabel=across, ylabel=up, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8")
    for side in percentages:
        getattr(ax, f"{side}axis").set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))
    return ax


def _train_and_dev(ax: Any, across: Sequence[float], points: Sequence[Any]) -> None:
    for name in ("train", "dev"):
        errors, intervals = ([getattr(point, f"{name}_{part}") for point in points] for part in ("error", "interval"))
        if None not in errors:
            _line(ax, name, across, errors, intervals)


def _line(ax: Any, name: str, across: Sequence[float], errors: Sequence[float], intervals: Sequence[Any]) -> None:
    style = ":" if name == "baseline" else "o-"
    ax.plot(across, errors, style, color=COLOURS[name], label=spoken(name), ms=4, clip_on=False)
    if name == "train":  # On a small set its band would hide the one that matters.
        return
    lows, highs = zip(
        *(interval or (error, error) for error, interval in zip(errors, intervals, strict=True)), strict=True
    )
    ax.fill_between(across, lows, highs, color=COLOURS[name], alpha=0.15, lw=0)


def _finish(ax: Any) -> Any:
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)
    return ax
