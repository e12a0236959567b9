"""Dividing a network's parameters into layers, in the order in which they run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@dataclass
class Layer:
    """A stem, a residual block or a transformer block, with the activations and norms that follow it."""

    name: str
    parameters: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    """The largest modules that lie wholly in this layer."""
    cost: int = 0
    """Multiply-adds per example."""


def find_layers(network: nn.Module, example: torch.Tensor) -> tuple[list[Layer], torch.Tensor]:
    """Run the network once; return its layers and its output."""
    group_of = _groups(network)
    pieces = dict(_pieces(network, "", group_of))
    layers: dict[Any, Layer] = {}
    opening = current = Layer("")
    seen: set[str] = set()

    def enter(name: str, module: nn.Module, arguments: Any) -> None:
        nonlocal current
        if name in seen:
            return
        seen.add(name)
        group = next((group_of[parameter] for parameter in module.parameters()), None)
        if group in layers:
            current = layers[group]
        elif group is not None:
            # A norm on its own belongs to the layer before it.
            if not any(owner == group and parameter.ndim > 1 for parameter, owner in group_of.items()):
                layers[group] = current
            else:
                current = layers[group] = Layer(name) if opening.name else opening
                current.name = name
        current.modules.append(name)

    def count(module: Any, arguments: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            current.cost += module.weight[0].numel() * output.numel() // len(example)

    hooks = [module.register_forward_pre_hook(partial(enter, name)) for name, module in pieces.items()]
    hooks += [
        each.register_forward_hook(count) for each in network.modules() if isinstance(each, nn.Conv2d | nn.Linear)
    ]
    try:
        output = network(example)
    finally:
        for hook in hooks:
            hook.remove()

    owner_of = {
        parameter: layer
        for layer in (opening, *layers.values())
        for name in layer.modules
        for parameter in pieces[name].parameters()
    }
    for name, parameter in network.named_parameters():
        # What no module accounts for, such as a class token, is used before the first block.
        owner_of.get(parameter, layers.get(group_of[parameter], opening)).parameters.append(name)
    return list({id(layer): layer for layer in (opening, *layers.values())}.values()), output


def _groups(network: nn.Module) -> dict[nn.Parameter, int]:
    """timm's own grouping where it has one, else the blocks of the module tree."""
    (inner,) = network.children()
    groups: list[list[nn.Parameter]]
    if hasattr(inner, "group_matcher"):
        from timm.models import group_parameters

        matcher: Any = inner.group_matcher
        groups = list(group_parameters(inner, matcher(coarse=False), return_values=True).values())
    else:
        groups = list(_blocks(inner, descend=True))
    return {parameter: number for number, group in enumerate(groups) for parameter in group}


def _blocks(module: nn.Module, descend: bool = False) -> Iterator[list[nn.Parameter]]:
    if _matrices(module) > 1 and (descend or isinstance(module, _CONTAINERS) or _holds_stack(module)):
        yield list(module.parameters(recurse=False))
        for child in module.children():
            yield from _blocks(child)
    else:
        yield list(module.parameters())


def _matrices(module: nn.Module) -> int:
    return sum(parameter.ndim > 1 for parameter in module.parameters())


def _holds_stack(module: nn.Module) -> bool:
    """A stage holds a run of like blocks; a block holds only single convolutions and projections."""
    for container in module.modules():
        if isinstance(container, _CONTAINERS):
            kinds = Counter(type(child) for child in container.children() if _matrices(child) > 1)
            if any(count > 1 for count in kinds.values()):
                return True
    return False


def _pieces(module: nn.Module, prefix: str, group_of: dict[nn.Parameter, int]) -> Iterator[tuple[str, nn.Module]]:
    """The largest callable modules whose parameters lie in one group."""
    for name, child in module.named_children():
        callable_ = type(child).forward is not nn.Module.forward
        if prefix and callable_ and len({group_of[parameter] for parameter in child.parameters()}) <= 1:
            yield prefix + name, child
        elif not prefix and next(child.children(), None) is None:
            yield name, child
        else:
            yield from _pieces(child, f"{prefix}{name}.", group_of)
