"""The command line: parse, call, print. Heavy imports wait until a command needs them."""

import gc
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from transferkit import __version__, store
from transferkit.errors import DataWarning, TransferkitError
from transferkit.progress import showing
from transferkit.recipe import Recipe, allowed_values

Command = Callable[..., None]


def settings(*names: str) -> Callable[[Command], Command]:
    """An option for each named setting of a recipe. The recipe checks the values."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            field, flag = Recipe.model_fields[name], name.replace("_", "-")
            if field.annotation is bool:
                option = click.option(f"--{flag}/--no-{flag}", default=None, help=field.description)
            else:
                usual = "" if field.default is None else f" Default: {field.default}."
                text = f"{field.description} Takes {allowed_values(name)}.{usual}".replace('"', "")
                option = click.option(f"--{flag}", metavar="VALUE", help=text)
            command = option(command)
        return command

    return decorate


def _quiet(context: click.Context, option: click.Parameter, value: bool) -> None:
    context.with_resource(showing(not value))


quiet = click.option("--quiet", is_flag=True, expose_value=False, callback=_quiet, help="Show no progress.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def opens_run(command: Command) -> Command:
    device = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps.")
    precision = click.option("--precision", default="float32", help="float32; or auto for bfloat16 where it is faster.")
    return click.argument("run", type=Path)(device(precision(quiet(command))))


def _open(run: Path, device: str, precision: str) -> Any:
    from transferkit.api.run import Run

    return Run(run.expanduser(), device=device, precision=precision)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="transferkit")
def commands() -> None:
    """From a folder of labelled images to a fine-tuned model, in seconds.

    \b
    transferkit fit scans/letters --out runs/letters
    transferkit predict runs/letters new-scans/
    """


@commands.command()
@click.argument("source", metavar="DATA_OR_RECIPE", required=False)
@settings(*Recipe.model_fields)
@click.option("--overwrite", is_flag=True, help="Replace a finished run at --out.")
@as_json
@quiet
def fit(source: str | None, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Train a model, and print what was chosen and how well it does.

    DATA_OR_RECIPE is a folder per class, a table with path and label columns, a folder of IDX files, "digits", or a
    YAML recipe, whose settings the options override.
    """
    from transferkit.api.fitting import train

    run = train(source, _given(options), overwrite)
    click.echo(json.dumps(run.to_dict(), indent=1) if as_json else run.summary())


@commands.command()
@opens_run
@click.argument("data")
@click.option("--split", help="Of data divided into splits, which to score. Default: test, else dev.")
@click.option("--skip-unreadable", is_flag=True, help="Leave out files that cannot be read.")
@as_json
def evaluate(data: str, split: str | None, skip_unreadable: bool, as_json: bool, **opening: Any) -> None:
    """Score a run on labelled data."""
    metrics = _open(**opening).evaluate(data, split=split, skip_unreadable=skip_unreadable)
    click.echo(json.dumps(metrics.to_dict(), indent=1) if as_json else repr(metrics))


@commands.command()
@opens_run
@click.argument("inputs", nargs=-1, required=True)
@click.option("--top-k", type=click.IntRange(1), default=1, help="How many classes to give for each input.")
@click.option("--out", type=Path, help="A .csv, .tsv or .parquet file. Default: CSV on stdout.")
def predict(inputs: tuple[str, ...], top_k: int, out: Path | None, **opening: Any) -> None:
    """Classify files, folders or a table's rows."""
    from transferkit import tables

    _check_output(out, inputs, (".csv", ".tsv", ".txt", ".parquet", ""))
    readable = []

    def columns(part: Any) -> dict[str, Any]:
        readable.append(not all(part.errors))
        return part.columns()

    parts = map(columns, _open(**opening).predict_batches(list(inputs), top_k=top_k))
    if out:
        tables.write_table(out, parts)
    else:
        # A progress bar would be drawn over the rows.
        with showing(False) if sys.stdout.isatty() else nullcontext():
            tables.write_csv(sys.stdout, parts)
    if not any(readable):
        raise TransferkitError("None of the inputs can be read.")


@commands.command()
@opens_run
@click.argument("inputs", nargs=-1, required=True)
@click.option("--out", type=Path, required=True, help="A .parquet, .csv or .tsv table, or a .npy array.")
def embed(inputs: tuple[str, ...], out: Path, **opening: Any) -> None:
    """Write the features that a run's head sees."""
    from transferkit.api.embeddings import write_embeddings

    _check_output(out, inputs, (".parquet", ".csv", ".tsv", ".npy"))
    write_embeddings(out, _open(**opening).embed_batches(list(inputs)))


def _check_output(out: Path | None, inputs: tuple[str, ...], suffixes: tuple[str, ...]) -> None:
    if out and (out.is_dir() or out.suffix.lower() not in suffixes):
        raise TransferkitError(f"--out {out} must name a file that ends in {', '.join(filter(None, suffixes))}.")
    if out and out.name in store.FILES and store.is_run(out.parent):
        raise TransferkitError(f"--out {out} is a part of that run, and would be lost. Choose another name.")
    if out and out.exists() and any(os.path.exists(each) and out.samefile(each) for each in inputs):
        raise TransferkitError(f"--out {out} is also an input, and would be lost. Choose another name.")


@commands.command()
@click.argument("recipe", required=False)
@settings("backbone", "effort")
def fetch(recipe: str | None, **options: Any) -> None:
    """Download pre-trained weights, for use offline."""
    from transferkit.api import weights

    for name, file in weights.fetch(recipe, **_given(options)).items():
        click.echo(f"{name}: {file or 'nothing to download'}")


@commands.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show", required=False)
@click.option("--clear", is_flag=True, help="Delete the cached features. Runs and weights are untouched.")
@as_json
def cache(action: str, clear: bool, as_json: bool) -> None:
    """Show or clear the cache of features."""
    from transferkit.training import cache_folder

    if clear or action == "clear":
        cache_folder.trim(0)
    size, limit = sum(status.st_size for status in cache_folder.shards().values()), cache_folder.limit()
    facts = {"path": str(cache_folder.location()), "bytes": size, "limit_bytes": limit}
    click.echo(
        json.dumps(facts) if as_json else f"{facts['path']}: {size / 1e6:,.1f} MB, of at most {limit / 1e9:g} GB"
    )


def main() -> None:
    from transferkit.api.startup import fewer_collections, keep_freed_memory

    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A class's name may be outside the locale's alphabet.
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place, **line: (
        f"Note: {message}\n" if category is DataWarning else usual(message, category, *place, **line)
    )
    # Leaving by an exception removes half-written files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    status = 0
    try:
        with fewer_collections():
            commands.main(prog_name="transferkit", standalone_mode=False)
            gc.freeze()  # Else Python spends half a second at exit on torch's objects.
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        click.echo("Interrupted. Nothing was overwritten.", err=True)
        status = 130
    except (TransferkitError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        status = 2
    sys.exit(status)
