"""The command line: parse, call, print. Heavy imports wait until a command needs them."""

import atexit
import io
import os
import sys
import warnings

import click

from transferkit import __version__, interruptions
from transferkit.cli.clustering import jobs, submit
from transferkit.cli.deploying import drift, export, serve, switch
from transferkit.cli.diagnosing import curve, diagnose, threshold
from transferkit.cli.inspecting import audit, compare, errors, labels, report, suggest
from transferkit.cli.modelling import cache, embed, evaluate, fetch, fit, predict, preview, synthesize
from transferkit.errors import DataWarning, TransferkitError


@click.group(
    commands=[
        *(fit, evaluate, predict, embed, preview, synthesize, fetch, cache),
        *(diagnose, curve, threshold),
        *(submit, jobs, export, serve, switch, drift),
        *(errors, labels, suggest, audit, compare, report),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="transferkit")
def commands() -> None:
    """From labelled images, sound or text to a fine-tuned model, in seconds.

    \b
    transferkit fit scans/letters --out runs/letters
    transferkit diagnose runs/letters --baseline-error 0.01
    transferkit predict runs/letters new-scans/
    """


def main() -> None:
    from transferkit.api.allocation import fewer_collections, keep_freed_memory

    def leave() -> None:
        """Taking torch's objects apart would take Python over a second."""
        if status == 0:
            sys.stdout.flush()
            os._exit(0)

    status: int | None = None
    atexit.register(leave)  # Before any library's handler, so that it runs after them all.
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A class's name may be outside the locale's alphabet.
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place, **line: (
        f"Note: {message}\n" if category is DataWarning else usual(message, category, *place, **line)
    )
    try:
        with interruptions.handled(), fewer_collections():
            commands.main(prog_name="transferkit", standalone_mode=False)
        status = 0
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
