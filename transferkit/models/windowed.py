"""Backbones for inputs of any length, which run window by window and pool over all the real frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from transferkit.inputs.windows import MOST_WAITING_GROUPS, OfSound, OfText, Window, alike
from transferkit.models.backbone import Backbone, Cut, Place
from transferkit.models.devices import Compute, moved

# A CPU is fastest while a group's activations stay in its caches, and a GPU when it is kept full.
FRAMES_AT_ONCE = {"cpu": 2_048, "mps": 8_192, "cuda": 32_768}
# Past this many in one gradient step, activations are computed again in the backward pass and not kept.
MOST_KEPT_FRAMES = 16_384


@dataclass(frozen=True)
class Group:
    owners: list[int]
    """Each window's example."""
    windows: list[Window]
    shares: torch.Tensor
    stacked: torch.Tensor | None = None
    """In an export, whose runtime has stacked the windows already."""

    def values(self, division: OfSound | OfText) -> torch.Tensor:
        return moved(division.stack(self.windows), self.shares.device) if self.stacked is None else self.stacked


def real_frames(shares: torch.Tensor, frames: int) -> torch.Tensor:
    """A mask with a row per window."""
    return torch.arange(frames, device=shares.device) < (shares * frames - 1e-3).clamp(min=0.5)[:, None]


def in_groups(examples: Iterable[Iterable[Window]], device: torch.device) -> Iterator[Group]:
    for owners, windows in alike(examples, FRAMES_AT_ONCE.get(device.type, FRAMES_AT_ONCE["cpu"])):
        yield Group(owners, windows, moved([each.share for each in windows], device))


def reduced(frames: torch.Tensor, shares: torch.Tensor) -> list[torch.Tensor]:
    """For each window: the sum of its real frames beside their number, and their maximum."""
    real = real_frames(shares, frames.shape[1])[..., None]
    sums = torch.cat([frames.where(real, 0).sum(1, dtype=torch.float32), real.sum(1, dtype=torch.float32)], 1)
    return [sums, frames.where(real, -torch.inf).amax(1).float()]


def pool(groups: Iterable[Group], count: int, work: Callable[[Group], list[torch.Tensor]]) -> list[torch.Tensor]:
    """For each tensor of frames that `work` gives, every example's mean beside its maximum."""

    def reduce(group: Group) -> list[torch.Tensor]:
        return [each for frames in work(group) for each in reduced(frames, group.shares)]

    totals: list[torch.Tensor] = []
    seen = 0
    for group in groups:
        seen += len(group.windows) * group.windows[0].frames
        sparing = torch.is_grad_enabled() and seen > MOST_KEPT_FRAMES
        parts = checkpoint(reduce, group, use_reentrant=False) if sparing else reduce(group)
        owners = moved(group.owners, group.shares.device)
        totals = totals or [
            each.new_full((count, each.shape[1]), -torch.inf if at % 2 else 0) for at, each in enumerate(parts)
        ]
        for at in range(0, len(parts), 2):
            sums, peaks = parts[at : at + 2]
            totals[at] = totals[at].index_add(0, owners, sums)
            totals[at + 1] = totals[at + 1].scatter_reduce(0, owners[:, None].expand_as(peaks), peaks, "amax")
    return [
        torch.cat([sums[:, :-1] / sums[:, -1:], peaks], 1)
        for sums, peaks in zip(totals[::2], totals[1::2], strict=True)
    ]


