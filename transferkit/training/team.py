"""Several processes at one job.

Each runs the same code. Within `together` they share out work and take their decisions from the first of them; anywhere
else a process works alone, so a call that only one of them makes cannot leave it waiting for the others.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import distributed

# The others wait while the first solves a head, however large.
PATIENCE = timedelta(hours=24)

_together = ContextVar("together", default=False)
_announcements = count()


@contextmanager
def together(wanted: bool = True) -> Iterator[None]:
    """Every process must enter this, and make the same calls within it."""
    token = _together.set(wanted and exists())
    try:
        yield
    finally:
        _together.reset(token)


def exists() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def size() -> int:
    return distributed.get_world_size() if _together.get() else 1


def rank() -> int:
    return distributed.get_rank() if _together.get() else 0


def everyones[Result](work: Callable[[], Result]) -> list[Result]:
    """What `work` gives on each process, alone. A failure on one is raised on all."""
    if size() == 1:
        return [work()]
    outcome: tuple[Any, Exception | None]
    try:
        with together(False):
            outcome = work(), None
    except Exception as error:
        outcome = None, error
    outcomes: list[Any] = [None] * size()
    distributed.all_gather_object(outcomes, outcome, _channel(distributed.group.WORLD))
    if failure := outcome[1] or next((error for _, error in outcomes if error), None):
        raise failure
    return [result for result, _ in outcomes]


def led[Result](work: Callable[[], Result]) -> Result:
    """Done by the first process alone. Two machines may round differently, and would then choose differently."""
    is_first = rank() == 0
    return everyones(lambda: work() if is_first else None)[0]  # type: ignore[return-value]


def shared_out[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, with the processes taking turns."""
    own = items[rank() :: size()]
    parts = everyones(lambda: [work(item) for item in own])
    return [parts[at % len(parts)][at // len(parts)] for at in range(len(items))]


def highest(*values: int) -> list[int]:
    """Of each value, over the processes. It is cheap enough for every step, and does not wait for a GPU."""
    if size() == 1:
        return list(values)
    distributed.all_reduce(found := torch.tensor(values), distributed.ReduceOp.MAX, _channel(distributed.group.WORLD))
    return found.tolist()


def announced(work: Callable[[], str]) -> str:
    """Done by the first process, which does not wait for the others: a script may make this call on it alone."""
    if not exists():
        return work()
    board, key, text = distributed.group.WORLD.get_group_store(), f"transferkit {next(_announcements)}", ""  # type: ignore[union-attr]
    if distributed.get_rank():
        board.wait([key], PATIENCE)
        return str(board.get(key).decode())
    try:
        return (text := work())
    finally:
        board.set(key, text)


@cache
def _channel(world: Any) -> Any:
    """Apart from DDP's own, and on the CPU."""
    return distributed.new_group(backend="gloo", timeout=PATIENCE)
