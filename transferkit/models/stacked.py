"""Transformers as a stem and a run of like blocks, any stretch of which can run alone."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from transferkit.errors import TransferkitError, first_line
from transferkit.models.architecture import Architecture
from transferkit.models.backbone import Cut, Place, sharing
from transferkit.models.layers import Layer
from transferkit.models.windowed import Group, WindowedBackbone, in_groups

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""What a block takes besides the frames."""


class Holder(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network


class _ReachedError(Exception):
    """Leaves a network's own forward pass once it has given what was wanted."""


class StackedBackbone(WindowedBackbone):
    """A network whose parts do not add up to its own result is kept whole, as one layer."""

    stem_cost = 0
    """Multiply-adds per frame, where the stem's weights do not tell."""

    def __init__(self, network: nn.Module, architecture: Architecture, size: int) -> None:
        super().__init__(architecture, size)
        self.body = Holder(network).eval().requires_grad_(False)
        runs = {name: each for name, each in self.body.named_modules() if isinstance(each, nn.ModuleList)}
        self.stack = max(runs, key=lambda name: _weights(runs[name]), default="")
        self.final = ""
        """The norm after the last block, if there is one."""
        try:
            self._study(next(in_groups(self.windows(self.probe(2)), self.device)))
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise TransferkitError(f"{self.name} cannot be used as an encoder: {first_line(error)}.") from error
        self.pooling = "native"
        self.layers = self._layers()
        self.eval()

    def inputs(self, group: Group) -> torch.Tensor:
        """What the network takes."""
        raise NotImplementedError

    def run(self, network: Any, inputs: torch.Tensor, shares: torch.Tensor) -> Any:
        """The network's own forward pass."""
        return network(inputs)

    def calls(self, hidden: torch.Tensor, shares: torch.Tensor) -> list[Call]:
        raise NotImplementedError

    def in_time(self, hidden: torch.Tensor, native: bool) -> torch.Tensor:
        return hidden

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.body.get_submodule(self.stack).children()) if self.stack else []

    def channels(self, depth: int) -> int:
        return self._channels

    def frames_at(self, group: Group, taps: Sequence[tuple[int, bool]]) -> list[torch.Tensor]:
        hidden = self.stem(group)
        found = [hidden, *self.steps(hidden, group.shares, 1, max(taps)[0])]
        return [self.ending(found[depth - 1], native) for depth, native in taps]

    def stem(self, group: Group) -> torch.Tensor:
        if not self.stack:
            return _frames(self.run(self.body.network, self.inputs(group), group.shares))
        return self.record(self.inputs(group), group.shares, 1)[0]

    def steps(self, hidden: torch.Tensor, shares: torch.Tensor, done: int, depth: int) -> Iterator[torch.Tensor]:
        """The frames after each layer past the first `done`."""
        calls = self.calls(hidden, shares) if depth > done else []
        for block, (arguments, options) in zip(self.blocks[done - 1 : depth - 1], calls[done - 1 :], strict=False):
            yield (hidden := _frames(block(hidden, *arguments, **options)))

    def ending(self, hidden: torch.Tensor, native: bool) -> torch.Tensor:
        return self.in_time(self.body.get_submodule(self.final)(hidden) if native and self.final else hidden, native)

    def record(self, inputs: torch.Tensor, shares: torch.Tensor, count: int) -> tuple[torch.Tensor, list[Call]]:
        """What the network gives its first `count` blocks, with none of them run."""
        seen: list[tuple[torch.Tensor, Call]] = []

        def note(*arguments: Any, **options: Any) -> Any:
            hidden = arguments[0] if arguments else options.pop("hidden_states")
            seen.append((hidden, (arguments[1:], options)))
            if len(seen) == count:
                raise _ReachedError
            return (hidden, *[None] * (self._results - 1)) if self._results else hidden

        stand_ins = [copy.copy(block) for block in self.blocks]
        for block in stand_ins:
            block.forward = note
        try:
            self.run(_replacing(self.body, self.stack, nn.ModuleList(stand_ins)).network, inputs, shares)
        except _ReachedError:
            return seen[0][0], [call for _, call in seen]
        raise RuntimeError("it does not run each of its blocks")

    def ending_at(self, place: Place) -> "StackedBackbone":
        # The stem ends where the first block is called, so that block stays even if it never runs.
        kept = nn.ModuleList(self.blocks[: max(place[0] - 1, 1)])
        short = sharing(self, body=_replacing(self.body, self.stack, kept.eval()) if self.stack else self.body)
        short.pooling = place[1]
        short.layers = short._layers()[: place[0]]
        return short

    def window_cut(self, frozen: int) -> Cut:
        return _StackCut(self, frozen)

    def _study(self, group: Group) -> None:
        """Run the network's own pass, to learn its order of work and to check the pieces against it."""
        inputs, order = self.inputs(group), []
        hooks = [
            module.register_forward_hook(partial(lambda name, _, __, output: order.append((name, output)), name))
            for name, module in self.body.named_modules()
        ]
        try:
            expected = _frames(self.run(self.body.network, inputs, group.shares))
        finally:
            for hook in hooks:
                hook.remove()
        self._channels, names = expected.shape[-1], [name for name, _ in order]
        try:
            last = names.index(f"{self.stack}.{len(self.blocks) - 1}")
            self._results = len(order[last][1]) if isinstance(order[last][1], tuple) else 0
            self.final = next((name for name in names[last + 1 :] if "norm" in _kind(self.body, name)), "")
            *_, hidden = self.steps(self.stem(group), group.shares, 1, len(self.blocks) + 1)
            found = self.body.get_submodule(self.final)(hidden) if self.final else hidden
            same = torch.allclose(found, expected, rtol=1e-3, atol=1e-4)
        except (RuntimeError, TypeError, ValueError, IndexError, KeyError, AttributeError):
            same = False
        if not same:
            self.stack = self.final = ""

    def _layers(self) -> list[Layer]:
        def layer(name: str, modules: list[str], wanted: Callable[[str], bool]) -> Layer:
            own = {key: each for key, each in self.body.named_parameters() if wanted(key)}
            tables = {each.weight for each in self.body.modules() if isinstance(each, nn.Embedding)}
            cost = sum(each.numel() for each in own.values() if each.ndim > 1 and each not in tables)
            return Layer(name, list(own), modules, cost)

        names = [f"{self.stack}.{number}" for number in range(len(self.blocks))]
        later = tuple(f"{name}." for name in (self.stack, self.final) if name)
        layers = [layer("network", [], lambda key: not key.startswith(later) and "embed_positions" not in key)]
        layers[0] = replace(layers[0], cost=self.stem_cost or layers[0].cost)
        for name in names:
            own = [name, *([self.final] if self.final and name == names[-1] and self.pooling == "native" else [])]
            layers.append(layer(name, own, partial(_is_within, tuple(f"{each}." for each in own))))
        return layers


