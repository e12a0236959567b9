"""A Trainer's data as the callbacks need it: in a fixed order, without augmentation, and in parts."""

import copy
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, IterableDataset, Subset, WeightedRandomSampler

from transferkit.data.memory import AsLoaded
from transferkit.errors import TransferkitError, note
from transferkit.split_names import DEV, TRAIN
from transferkit.studies.scoring import Probe, truth_of
from transferkit.training.datamodule import DataModule
from transferkit.training.feed import Feed

CACHED_BATCH = 1_024
MOST_REMEMBERED_BYTES = 200_000_000
_RANDOM = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_AUGMENTED = (
    "The training data is drawn at random, so training error is measured with its augmentation and may be too high. "
    "Give the callback the same examples without it, as train=."
)


def watch(trainer: lightning.Trainer, loaders: dict[str, Any]) -> "OwnLoaders | Fed":
    """`loaders` are those that the user gave the callback, by split."""
    data, given = (
        getattr(trainer, "datamodule", None),
        {name: each for name, each in loaders.items() if each is not None},
    )
    for name, loader in given.items():
        if not isinstance(loader, DataLoader):
            raise TransferkitError(f"{name} is a {type(loader).__name__}. Give a DataLoader.")
    return Fed(data, given) if isinstance(data, DataModule) else OwnLoaders(trainer, given)


@dataclass
class Fed:
    """A `tk.DataModule`."""

    data: DataModule
    given: dict[str, Any]

    def __post_init__(self) -> None:
        self.count, self.batch_size = len(self.data.labelled.rows(TRAIN)), self.data.batch_size
        self.dev_is_drawn = DEV in self.data.labelled.drawn and DEV not in self.given
        if self.data.labelled.contents.varies and TRAIN not in self.given:
            note(_AUGMENTED)

    def answers(self, name: str, split: str = TRAIN) -> tuple[np.ndarray, np.ndarray]:
        """One target's truth, and the units."""
        feed = self.data.feed(split)
        return feed.truths.get(name, next(iter(feed.truths.values()))), self.data.labelled.units[feed.rows]

    def probe(self, split: str, positions: np.ndarray | None = None) -> Probe | None:
        if split in self.given:
            return _probe(self.given[split], positions)
        if not len(rows := self.data.labelled.rows(split)):
            return None
        positions = np.arange(len(rows)) if positions is None else positions
        feed = self.data.feed(split)
        length = CACHED_BATCH if feed.is_pooled else self.data.batch_size
        return Probe(_Plain(feed, positions, length), self.data.labelled.units[rows[positions]])

    def part(self, positions: np.ndarray) -> list[Any]:
        return [self.data.part(positions)]


@dataclass(frozen=True)
class _Plain:
    feed: Feed
    positions: np.ndarray
    length: int

    def __iter__(self) -> Iterator[Any]:
        for part in np.split(self.positions, range(self.length, len(self.positions), self.length)):
            yield self.feed.inputs(part, np.zeros_like(part)), self.feed.labels(part)


