"""Options and output that the commands share."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from transferkit import store
from transferkit.errors import TransferkitError
from transferkit.progress import showing
from transferkit.recipe import LOCATION_LISTS, Recipe, allowed_values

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
                repeats = {"multiple": True, "callback": all_given} if name in (*LOCATION_LISTS, "audit_by") else {}
                option = click.option(f"--{flag}", metavar="VALUE", help=text, **repeats)  # type: ignore[arg-type]
            command = option(command)
        return command

    return decorate


def all_given(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """A list may be given with commas, or by repeating its option."""
    name = "audit_by" if option.name == "by" else str(option.name)
    return [each for value in values for each in getattr(Recipe(**{name: value}), name)] or None


def _quiet(context: click.Context, option: click.Parameter, value: bool) -> None:
    context.with_resource(showing(not value))


quiet = click.option("--quiet", "-q", is_flag=True, expose_value=False, callback=_quiet, help="Show no progress.")
max_novelty = click.option("--max-novelty", type=float, help="Withhold the answer for inputs more novel than this.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def opens_run(command: Command) -> Command:
    device = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps.")
    precision = click.option(
        "--precision", default="float32", help="float32; or auto, for bfloat16 or an export's int8."
    )
    return click.argument("run", type=Path)(device(precision(quiet(command))))


def in_windows(command: Command) -> Command:
    window = click.option("--window", type=float, help="For sound: one row for each so many seconds, with its times.")
    hop = click.option("--hop", type=float, help="Seconds from one window's start to the next. Default: the window.")
    return window(hop(command))


def open_run(run: Path, device: str = "auto", precision: str = "float32") -> Any:
    from transferkit.api.run import Run

    return Run(run.expanduser(), device=device, precision=precision)


def open_model(run: Path, device: str = "auto", precision: str = "float32") -> Any:
    """A run, or an export."""
    from transferkit.api.model import Export

    return (
        Export(path, precision=precision)
        if store.is_export(path := run.expanduser())
        else open_run(run, device, precision)
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def show(result: Any, as_json: bool) -> None:
    click.echo(json.dumps(result.to_dict(), indent=1) if as_json else repr(result))


def located(inputs: tuple[str, ...]) -> list[str | Path]:
    from transferkit.data.sources import as_location

    return [as_location(each) for each in inputs]


def check_output(out: Path | None, inputs: Sequence[str], suffixes: tuple[str, ...]) -> None:
    if out and (out.is_dir() or out.suffix.lower() not in suffixes):
        raise TransferkitError(f"--out {out} must name a file that ends in {', '.join(filter(None, suffixes))}.")
    if out and out.name in store.FILES and store.is_run(out.parent):
        raise TransferkitError(f"--out {out} is a part of that run, and would be lost. Choose another name.")
    if out and out.exists() and any(os.path.exists(each) and out.samefile(each) for each in inputs):
        raise TransferkitError(f"--out {out} is also an input, and would be lost. Choose another name.")


def fail_unless(passed: bool) -> None:
    """Status 1 says that all went well, but a model missed a limit."""
    if not passed:
        sys.exit(1)


def read_sizes(sizes: str) -> int | list[float]:
    try:
        return int(sizes) if sizes.isdecimal() else [float(each) for each in sizes.split(",") if each]
    except ValueError:
        raise TransferkitError(f"--sizes {sizes} is not allowed. Use how many, or a list such as 100,200.") from None
