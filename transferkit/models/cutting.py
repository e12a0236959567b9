"""Cutting a traced network into a frozen trunk, whose output can be cached, and a tail that trains."""

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from transferkit.errors import first_line
from transferkit.models.backbone import UncuttableError
from transferkit.models.tracing import run_steps

if TYPE_CHECKING:
    from transferkit.models.image import ImageBackbone


@dataclass(frozen=True)
class _Slot:
    """One of the values that cross the cut: a tensor with a row per example, the batch size, or a constant."""

    kind: str
    constant: Any = None


class TracedCut:
    def __init__(self, backbone: "ImageBackbone", frozen: int, example: torch.Tensor | None = None) -> None:
        self.backbone = backbone
        if not isinstance(backbone.body, fx.GraphModule):
            raise UncuttableError(backbone.obstacle)
        self.body = backbone.body
        nodes, start = list(self.body.graph.nodes), backbone.starts[frozen]
        self.input, self.before, after = nodes[0], nodes[1:start], nodes[start:]
        varying = {self.input}
        for node in self.before:
            if varying.intersection(node.all_input_nodes):
                varying.add(node)
        needed = {source for node in after for source in node.all_input_nodes}
        self.crossing = [node for node in nodes[:start] if node in needed and node in varying]
        # Steps that ignore the input, such as fetching a weight, are run again by the tail.
        for node in reversed(self.before):
            if node in needed and node not in varying:
                needed.update(node.all_input_nodes)
        self.after = [node for node in self.before if node in needed and node not in varying] + after
        with backbone.evaluating():
            self._learn_slots(backbone.probe(1) if example is None else example[:1])

    @property
    def names(self) -> list[str]:
        """Which tensors cross depends on the layers after the cut too."""
        return [value_name(self.crossing, at) for at, slot in enumerate(self.slots) if slot.kind == "rows"]

    def trunk(self, images: torch.Tensor) -> list[torch.Tensor]:
        leaves, _ = self._run_trunk(images)
        return [leaf for leaf, slot in zip(leaves, self.slots, strict=True) if slot.kind == "rows"]

    def tail(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        if not torch.is_autocast_enabled(tensors[0].device.type):
            tensors = [each.to(self.backbone.mean.dtype) if each.is_floating_point() else each for each in tensors]
        remaining = iter(tensors)

        def fill(slot: _Slot) -> Any:
            if slot.kind == "constant":
                return slot.constant.to(tensors[0].device) if torch.is_tensor(slot.constant) else slot.constant
            return len(tensors[0]) if slot.kind == "count" else next(remaining)

        crossing = pytree.tree_unflatten([fill(slot) for slot in self.slots], self.structure)
        values = dict(zip(self.crossing, crossing, strict=True))
        return self.backbone.pool(deque(run_steps(self.body, self.after, values), maxlen=1)[0])

    def _run_trunk(self, images: torch.Tensor) -> tuple[list[Any], Any]:
        values = {self.input: self.backbone.arrange(images)}
        deque(run_steps(self.body, self.before, values), maxlen=0)
        crossing = [
            tuple(values[node]) if isinstance(values[node], torch.Size) else values[node] for node in self.crossing
        ]
        return pytree.tree_flatten(crossing)

    def _learn_slots(self, example: torch.Tensor) -> None:
        """Two batches that differ in size and content show what each crossing value is."""
        batch = torch.cat([example.flip(2), example.flip(3), example.flip(2, 3)])
        try:
            (first, _), (second, self.structure) = self._run_trunk(example), self._run_trunk(batch)
            self.slots = [_classify(one, three) for one, three in zip(first, second, strict=True)]
            reordered = [leaf.flip(0) for leaf, slot in zip(second, self.slots, strict=True) if slot.kind == "rows"]
            same = torch.allclose(self.tail(reordered).flip(0), self.backbone(batch), rtol=1e-2, atol=1e-3)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise UncuttableError(first_line(error)) from error
        if not same:
            raise UncuttableError("its two parts give other results than the whole")


def value_name(crossing: list[fx.Node], position: int) -> str:
    return f"{crossing} {position}"


def _classify(one: Any, three: Any) -> _Slot:
    if isinstance(one, torch.Tensor):
        if one.shape[:1] == (1,) and three.shape == (3, *one.shape[1:]):
            return _Slot("rows")
        if torch.equal(one, three):
            return _Slot("constant", one)
    elif one == three:
        return _Slot("constant", one)
    elif (one, three) == (1, 3):
        return _Slot("count")
    raise UncuttableError("a value that crosses the cut does not have one row per example")
