"""Recording a network's forward pass as a list of steps, so that any stretch of it can run alone."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch import fx, nn


def trace(network: nn.Module, leaves: Collection[str], example: torch.Tensor) -> tuple[fx.Graph, dict[fx.Node, Any]]:
    """The graph, in which each of `leaves` is one step, and the value of each step on the example."""
    tracer = _Tracer(network, leaves, example)
    return tracer.trace(network), tracer.values


def run_steps(body: fx.GraphModule, nodes: Iterable[fx.Node], values: dict[fx.Node, Any]) -> Iterator[Any]:
    """Run the nodes, yielding each result. `values` is left holding what later steps still need."""
    interpreter = _Interpreter(body)
    interpreter.env = values
    for node in nodes:
        values[node] = interpreter.run_node(node)
        yield values[node]
        for finished in interpreter.user_to_last_uses.get(node, ()):
            values.pop(finished, None)


class _Interpreter(fx.Interpreter):
    def call_module(self, target: Any, arguments: Any, options: Any) -> Any:
        # fx freezes list arguments, and some blocks (HRNet's) write to the list that they are given.
        thawed = tuple(list(each) if isinstance(each, list) else each for each in arguments)
        return super().call_module(target, thawed, options)


class _Tracer(fx.Tracer):
    """Runs each step as it records it, so that code which branches on shapes and types can be followed."""

    def __init__(self, network: nn.Module, leaves: Collection[str], example: torch.Tensor) -> None:
        super().__init__()
        self.leaves, self.example = leaves, example
        self.values: dict[fx.Node, Any] = {}
        self.interpreter = _Interpreter(network, garbage_collect_values=False, graph=fx.Graph())
        self.interpreter.env = self.values
        self.running = False

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return name in self.leaves

    def create_node(self, *arguments: Any, **options: Any) -> fx.Node:
        node = super().create_node(*arguments, **options)
        self.running = True
        try:
            self.values[node] = self.example.clone() if node.op == "placeholder" else self.interpreter.run_node(node)
        finally:
            self.running = False
        return node

    def call_module(self, module: nn.Module, forward: Any, arguments: Any, options: Any) -> Any:
        if self.running:
            return forward(*arguments, **options)
        return super().call_module(module, forward, arguments, options)

    def getattr(self, name: str, value: Any, proxies: Any) -> Any:
        return value if self.running else super().getattr(name, value, proxies)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Value(node, self)

    def to_bool(self, value: Any) -> bool:
        return bool(value.known())

    def iter(self, value: Any) -> Iterator[Any]:
        return (value[position] for position in range(len(value)))


class _Value(fx.Proxy):
    tracer: _Tracer

    def known(self) -> Any:
        node = self.node
        if isinstance(self.tracer.values[node], torch.Tensor):
            raise fx.proxy.TraceError("its forward pass branches on the values in a tensor")
        return self.tracer.values[node]

    def __getattr__(self, name: str) -> Any:
        node = self.node
        if not hasattr(self.tracer.values[node], name):
            raise AttributeError(name)
        return _Attribute(self, name)

    def __len__(self) -> int:
        return len(self.known())

    def __int__(self) -> int:
        return int(self.known())

    def __float__(self) -> float:
        return float(self.known())

    __index__ = __int__


class _Attribute(fx.proxy.Attribute, _Value):
    pass
