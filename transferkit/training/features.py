"""Running frozen layers over examples and their augmented views, once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import xxhash

from transferkit import cache_folder
from transferkit.data.augmentation import Augmentation
from transferkit.data.contents import Contents
from transferkit.models.arithmetic import Prepared
from transferkit.models.backbone import Backbone, Cut, Place
from transferkit.models.devices import Batching, Compute, moved
from transferkit.models.head import Head
from transferkit.models.image import ImageBackbone
from transferkit.progress import track
from transferkit.training import cache, team
from transferkit.training.cache import Rows

# Raise this when decoding, augmenting or pooling changes what an example's features are.
VERSION = 3
# Of the cache, what one pass may fill with handovers that no fit has asked for yet.
SPARE_SHARE = 0.25


@dataclass(frozen=True)
class Views:
    """Pairs of a row and a view of it. View 0 is the example itself, and each other number is one fixed change."""

    rows: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, extra: int = 0) -> "Views":
        """All the plain examples, then all the first views, and so on."""
        return cls(np.tile(rows, extra + 1), np.arange(extra + 1).repeat(len(rows)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: np.ndarray | slice) -> "Views":
        return Views(self.rows[positions], self.numbers[positions])


@dataclass(frozen=True)
class Extractor:
    contents: Contents
    compute: Compute
    seed: int
    augmentation: Augmentation | None = None

    def batch(self, backbone: Backbone, views: Views, loaded: Any = None) -> Any:
        """As the backbone takes it. Pictures are put on the backbone's device."""
        loaded = self.contents.load(views.rows.tolist(), backbone.size) if loaded is None else loaded
        changed = np.flatnonzero(self._changed(views))
        seeds = self._identities(views[changed], self.contents.keys, exactly=False)
        if not isinstance(backbone, ImageBackbone):
            if self.augmentation and len(changed):
                clips = self.augmentation.apply([loaded[at] for at in changed], views.rows[changed], seeds)
                new = dict(zip(changed.tolist(), clips, strict=True))
                loaded = [new.get(at, each) for at, each in enumerate(loaded)]
            return loaded
        batch = moved(loaded, backbone.mean.device)
        if self.contents.prepared:
            return batch
        if self.augmentation and len(changed):
            places, batch = moved(changed, batch.device), batch.float()
            batch = batch.index_copy(0, places, self.augmentation.apply(batch[places], views.rows[changed], seeds))
        return backbone.normalize(batch)

    def features(
        self, backbone: Backbone, places: Sequence[Place], views: Views, cuts: Sequence[int] = ()
    ) -> list[Rows]:
        """The pooled features at each place.

        A pass starts from the deepest handover that is cached, and stores those of `cuts` that there is room for.
        """
        fingerprints, depths = backbone.fingerprints(), [depth for depth, _ in places]
        handovers = {
            cut: self._named(f"{fingerprints[cut]} {each.name}")
            for cut, each in backbone.handovers.items()
            if cut < max(depths) and self.contents.repeatable
        }
        room, kept = cache_folder.limit() * SPARE_SHARE, []
        for cut in (cut for cut in cuts if cut in handovers):
            room -= len(views) * backbone.handovers[cut].elements * self.compute.dtype.itemsize
            kept += [cut] * (room > 0)

        def work(batch: Any, start: int = 0) -> list[torch.Tensor]:
            found = backbone.features_and_handovers(batch, places, kept, start)
            return [*(each.to(self.compute.dtype) for each in found[: len(places)]), *found[len(places) :]]

        def produce(part: Views, keys: np.ndarray) -> Iterator[list[Any]]:
            for cut in (cut for cut in reversed(handovers) if cut <= min([*kept, min(depths) - 1])):
                if stored := cache.whole(handovers[cut], keys):
                    return self._resumed(backbone, stored, partial(work, start=cut))
            return self.run(backbone, part, work)

        names = [self._named(each) for each in backbone.fingerprints_at(places, fingerprints)]
        stored = self._stored(backbone, names, views, produce, [handovers[cut] for cut in kept])
        return stored or [_Recomputed(self, backbone, views, work, position) for position in range(len(places))]

    def logits(self, backbone: Backbone, head: Head, rows: np.ndarray) -> torch.Tensor:
        if not len(rows):
            return torch.empty(0, len(head.bias))
        (features,) = self.features(backbone, [backbone.place], Views.of(rows))
        return logits_at(head, features, np.arange(len(rows)))

    def trunk_outputs(self, backbone: Backbone, frozen: int, cut: Cut, views: Views) -> list[Rows] | None:
        """What crosses the cut, or None if that is too large to keep."""
        fingerprint = backbone.fingerprints()[frozen]
        names = [self._named(f"{fingerprint} {name}") for name in cut.names]
        return self._stored(backbone, names, views, lambda part, _: self.run(backbone, part, cut.trunk))

    def run(self, backbone: Backbone, views: Views, work: Callable[[Any], list[Any]]) -> Iterator[list[Any]]:
        """Apply `work` to batch after batch, in eval mode, with no cache."""
        length = backbone.batch_size(self.compute)
        parts = [views[start : start + length] for start in range(0, len(views), length)]
        batches = self.contents.ahead(lambda part: self.contents.load(part.rows.tolist(), backbone.size), parts)
        size = f" at {backbone.size} px" * (backbone.architecture.sized_by == "size")
        batching, prepared = Batching(length), Prepared()

        def apply(part: Views, loaded: Any, span: slice) -> list[Any]:
            with backbone.evaluating(), self.compute.frozen(prepared):
                return work(self.batch(backbone, part[span], loaded[span]))

        with track(backbone.name + size, len(views)) as advance:
            for part, loaded in zip(parts, batches, strict=True):
                yield from batching.over(len(part), partial(apply, part, loaded))
                advance(len(part))

    def _resumed(self, backbone: Backbone, stored: Rows, work: Callable[[Any], list[Any]]) -> Iterator[list[Any]]:
        batching, prepared = Batching(backbone.batch_size(self.compute)), Prepared()

        def apply(span: slice) -> list[Any]:
            with backbone.evaluating(), self.compute.frozen(prepared):
                return work(moved(stored[torch.tensor(range(len(stored))[span])], backbone.device))

        return batching.over(len(stored), apply)

    def _named(self, name: str) -> str:
        context = f"{VERSION} {self.compute.device.type} {self.compute.precision}"
        return xxhash.xxh3_128_hexdigest(f"{context} {name}".encode())

    def _stored(
        self,
        backbone: Backbone,
        names: list[str],
        views: Views,
        produce: Callable[[Views, np.ndarray], Iterator[list[Any]]],
        spares: Sequence[str] = (),
    ) -> list[Rows] | None:
        """`produce` is given the views that are missing, and their keys."""
        contents = {row: self.contents.content(row, backbone.size) for row in np.unique(views.rows).tolist()}
        joined = bytearray().join(each.to_bytes(16) for each in self._identities(views, contents))
        keys, repeatable = np.frombuffer(joined, np.uint8).reshape(-1, 16), self.contents.repeatable

        def fetch(part: slice, shares: int = 1) -> list[Rows] | None:
            return cache.fetch(
                names,
                keys[part],
                lambda missing: produce(views[part][missing], keys[part][missing]),
                on_disk=repeatable,
                shares=shares,
                spares=spares,
            )

        if team.size() > 1 and repeatable:
            # Each puts its share in the cache, where the others find it. What they cannot, they make themselves.
            share, size = slice(team.rank(), None, team.size()), team.size()
            team.everyones(lambda: fetch(share, size) is None)
        return fetch(slice(None))

    def _changed(self, views: Views) -> np.ndarray:
        # A Dataset that draws at random is its own augmentation, and a user's tensors are used as they come.
        if self.augmentation is None or self.contents.varies or self.contents.prepared:
            return np.zeros(len(views), bool)
        return (views.numbers > 0) & self.augmentation.changes(views.rows)

    def _identities(self, views: Views, contents: Sequence[str] | Mapping[int, str], exactly: bool = True) -> list[int]:
        """A number for each view that depends on its content, not on its name or place; `exactly`, on its changes."""
        found = []
        for row, number, changed in zip(views.rows.tolist(), views.numbers.tolist(), self._changed(views), strict=True):
            name = f"{contents[row]} {number} {self.seed}" if changed else f"{contents[row]} 0 0"
            name += self.augmentation.signature(row) if self.augmentation and changed and exactly else ""
            found.append(xxhash.xxh3_128_intdigest(name.encode()))
        return found


@dataclass(frozen=True)
class _Recomputed:
    """Features too large for the cache, made again whenever they are read."""

    extractor: Extractor
    backbone: Backbone
    views: Views
    work: Callable[[Any], list[Any]]
    position: int

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, positions: torch.Tensor) -> torch.Tensor:
        batches = self.extractor.run(self.backbone, self.views[positions.numpy()], self.work)
        return torch.cat([batch[self.position] for batch in batches])


@torch.no_grad()
def logits_at(head: Head, features: Rows, positions: np.ndarray) -> torch.Tensor:
    parts = torch.from_numpy(positions).split(2_048) if len(positions) else ()
    scored = (head(features[part].to(head.bias.device)).cpu() for part in parts)
    return torch.cat([torch.empty(0, len(head.bias)), *scored])
