"""Commands that say what holds a model back."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from transferkit import store
from transferkit.cli.options import Command, as_json, given, open_run, quiet, read_sizes, settings, show
from transferkit.errors import TransferkitError, fraction, note
from transferkit.progress import say
from transferkit.recipe import DECISION_SETTINGS, SLURM_SETTINGS, Recipe, mapping_or_text
from transferkit.results import titled
from transferkit.targets import Classes, pick, unfolded

MOST_PANELS = 24
_BY_DEFAULT = {
    "class": "the run always gives the likeliest class",
    "labels": "the run gives each label from a probability of a half. --positive-class shows one label's curve",
    "number": "there are too few held-out examples for a range",
}


def _checked_plot(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path is not None:
        from transferkit.analysis import plots

        plots.check_destination(path)
    return path


plot = click.option(
    "--plot", type=Path, callback=_checked_plot, help="A .png, .svg or .pdf file. Default: one in RUN/studies."
)


def trains_again(command: Command) -> Command:
    for name, meaning in (("backbone", "pre-trained weights"), ("dev", "dev set"), ("data", "data")):
        command = click.option(f"--{name}", help=f"The run's {meaning}, if moved.")(command)
    return click.option("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps.")(command)


@click.command()
@click.argument("source", metavar="RUN_OR_TABLE", type=Path)
@settings("baseline_error")
@click.option("--measure", is_flag=True, help="First measure the learning and validation curves, which trains models.")
@click.option(
    "--metric", help="For a table: error, balanced_accuracy, macro_f1, weighted_error or mean_absolute_error."
)
@trains_again
@plot
@as_json
@quiet
def diagnose(
    source: Path,
    baseline_error: Any,
    measure: bool,
    metric: str | None,
    device: str,
    plot: Path | None,
    as_json: bool,
    **sources: Any,
) -> None:
    """Say what holds a model back, and what to try.

    RUN_OR_TABLE is a run, or any model's predictions in a table with the columns split, label and predicted.
    """
    if source.is_file():
        from transferkit.analysis.diagnosis import diagnose as from_table

        if measure or given(sources):
            raise TransferkitError("Curves need a run to train again, and a table has only predictions.")
        diagnosis = from_table(source, baseline_error=baseline_error, metric=metric or "error")
        show(diagnosis, as_json)
        return _draw(plot, None, diagnosis.plot)
    if metric:
        raise TransferkitError("A run is diagnosed by the metric that it was fitted for. Give --metric to fit.")
    run = open_run(source, device)
    result = run.diagnose(baseline_error=mapping_or_text(baseline_error), measure=measure, **given(sources))
    show(result, as_json)
    diagnoses, panels = unfolded(result, run.targets), []
    for name, diagnosis in diagnoses.items():
        curves = run.studies.curves(name)
        panels += [titled(name if len(diagnoses) > 1 else None, each) for each in (diagnosis, *curves)]
        change = next((each for each in diagnosis.advice if each.settings), None)
        if change and run.recipe.data and not as_json:
            which = f"number {diagnosis.advice.index(change) + 1}" + f" for {name}" * (len(diagnoses) > 1)
            click.echo(f"\nTo try {which}:\n  {_fit_command(run.given.replace(**change.settings))}")
    if len(panels) == len(diagnoses) and not as_json:
        click.echo(f"\nTo measure the advice:\n  {shlex.join(['transferkit', 'diagnose', str(source), '--measure'])}")
    return _draw(plot, None if as_json else source / store.STUDIES / "diagnosis.png", *panels[:MOST_PANELS])


@click.command()
@click.argument("run", type=Path)
@click.option("--against", default="size", help="size (the default), regularization, tune_last or backbone.")
@click.option("--sizes", default="5", help="How many sizes (5); or a list of them, such as 100,200,400.")
@click.option("--repeats", type=click.IntRange(1), default=3, help="Subsets of each size (3).")
@click.option("--target-error", help="Say how many examples this error needs.")
@click.option("--part", help="Measure only this share of the points, such as 2/5. The last to end joins them.")
@click.option("--values", help="The setting's values, such as 1,2,4.")
@trains_again
@plot
@as_json
@quiet
def curve(
    run: Path,
    against: str,
    sizes: str,
    repeats: int,
    target_error: Any,
    values: str | None,
    part: str | None,
    device: str,
    plot: Path | None,
    as_json: bool,
    **sources: Any,
) -> None:
    """Measure error against the number of training examples, with a forecast; or against a setting."""
    from transferkit.api.curves import learning_curve as measure_curve

    opened = open_run(run, device)
    if against != "size":
        if target_error or part:
            raise TransferkitError(
                f"--{'part' if part else 'target-error'} belongs with the curve against size. Leave --against out."
            )
        result = opened.validation_curve(against, values and values.split(","), **given(sources))
    elif values:
        raise TransferkitError("--values belongs with --against SETTING. For training-set sizes, use --sizes.")
    else:
        if not (share := re.fullmatch(r"(\d+)/(\d+)", part or "1/1")) or not 1 <= int(share[1]) <= int(share[2]):
            raise TransferkitError(f"--part {part} is not allowed. Use one such as 2/5.")
        aims, own = mapping_or_text(target_error), (int(share[1]) - 1, int(share[2]))
        if (result := measure_curve(opened, read_sizes(sizes), repeats, aims, own, **given(sources))) is None:
            return say("This part is done. The curve waits for others.")
    show(result, as_json)
    curves = unfolded(result, opened.targets)
    name = getattr(next(iter(curves.values())), "setting", "learning_curve")
    panels = [titled(target if len(opened.targets) > 1 else None, each) for target, each in curves.items()]
    return _draw(plot, None if as_json else run / store.STUDIES / f"{name}.png", *panels[:MOST_PANELS])


@click.command()
@click.argument("run", type=Path)
@settings(*DECISION_SETTINGS)
@click.option("--target", help="Of several targets, which.")
@click.option("--clear", is_flag=True, help="Remove the stored thresholds.")
@click.option("--frequency", help="Show precision for this share of the positive class in use.")
@plot
@as_json
@quiet
def threshold(
    run: Path, target: str | None, clear: bool, frequency: Any, plot: Path | None, as_json: bool, **options: Any
) -> None:
    """Show what thresholds give on held-out examples, and store those that predict uses."""
    from transferkit.api import summary

    opened, changes = open_run(run), given(options)
    target = pick(opened.targets, target)
    frequency = frequency and fraction("--frequency", frequency)
    # Naming a class only to look at its curve leaves the stored thresholds alone.
    if clear or changes.keys() - {"positive_class"}:
        opened.set_threshold(target=target, **{**(dict.fromkeys(DECISION_SETTINGS) if clear else {}), **changes})
    results, kind = {}, opened.targets[target]
    positive = options["positive_class"] or opened.rules(target).positive_class
    if positive or frequency or (isinstance(kind, Classes) and len(kind) == 2):
        results["precision_recall"] = opened.precision_recall(positive, frequency=frequency, target=target)
    if kind.names:
        results |= {"abstention": opened.abstention(target=target), "calibration": opened.calibration(target=target)}
    if as_json:
        click.echo(
            json.dumps(
                {
                    "decision": asdict(opened.decisions[target]),
                    **{name: each.to_dict() for name, each in results.items()},
                },
                indent=1,
            )
        )
    else:
        stored = summary.thresholds(opened, target) or [f"No threshold is stored: {_BY_DEFAULT[kind.kind]}."]
        click.echo("\n\n".join([*map(repr, results.values()), "\n".join(stored)]))
    _draw(plot, None if as_json else run / store.STUDIES / "thresholds.png", *(each.plot for each in results.values()))


def _draw(asked: Path | None, usual: Path | None, *drawers: Callable[[Any], Any]) -> None:
    from transferkit.analysis import plots

    if drawers and (path := asked or usual):
        try:
            plots.save(path.expanduser(), *drawers)
            say(f"Plot: {path}")
        except OSError as error:
            if asked:
                raise
            note(f"The plot cannot be written to {path}: {error.strerror}. Name another file with --plot.")


def _fit_command(recipe: Recipe) -> str:
    return shlex.join(["transferkit", "fit", *recipe.to_arguments(SLURM_SETTINGS)])
