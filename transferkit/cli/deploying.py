"""Commands that put a model to use, and watch it."""

from pathlib import Path
from typing import Any

import click

from transferkit.cli.options import (
    as_json,
    fail_unless,
    located,
    max_novelty,
    open_model,
    open_run,
    opens_run,
    quiet,
    show,
)
from transferkit.errors import TransferkitError
from transferkit.serving import operating

port = click.option("--port", type=int, default=operating.PORT, show_default=True)


@click.command()
@click.argument("run", type=Path)
@click.option("--out", type=Path, required=True, help="A new folder.")
@click.option("--int8/--no-int8", default=True, help="Add an int8 variant, if accuracy holds (the default).")
@click.option("--data", help="The run's data, if moved.")
@click.option("--overwrite", is_flag=True, help="Replace an export at --out.")
@as_json
@quiet
def export(run: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Write a run as ONNX, which predicts without torch."""
    show(open_run(run, "cpu").export(out, **options), as_json)


@click.command()
@opens_run
@click.option("--host", default=operating.HOST, show_default=True)
@port
@max_novelty
@click.option("--log-inputs", type=Path, help="Keep every input in this folder. Default: none is kept.")
@click.option(
    "--log-gigabytes", type=float, default=operating.LOG_GIGABYTES, show_default=True, help="The log's limit."
)
@click.option("--max-megabytes", type=float, default=operating.MEGABYTES, show_default=True, help="A request's limit.")
@click.option("--queue", type=click.IntRange(1), default=operating.QUEUE, show_default=True, help="Requests at once.")
def serve(run: Path, **options: Any) -> None:
    """Serve a run or an export over HTTP. If TRANSFERKIT_TOKEN is set, callers must send it."""
    operating.serve(run, **options)


@click.command()
@click.argument("run", type=Path, required=False)
@click.option("--back", is_flag=True, help="Go back to the previous model.")
@port
def switch(run: Path | None, back: bool, port: int) -> None:
    """Have a server that you started on this machine serve another run or export."""
    if back == bool(run):
        raise TransferkitError("Give a run, or --back.")
    now = operating.switch(run, port)
    click.echo(f"Serving {now['model']}." + f" --back returns to {now['previous']}." * bool(now["previous"]))


@click.command()
@opens_run
@click.argument("inputs", nargs=-1, required=True)
@as_json
def drift(inputs: tuple[str, ...], as_json: bool, **opening: Any) -> None:
    """Say whether inputs have shifted from those that a model was made with. If so, the status is 1."""
    show(result := open_model(**opening).drift(located(inputs)), as_json)
    fail_unless(not result.drifted)
