"""A pre-trained network as an ordered list of layers, with its own preprocessing."""

import copy
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

import torch
import xxhash
from torch import fx, nn

from transferkit.errors import TransferkitError, first_line
from transferkit.models.architecture import Architecture
from transferkit.models.layers import Layer, find_layers
from transferkit.models.pooling import GRID_SIDES, Tap
from transferkit.models.tracing import run_steps, trace

Place = tuple[int, str]
"""Where a head sits: a depth and a pooling."""


class Backbone(nn.Module):
    """Maps a batch of normalised images to one feature vector each. Make one with `tk.backbone`."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: nn.Module, architecture: Architecture, size: int) -> None:
        super().__init__()
        self.architecture, self.size = architecture, size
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
        self.tuned_on: frozenset[str] = frozenset()
        """Digests of the pictures that its layers have been tuned on, which can never again count as held out."""
        self.native_width: int = output.shape[1]
        self.taps: dict[int, Tap] = {}
        self.starts: list[int] = []
        """The step of the forward pass at which each layer begins."""
        self.obstacle: str | None = None
        """Why the network cannot be cut between layers, if it cannot."""
        try:
            self._record(output)
        except Exception as error:  # Tracing runs the network's own code on stand-ins, which can fail in any way.
            self.obstacle = first_line(error)
        self.eval()

    @property
    def name(self) -> str:
        return self.architecture.name

    @property
    def depth(self) -> int:
        return len(self.layers)

    @property
    def place(self) -> Place:
        return self.depth, self.pooling

    @property
    def width(self) -> int:
        return self.width_at(self.place)

    def width_at(self, place: Place) -> int:
        return self.native_width if place[1] == "native" else self.taps[place[0]].width(place[1])

    def cost(self, depth: int | None = None) -> int:
        """Multiply-adds per example through the first `depth` layers."""
        return sum(layer.cost for layer in self.layers[:depth])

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
        """The features at several places, from one pass that stops at the deepest."""
        if not isinstance(self.body, fx.GraphModule):
            return [self(images)]
        first, *nodes = self.body.graph.nodes
        positions = [len(nodes) if pooling == "native" else self.taps[depth].position for depth, pooling in places]
        found = {}
        for position, value in enumerate(
            run_steps(self.body, nodes[: max(positions)], {first: self.arrange(images)}), 1
        ):
            for (depth, pooling), wanted in zip(places, positions, strict=True):
                if wanted == position:
                    found[depth, pooling] = value if pooling == "native" else self.taps[depth].pool(value, pooling)
        return [found[place] for place in places]

    def truncated(self, depth: int | str | None = None, pooling: str | None = None) -> "Backbone":
        """The first `depth` layers, pooled as asked. The result shares this backbone's weights."""
        depth = self.check_depth(depth)
        pooling = pooling or (self.pooling if depth == self.depth else "mean")
        if (depth, pooling) == (self.depth, self.pooling):
            return self
        self.check_place((depth, pooling))
        assert isinstance(self.body, fx.GraphModule)
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in list(self.body.graph.nodes)[: self.taps[depth].position + 1]:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(copies[node])
        short = copy.copy(self)
        short._modules = {"body": fx.GraphModule(self.body, graph).eval()}
        short._buffers = dict(self._buffers)
        short.pooling, short.starts = pooling, self.starts[:depth]
        short.taps = {at: tap for at, tap in self.taps.items() if at <= depth}
        short.layers = _within(short.body, self.layers[:depth])
        return short

    def check_depth(self, depth: int | str | None) -> int:
        if depth in (None, "all"):
            return self.depth
        if not isinstance(depth, int) or not 1 <= depth <= self.depth:
            raise TransferkitError(
                f"depth={depth!r}, but {self.name} has {self.depth} layers below its head. "
                f'Use 1 to {self.depth} or "all".'
            )
        return depth

    def check_place(self, place: Place) -> None:
        if place in self.places():
            return
        if self.obstacle:
            raise TransferkitError(f'{self.name} cannot be cut: {self.obstacle}. Use depth="all", pooling="native".')
        options = ", ".join(pooling for depth, pooling in self.places() if depth == place[0])
        raise TransferkitError(
            f"pooling={place[1]!r} is not available after layer {place[0]} of {self.name}. "
            f"Use {options or 'another depth'}."
        )

    def check_tune_last(self, tune_last: int | str, depth: int | None = None) -> int:
        """How many layers train, the head included, if the first `depth` are kept."""
        layers = (depth or self.depth) + 1
        if tune_last == "all":
            return layers
        if not isinstance(tune_last, Integral) or not 1 <= int(tune_last) <= layers:
            shortened = "" if depth in (None, self.depth) else f" at depth={depth}"
            raise TransferkitError(
                f"tune_last={tune_last!r}, but {self.name}{shortened} has {layers} layers with its head. "
                f'Use 1 to {layers}, "all" or, in tk.fit, "auto".'
            )
        return int(tune_last)

    def parameters_of(self, layer: Layer) -> list[nn.Parameter]:
        return [self.body.get_parameter(name) for name in layer.parameters]

    def set_training_from(self, frozen: int, mode: bool = True) -> None:
        """Put the layers after the first `frozen` in `mode`, and those before in eval mode, statistics included."""
        self.train(mode)
        if frozen:
            self.body.eval()
        for layer in self.layers[frozen:]:
            for name in layer.modules:
                self.body.get_submodule(name).train(mode)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode without gradients, then each module's own mode again."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            # Tensors made in inference mode could not feed a layer that trains.
            with torch.inference_mode(False), torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def fingerprints(self) -> list[str]:
        """For each depth from 0, a digest of all that decides the output there."""
        digest = xxhash.xxh3_128(json.dumps([asdict(self.architecture), self.size, torch.__version__]).encode())
        digests = [digest.hexdigest()]
        for layer in self.layers:
            buffers = [buffer for name in layer.modules for buffer in self.body.get_submodule(name).buffers()]
            update_digest(digest, [*self.parameters_of(layer), *buffers])
            digests.append(digest.hexdigest())
        return digests

    def digest(self) -> str:
        """Of the weights alone, so that it outlasts a library's upgrade."""
        digest = xxhash.xxh3_128()
        update_digest(digest, (tensor for _, tensor in sorted(self.body.state_dict().items())))
        return digest.hexdigest()

    def probe(self, count: int) -> torch.Tensor:
        """Fixed inputs for checks, the same in every version of torch and drawn from no random generator."""
        shape = (count, len(self.mean), self.size, self.size)
        values = (torch.arange(torch.Size(shape).numel()) ** 2 % 251).view(shape) / 125 - 1
        return self.arrange(values.to(self.mean.device))

    def describe(self) -> dict[str, Any]:
        """Plain data from which `rebuild` makes this backbone again, given its weights."""
        architecture = json.loads(json.dumps(asdict(self.architecture)))
        return {"architecture": architecture, "size": self.size, "depth": self.depth, "pooling": self.pooling}

    def __repr__(self) -> str:
        return (
            f"Backbone({self.name}, size={self.size}, depth={self.depth}, pooling={self.pooling!r}, width={self.width})"
        )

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
        self.body, self.layers, self.starts = body, layers, starts


def update_digest(digest: xxhash.xxh3_128, tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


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
