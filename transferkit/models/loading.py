"""`tk.backbone`, and backbones to and from saved weights."""

import contextlib
import copy
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn

from transferkit import store
from transferkit.errors import TransferkitError
from transferkit.inputs.kinds import AUDIO, CONTENTS, IMAGE, TEXT
from transferkit.models import catalog, encoders, libraries, sources
from transferkit.models.architecture import SPECTROGRAM, Architecture
from transferkit.models.backbone import Backbone, update_digest
from transferkit.models.image import ImageBackbone
from transferkit.models.libraries import State
from transferkit.recipe import Recipe

USUAL_RATE = 44_100


def backbone(
    source: Any,
    *,
    depth: int | str = "all",
    pooling: str | None = None,
    size: int | None = None,
    pad_to: int | None = None,
    sample_rate: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    pretrained: bool = True,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Backbone:
    """Load a backbone from a name, a local folder or file, an earlier run, or an `nn.Module`, which is copied.

    It keeps every layer, its usual pooling and its usual input size unless told otherwise. For sound,
    `sample_rate` is that of the spectrogram or the spectrum.
    """
    Recipe(pad_to="auto" if pad_to is None else pad_to, sample_rate=sample_rate)
    file = os.fspath(weights) if weights else None
    origin = Origin(source, weights=file, pretrained=pretrained, mean=mean, std=std, rate=sample_rate)
    return origin.load(origin.size_in({"size": size, "pad_to": pad_to})).truncated(depth, pooling)


def check_input(architecture: Architecture, kind: str) -> None:
    """Refuse a backbone for another type of input."""
    if architecture.input != kind:
        fitting = [*catalog.DEFAULTS[kind][:2], "auto"]
        if (architecture.input, kind) == (IMAGE, AUDIO) and architecture.library != "module":
            fitting.insert(0, f"{SPECTROGRAM}:{architecture.name}")
        raise TransferkitError(
            f"{architecture.name} takes {CONTENTS[architecture.input]}, not {CONTENTS[kind]}, which the data holds. "
            f"Use one of these as backbone: {', '.join(dict.fromkeys(fitting))}."
        )


class Origin:
    """A backbone that has been looked up, and can be loaded at more than one input size."""

    def __init__(
        self,
        source: Any,
        *,
        weights: str | None = None,
        pretrained: bool = True,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        rate: int | None = None,
    ) -> None:
        self._network: nn.Module | None = None
        """Kept if it takes any size, and then shared by the backbones that are loaded."""
        self.ready: Backbone | None = None
        """Set for an earlier run or a Backbone, which come at one size."""
        if isinstance(source, str | os.PathLike) and store.is_run(Path(source).expanduser()):
            folder = Path(source).expanduser()
            source = rebuild(store.read_record(folder)["backbone"], libraries.read_weights(folder / store.WEIGHTS))
        if type(source).__module__.startswith("transferkit.") and hasattr(source, "backbone"):
            source = source.backbone  # A Run or a TransferModel.
        if isinstance(source, Backbone):
            if weights or not pretrained or mean or std:
                raise TransferkitError("An earlier run brings its own weights, mean and std. Leave those settings out.")
            self.ready, self.source = source, sources.Source(source.architecture)
        elif isinstance(source, nn.Module):
            self.source = sources.from_module(source)
        elif isinstance(source, str | os.PathLike):
            self.source = sources.resolve(os.fspath(source), weights, pretrained)
        else:
            raise TransferkitError(f"A {type(source).__name__} is not a backbone. Use a name, a path or an nn.Module.")
        known = self.source.architecture
        self.architecture = replace(known, mean=tuple(mean or known.mean), std=tuple(std or known.std))
        if known.input == AUDIO and not self.ready:
            usual = known.preprocessing.get("sampling_rate", USUAL_RATE)
            self.architecture = replace(self.architecture, rate=rate or usual)

    def size_in(self, settings: Mapping[str, Any]) -> int | None:
        """The size that these settings ask for, if any."""
        own = self.architecture
        given = {name: settings[name] for name in ("size", "pad_to") if settings[name] not in (None, "auto")}
        if strange := [name for name in given if name != own.sized_by]:
            raise TransferkitError(f"{strange[0]} does not apply to {own.name}. Leave it out.")
        return given.get(str(own.sized_by))

    def digest(self) -> str:
        """The same for the same architecture and weights, wherever they lie."""
        digest = xxhash.xxh3_128(repr(self.architecture).encode())
        module = self.ready or self.source.module
        if module is not None:
            update_digest(digest, module.state_dict().values())
        elif self.source.weights:
            with self.source.weights.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def load(self, size: int | None = None) -> Backbone:
        architecture = self.architecture
        if self.ready is not None:
            if size not in (None, self.ready.size):
                raise TransferkitError(
                    f"{architecture.sized_by}={size}, but this backbone comes at {self.ready.size}. Leave it out."
                )
            return copy.deepcopy(self.ready).cpu().eval().requires_grad_(False)
        size = architecture.size if size is None else size
        if architecture.family not in (IMAGE, SPECTROGRAM):
            return encoders.build(architecture, size, self.source.weights, self.source.tokenizer)
        if size % architecture.patch:
            near = max(round(size / architecture.patch), 1) * architecture.patch
            raise TransferkitError(
                f"size={size}, but {architecture.name} needs a multiple of {architecture.patch}. Use {near}."
            )
        network = self._network or libraries.build(architecture, size, self.source.weights, self.source.module)
        if architecture.config.get("fixed_size") is False:
            self._network = network
        loaded = _seeing(network, architecture, size)
        if architecture.library == "module":
            # The same weights under edited code must not find each other's features in the cache.
            behaviour = xxhash.xxh3_64_hexdigest(loaded(loaded.probe(1)).numpy().tobytes())
            loaded.architecture = replace(architecture, config={**architecture.config, "behaviour": behaviour})
        return loaded


def _seeing(network: nn.Module, architecture: Architecture, size: int) -> Backbone:
    image = ImageBackbone(network, architecture, size)
    if architecture.family == IMAGE:
        return image
    from transferkit.models.spectrogram import Spectrogram

    return Spectrogram(image, architecture)


def saved_state(backbone: Backbone) -> State:
    """The weights that are in use, and the features of a fixed input by which `rebuild` checks its work."""
    copied = copy.deepcopy(backbone).cpu().float()
    with copied.evaluating():
        check = copied(copied.probe(1))
    digests = np.frombuffer(bytearray.fromhex("".join(sorted(backbone.tuned_on))), np.uint8).reshape(-1, 16)
    return {
        "check": check,
        "tuned_on": torch.from_numpy(digests),
        **{f"backbone.{name}": tensor for name, tensor in copied.body.state_dict().items()},
    }


def portable(backbone: Backbone, state: State) -> dict[str, Any]:
    """The backbone's description. A user's module that proves to be a published architecture is saved as that."""
    own, description = backbone.architecture, backbone.describe()
    for name in own.config.get("resembles", ()):
        with contextlib.suppress(TransferkitError):
            published = replace(sources.resolve(name, pretrained=False).architecture, mean=own.mean, std=own.std)
            return rebuild({**description, "architecture": asdict(published)}, state).describe()
    return description


def rebuild(description: Mapping[str, Any], state: State | None = None, module: nn.Module | None = None) -> Backbone:
    """Undo `Backbone.describe` and `saved_state`, with no network and no model cache."""
    known = description["architecture"]
    architecture = Architecture(**{**known, "mean": tuple(known["mean"]), "std": tuple(known["std"])})
    if architecture.library == "module" and module is None:
        raise TransferkitError(
            f"This run was trained on your own {architecture.name} module, and a run holds no code. "
            f"Load it in Python with tk.load(path, module={architecture.name}(...))."
        )
    prefix, size = "backbone.network.", description["size"]
    weights = state and {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
    # Building draws random weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        if architecture.family in (IMAGE, SPECTROGRAM):
            whole = _seeing(libraries.build(architecture, size, weights, module), architecture, size)
        else:
            stored = state["backbone.tokenizer"].numpy().tobytes() if state and architecture.family == TEXT else b""
            whole = encoders.build(architecture, size, weights, stored)
    rebuilt = whole.truncated(description["depth"], description["pooling"])
    if state is not None:
        rebuilt.tuned_on = frozenset(digest.tobytes().hex() for digest in state["tuned_on"].numpy())
        found, expected = rebuilt(rebuilt.probe(1)), state["check"]
        if found.shape != expected.shape or not (found - expected).norm() <= 1e-2 * expected.norm():
            advice = "Pass the module that it was trained with" if module else "Install the versions in its run.json"
            raise TransferkitError(
                f"{architecture.name} does not give the features that it gave in training. {advice}."
            )
    return rebuilt
