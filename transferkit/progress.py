"""Progress on stderr: bars on a terminal, occasional plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SECONDS_BETWEEN_LINES = 10

_shown = ContextVar("shown", default=True)


@contextmanager
def showing(shown: bool) -> Iterator[None]:
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def is_shown() -> bool:
    return _shown.get()


def say(message: str) -> None:
    if _shown.get():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def track(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work done."""
    if _shown.get() and sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, last_line = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{description}: {done:,} of {total:,}")

    yield advance
