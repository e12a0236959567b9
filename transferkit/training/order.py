"""The order in which examples are taken, the same on any number of processes and after any interruption."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, DistributedSampler


class Turns(DistributedSampler[int]):
    """For scoring: every example once, with no padding. Lightning leaves a sampler of this class in place."""

    def __init__(self, count: int, rank: int, size: int) -> None:
        # A process with no batch would log nothing, and the others would wait for it.
        self.positions = range(count) if count < size else range(rank, count, size)

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[int]:
        return iter(self.positions)


class Shuffled(DistributedSampler[Any]):
    """For training: this process's pieces of each batch, in an order that depends only on the seed and the epoch.

    A ticket is a position among the rows, plus the number of rows for each epoch gone by.
    """

    def __init__(self, count: int, batch_size: int, seed: int, rank: int, size: int, pieces: int) -> None:
        self.count, self.batch_size, self.seed, self.epoch = count, batch_size, seed, 0
        self.rank, self.num_replicas, self.pieces = rank, size, pieces
        # A last step on a handful of examples would upset BatchNorm. Others are left over in the next epoch.
        self.steps = max(count // batch_size + (count % batch_size >= batch_size / 4), 1)
        self.given = self.resumed = (-1, 0)
        """An epoch, and how many of its pieces are done."""

    def __len__(self) -> int:
        return self.steps * self.pieces

    def __iter__(self) -> Iterator[Any]:
        # A hand-written loop does not call set_epoch, and still needs a new order each time.
        epoch, self.epoch = self.epoch, self.epoch + 1
        tickets = np.random.default_rng([self.seed, epoch]).permutation(self.count) + epoch * self.count
        first, self.resumed = self.resumed[1] if self.resumed[0] == epoch else 0, (-1, 0)
        parts = self.num_replicas * self.pieces
        for number in range(first, len(self)):
            step, piece = divmod(number, self.pieces)
            batch, self.given = tickets[step * self.batch_size :][: self.batch_size], (epoch, number + 1)
            yield np.resize(batch, max(len(batch), parts))[piece * self.num_replicas + self.rank :: parts].tolist()


class Resumable(DataLoader[Any]):
    """Lightning keeps this state in its checkpoints, and would otherwise start the epoch's examples again."""

    sampler: Shuffled

    def state_dict(self) -> dict[str, Any]:
        return {"given": list(self.sampler.given)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        epoch, done = state["given"]
        self.sampler.given = self.sampler.resumed = epoch, done
