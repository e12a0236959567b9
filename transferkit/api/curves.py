"""Measuring a run's curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from transferkit import store
from transferkit.analysis.curve import Curve
from transferkit.analysis.validation import ValidationCurve
from transferkit.api.reopening import refitting
from transferkit.api.studies import LEARNING_CURVE
from transferkit.errors import TransferkitError, fraction
from transferkit.progress import say

if TYPE_CHECKING:
    from transferkit.api.run import Run


def learning_curve(
    run: "Run", sizes: int | Sequence[float], repeats: int, target_error: float | None, **sources: Any
) -> Curve:
    target = None if target_error is None else fraction("target_error", target_error)
    with refitting(run, **sources) as refitter:
        from transferkit.studies.subsets import Schedule

        curve = refitter.learning_curve(Schedule(sizes, repeats, run.recipe.seed))
    curve.target_error = target
    run.check_current()
    run.studies.keep(LEARNING_CURVE, curve)
    return curve


def validation_curve(run: "Run", setting: str, values: Sequence[Any] | None, **sources: Any) -> ValidationCurve:
    setting = setting.replace("-", "_")
    if setting not in store.CURVE_SETTINGS:
        raise TransferkitError(f"There is no curve against {setting!r}. Use one of: {', '.join(store.CURVE_SETTINGS)}.")
    if setting in ("regularization", "weight_decay"):
        if values is not None and setting != _penalty(run):
            how = "gradient steps" if run.recipe.epochs else "a solved head"
            raise TransferkitError(
                f"This run has {how}, so {_penalty(run)} is what regularises it. Give values of that."
            )
        setting = _penalty(run)
    if values is not None:
        values = [
            getattr(run.recipe.replace(**{setting: value}), setting)
            for value in ([values] if isinstance(values, str | int | float) else values)
        ]
        if "auto" in values:
            raise TransferkitError(f'A curve needs values of {setting}, and "auto" is not one.')
    with refitting(run, **sources) as refitter:
        curve = refitter.validation_curve(setting, values)
    run.check_current()
    run.studies.keep(setting, curve)
    return curve


def measure_missing(run: "Run", **sources: Any) -> None:
    """The search has already compared backbones, unless one was named."""
    if run.studies.learning_curve() is None:
        say("Measuring error against the number of examples.")
        run.learning_curve(**sources)
    known = {curve.setting for curve in run.studies.validation_curves()}
    for setting in (_penalty(run), "tune_last", *(["backbone"] if run.given.backbone != "auto" else [])):
        if setting not in known:
            say(f"Measuring error against {setting}.")
            run.validation_curve(setting, **sources)


def _penalty(run: "Run") -> str:
    return "weight_decay" if run.recipe.epochs else "regularization"
