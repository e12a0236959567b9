"""Batches for gradient steps: inputs, or what the frozen trunk made of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from transferkit.errors import note
from transferkit.models.backbone import Backbone, Cut
from transferkit.models.devices import moved
from transferkit.models.image import ImageBackbone
from transferkit.targets import folded, known
from transferkit.training.cache import Rows
from transferkit.training.features import Extractor, Views
from transferkit.training.order import Resumable, Shuffled, Turns

ROWS_AT_ONCE = 512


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
    may_reside: bool = False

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

    @cached_property
    def resident(self) -> list[torch.Tensor] | None:
        """What is stored, or else the pictures, as whole tensors on the device; None if they are to stream."""
        contents, compute, count = self.extractor.contents, self.extractor.compute, len(self.rows)
        if self.stored is None and not (isinstance(self.backbone, ImageBackbone) and contents.repeatable):
            return None
        # On a CPU, only resizing is worth saving.
        if not self.may_reside or (self.stored is not None and compute.device.type == "cpu"):
            return None

        def read(part: torch.Tensor) -> list[Any]:
            if self.stored is not None:
                return [rows[part] for rows in self.stored]
            return [torch.from_numpy(contents.load(self.rows[part.numpy()].tolist(), self.backbone.size))]

        count, first = count if self.stored is None else len(self.stored[0]), read(torch.arange(1))
        if any(isinstance(each, list) for each in first) or count * sum(each.nbytes for each in first) > compute.room():
            return None
        whole = [each.new_empty((count, *each.shape[1:]), device=compute.device) for each in first]
        for part in torch.arange(count).split(ROWS_AT_ONCE):
            for tensor, values in zip(whole, read(part), strict=True):
                tensor[int(part[0]) : int(part[-1]) + 1] = values
        return whole

    def inputs(self, positions: np.ndarray, numbers: np.ndarray) -> Any:
        device = self.extractor.compute.device
        if self.stored is None:
            loaded = None if self.resident is None else self.resident[0][moved(positions, device)]
            return self.extractor.batch(self.backbone, Views(self.rows[positions], numbers), loaded)
        places = torch.from_numpy(numbers * len(self.rows) + positions)
        if self.resident is not None:
            return TrunkOutput([tensor[moved(places, device)] for tensor in self.resident])
        found = (rows[places] for rows in self.stored)
        return TrunkOutput([each if isinstance(each, list) else moved(each, device) for each in found])

    def loader(self, batch_size: int, training: bool, rank: int = 0, size: int = 1, pieces: int = 1) -> DataLoader[Any]:
        """Of `size` processes, each takes its part of every training batch."""
        count = len(self.rows)
        # Without a generator of its own, making an iterator would advance the global random numbers.
        tickets: Any = _Tickets(count)
        common: dict[str, Any] = {"collate_fn": self.batch, "generator": torch.Generator()}
        if training:
            return Resumable(
                tickets, None, sampler=Shuffled(count, batch_size, self.extractor.seed, rank, size, pieces), **common
            )
        return DataLoader(tickets, batch_size=max(batch_size // pieces, 1), sampler=Turns(count, rank, size), **common)


@dataclass
class _Tickets:
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, tickets: Any) -> Any:
        return tickets
