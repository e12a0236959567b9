"""A bounded store for what frozen layers give, shared between fits and jobs and never needed for correctness.

Each name is a folder of shards. A shard holds rows and their keys, never changes, and appears by rename, so no locks
are needed.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors
import safetensors.torch
import torch

from transferkit.files import replacing
from transferkit.training import cache_folder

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

    def add(self, shard: Shard, positions: np.ndarray, rows: np.ndarray) -> None:
        self.shard_of[positions], self.row_of[positions] = len(self.shards), torch.from_numpy(rows)
        self.shards.append(shard)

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


def fetch(names: Sequence[str], keys: np.ndarray, produce: Producer, *, on_disk: bool = True) -> list[Rows] | None:
    """For each name, the rows with these 128-bit keys, computing those not stored. None if too large to keep."""
    disk_limit = cache_folder.limit() if on_disk else 0
    folders = [cache_folder.location() / name for name in names]
    found = [_find(folder, keys) if disk_limit else Sharded(len(keys)) for folder in folders]
    missing = np.flatnonzero(np.any([(each.shard_of < 0).numpy() for each in found], axis=0))
    waiting: list[list[Any]] = []
    done = made_bytes = 0
    for batch in produce(missing) if len(missing) else ():
        waiting.append(batch)
        count = sum(len(values[0]) for values in waiting)
        made_bytes += sum(sum(row.nbytes for row in each) if isinstance(each, list) else each.nbytes for each in batch)
        row_bytes = made_bytes / (done + count)
        if row_bytes * len(keys) > max(disk_limit, MOST_MEMORY_BYTES):
            return None
        if count * row_bytes < SHARD_BYTES and done + count < len(missing):
            continue
        positions = missing[done : done + count]
        for folder, rows, parts in zip(folders, found, zip(*waiting, strict=True), strict=True):
            shard = _joined(parts)
            stored = _write(folder, keys[positions], shard) if row_bytes * len(keys) <= disk_limit else None
            if row_bytes * len(keys) > MOST_MEMORY_BYTES:
                if stored is None:
                    return None
                shard = stored
            rows.add(shard, positions, np.arange(count))
        waiting, done = [], done + count
        if disk_limit:
            cache_folder.trim(disk_limit)
    return list(found)


def _find(folder: Path, keys: np.ndarray) -> Sharded:
    found = Sharded(len(keys))
    wanted = keys.view("V16").ravel()
    for file in cache_folder.listed(folder, f"*{cache_folder.SUFFIX}"):
        try:
            with safetensors.safe_open(file, "pt") as shard:
                held = shard.get_tensor("keys").numpy().view("V16").ravel()
                order = np.argsort(held)
                rows = order[np.searchsorted(held[order], wanted).clip(max=len(held) - 1)]
                positions = np.flatnonzero((held[rows] == wanted) & (found.shard_of < 0).numpy())
                if len(positions):
                    found.add(_mapped(shard), positions, rows[positions])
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
    file = folder / f"{uuid.uuid4().hex}{cache_folder.SUFFIX}"
    try:
        with replacing(file) as temporary:
            safetensors.torch.save_file({"keys": torch.from_numpy(keys), **rows}, temporary)
        with safetensors.safe_open(file, "pt") as shard:
            return _mapped(shard)
    except (OSError, safetensors.SafetensorError):
        return None
