"""A diagnosis in words."""

from typing import TYPE_CHECKING

from transferkit.analysis.advice import Setup
from transferkit.analysis.ladder import BASELINE, BIAS, DEV_OVERFIT, GAPS, MISMATCH, ON_TARGET, VARIANCE, Ladder
from transferkit.analysis.objective import ERROR_NAMES
from transferkit.results import bar, formatter, grid, span, spoken, wrap
from transferkit.split_names import DEV, TEST, TRAIN

if TYPE_CHECKING:
    from transferkit.analysis.diagnosis import Diagnosis

_MEANINGS = {
    BIAS: "The model misses the baseline even on its training data ({upper} against {lower}); more data will not help.",
    VARIANCE: "The model does worse on new examples ({upper}) than on those it trained on ({lower}).",
    MISMATCH: "The model does worse on {name} ({upper}) than on new examples like its training data ({lower}).",
    DEV_OVERFIT: "The model does worse on test ({upper}) than on dev ({lower}), which chose its settings.",
}


def explain(ladder: Ladder) -> str:
    rates, verdict, show = ladder.rates, ladder.verdict, formatter(ladder.metric)
    if verdict in _MEANINGS:
        lower, upper = ladder.steps[verdict]
        text = _MEANINGS[verdict].format(name=upper, lower=show(rates[lower].value), upper=show(rates[upper].value))
        others = " and ".join(map(spoken, ladder.findings[1:]))
        return text + (f" Also clear of the noise: {others}." if others else "")
    last = rates[ladder.held_out[-1]] if ladder.held_out else None
    if last and verdict == ON_TARGET:
        limit = f", though it could be as high as {show(last.interval[1])}" if last.count else ""
        return f"Held-out error ({show(last.value)}) is not clearly above the baseline{limit}."
    if last and BASELINE in rates and last.minus(rates[BASELINE]).low > 0:
        return f"Held-out error ({show(last.value)}) is above the baseline, but no one gap stands clear of the noise."
    if last and last.count and not last.value:
        return (
            f"There is no mistake on {last.count:,} held-out examples, "
            f"but the error could be as high as {show(last.interval[1])}."
        )
    return "No gap stands clear of the noise." if ladder.gaps else "There are no two errors to compare."


def not_checked(ladder: Ladder) -> dict[str, str]:
    rates = ladder.rates
    no_train, own_dev = "It needs the training error.", DEV in rates and not ladder.dev_is_drawn_from_training
    ways = {
        BIAS: "Give baseline_error: what people or a rival reach, or a guess." if TRAIN in rates else no_train,
        VARIANCE: "It needs a dev set, or two new examples or groups of a class." if TRAIN in rates else no_train,
        MISMATCH: "Give train_dev, held out of the training data. Until then any mismatch counts as variance."
        if own_dev
        else "Give a dev set drawn from the data that the model will meet in use.",
        DEV_OVERFIT: "Give a test set, as test (--test in a fit)."
        if TEST not in rates
        else "It needs dev and test sets from one source.",
    }
    missing = {name: ways[name] for name in GAPS if name not in ladder.gaps}
    if DEV in rates and TEST in rates and ladder.likeness is None:
        missing["dev_and_test_alike"] = "It needs the predictions for ten independent examples of each."
    return missing


def remarks(ladder: Ladder) -> list[str]:
    lines, rates, show = [], ladder.rates, formatter(ladder.metric)
    largest = max([0, *(ladder.gaps[name].value for name in ladder.findings)])
    if BASELINE not in rates and TRAIN in rates and ladder.findings and rates[TRAIN].value > largest:
        lines.append(
            f"Training error ({show(rates[TRAIN].value)}) is larger than any gap. Unless people err as often, "
            "avoidable bias is the greater problem."
        )
    if MISMATCH in ladder.findings and ladder.frozen_shows_mismatch:
        inner, dev = ladder.frozen_errors
        lines.append(
            f"Train-dev is too small to show the mismatch alone. The frozen head confirms it: {show(inner.value)} "
            f"cross-validated on {inner.count:,} training examples, and {show(dev.value)} on dev."
        )
    if ladder.resolution:
        lines.append(
            f"A dev set of this size tells two models apart when their errors differ by {show(ladder.resolution)}, "
            "or by less if they share most of their mistakes."
        )
    if likeness := ladder.likeness:
        pair = "Training and test" if ladder.dev_is_drawn_from_training else "Dev and test"
        lines.append(
            f"{pair} do not look like one distribution: a linear model orders {likeness.separability:.0%} of pairs "
            "rightly, where guessing gives 50%."
            if likeness.different
            else f"{pair} look like one distribution."
        )
    return lines


def tried(setup: Setup) -> list[str]:
    lines = [f"{each}." for each in setup.dead_ends]
    if setup.curve and not setup.curve.still_falling:
        lines.append("More data: the learning curve has levelled off.")
    return lines


def headline(diagnosis: "Diagnosis") -> str:
    return wrap(f"Verdict: {spoken(diagnosis.verdict)}. {diagnosis.explanation}")


def describe(diagnosis: "Diagnosis") -> str:
    show = formatter(diagnosis.metric)

    def interval(name: str) -> str:
        low, high = diagnosis.intervals[name]
        return span((low, high), show) if high - low > 1e-9 * largest else ""

    largest = max(diagnosis.errors.values())
    rungs = [["", ERROR_NAMES[diagnosis.metric], "95% interval", "examples", "", ""]]
    for name, error in diagnosis.errors.items():
        count = f"{diagnosis.counts[name]:,}" if name in diagnosis.counts else ""
        rungs.append(
            [
                spoken(name),
                show(error),
                interval(name),
                count,
                bar(error, largest, 16),
                diagnosis.sources.get(name, ""),
            ]
        )
    gaps = [["", "gap", "95% interval", "", "", ""]]
    for name, gap in diagnosis.gaps.items():
        gaps.append([spoken(name), show(gap), interval(name), "", diagnosis.standing(name), ""])
    rows = rungs + ([[""] * 6, *gaps] if diagnosis.gaps else [])
    lines = [headline(diagnosis), "", *grid(rows, "<>>><<")]
    sections = {
        "What to try": [
            wrap(f"[{spoken(each.gap)}] " * (len(diagnosis.findings) > 1) + each.text, f"  {rank}. ")
            for rank, each in enumerate(diagnosis.advice, 1)
        ],
        "Measured, and not clearly better": [wrap(line, "  - ") for line in diagnosis.tried],
        "Not checked": [
            wrap(f"{spoken(name).capitalize()}. {way}", "  - ") for name, way in diagnosis.not_checked.items()
        ],
    }
    for title, items in sections.items():
        lines += ["", title, *items] if items else []
    return "\n".join(lines + ([""] if diagnosis.remarks else []) + [wrap(remark) for remark in diagnosis.remarks])
