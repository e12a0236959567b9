"""Stopping when a scheduler asks, with little lost."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

STOPS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name))
"""The second is the warning that a Slurm job asks for."""
SHORTEST, LONGEST, SHARE = 2, 60, 0.05


class Pace:
    """When to save: every two seconds at first, and every minute once the work has lasted twenty."""

    def __init__(self) -> None:
        self.started = self._saved = time.monotonic()
        self._cost = 0.0

    @property
    def is_due(self) -> bool:
        now = time.monotonic()
        return now - self._saved >= min(max(SHARE * (now - self.started), self._cost / SHARE, SHORTEST), LONGEST)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """A slow disk makes saves rarer."""
        began = time.monotonic()
        yield
        self._saved = time.monotonic()
        self._cost = self._saved - began


def stop(number: int, *_: Any) -> NoReturn:
    """By an exception, so that finished work is saved and half-written files are removed; with a shell's status."""
    raise SystemExit(128 + number)


@contextmanager
def handled(handler: Callable[..., Any] = stop, unless_taken: bool = False) -> Iterator[None]:
    """`unless_taken` leaves a program's own handlers in place."""
    wanted = STOPS if threading.current_thread() is threading.main_thread() else ()
    wanted = tuple(each for each in wanted if not unless_taken or signal.getsignal(each) == signal.SIG_DFL)
    before = {each: signal.signal(each, handler) for each in wanted}
    try:
        yield
    finally:
        for each, usual in before.items():
            signal.signal(each, usual)
