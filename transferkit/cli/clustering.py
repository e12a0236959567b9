"""Commands for Slurm."""

from pathlib import Path
from typing import Any

import click

from transferkit.cli.options import as_json, given, quiet, read_sizes, settings, show
from transferkit.errors import TransferkitError
from transferkit.progress import say
from transferkit.recipe import Recipe, mapping_or_text


@click.command()
@click.argument("recipes", metavar="RECIPE_OR_DATA...", nargs=-1)
@click.option("--grid", multiple=True, metavar="SETTING=A,B", help="Values to try. Every combination is a job.")
@click.option("--curve", type=Path, metavar="RUN", help="In place of fits: the points of this run's learning curve.")
@click.option("--sizes", default="5", help="For a curve: how many sizes (5), or a list of them.")
@click.option("--repeats", type=click.IntRange(1), default=3, help="For a curve: subsets of each size (3).")
@click.option("--dry-run", is_flag=True, help="Print the script, and do nothing else.")
@click.option("--overwrite", is_flag=True, help="Fit again what is finished.")
@click.option(
    "--sbatch", multiple=True, metavar="OPTION", help="Another of Slurm's options, such as --sbatch=--qos=low."
)
@settings(*Recipe.model_fields)
@as_json
@quiet
def submit(recipes: tuple[str, ...], grid: tuple[str, ...], sizes: str, as_json: bool, **options: Any) -> None:
    """Run fits, or the points of a learning curve, as Slurm jobs. What is finished or queued is left alone."""
    from transferkit.cluster import submitting

    values: dict[str, list[Any]] = {}
    for name, _, listed in (each.partition("=") for each in grid):
        if not listed:
            raise TransferkitError(f"--grid {name} has no values. Write one such as --grid tune_last=1,2,4.")
        values[name] = [*values.get(name, ()), *mapping_or_text(f"{{values: [{listed}]}}", "--grid")["values"]]
    result = submitting.submit(*recipes, grid=values, sizes=read_sizes(sizes), **given(options))
    if not result.scripts:
        say("There is nothing to submit.")
    if options["dry_run"]:
        click.echo("\n".join(result.scripts), nl=False)
    else:
        show(result, as_json)


@click.command()
@click.argument("folder", default="runs")
@as_json
def jobs(folder: str, as_json: bool) -> None:
    """List the state of the jobs that were submitted for the runs in FOLDER (runs)."""
    from transferkit.cluster import jobs as records

    show(records.jobs(folder), as_json)
