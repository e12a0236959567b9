"""A pre-trained network as an ordered list of layers, with its own preprocessing."""

import copy
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import torch
import xxhash
from torch import nn

from transferkit.errors import TransferkitError
from transferkit.models.architecture import Architecture
from transferkit.models.devices import Compute
from transferkit.models.layers import Layer

Place = tuple[int, str]
"""Where a head sits: a depth and a pooling."""


class UncuttableError(Exception):
    """Why the trunk's output cannot be cached."""


@dataclass(frozen=True)
class Handover:
    """A cut that just one tensor crosses, so that a pass to the features can give that as well, or start from it."""

    position: int
    name: str
    """As `Cut.names` has it."""
    elements: int
    channels_last: bool


class Cut(Protocol):
    """`tail(trunk(batch))` equals `backbone(batch)`. Each value between them has one tensor per example."""

    @property
    def names(self) -> list[str]:
        """One for each value that the trunk gives."""

    def trunk(self, batch: Any, /) -> list[Any]: ...

    def tail(self, values: list[Any], /) -> torch.Tensor: ...


class Backbone(nn.Module):
    """Maps a batch of normalised images, of clips or of texts to one feature vector each. See `tk.backbone`."""

    body: nn.Module
    layers: list[Layer]
    pooling: str

    def __init__(self, architecture: Architecture, size: int) -> None:
        super().__init__()
        self.architecture, self.size = architecture, size
        self.tuned_on: frozenset[str] = frozenset()
        """Digests of the examples that its layers have been tuned on, which can never again count as held out."""
        self.obstacle: str | None = None
        """Why the network cannot be cut between layers, if it cannot."""
        self.handovers: dict[int, Handover] = {}
        """By the number of layers before it."""

    def places(self) -> list[Place]:
        raise NotImplementedError

    def blocks_at(self, place: Place) -> tuple[int, ...]:
        """The widths of the parts of the features that have scales of their own."""
        raise NotImplementedError

    def features(self, batch: Any, places: Sequence[Place]) -> list[torch.Tensor]:
        """The features at several places, from one pass that stops at the deepest."""
        raise NotImplementedError

    def features_and_handovers(
        self, batch: Any, places: Sequence[Place], cuts: Sequence[int], start: int = 0
    ) -> list[torch.Tensor]:
        """`features`, then what crosses each of these `handovers`. With `start`, the batch is what crosses that one."""
        return self.features(batch, places)

    def cut(self, frozen: int, example: Any = None) -> Cut:
        """After `frozen` layers, of which some must remain."""
        raise NotImplementedError

    def probe(self, count: int) -> Any:
        """Fixed inputs for checks, the same in every version of torch and drawn from no random generator."""
        raise NotImplementedError

    def batch_size(self, compute: Compute) -> int:
        """For passes with no gradients."""
        raise NotImplementedError

    def expect(self, extents: np.ndarray) -> None:
        """Learn how long examples are, where that decides their cost."""

    def truncated(self, depth: int | str | None = None, pooling: str | None = None) -> "Backbone":
        """The first `depth` layers, pooled as asked. The result shares this backbone's weights."""
        depth = self.check_depth(depth)
        pooling = pooling or (self.pooling if depth == self.depth else "mean")
        if (depth, pooling) == self.place:
            return self
        self.check_place((depth, pooling))
        return self.ending_at((depth, pooling))

    def ending_at(self, place: Place) -> "Backbone":
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    @property
    def settings(self) -> dict[str, Any]:
        """As a recipe gives them."""
        sized = {self.architecture.sized_by: self.size} if self.architecture.sized_by else {}
        return {**sized, "depth": self.depth, "pooling": self.pooling}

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
        return sum(self.blocks_at(place))

    def cost(self, depth: int | None = None) -> int:
        """Multiply-adds per example through the first `depth` layers."""
        return sum(layer.cost for layer in self.layers[:depth])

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

    def fingerprints_at(self, places: Sequence[Place], whole: Sequence[str] = ()) -> list[str]:
        """For each, a digest of all that decides its features, by which a backbone cut there finds them again.

        `whole` is `fingerprints()`, which reads every weight, if the caller has it already.
        """
        whole = whole or self.fingerprints()
        # The last layer holds the network's own ending, which any other pooling leaves out.
        other = next((place for place in places if place[0] == self.depth and place != self.place), None)
        short = self.truncated(*other).fingerprints() if other and self.pooling == "native" else whole
        return [f"{(whole if pooling == 'native' else short)[depth]} {pooling}" for depth, pooling in places]

    def digest(self) -> str:
        """Of the weights alone, so that it outlasts a library's upgrade."""
        digest = xxhash.xxh3_128()
        update_digest(digest, (tensor for _, tensor in sorted(self.body.state_dict().items())))
        return digest.hexdigest()

    def describe(self) -> dict[str, Any]:
        """Plain data from which `rebuild` makes this backbone again, given its weights."""
        architecture = json.loads(json.dumps(asdict(self.architecture)))
        return {"architecture": architecture, "size": self.size, "depth": self.depth, "pooling": self.pooling}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"Backbone({self.name}, {settings}, width={self.width})"


def sharing[Module: nn.Module](module: Module, **replaced: nn.Module) -> Module:
    """A copy with the same weights, but for the children replaced."""
    other = copy.copy(module)
    other._modules, other._buffers = {**module._modules, **replaced}, dict(module._buffers)
    return other


def update_digest(digest: xxhash.xxh3_128, tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
