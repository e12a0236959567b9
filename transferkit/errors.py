"""How transferkit tells a user that something is wrong."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any


class TransferkitError(ValueError):
    """A mistake that the user can fix. The message says what was received, why it fails and what to do."""


class UnreadableError(TransferkitError):
    """One input cannot be used. The message gives the cause without the input's name."""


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


@contextmanager
def without_notes() -> Iterator[None]:
    """For work on data whose notes the user has already seen."""
    with collect_notes(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Around the import of a library that a plain install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TransferkitError(f"{what} needs {error.name}. In the checkout, run: pip install '.[{extra}]'") from None


def fraction(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    raise TransferkitError(f"{name}={value!r:.80} is not allowed. Use a fraction from 0 to 1, such as 0.05 for 5%.")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def excerpt(text: str, most: int = 50) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most else line[: most - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
