"""What to try next: one gap at a time, and within a gap, by the gain to expect."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from transferkit.analysis.curve import Curve, rounded
from transferkit.analysis.evidence import SEARCH, Alternative, assignment
from transferkit.analysis.intervals import USUAL_VARIATION, Z_95
from transferkit.analysis.ladder import BASELINE, BIAS, DEV_OVERFIT, INCONCLUSIVE, MISMATCH, ON_TARGET, VARIANCE, Ladder
from transferkit.errors import some
from transferkit.inputs.kinds import AUDIO, IMAGE, TEXT
from transferkit.recipe import FONTS
from transferkit.results import formatter, span
from transferkit.split_names import DEV, TRAIN, TRAIN_DEV

MOST_PER_GAP = 3
_AIMED = {IMAGE: "augment=scans,zoom", AUDIO: "noise=FOLDER or augment=telephone"}
_USUAL_DIFFERENCES = {
    IMAGE: "scale, framing, polarity or light",
    AUDIO: "microphone, loudness, background noise or speakers",
    TEXT: "language, length, subject or formatting",
}
# Error that falls with the square root of the data loses this share when the data doubles.
GAIN_OF_DOUBLING = 1 - 2**-0.5


@dataclass(frozen=True)
class Advice:
    gap: str
    action: str
    """"change_setting", "more_data", "data_like_dev", "larger_dev", "redraw_dev", "give_baseline",
    "give_training_error" or "none"."""
    text: str
    setting: str | None = None
    value: Any = None
    """The setting's new value, or the number of examples to add."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Every keyword to give `tk.fit`: the setting, and those that must change with it."""
    measured: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Setup:
    """What is known of the model. Nothing is, for plain numbers."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    automatic: Sequence[str] = ()
    layers: int = 0
    """With the head."""
    examples: int | None = None
    backbones: Sequence[str] = ()
    """Those worth trying, the best bet first."""
    comparisons: Sequence[Alternative] = ()
    curve: Curve | None = None

    @property
    def could_warp(self) -> bool:
        return self.settings.get("views") == 0 and "views" not in self.automatic and self.settings["input"] == IMAGE

    @property
    def gains(self) -> list[Alternative]:
        """The best value of each setting that clearly beat the run's own. The search has already weighed its own."""
        found = [each for each in self.comparisons if each.sure_gain > 0]
        found = [each for each in found if each.setting not in self.automatic or each.source != SEARCH]
        return list({each.setting: each for each in sorted(found, key=lambda each: each.sure_gain)}.values())

    @property
    def dead_ends(self) -> list[Alternative]:
        """For each setting that nothing beat, the value that came nearest."""
        improved = {each.setting for each in self.gains}
        ranked = sorted(self.comparisons, key=lambda each: each.own_error - each.error)
        return list({each.setting: each for each in ranked if each.setting not in improved}.values())

    def was_measured(self, setting: str, value: Any) -> bool:
        """Whether that value was, or another on the same side of the run's own."""
        own = self.settings[setting]
        tried = [each.value for each in self.comparisons if each.setting == setting]
        if isinstance(value, str) or isinstance(own, str):
            return value in tried
        return any((each > own) == (value > own) for each in tried if not isinstance(each, str))


Ranked = tuple[float, Advice]


def advise(ladder: Ladder, setup: Setup) -> list[Advice]:
    # A measured gain is worth having whatever its cause, and belongs with the first gap that a setting can close.
    gaps = ladder.findings or [ladder.verdict]
    home = next((gap for gap in gaps if gap in (BIAS, VARIANCE)), gaps[0])
    advice: list[Advice] = []
    for gap in gaps:
        size = ladder.gaps[gap].value if gap in ladder.gaps else 1.0
        ranked = [(share * size, each) for share, each in _REMEDIES[gap](ladder, setup)]
        if gap == home:
            gained = {each.setting for each in setup.gains}
            ranked = [pair for pair in ranked if pair[1].setting not in gained]
            lift = 1 if gap in (INCONCLUSIVE, ON_TARGET) else 0
            ranked += [(lift + each.own_error - each.error, _measured(gap, each, setup)) for each in setup.gains]
        given = {(each.action, each.setting) for each in advice}
        fresh = [
            each for _, each in sorted(ranked, key=lambda pair: -pair[0]) if (each.action, each.setting) not in given
        ]
        advice += fresh[:MOST_PER_GAP]
    return advice