@dataclass(frozen=True)
class _StackCut:
    backbone: StackedBackbone
    frozen: int

    @property
    def names(self) -> list[str]:
        return ["frames"]

    def trunk(self, group: Group) -> list[torch.Tensor]:
        hidden = self.backbone.stem(group)
        *_, hidden = hidden, *self.backbone.steps(hidden, group.shares, 1, self.frozen)
        mixed = torch.is_autocast_enabled(hidden.device.type)
        return [hidden.to(torch.get_autocast_dtype(hidden.device.type)) if mixed else hidden]

    def tail(self, values: list[torch.Tensor]) -> torch.Tensor:
        (hidden, shares), backbone = values, self.backbone
        *_, hidden = backbone.steps(hidden.to(next(backbone.parameters()).dtype), shares, self.frozen, backbone.depth)
        return backbone.ending(hidden, backbone.pooling == "native")


def _frames(output: Any) -> torch.Tensor:
    return output if isinstance(output, torch.Tensor) else output[0]


def _weights(module: nn.Module) -> int:
    """Those of its matrices, since a stem's convolutions may be a run of blocks too."""
    return sum(each.numel() for each in module.parameters() if each.ndim == 2)


def _kind(body: nn.Module, name: str) -> str:
    return type(body.get_submodule(name)).__name__.lower()


def _is_within(prefixes: tuple[str, ...], name: str) -> bool:
    return name.startswith(prefixes)


def _replacing(module: nn.Module, path: str, new: nn.Module) -> Any:
    name, _, rest = path.partition(".")
    return sharing(module, **{name: _replacing(module.get_submodule(name), rest, new) if rest else new})
