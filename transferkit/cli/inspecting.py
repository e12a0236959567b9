"""Commands that look into a model's mistakes and its data."""

import shlex
from pathlib import Path
from typing import Any

import click

from transferkit.cli.options import (
    all_given,
    as_json,
    check_output,
    fail_unless,
    given,
    located,
    open_run,
    opens_run,
    quiet,
    settings,
    show,
)
from transferkit.errors import TransferkitError
from transferkit.progress import say
from transferkit.tables import SUFFIXES
from transferkit.targets import pick, unfolded

other_data = click.argument("data", required=False)
split = click.option("--split", help="Which split. Default: dev, or what stood in for it; of DATA, test.")
tags = click.option("--tags", type=Path, help="A table of tags, such as the report's. Default: the run's corrections.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace --out, though it may hold labels of yours.")


@click.command()
@opens_run
@other_data
@split
@tags
@as_json
def errors(data: str | None, split: str | None, tags: Path | None, as_json: bool, **opening: Any) -> None:
    """Rank what the held-out mistakes, or those on DATA, have in common."""
    show(open_run(**opening).errors(data, split=split, tags=tags), as_json)


@click.command()
@opens_run
@other_data
@click.option("--split", help="Only this split. Default: all; of DATA, test.")
@click.option("--refit/--no-refit", default=True, help="Solve heads made for finding wrong labels (the default).")
@click.option("--target", help="Of several targets, which to write.")
@click.option("--out", type=Path, help="A table of every example, the likeliest to be wrong first.")
@overwrite
@as_json
def labels(
    data: str | None,
    split: str | None,
    refit: bool,
    target: str | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **opening: Any,
) -> None:
    """Find likely wrong labels, duplicates and outliers, in the run's own data or in DATA."""
    run = open_run(**opening)
    _check_table(out, run, data, overwrite=overwrite)
    name = pick(run.targets, target) if out or target else None
    result = run.check_labels(data, split=split, refit=refit)
    if name and out:
        unfolded(result, run.targets)[name].save(out)
        say(f"Wrote {out}. Mend its label column, and fit with: {_again('--corrections', run.recipe.corrections, out)}")
    show(result, as_json)


@click.command()
@opens_run
@click.argument("pool", nargs=-1, required=True)
@click.option("--count", type=int, default=100, help="How many (100).")
@click.option("--like", help="Pick examples like this class, theme or tag.")
@tags
@click.option("--out", type=Path, help="A table with an empty label column to fill in.")
@overwrite
@as_json
def suggest(
    pool: tuple[str, ...],
    count: int,
    like: str | None,
    tags: Path | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **opening: Any,
) -> None:
    """Pick the unlabelled examples most worth labelling, from files, folders or tables."""
    run = open_run(**opening)
    _check_table(out, run, *pool, overwrite=overwrite)
    result = run.suggest(located(pool), count, like=like, tags=tags)
    if out:
        result.save(out)
        say(f"Wrote {out}. Fill in its labels, and fit with: {_again('--extra', run.recipe.extra, out)}")
    show(result, as_json)


def _again(option: str, earlier: list[str] | None, new: Path) -> str:
    """A new fit needs the earlier rounds' tables too."""
    return shlex.join(word for table in (*(earlier or ()), str(new)) for word in (option, table))


def _check_table(out: Path | None, run: Any, *inputs: str | None, overwrite: bool) -> None:
    """These tables are made to be edited, so one that has been is not replaced unasked."""
    check_output(out, [*filter(None, inputs), *run.recipe.locations], SUFFIXES)
    if out and out.is_file() and out.stat().st_size and not overwrite:
        raise TransferkitError(f"{out} exists, and may hold labels of yours. Choose another name, or give --overwrite.")


@click.command()
@opens_run
@other_data
@click.option(
    "--by",
    multiple=True,
    callback=all_given,
    help="Columns, such as sex,site. Default: the run's audit_by, or all that name groups.",
)
@settings("max_gap", "positive_class")
@split
@as_json
def audit(
    data: str | None,
    split: str | None,
    by: str | None,
    max_gap: Any,
    positive_class: Any,
    as_json: bool,
    **opening: Any,
) -> None:
    """Compare error, precision and recall between groups, on held-out examples or on DATA."""
    run = open_run(**opening)
    result = run.audit(data, split=split, by=by, max_gap=max_gap, positive_class=positive_class)
    show(result, as_json)
    fail_unless(all(each.passed for each in unfolded(result, run.targets).values()))


@click.command()
@click.argument("runs", nargs=-1, required=True, type=Path)
@click.option("--optimize", "--optimise", "optimize", help="The one metric to optimise. Default: the runs' own.")
@click.option("--satisfy", multiple=True, help="A limit, such as latency=20ms, size=50MB or worst_recall=0.9.")
@click.option("--by", help="The column of the groups for worst_error, _precision and _recall. Default: the classes.")
@settings("positive_class")
@click.option("--data", help="Labelled examples to judge on, in place of the held-out ones that the runs share.")
@click.option("--split", help="Judge on this split.")
@click.option("--target", help="Of several targets, which.")
@click.option("--device", default="auto", help="Where latency is timed: auto, cpu, cuda, cuda:1 or mps.")
@as_json
@quiet
def compare(runs: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Pick among RUNS, or the runs in a folder, and say whether the winner is really better."""
    from transferkit.api import comparing

    show(result := comparing.compare(*runs, **given(options)), as_json)
    fail_unless(result.winner is not None)


@click.command()
@click.argument("run", type=Path)
@click.option("--out", type=Path, help="An .html file. Default: RUN/report.html.")
@click.option("--split", help="Whose mistakes to show. Default: dev, or what stood in for it.")
@tags
@settings("baseline_error")
@click.option("--data", help="The run's data, if moved.")
@quiet
def report(run: Path, **options: Any) -> None:
    """Write one page with the verdict, the mistakes, suspect labels and subgroups."""
    click.echo(open_run(run).report(**given(options)).path)