def _measured(gap: str, found: Alternative, setup: Setup) -> Advice:
    settings = _with_companions(found.setting, found.value, setup)
    return Advice(
        gap, "change_setting", f"Set {_spelt(settings)}. Measured: {found}.", found.setting, found.value, settings, True
    )


def _untried(gap: str, setup: Setup, setting: str, value: Any, share: float, reason: str) -> Iterator[Ranked]:
    """`share` is the part of the gap that such a change tends to close; it only sets the order."""
    if value != setup.settings[setting] and not setup.was_measured(setting, value):
        settings = _with_companions(setting, value, setup)
        yield (
            share,
            Advice(gap, "change_setting", f"Try {_spelt(settings)}: {reason}. Not measured.", setting, value, settings),
        )


def _with_companions(setting: str, value: Any, setup: Setup) -> dict[str, Any]:
    """Settings given by hand that the change would contradict, or that belong to the old backbone, are released."""
    released: dict[str, Any] = {}
    if setting == "backbone":
        released = {"depth": "auto", "pooling": "auto", "size": "auto", "pad_to": "auto"}
        released |= {"weights": None, "pretrained": True}
    elif setting == "depth":
        released = {"pooling": "auto"}
    elif setting == "tune_last" and value != 1 and not setup.settings["epochs"]:
        released = {"epochs": "auto"} | ({"head": "auto"} if setup.settings["head"] == "kernel" else {})
    elif setting == "tune_last" and value == 1 and setup.settings["views"] == "fresh":
        released = {"views": "auto"}
    elif setting == "views" and value == 0:
        released = {"augment": "auto", "augment_only": None, "mirror": None, "noise": None}
    given = {name: free for name, free in released.items() if name not in setup.automatic}
    return {setting: value} | {name: free for name, free in given.items() if setup.settings.get(name, free) != free}


def _spelt(settings: Mapping[str, Any]) -> str:
    return ", ".join(assignment(name, value) for name, value in settings.items())


def _general(gap: str, *remedies: tuple[float, str, str]) -> Iterator[Ranked]:
    return ((share, Advice(gap, "change_setting", text, setting)) for share, setting, text in remedies)


def _better_features(gap: str, setup: Setup) -> Iterator[Ranked]:
    """Weak features show as bias under a narrow head and as variance under a wide one, so these serve both."""
    own, automatic = setup.settings, setup.automatic
    others = [name for name in setup.backbones if name != own["backbone"] and not setup.was_measured("backbone", name)]
    if others and "backbone" not in automatic:
        share = 0.5 if others[0] == setup.backbones[0] else 0.08
        why = "another backbone may have better features"
        yield from _untried(
            gap, setup, "backbone", others[0], share, why + (", whose lack can show as variance" * (gap == VARIANCE))
        )
    if "depth" not in automatic:
        yield from _untried(gap, setup, "depth", "auto", 0.27, "tk.fit then also tries the head on earlier layers")
    if "size" not in automatic and own["size"] != "auto" and own["input"] == IMAGE:
        yield from _untried(gap, setup, "size", "auto", 0.1, "tk.fit then also tries other input sizes")
    if gap == BIAS or own["tune_last"] == 1:
        more = min(setup.layers, own["tune_last"] + 2)
        yield from _untried(
            gap,
            setup,
            "tune_last",
            more,
            0.4 if gap == BIAS else 0.12,
            "more layers adapt to your data, in a slower fit",
        )
    if automatic and own["effort"] != "thorough":
        effort, share = ("standard", 0.15) if own["effort"] == "quick" else ("thorough", 0.09)
        if {"backbone", "size", "tune_last"} & set(automatic):
            yield from _untried(gap, setup, "effort", effort, share, "the search may then try more and larger models")


