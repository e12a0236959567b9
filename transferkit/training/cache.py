"""A bounded store for what frozen layers give, shared between fits and jobs and never needed for correctness.

Each name is a folder of shards. A shard holds rows and their keys, never changes, and appears by rename, so no locks
are needed.
"""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors
import safetensors.torch
import torch

from transferkit import cache_folder
from transferkit.files import replacing
from transferkit.interruptions import Pace

MOST_MEMORY_BYTES = 1_000_000_000
SHARD_BYTES = 128_000_000

Producer = Callable[[np.ndarray], Iterator[list[Any]]]
"""Given positions, yields batch after batch. Each has, per name, a tensor or a list of rows of unequal length."""
Shard = dict[str, torch.Tensor]
"""Its "rows"; and if those are of unequal length and lie end to end, their "bounds"."""


class Rows(Protocol):
    """As much of a tensor as training needs."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: torch.Tensor, /) -> torch.Tensor: ...


class Sharded:
    """Rows scattered over tensors, which may be mapped from disk."""

    def __init__(self, count: int) -> None:
        self.shards: list[Shard] = []
        self.shard_of, self.row_of = torch.full((count,), -1), torch.zeros(count, dtype=torch.long)

    def add(self, shard: Shard, positions: np.ndarray, rows: np.ndarray) -> bool:
        """Whether any was new. Rounding depends on the batch, so a resumed fit must find the row that came first."""
        if is_new := (new := (self.shard_of[positions] < 0).numpy()).any():
            self.shard_of[positions[new]], self.row_of[positions[new]] = len(self.shards), torch.from_numpy(rows[new])
            self.shards.append(shard)
        return bool(is_new)

    def __len__(self) -> int:
        return len(self.shard_of)

    def __getitem__(self, positions: torch.Tensor) -> Any:
        shard_of, row_of = self.shard_of[positions], self.row_of[positions]
        if "bounds" in self.shards[0]:
            places = zip(map(self.shards.__getitem__, shard_of.tolist()), row_of.tolist(), strict=True)
            return [shard["rows"][slice(*shard["bounds"][row : row + 2].tolist())] for shard, row in places]
        gathered = self.shards[0]["rows"].new_empty(len(positions), *self.shards[0]["rows"].shape[1:])
        for shard in shard_of.unique().tolist():
            here = shard_of == shard
            gathered[here] = self.shards[shard]["rows"][row_of[here]]
        return gathered


def fetch(
    names: Sequence[str],
    keys: np.ndarray,
    produce: Producer,
    *,
    on_disk: bool = True,
    shares: int = 1,
    spares: Sequence[str] = (),
) -> list[Rows] | None:
    """For each name, the rows with these 128-bit keys, computing those not stored. None if too large to keep.

    Where these are one of several `shares` of the work, they are of use only on disk. `spares` name by-products that
    end each batch, and are written down for later.
    """
    disk_limit = cache_folder.limit() // shares if on_disk else 0
    memory_limit = MOST_MEMORY_BYTES if shares == 1 else 0
    folders = [cache_folder.location() / name for name in names]
    found = [_find(folder, keys) if disk_limit else Sharded(len(keys)) for folder in folders]
    missing = np.flatnonzero(np.any([(each.shard_of < 0).numpy() for each in found], axis=0))
    waiting: list[list[Any]] = []
    done, count, row_bytes, pace = 0, 0, 0.0, Pace()

    def store() -> bool:
        """Whether the waiting rows found a home."""
        nonlocal waiting, done, count
        positions, batches, total = missing[done : done + count], waiting, row_bytes * len(keys)
        waiting, done, count = [], done + count, 0
        columns = list(zip(*batches, strict=True))
        # These come first, so that a fit which is killed here makes them again from the same batches.
        for name, parts in zip(spares, columns[len(names) :], strict=True):
            _write(cache_folder.location() / name, keys[positions], _joined(parts))
        for folder, rows, parts in zip(folders, found, columns, strict=False):
            shard = _joined(parts)
            stored = _write(folder, keys[positions], shard) if total <= disk_limit else None
            if stored is None and total > memory_limit:
                return False
            # Mapped rows are as quick while there is room, and the system can take them back when there is not.
            rows.add(
                stored if stored and total > MOST_MEMORY_BYTES / 4 else shard, positions, np.arange(len(positions))
            )
        if disk_limit:
            cache_folder.trim(disk_limit * shares)
        return True

    try:
        for batch in produce(missing) if len(missing) else ():
            size = sum(
                sum(row.nbytes for row in each) if isinstance(each, list) else each.nbytes
                for each in batch[: len(names)]
            )
            row_bytes = (row_bytes * (done + count) + size) / (done + count + len(batch[0]))
            waiting, count = [*waiting, batch], count + len(batch[0])
            if row_bytes * len(keys) > max(disk_limit, memory_limit):
                return None
            spare_bytes = sum(each.nbytes for each in batch[len(names) :]) / len(batch[0])
            if count * (row_bytes + spare_bytes) >= SHARD_BYTES or done + count == len(missing) or pace.is_due:
                with pace.saving():
                    if not store():
                        return None
    except (SystemExit, KeyboardInterrupt):
        if waiting:
            store()
        raise
    return list(found)


def whole(name: str, keys: np.ndarray) -> Rows | None:
    """The rows with these keys, if every one is stored."""
    if not (cache_folder.limit() and (folder := cache_folder.location() / name).is_dir()):
        return None
    return found if ((found := _find(folder, keys)).shard_of >= 0).all() else None


def _find(folder: Path, keys: np.ndarray) -> Sharded:
    found = Sharded(len(keys))
    wanted, places = np.unique(keys.view("V16").ravel(), return_inverse=True)
    for file in cache_folder.listed(folder, f"*{cache_folder.SUFFIX}") if len(keys) else ():
        try:
            with safetensors.safe_open(file, "pt") as shard:
                held, rows = shard.get_tensor("keys").numpy().view("V16").ravel(), np.full(len(wanted), -1)
                at = np.searchsorted(wanted, held).clip(max=len(wanted) - 1)
                rows[at[wanted[at] == held]] = np.flatnonzero(wanted[at] == held)
                if len(positions := np.flatnonzero(rows[places] >= 0)) and found.add(
                    _mapped(shard), positions, rows[places[positions]]
                ):
                    file.touch()  # The least recently used shards are the first to go.
        except safetensors.SafetensorError:
            with contextlib.suppress(OSError):
                file.unlink()
        except OSError:
            continue  # Another job has just evicted it, or the cache is read-only.
    return found


def _joined(parts: Sequence[Any]) -> Shard:
    if not isinstance(parts[0], list):
        return {"rows": torch.cat(list(parts)).cpu().contiguous()}
    rows = [row for part in parts for row in part]
    return {**_joined(rows), "bounds": torch.tensor([0, *map(len, rows)]).cumsum(0)}


def _mapped(file: Any) -> Shard:
    return {name: file.get_tensor(name) for name in file.keys() if name != "keys"}  # noqa: SIM118 - Not a dict.


def _write(folder: Path, keys: np.ndarray, rows: Shard) -> Shard | None:
    """The rows as mapped from their new file, or None if the disk is full or read-only."""
    file = folder / f"{time.time_ns():016x}{uuid.uuid4().hex[-16:]}{cache_folder.SUFFIX}"
    try:
        with replacing(file) as temporary:
            safetensors.torch.save_file({"keys": torch.from_numpy(keys), **rows}, temporary)
        with safetensors.safe_open(file, "pt") as shard:
            return _mapped(shard)
    except (OSError, safetensors.SafetensorError):
        return None
