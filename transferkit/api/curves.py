"""Measuring a run's curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from transferkit import store
from transferkit.api.findings import errors_by_target
from transferkit.api.reopening import refitting
from transferkit.api.studies import LEARNING_CURVE
from transferkit.errors import TransferkitError
from transferkit.progress import say
from transferkit.workspace import Workspace

if TYPE_CHECKING:
    from transferkit.api.run import Run


def learning_curve(
    run: "Run",
    sizes: int | Sequence[float],
    repeats: int,
    target_error: Any,
    part: tuple[int, int] = (0, 1),
    **sources: Any,
) -> Any:
    """None if this is one `part` of the work, and others are unfinished."""
    aims = errors_by_target("target_error", target_error, run.targets)
    workspace = points_of(run, sizes, repeats)
    with refitting(run, **sources) as refitter:
        from transferkit.studies.subsets import Schedule

        curves = refitter.learning_curve(Schedule(sizes, repeats, run.recipe.seed), workspace, part)
    if part[1] > 1:
        workspace.write(f"part-{part[0] + 1}-of-{part[1]}", "done")
        if not curves:
            return None
    for name, curve in curves.items():
        curve.target_error = aims[name]
    run.check_current()
    result = run.studies.keep(LEARNING_CURVE, curves)
    if part[1] == 1:  # Other parts may still be looking for the points.
        workspace.clear()
    return result


def points_of(run: "Run", sizes: int | Sequence[float], repeats: int) -> Workspace:
    """Where the finished points of a curve wait for the rest."""
    written = (run.path / store.WEIGHTS).stat().st_mtime_ns
    return Workspace(run.path / store.STUDIES, LEARNING_CURVE, [run.record["identity"], written, sizes, repeats])


def validation_curve(run: "Run", setting: str, values: Sequence[Any] | None, **sources: Any) -> Any:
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
        curves = refitter.validation_curve(setting, values)
    run.check_current()
    return run.studies.keep(setting, curves)


def measure_missing(run: "Run", **sources: Any) -> None:
    """The search has already compared backbones, unless one was named."""
    if not run.studies.find(LEARNING_CURVE):
        say("Measuring error against the number of examples.")
        run.learning_curve(**sources)
    for setting in (_penalty(run), "tune_last", *(["backbone"] if run.given.backbone != "auto" else [])):
        if not run.studies.find(setting):
            say(f"Measuring error against {setting}.")
            run.validation_curve(setting, **sources)


def _penalty(run: "Run") -> str:
    return "weight_decay" if run.recipe.epochs else "regularization"