def _for_bias(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    if not (own := setup.settings):
        yield from _general(
            BIAS,
            (0.4, "tune_last", "Train more layers (a larger tune_last), or train for longer."),
            (0.3, "backbone", "Use a larger backbone."),
            (0.2, "regularization", "Regularise less: divide regularization or weight_decay by 10."),
        )
        return
    yield from _better_features(BIAS, setup)
    if own["epochs"]:
        yield from _untried(BIAS, setup, "epochs", 2 * own["epochs"], 0.35, "training may not have converged")
        if own["weight_decay"] > 0.1:
            yield from _untried(BIAS, setup, "weight_decay", 0.05, 0.55, "the present decay is heavy")
    if own["tune_last"] == 1 and "regularization" not in setup.automatic and own["regularization"] != "auto":
        weaker, share = min(own["regularization"] / 10, 0.3), 0.6 if own["regularization"] > 10 else 0.1
        yield from _untried(BIAS, setup, "regularization", weaker, share, "a weaker penalty lets the head fit")


def _for_variance(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    yield from _more_data(ladder, setup)
    if not (own := setup.settings):
        yield from _general(
            VARIANCE,
            (0.2, "views", "Augment the training data (views=4)."),
            (0.1, "regularization", "Regularise more: multiply regularization by 10, or use a smaller tune_last."),
        )
        return
    yield from _better_features(VARIANCE, setup)
    if setup.could_warp:
        yield from _untried(VARIANCE, setup, "views", 4, 0.2, "warped copies stand in for more examples")
    if own["tune_last"] > 1:
        yield from _untried(VARIANCE, setup, "tune_last", 1, 0.11, "fewer layers can memorise less")
        heavier = max(4 * own["weight_decay"], 0.05)
        yield from _untried(VARIANCE, setup, "weight_decay", heavier, 0.05, "more decay regularises")
    elif "regularization" not in setup.automatic and own["regularization"] != "auto" and own["regularization"] < 1:
        stronger = max(10 * own["regularization"], 0.1)
        yield from _untried(VARIANCE, setup, "regularization", stronger, 0.13, "a stronger penalty regularises")


def _more_data(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    count = setup.examples
    text = f"Label {count:,} more examples, to double the training set." if count else "Get more training data."
    if str(setup.settings.get("data")).startswith(FONTS):
        text = "Draw from more families of fonts (fonts=FOLDER), or add labelled examples of your own."
    if setup.curve is None or not count:
        unmeasured = "Not measured: a learning curve says how much it would gain."
        yield GAIN_OF_DOUBLING, Advice(VARIANCE, "more_data", f"{text} {unmeasured}", value=count)
        return
    now, then = setup.curve.points[-1].dev_error, setup.curve.error_at(2 * count)
    if setup.curve.still_falling:
        show = formatter(ladder.metric)
        text += (
            f" The learning curve forecasts {show(then.value)} ({span((then.low, then.high), show)}), from {show(now)}."
        )
        yield (
            (now - then.value) / ladder.gaps[VARIANCE].value,
            Advice(VARIANCE, "more_data", text, value=count, measured=True),
        )


def _for_mismatch(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    lower, upper = ladder.steps[MISMATCH]
    classes = len(ladder.tables[upper].names) if upper in ladder.tables else 0
    count = max(10 * classes, rounded((setup.examples or 0) / 4))
    amount = f"about {count:,} labelled examples" if setup.examples else "labelled examples"
    text = f"Make the training data more like {upper}: add {amount} from its source, other than those in {upper}."
    if lower in ladder.tables and upper in ladder.tables and (worst := _most_affected(ladder, lower, upper)):
        text += f" Most of the extra mistakes are on: {some(worst)}."
    yield 2.0, Advice(MISMATCH, "data_like_dev", text, value=count if setup.examples else None)
    causes = _USUAL_DIFFERENCES[setup.settings.get("input", IMAGE)]
    text = f"Look at {upper} beside the training data, and remove what differs: {causes}."
    yield 1.5, Advice(MISMATCH, "data_like_dev", text)
    if setup.settings and setup.settings["input"] != TEXT:
        how = _AIMED[setup.settings["input"]]
        text = f"Make what differs in training by augmentation, such as {how}. `transferkit preview` shows the result."
        yield 1.2, Advice(MISMATCH, "data_like_dev", text)
    if setup.could_warp:
        yield from _untried(MISMATCH, setup, "views", 4, 0.1, "warped copies cover shifts in position and scale")


def _most_affected(ladder: Ladder, lower: str, upper: str) -> list[str]:
    """The few classes that hold most of the extra mistakes, if a few do."""
    before, after = ladder.tables[lower], ladder.tables[upper]
    if after.truth.dtype.kind == "f":
        return []
    usual = dict(
        zip(
            before.names,
            np.bincount(before.truth, before.wrong) / np.maximum(np.bincount(before.truth), 1),
            strict=False,
        )
    )
    expected = np.array([usual.get(name, 0) for name in after.names])[after.truth]
    extra = np.bincount(after.truth, after.wrong - expected).clip(0)
    order = np.argsort(-extra)
    few = int(np.searchsorted(extra[order].cumsum(), extra.sum() / 2)) + 1
    return [after.names[at] for at in order[:few]] if few <= min(5, len(after.names) / 3) else []


def _for_dev_overfit(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    if ladder.likeness and ladder.likeness.different:
        text = "Draw dev and test afresh from one pool that is like the data in use; now they are unlike each other."
        yield 3.0, Advice(DEV_OVERFIT, "redraw_dev", text)
    count = ladder.rates[DEV].count
    wanted = count and rounded(
        max(4 * count, _enough(ladder, ladder.rates[DEV].value, ladder.gaps[DEV_OVERFIT].value / 2))
    )
    size = f" of about {wanted:,} examples" if wanted else ""
    text = f"Choose settings on a larger, fresh dev set{size}. Do not tune on test."
    yield 2.0, Advice(DEV_OVERFIT, "larger_dev", text, value=wanted and count and wanted - count)


def _for_inconclusive(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    counts = [count for name, rate in ladder.rates.items() if name in (TRAIN, TRAIN_DEV, DEV) and (count := rate.count)]
    if BASELINE not in ladder.rates:
        text = "Give baseline_error: the error that people or the best rival reach, or a guess at it."
        has_bias = TRAIN in ladder.rates and ladder.rates[TRAIN].value > 0
        yield 0.9 if has_bias else 0.1, Advice(INCONCLUSIVE, "give_baseline", text, "baseline_error")
    if TRAIN not in ladder.rates:
        yield (
            1.0,
            Advice(INCONCLUSIVE, "give_training_error", "Give the training error, which parts bias from variance."),
        )
    elif counts:
        scarcest = min(ladder.rates.values(), key=lambda rate: rate.worth)
        error = max(rate.value for rate in ladder.rates.values())
        least = 0.05 * error or 1 if ladder.in_units else 0.01
        largest = max([least, *(max(each.value, each.high / 2) for each in ladder.gaps.values())])
        gap = formatter(ladder.metric)(largest)
        wanted = rounded(max(2 * min(counts), _enough(ladder, error, largest)))
        text = f"Label more examples: about {wanted:,} in each set would show a gap of {gap}."
        if scarcest.count and scarcest.worth < scarcest.count / 4:
            text = f"Label examples from more groups or rare classes: these {scarcest.count:,} say no more "
            text += f"than {scarcest.worth:,.0f} independent ones."
        yield 0.5, Advice(INCONCLUSIVE, "larger_dev", text, value=wanted - min(counts))


def _enough(ladder: Ladder, error: float, gap: float) -> int:
    """How many examples in each of two sets tell errors of about this size, a gap apart, from each other."""
    variance = (USUAL_VARIATION * error) ** 2 if ladder.in_units else max(error * (1 - error), gap)
    return math.ceil(2 * Z_95**2 * variance / gap**2)


def _for_on_target(ladder: Ladder, setup: Setup) -> Iterator[Ranked]:
    yield 0.5, Advice(ON_TARGET, "none", "Nothing needs fixing. To aim higher, lower baseline_error.")


_REMEDIES = {
    BIAS: _for_bias,
    VARIANCE: _for_variance,
    MISMATCH: _for_mismatch,
    DEV_OVERFIT: _for_dev_overfit,
    INCONCLUSIVE: _for_inconclusive,
    ON_TARGET: _for_on_target,
}