class WindowedBackbone(Backbone):
    """A pooling is "mean" or "native", joined by + to "max" or to the name of the features from `beside`."""

    poolings: tuple[str, ...]
    beside_name: str
    beside_width: int
    frames_per_example: float

    def examples(self, batch: Any) -> Sequence[Any]:
        """A batch as it comes from a user, checked."""
        raise NotImplementedError

    @property
    def division(self) -> OfSound | OfText:
        raise NotImplementedError

    def windows(self, examples: Sequence[Any]) -> Iterable[Iterable[Window]]:
        return self.division.divide(examples)

    def beside(self, examples: Sequence[Any]) -> torch.Tensor:
        """Features that need no network."""
        raise NotImplementedError

    def channels(self, depth: int) -> int:
        raise NotImplementedError

    def frames_at(self, group: Group, taps: Sequence[tuple[int, bool]]) -> list[torch.Tensor]:
        """At each depth, with or without the network's own ending, a tensor of (windows, frames, channels)."""
        raise NotImplementedError

    def window_cut(self, frozen: int) -> Cut:
        """Its trunk takes a `Group`. Its tail takes those tensors and then the shares, and gives frames."""
        raise NotImplementedError

    def forward(self, batch: Any) -> torch.Tensor:
        return self.features(batch, [self.place])[0]

    def features(self, batch: Any, places: Sequence[Place]) -> list[torch.Tensor]:
        examples = self.examples(batch)
        taps = sorted({(depth, pooling == "native") for depth, pooling in places})
        groups = in_groups(self.windows(examples), self.device)
        pooled = dict(zip(taps, pool(groups, len(examples), lambda group: self.frames_at(group, taps)), strict=True))
        beside = self.beside(examples) if any(self.beside_name in pooling for _, pooling in places) else None
        return [self.joined(pooled[depth, pooling == "native"], pooling, beside) for depth, pooling in places]

    def joined(self, pooled: torch.Tensor, pooling: str, beside: torch.Tensor | None) -> torch.Tensor:
        own = pooled if pooling.endswith("max") else pooled[:, : pooled.shape[1] // 2]
        return torch.cat([own, beside], 1) if beside is not None and self.beside_name in pooling else own

    def places(self) -> list[Place]:
        own = [(self.depth, "native")] if self.pooling == "native" else []
        return own + [(depth, pooling) for depth in range(1, self.depth + 1) for pooling in self.poolings]

    def blocks_at(self, place: Place) -> tuple[int, ...]:
        own = self.channels(place[0]) * (1 + place[1].endswith("max"))
        return (own, self.beside_width) if self.beside_name in place[1] else (own,)

    def cost(self, depth: int | None = None) -> int:
        return round(super().cost(depth) * self.frames_per_example)

    def batch_size(self, compute: Compute) -> int:
        """Enough examples to fill groups of like length."""
        frames = MOST_WAITING_GROUPS * FRAMES_AT_ONCE.get(compute.device.type, FRAMES_AT_ONCE["cpu"])
        return int(np.clip(frames / max(self.frames_per_example, 1), 1, 4_096))

    def cut(self, frozen: int, example: Any = None) -> Cut:
        return _WindowedCut(self, self.window_cut(frozen))


@dataclass(frozen=True)
class _WindowedCut:
    """Each value has a tensor per example, with its windows end to end; the first says where they part."""

    backbone: WindowedBackbone
    inner: Cut

    @property
    def names(self) -> list[str]:
        return ["windows", *self.inner.names, *[self.backbone.beside_name] * self._has_beside]

    @property
    def _has_beside(self) -> bool:
        return self.backbone.beside_name in self.backbone.pooling

    def trunk(self, batch: Any) -> list[Any]:
        examples = self.backbone.examples(batch)
        found: list[list[list[torch.Tensor]]] = [[] for _ in examples]
        for group in in_groups(self.backbone.windows(examples), self.backbone.device):
            tensors = [each.cpu() for each in self.inner.trunk(group)]
            for row, (owner, window) in enumerate(zip(group.owners, group.windows, strict=True)):
                layout = torch.tensor([[window.share, window.frames, *(each.shape[1] for each in tensors)]])
                found[owner].append([layout, *(each[row] for each in tensors)])
        values = zip(*([torch.cat(parts) for parts in zip(*own, strict=True)] for own in found), strict=True)
        return [*map(list, values), *([self.backbone.beside(examples)] if self._has_beside else [])]

    def tail(self, values: list[Any]) -> torch.Tensor:
        backbone = self.backbone
        beside = values[-1].to(backbone.device) if self._has_beside else None

        def windows(layout: torch.Tensor, *tensors: torch.Tensor) -> Iterator[Window]:
            rows = layout.tolist()
            parts = [each.split([round(row[at]) for row in rows]) for at, each in enumerate(tensors, 2)]
            for (share, frames, *lengths), *own in zip(rows, *parts, strict=True):
                yield Window(own, share, round(frames), tuple(lengths))

        def work(group: Group) -> list[torch.Tensor]:
            parts = zip(*(window.values for window in group.windows), strict=True)
            return [self.inner.tail([*(torch.stack(each).to(backbone.device) for each in parts), group.shares])]

        groups = in_groups(map(windows, *values[: len(values) - self._has_beside]), backbone.device)
        return backbone.joined(pool(groups, len(values[0]), work)[0], backbone.pooling, beside)
