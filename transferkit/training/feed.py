"""Batches for gradient steps: inputs, or what the frozen trunk made of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from transferkit.errors import note
from transferkit.models.backbone import Backbone, Cut
from transferkit.targets import folded, known
from transferkit.training.cache import Rows
from transferkit.training.features import Extractor, Views


def choose_batch_size(given: int | str, count: int) -> int:
    """A small set needs many steps; a large one gets them anyway, and large batches run faster."""
    return given if isinstance(given, int) else 32 if count < 4_000 else 64 if count < 16_000 else 128


@dataclass
class TrunkOutput:
    """Stands in for a batch whose frozen layers have already run."""

    tensors: list[Any]

    def __len__(self) -> int:
        return len(self.tensors[0])


@dataclass
class Feed:
    extractor: Extractor
    backbone: Backbone
    frozen: int
    """After how many layers to cache; 0 gives the inputs themselves."""
    cut: Cut | None
    """Needed unless all the layers are frozen."""
    rows: np.ndarray
    truths: dict[str, np.ndarray]
    views: int | str = 0

    @property
    def is_pooled(self) -> bool:
        return self.frozen == self.backbone.depth and self.stored is not None

    @cached_property
    def stored(self) -> list[Rows] | None:
        if not isinstance(self.views, int) or not self.extractor.contents.repeatable:
            return None
        views = Views.of(self.rows, self.views)
        if self.frozen == self.backbone.depth:
            return self.extractor.features(self.backbone, [self.backbone.place], views)
        if self.cut is None:
            return None
        stored = self.extractor.trunk_outputs(self.backbone, self.frozen, self.cut, views)
        if stored is None:
            note("The trunk's output is too large for the cache, so it runs every epoch. Raise TRANSFERKIT_CACHE_GB.")
        return stored

    @property
    def features(self) -> Rows:
        """What is stored under a backbone that is frozen to its end."""
        assert self.stored is not None
        return self.stored[0]

    def batch(self, tickets: list[int]) -> tuple[Any, Any]:
        """A ticket is a position among the rows, plus the number of rows for each epoch gone by."""
        epochs, positions = np.divmod(tickets, len(self.rows))
        numbers = (epochs + positions) % (self.views + 1) if isinstance(self.views, int) else epochs + 1
        return self.inputs(positions, numbers), self.labels(positions)

    def labels(self, positions: np.ndarray) -> Any:
        """A tensor, or of several targets a mapping to one each."""
        return folded({name: torch.from_numpy(truth[positions]) for name, truth in self._narrowed.items()})

    @cached_property
    def _narrowed(self) -> dict[str, np.ndarray]:
        """Apple's GPU has no float64, so numbers keep it only where their differences need it, as dates do."""

        def narrowed(truth: np.ndarray) -> np.ndarray:
            values = truth[known(truth)]
            wide = truth.dtype != float or (len(values) > 1 and np.abs(values).max() > 1e4 * values.std())
            return truth if wide else truth.astype(np.float32)

        return {name: narrowed(truth) for name, truth in self.truths.items()}

    def inputs(self, positions: np.ndarray, numbers: np.ndarray) -> Any:
        if self.stored is None:
            return self.extractor.batch(self.backbone, Views(self.rows[positions], numbers))
        return TrunkOutput([rows[torch.from_numpy(numbers * len(self.rows) + positions)] for rows in self.stored])

    def loader(self, batch_size: int, training: bool) -> DataLoader[Any]:
        count = len(self.rows)
        return DataLoader(
            _Tickets(count),  # type: ignore[arg-type]
            batch_size=batch_size,
            sampler=_Shuffled(count, self.extractor.seed) if training else None,
            collate_fn=self.batch,
            # A last step on a handful of examples would upset BatchNorm. Others are left over in the next epoch.
            drop_last=training and count > batch_size and count % batch_size < batch_size / 4,
            generator=torch.Generator(),  # Else making an iterator would advance the global random numbers.
        )


@dataclass
class _Tickets:
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, ticket: int) -> int:
        return ticket


class _Shuffled(Sampler[int]):
    """An order that depends only on the seed and the epoch."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed, self.epoch = count, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        # A hand-written loop does not call set_epoch, and still needs a new order each time.
        epoch, self.epoch = self.epoch, self.epoch + 1
        yield from (np.random.default_rng([self.seed, epoch]).permutation(self.count) + epoch * self.count).tolist()
