"""Backbones for inputs of any length, which run window by window and pool over all the real frames.

A window is padded to a length that depends on itself alone, and runs only beside windows of that length. So no network
can let one example change the features of another.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from transferkit.models.backbone import Backbone, Cut, Place
from transferkit.models.devices import Compute

# A CPU is fastest while a group's activations stay in its caches, and a GPU when it is kept full.
FRAMES_AT_ONCE = {"cpu": 2_048, "mps": 8_192, "cuda": 32_768}
# Past this many in one gradient step, activations are computed again in the backward pass and not kept.
MOST_KEPT_FRAMES = 16_384
MOST_WAITING_GROUPS = 16


@dataclass(frozen=True)
class Window:
    values: Any
    """Samples, token numbers, or the tensors that a trunk made of them."""
    share: float
    """How much of it is real, once padded."""
    frames: int
    """About how many the network makes of it."""
    shape: Any
    """Windows with the same one can run together."""


@dataclass(frozen=True)
class Group:
    owners: list[int]
    """Each window's example."""
    windows: list[Window]
    shares: torch.Tensor


def padded(length: int, step: int) -> int:
    """Rounded up to one of few lengths, which wastes an eighth at most beyond the first steps."""
    step *= max(2 ** (length // step).bit_length() // 16, 1)
    return max(-(-length // step), 1) * step


def real_frames(shares: torch.Tensor, frames: int) -> torch.Tensor:
    """A mask with a row per window."""
    return torch.arange(frames, device=shares.device) < (shares * frames - 1e-3).clamp(min=0.5)[:, None]


def in_groups(examples: Iterable[Iterable[Window]], device: torch.device) -> Iterator[Group]:
    """Windows are drawn only as they are needed, so that a long recording is never held whole."""
    waiting: dict[Hashable, list[tuple[int, Window]]] = defaultdict(list)
    most, held = FRAMES_AT_ONCE.get(device.type, FRAMES_AT_ONCE["cpu"]), 0

    def release(shape: Hashable) -> Group:
        nonlocal held
        owners, windows = zip(*waiting.pop(shape), strict=True)
        held -= len(windows) * windows[0].frames
        return Group(list(owners), list(windows), torch.tensor([each.share for each in windows], device=device))

    for owner, windows in enumerate(examples):
        for window in windows:
            waiting[window.shape].append((owner, window))
            held += window.frames
            if (len(waiting[window.shape]) + 1) * window.frames > most or held > MOST_WAITING_GROUPS * most:
                yield release(window.shape)
    yield from map(release, list(waiting))


def pool(groups: Iterable[Group], count: int, work: Callable[[Group], list[torch.Tensor]]) -> list[torch.Tensor]:
    """For each tensor of frames that `work` gives, every example's mean beside its maximum."""

    def reduce(group: Group) -> list[torch.Tensor]:
        reduced = []
        for frames in work(group):
            real = real_frames(group.shares, frames.shape[1])[..., None]
            reduced += [
                torch.cat([frames.where(real, 0).sum(1, dtype=torch.float32), real.sum(1)], 1),
                frames.where(real, -torch.inf).amax(1).float(),
            ]
        return reduced

    totals: list[torch.Tensor] = []
    seen = 0
    for group in groups:
        seen += len(group.windows) * group.windows[0].frames
        sparing = torch.is_grad_enabled() and seen > MOST_KEPT_FRAMES
        reduced = checkpoint(reduce, group, use_reentrant=False) if sparing else reduce(group)
        owners = torch.tensor(group.owners, device=group.shares.device)
        totals = totals or [
            each.new_full((count, each.shape[1]), -torch.inf if at % 2 else 0) for at, each in enumerate(reduced)
        ]
        for at in range(0, len(reduced), 2):
            sums, peaks = reduced[at : at + 2]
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

    def windows(self, examples: Sequence[Any]) -> Iterable[Iterable[Window]]:
        raise NotImplementedError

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
