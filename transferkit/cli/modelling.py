"""Commands that train a model and apply it."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from transferkit.api import launching
from transferkit.cli.options import (
    as_json,
    check_output,
    fail_unless,
    given,
    in_windows,
    located,
    max_novelty,
    open_model,
    opens_run,
    quiet,
    settings,
    show,
)
from transferkit.errors import TransferkitError
from transferkit.progress import showing
from transferkit.recipe import SLURM_SETTINGS, Recipe
from transferkit.targets import unfolded


@click.command()
@click.argument("source", metavar="DATA_OR_RECIPE", required=False)
@settings(*(name for name in Recipe.model_fields if name not in SLURM_SETTINGS))
@click.option("--result", type=Path, hidden=True)
@click.option("--overwrite", is_flag=True, help="Replace a finished run at --out.")
@as_json
@quiet
def fit(source: str | None, overwrite: bool, as_json: bool, result: Path | None, **options: Any) -> None:
    """Train a model, and print what was chosen and how well it does.

    DATA_OR_RECIPE is a folder per class, a table with path or text and label columns, a folder of IDX files,
    "digits", or a YAML recipe, whose settings the options override.
    """
    from transferkit.api.fitting import train

    with launching.reporting(result):
        run = train(source, given(options), overwrite, may_launch=True)
    if launching.is_first() or run.recipe.devices == 1:
        show(run, as_json)
        if result:
            result.write_text(run.name, encoding="utf-8")


@click.command()
@opens_run
@click.argument("data")
@click.option("--split", help="Of data divided into splits, which to score. Default: test, else dev.")
@click.option("--skip-unreadable", is_flag=True, help="Leave out files that cannot be read.")
@click.option(
    "--frequency",
    "frequencies",
    multiple=True,
    metavar="CLASS=SHARE",
    help="A class's share in use, for which to restate precision.",
)
@settings("corrections", "audit_by", "max_gap")
@as_json
def evaluate(
    run: Path, device: str, precision: str, data: str, frequencies: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Score a run on labelled data. The status is 1 if groups differ by more than max_gap."""
    if not all("=" in each for each in frequencies):
        raise TransferkitError("--frequency takes a class and its share, such as defect=0.01.")
    shares = dict(each.rsplit("=", 1) for each in frequencies) or None
    opened = open_model(run, device, precision)
    show(result := opened.evaluate(data, frequencies=shares, **options), as_json)
    fail_unless(all(each.audit.passed for each in unfolded(result, opened.targets).values() if each.audit))


@click.command()
@opens_run
@click.argument("inputs", nargs=-1, required=True)
@click.option("--top-k", type=click.IntRange(1), default=1, help="How many classes to give for each input.")
@click.option("--classes", help="The only classes to answer with, such as 0123456789 or cat,dog.")
@max_novelty
@in_windows
@click.option("--out", type=Path, help="A .csv, .tsv or .parquet file. Default: CSV on stdout.")
def predict(
    inputs: tuple[str, ...],
    top_k: int,
    classes: str | None,
    max_novelty: float | None,
    window: float | None,
    hop: float | None,
    out: Path | None,
    **opening: Any,
) -> None:
    """Answer for files, folders, a table's rows or texts in quotes."""
    from transferkit import tables

    model = open_model(**opening)
    check_output(out, [*inputs, *model.recipe.locations], (".csv", ".tsv", ".txt", ".parquet", ""))
    readable = []

    def columns(part: Any) -> dict[str, Any]:
        readable.append(not all(part.errors))
        return part.columns()

    parts = map(
        columns,
        model.predict_batches(
            located(inputs), top_k=top_k, classes=classes, max_novelty=max_novelty, window=window, hop=hop
        ),
    )
    if out:
        tables.write_table(out, parts)
    else:
        # A progress bar would be drawn over the rows.
        with showing(False) if sys.stdout.isatty() else nullcontext():
            tables.write_csv(sys.stdout, parts)
    if not any(readable):
        raise TransferkitError("None of the inputs can be read.")


@click.command()
@opens_run
@click.argument("inputs", nargs=-1, required=True)
@in_windows
@click.option("--out", type=Path, required=True, help="A .parquet, .csv or .tsv table, or a .npy array.")
def embed(inputs: tuple[str, ...], window: float | None, hop: float | None, out: Path, **opening: Any) -> None:
    """Write the features that a run's head sees."""
    from transferkit.api.embeddings import write_embeddings

    model = open_model(**opening)
    check_output(out, [*inputs, *model.recipe.locations], (".parquet", ".csv", ".tsv", ".npy"))
    write_embeddings(out, model.embed_batches(located(inputs), window=window, hop=hop))


@click.command()
@click.argument("source", metavar="DATA_OR_RECIPE")
@click.option("--out", type=Path, required=True, help="A .png file for pictures, or a new folder for clips.")
@settings("data", "label_column", "augment", "augment_only", "mirror", "noise", "snr", "size", "seed")
def preview(source: str, out: Path, **options: Any) -> None:
    """Show what augmentation does, as a contact sheet or as sample clips."""
    from transferkit.api import previews

    click.echo(previews.preview(source, out=out, **given(options)))


@click.command()
@click.option("--out", type=Path, required=True, help="A new folder.")
@click.option("--alphabet", default="0-9", help="Characters and ranges, such as A-Z0-9. Default: 0-9.")
@click.option("--count", type=int, help="Pictures of each character. Default: 400.")
@click.option("--size", type=int, help="Pixels a side. Default: 28 for handwriting, 32 for photo.")
@settings("style", "fonts", "seed")
@quiet
def synthesize(alphabet: str, out: Path, **options: Any) -> None:
    """Draw characters from fonts, and print the table that lists them."""
    from transferkit.api import synthesizing

    click.echo(synthesizing.synthesize(alphabet, out=out, **given(options)))


@click.command()
@click.argument("recipe", required=False)
@settings("input", "backbone", "effort")
def fetch(recipe: str | None, **options: Any) -> None:
    """Download pre-trained weights, for use offline."""
    from transferkit.api import weights

    for name, file in weights.fetch(recipe, **given(options)).items():
        click.echo(f"{name}: {file or 'nothing to download'}")


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show", required=False)
@click.option("--clear", is_flag=True, help="Delete the cached features. Runs and weights are untouched.")
@as_json
def cache(action: str, clear: bool, as_json: bool) -> None:
    """Show or clear the cache of features."""
    from transferkit import cache_folder

    if clear or action == "clear":
        cache_folder.trim(0)
    size, limit = sum(status.st_size for status in cache_folder.shards().values()), cache_folder.limit()
    facts = {"path": str(cache_folder.location()), "bytes": size, "limit_bytes": limit}
    click.echo(
        json.dumps(facts) if as_json else f"{facts['path']}: {size / 1e6:,.1f} MB, of at most {limit / 1e9:g} GB"
    )
