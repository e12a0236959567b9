"""How transferkit tells a user that something is wrong."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class TransferkitError(ValueError):
    """A mistake that the user can fix. The message says what was received, why it fails and what to do."""


class DataWarning(UserWarning):
    """Something was left out or handled specially, and the work went on."""


_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    """Warn, and add the message to the notes being collected for a run."""
    notes = _notes.get()
    if notes is not None:
        if message in notes:
            return
        notes.append(message)
    warnings.warn(message, DataWarning, stacklevel=2)


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
