"""Backbones for pictures: any network, traced so that it can be cut between its layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx, nn

from transferkit.errors import TransferkitError, first_line
from transferkit.models.architecture import Architecture
from transferkit.models.backbone import Backbone, Cut, Handover, Place, sharing
from transferkit.models.cutting import TracedCut, value_name
from transferkit.models.devices import Compute
from transferkit.models.layers import Layer, find_layers
from transferkit.models.pooling import GRID_SIDES, Tap
from transferkit.models.tracing import run_steps, trace


class ImageBackbone(Backbone):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: nn.Module, architecture: Architecture, size: int) -> None:
        super().__init__(architecture, size)
        device = next(network.parameters(), torch.empty(0)).device
        for name, values in (("mean", architecture.mean), ("std", architecture.std)):
            self.register_buffer(name, torch.tensor(values, device=device).view(-1, 1, 1), persistent=False)
        self.body = network.eval().requires_grad_(False)
        try:
            self.layers, output = find_layers(network, self.probe(1))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise TransferkitError(
                f"{self.name} cannot take pictures of {size} x {size} pixels: {first_line(error)}. Set another size."
            ) from error
        self.pooling = "native"
        self.native_width: int = output.shape[1]
        self.taps: dict[int, Tap] = {}
        self.starts: list[int] = []
        """The step of the forward pass at which each layer begins."""
        try:
            self._record(output)
        except Exception as error:  # Tracing runs the network's own code on stand-ins, which can fail in any way.
            self.obstacle = first_line(error)
        self.eval()

    def blocks_at(self, place: Place) -> tuple[int, ...]:
        return (self.native_width if place[1] == "native" else self.taps[place[0]].width(place[1]),)

    def batch_size(self, compute: Compute) -> int:
        return compute.batch_size(self.size)

    def cut(self, frozen: int, example: Any = None) -> Cut:
        return TracedCut(self, frozen, example)

    def places(self) -> list[Place]:
        own = [(self.depth, "native")] if self.pooling == "native" else []
        return own + [(depth, pooling) for depth in self.taps for pooling in GRID_SIDES]

    def normalize(self, pixels: torch.Tensor) -> torch.Tensor:
        """From RGB values of 0 to 255, channels first, to what the network was trained on."""
        pixels = pixels.float()
        if len(self.mean) == 1:
            pixels = pixels.mean(1, keepdim=True)
        return (pixels / 255 - self.mean) / self.std

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.pool(self.body(self.arrange(images)))

    def arrange(self, images: torch.Tensor) -> torch.Tensor:
        """A copy in the fastest memory layout, which the network may change in place."""
        if not isinstance(images, torch.Tensor):
            raise TransferkitError(f"{self.name} takes a tensor of pictures, not a {type(images).__name__}.")
        if images.ndim != 4 or images.shape[1] not in (1, len(self.mean) if images.is_floating_point() else 3):
            raise TransferkitError(
                f"{self.name} takes batches of shape (examples, {len(self.mean)}, height, width), "
                f"not {tuple(images.shape)}."
            )
        if not images.is_floating_point():
            if images.shape[2:] != (self.size, self.size):
                resized = nn.functional.interpolate(images.float(), self.size, mode="bicubic", antialias=True)
                images = resized.clamp(0, 255)
            images = self.normalize(images)
        images = images.expand(-1, len(self.mean), -1, -1)
        return images.to(self.mean.dtype, memory_format=self.architecture.layout, copy=True)

    def pool(self, value: torch.Tensor) -> torch.Tensor:
        return value.float() if self.pooling == "native" else self.taps[self.depth].pool(value, self.pooling)

    def features(self, images: torch.Tensor, places: Sequence[Place]) -> list[torch.Tensor]:
        return self.features_and_handovers(images, places, ())

    def features_and_handovers(
        self, images: torch.Tensor, places: Sequence[Place], cuts: Sequence[int], start: int = 0
    ) -> list[torch.Tensor]:
        if not isinstance(self.body, fx.GraphModule):
            return [self(images)]
        nodes, first = list(self.body.graph.nodes), self.handovers[start].position if start else 0
        if not start:
            images = self.arrange(images)
        elif self.handovers[start].channels_last:
            images = images.contiguous(memory_format=torch.channels_last)
        positions = [len(nodes) - 1 if name == "native" else self.taps[depth].position for depth, name in places]
        found, handed = {}, {self.handovers[cut].position: images for cut in cuts}
        handed |= {first: images.clone()} if first in handed else {}
        steps = run_steps(self.body, nodes[first + 1 : max(positions) + 1], {nodes[first]: images})
        for position, value in enumerate(steps, first + 1):
            if position in handed:
                handed[position] = value.clone()  # The next step may change it in place.
            for (depth, pooling), wanted in zip(places, positions, strict=True):
                if wanted == position:
                    found[depth, pooling] = value if pooling == "native" else self.taps[depth].pool(value, pooling)
        return [*(found[place] for place in places), *handed.values()]

    def ending_at(self, place: Place) -> "ImageBackbone":
        depth, pooling = place
        assert isinstance(self.body, fx.GraphModule)
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in list(self.body.graph.nodes)[: self.taps[depth].position + 1]:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(copies[node])
        short = sharing(self, body=fx.GraphModule(self.body, graph).eval())
        short.pooling, short.starts = pooling, self.starts[:depth]
        short.taps = {at: tap for at, tap in self.taps.items() if at <= depth}
        short.layers = _within(short.body, self.layers[:depth])
        return short

    def probe(self, count: int) -> torch.Tensor:
        shape = (count, len(self.mean), self.size, self.size)
        values = (torch.arange(torch.Size(shape).numel()) ** 2 % 251).view(shape) / 125 - 1
        return self.arrange(values.to(self.mean.device))

    def _record(self, expected: torch.Tensor) -> None:
        leaves = {name for layer in self.layers for name in layer.modules}
        graph, values = trace(self.body, leaves, self.probe(2))
        body = fx.GraphModule(self.body, graph).eval()
        # Another batch size than the trace's shows whether one was baked in.
        if not torch.allclose(body(self.probe(1)), expected, rtol=1e-4, atol=1e-6):
            raise RuntimeError("its traced form gives other results")
        layers = _within(body, self.layers)
        nodes = list(graph.nodes)
        uses = _layers_used(body, layers)
        starts = [next(at for at, layer in enumerate(uses) if layer >= number) for number in range(1, len(layers) + 1)]
        for depth, (start, end) in enumerate(zip(starts, [*starts[1:], len(nodes) - 1], strict=True), 1):
            if tap := _find_tap(body, nodes, values, range(start, end), uses):
                self.taps[depth] = tap
        for frozen, start in enumerate(starts):
            value, last = values[nodes[start - 1]], [nodes[start - 1]]
            needed = {source for node in nodes[start:] for source in node.all_input_nodes}.intersection(nodes[:start])
            if frozen and [*needed] == last and isinstance(value, torch.Tensor) and value.shape[:1] == (2,):
                arranged = value.is_contiguous(memory_format=torch.channels_last)
                self.handovers[frozen] = Handover(start - 1, value_name(last, 0), value[0].numel(), arranged)
        self.body, self.layers, self.starts = body, layers, starts


def _within(body: nn.Module, layers: Sequence[Layer]) -> list[Layer]:
    """The layers without the parts that the graph never reaches, such as auxiliary heads."""
    parameters, modules = dict(body.named_parameters()), dict(body.named_modules())
    return [
        replace(
            layer,
            parameters=[name for name in layer.parameters if name in parameters],
            modules=[name for name in layer.modules if name in modules],
        )
        for layer in layers
    ]


def _layers_used(body: fx.GraphModule, layers: Sequence[Layer]) -> list[int]:
    """For each step that depends on the input, the last layer whose weights it uses; else 0."""
    number_of = {name: number for number, layer in enumerate(layers, 1) for name in (*layer.parameters, *layer.modules)}
    constants: dict[fx.Node, int] = {}
    uses = []
    for node in body.graph.nodes:
        has_weights = node.op == "get_attr" or (node.op == "call_module" and _weights(body, node))
        own = number_of.get(node.target, 0) if has_weights else 0
        number = max([own, *(constants.get(source, 0) for source in node.all_input_nodes)])
        if node.op != "placeholder" and all(source in constants for source in node.all_input_nodes):
            constants[node], number = number, 0
        uses.append(number)
    return uses


def _weights(body: fx.GraphModule, node: fx.Node) -> list[nn.Parameter]:
    return list(body.get_submodule(str(node.target)).parameters()) if node.op == "call_module" else []


def _find_tap(
    body: fx.GraphModule, nodes: list[fx.Node], values: dict[fx.Node, Any], steps: range, uses: list[int]
) -> Tap | None:
    """The layer's last feature map, before any pooling of the network's own."""
    heavy = [at for at in steps if uses[at] and any(weight.ndim > 1 for weight in _weights(body, nodes[at]))]
    taps = [
        Tap.of(at, value.shape)
        for at in range(max(heavy, default=steps.start), steps.stop)
        if isinstance(value := values[nodes[at]], torch.Tensor)
        and value.is_floating_point()
        and 2 <= value.ndim <= 4
        and len(value) == 2
    ]
    return next((tap for tap in reversed(taps) if tap.side > 1), taps[-1] if taps else None)