class OwnLoaders:
    """The loaders themselves are never read, since that would move their random numbers on."""

    dev_is_drawn = False

    def __init__(self, trainer: lightning.Trainer, given: dict[str, Any]) -> None:
        self.trainer, self.given, self.train = trainer, given, trainer.train_dataloader
        if trainer.val_dataloaders is None and trainer.enable_validation:
            # Lightning waits for the first epoch that validates.
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.setup_data()
            trainer.training = True
        dev: Any = trainer.val_dataloaders
        self.dev = (
            next(iter(dev.values() if isinstance(dev, dict) else dev), None)
            if isinstance(dev, list | tuple | dict)
            else dev
        )
        self.count = len(AsLoaded.of(self.train).positions) if _by_position(self.train) else None

    @property
    def batch_size(self) -> int:
        """Over all the processes."""
        return _batch_size(self.train) * self.trainer.world_size

    def answers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        module = self.trainer.lightning_module
        with isolate_rng():
            truth = torch.cat([truth_of(module, batch, name) for batch in _loader(self.train)]).cpu().numpy()
        return truth, np.arange(len(truth))

    def probe(self, split: str, positions: np.ndarray | None = None) -> Probe | None:
        if split in self.given:
            return _probe(self.given[split], positions)
        if split == TRAIN and self.count:
            return Probe(_Remembered(_loader(self.train, positions, self._plain_transform)))
        if split == DEV and self.dev is not None:
            limits = self.trainer.num_val_batches
            return _probe(self.dev, None, limits[0] * self.trainer.world_size if limits else None)
        return None

    def part(self, positions: np.ndarray) -> list[Any]:
        usual: Any = self.train
        size = self.batch_size
        # A last batch of one example would break BatchNorm.
        dropping = len(positions) > size and (usual.drop_last or len(positions) % size == 1)
        sampler = getattr(usual.batch_sampler, "sampler", None)
        order: dict[str, Any] = {"shuffle": True}
        if isinstance(sampler, WeightedRandomSampler):
            order = {
                "sampler": WeightedRandomSampler(sampler.weights[_rows(usual, positions)].tolist(), len(positions))
            }
        train = _loader(usual, positions, batch_size=size, drop_last=dropping, **order)
        dev: Any = [] if self.dev is None else self.dev
        dev = (
            _loader(dev) if self.trainer.world_size > 1 and _by_position(dev) else dev
        )  # Not just this process's share.
        if (data := getattr(self.trainer, "datamodule", None)) is None:
            return [train, dev]
        # The copy keeps a LightningDataModule's hooks on batches.
        data = copy.copy(data)
        vars(data).update(
            train_dataloader=lambda: train,
            val_dataloader=lambda: dev,
            prepare_data=lambda: None,
            setup=lambda stage: None,
            teardown=lambda stage: None,
        )
        return [data]

    @cached_property
    def _plain_transform(self) -> Any:
        """Where training draws at random, the validation set's transform stands in for its own."""

        def varies(transform: Any) -> bool:
            with isolate_rng():
                batches = _loader(self.train, np.arange(min(self.count or 0, 16)), transform, num_workers=0)
                first, second = (tree_leaves(list(batches)) for _ in range(2))
            return any(
                isinstance(one, torch.Tensor) and not one.equal(other) for one, other in zip(first, second, strict=True)
            )

        if not varies(None):
            return None
        dataset = getattr(self.dev, "dataset", None)
        while hasattr(dataset, "dataset") and not hasattr(dataset, "transform"):
            dataset = dataset.dataset  # type: ignore[union-attr]
        if (transform := getattr(dataset, "transform", None)) is not None and not varies(transform):
            return transform
        note(_AUGMENTED)
        return None


def _by_position(loader: Any) -> bool:
    return (
        isinstance(loader, DataLoader)
        and not isinstance(loader.dataset, IterableDataset)
        and loader.batch_sampler is not None
    )


def _probe(loader: Any, positions: np.ndarray | None, most_batches: float | None = None) -> Probe:
    batches = _loader(loader, positions) if _by_position(loader) else loader
    return Probe(_Remembered(batches, None if most_batches in (None, np.inf) else int(most_batches or 0)))


@dataclass
class _Remembered:
    """Batches that are loaded once if they are small, since loading can cost a small model more than scoring."""

    batches: Any
    most: int | None = None
    kept: list[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        # Copies, since a model or a hook may change its batch in place.
        if self.kept is not None:
            yield from map(copy.deepcopy, self.kept)
            return
        kept, size = [], 0.0
        for batch in islice(self.batches, self.most):
            # Anything but tensors is of unknown size.
            size += sum(getattr(leaf, "nbytes", 0 if isinstance(leaf, str) else np.inf) for leaf in tree_leaves(batch))
            if size <= MOST_REMEMBERED_BYTES:
                kept.append(copy.deepcopy(batch))
            yield batch
        self.kept = kept if size <= MOST_REMEMBERED_BYTES else None


def _rows(loader: Any, positions: np.ndarray | None) -> list[int]:
    rows = np.asarray(AsLoaded.of(loader).positions)
    if positions is not None and positions.max() >= len(rows):
        raise TransferkitError(
            f"train has {len(rows):,} examples, fewer than train the model. Give the same ones, in the same order."
        )
    return (rows if positions is None else rows[positions]).tolist()


def _batch_size(loader: Any) -> int:
    return loader.batch_size or getattr(loader.batch_sampler, "batch_size", 32)


def _loader(usual: Any, positions: np.ndarray | None = None, transform: Any = None, **options: Any) -> DataLoader[Any]:
    dataset = Subset(_independent(usual.dataset, transform), _rows(usual, positions))
    kept = {name: getattr(usual, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
    if options.get("num_workers", usual.num_workers):
        kept["multiprocessing_context"] = usual.multiprocessing_context
    return DataLoader(dataset, **{"batch_size": _batch_size(usual), **kept, **options})


def _independent(dataset: Any, transform: Any) -> Any:
    """A copy that shares the examples, but no source of random numbers."""
    dataset = copy.copy(dataset)
    for name, value in getattr(dataset, "__dict__", {}).items():
        if name == "dataset":
            vars(dataset)[name] = _independent(value, None if hasattr(dataset, "transform") else transform)
        elif name == "transform" and transform is not None:
            vars(dataset)[name] = transform
        elif "transform" in name or isinstance(value, _RANDOM):
            vars(dataset)[name] = copy.deepcopy(value)
    return dataset
