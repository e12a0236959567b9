"""Building a network for pictures without its old head, from timm, torchvision, Transformers or a user's module."""

import copy
import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from transferkit.errors import TransferkitError, first_line, some
from transferkit.models.architecture import Architecture

State = dict[str, torch.Tensor]


class Headless(nn.Module):
    """Gives every network the same call: images in, one vector per image out."""

    def __init__(self, network: nn.Module, options: Mapping[str, Any] | None = None, class_token: bool = False) -> None:
        super().__init__()
        self.network, self.options, self.class_token = network, dict(options or {}), class_token

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        output = self.network(images, **self.options)
        if isinstance(output, Mapping):
            output = output[next(name for name in ("pooler_output", "logits", *output) if name in output)]
        if isinstance(output, tuple | list):
            output = output[0]
        if output.ndim == 4:
            return output.mean((2, 3))
        if output.ndim == 3:
            return output[:, 0] if self.class_token else output.mean(1)
        return output


def build(architecture: Architecture, size: int, weights: Path | State | None, module: nn.Module | None) -> Headless:
    """`weights` is a file as its library publishes it, the part of a state that a run kept, or None for random."""
    if architecture.library == "transformers":
        return _transformers(architecture, size, weights)
    file = weights if isinstance(weights, Path) else None
    if architecture.library == "timm":
        from transferkit.models.fused import fuse

        fuse(network := _timm(architecture, size, file))
    elif architecture.library == "torchvision":
        network = _torchvision(architecture, size, file)
    else:
        assert module is not None
        network = _without_head(copy.deepcopy(module).cpu().float(), architecture, size)
    if isinstance(weights, dict):
        load_fitting(network, weights, architecture.name, partial=True)
    return Headless(network.to(memory_format=architecture.layout))


def read_weights(file: Path) -> State:
    import safetensors.torch

    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load_file(file)
        state = torch.load(file, map_location="cpu", weights_only=True)
        state = next((state[name] for name in ("state_dict", "model") if name in state), state)
        return {name.removeprefix("module."): tensor for name, tensor in state.items()}
    except Exception as error:  # Unpickling a damaged or foreign file can fail in any way.
        raise TransferkitError(
            f"{file} is not a file of plain weights ({type(error).__name__}). Save a state dict, best as safetensors."
        ) from error


def load_fitting(network: nn.Module, state: State, name: str, partial: bool = False) -> None:
    """Load what fits. Weights of an old head are passed over; a weight left random is an error."""
    own = network.state_dict()
    fitting = {key: tensor for key, tensor in state.items() if key in own and own[key].shape == tensor.shape}
    missing = [key for key in own if key not in fitting and not key.endswith("num_batches_tracked")]
    if missing and not partial:
        raise TransferkitError(f"The weights do not fit {name}: they lack {some(missing, 3)}. Name their architecture.")
    network.load_state_dict(fitting, strict=False)


def _timm(architecture: Architecture, size: int, file: Path | None) -> nn.Module:
    import timm

    config = architecture.config
    options = {**config.get("model_args", {}), "num_classes": 0}
    if config["fixed_size"]:
        options["img_size"] = size
    if file is None:
        return timm.create_model(config["model"], **options)
    state = read_weights(file)

    def load() -> nn.Module:
        # Going through timm converts old checkpoints and resizes position tables.
        overlay = {"state_dict": dict(state), "custom_load": False}
        return timm.create_model(config["model"], pretrained=True, pretrained_cfg_overlay=overlay, **options)

    try:
        network = load()
    except (RuntimeError, KeyError) as error:
        raise TransferkitError(
            f"The weights in {file} do not fit {architecture.name}. Name their architecture."
        ) from error
    if not state.keys() >= dict(network.named_parameters()).keys():
        # timm passes over missing weights in silence. Those that it left random differ between two loads.
        again = load().state_dict()
        load_fitting(
            network,
            {key: tensor for key, tensor in network.state_dict().items() if tensor.equal(again[key])},
            architecture.name,
        )
    return network


def _torchvision(architecture: Architecture, size: int, file: Path | None) -> nn.Module:
    import torchvision

    name = architecture.config["model"]
    options = {"init_weights": False, "transform_input": True} if name in ("googlenet", "inception_v3") else {}
    network = torchvision.models.get_model(name, **options)
    if name.startswith("squeezenet"):
        network.classifier = nn.AdaptiveAvgPool2d(1)
    for auxiliary in ("aux1", "aux2", "AuxLogits"):
        if hasattr(network, auxiliary):
            setattr(network, auxiliary, None)
    network = _without_head(network, architecture, size)
    if file is not None:
        # The published DenseNet files spell norm1 as norm.1.
        dotted = name.startswith("densenet")
        state = read_weights(file)
        for old in ("norm.1", "norm.2", "conv.1", "conv.2") if dotted else ():
            state = {key.replace(old, old.replace(".", "")): tensor for key, tensor in state.items()}
        load_fitting(network, state, architecture.name)
    return network


def _without_head(network: nn.Module, architecture: Architecture, size: int) -> nn.Module:
    """Remove the old classifier: a linear layer after which no other weights are used."""
    if hasattr(network, "reset_classifier"):
        timm_model: Any = network
        timm_model.reset_classifier(0)
        return network
    order: list[nn.Module] = []
    hooks = [
        module.register_forward_pre_hook(lambda module, _: order.append(module))
        for module in network.modules()
        if next(module.parameters(recurse=False), None) is not None
    ]
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, len(architecture.mean), size, size))
    except (RuntimeError, AssertionError, ValueError):
        return network  # The backbone runs it next, and reports the size that does not fit.
    finally:
        for hook in hooks:
            hook.remove()
    if len(order) > 1 and isinstance(order[-1], nn.Linear):
        head = next(name for name, module in network.named_modules() if module is order[-1])
        network.set_submodule(head, nn.Identity())
        parent = network.get_submodule(head.rpartition(".")[0])
        if isinstance(parent, nn.Sequential) and isinstance(parent[-1], nn.Softmax | nn.LogSoftmax | nn.Sigmoid):
            parent[-1] = nn.Identity()
    return network


def transformers_config(architecture: Architecture, **overrides: Any) -> Any:
    import transformers

    settings = json.loads(json.dumps(architecture.config)) | overrides
    return transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)


def from_transformers(kind: Any, config: Any, state: State | None, name: str, whole: bool) -> nn.Module:
    """Unless `whole`, the state is the part that a run kept."""
    import transformers

    if state is None:
        return kind(config).float()
    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        # Going through Transformers translates the names that its other versions gave to the same weights.
        network, report = kind.from_pretrained(
            None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    except RuntimeError as error:
        raise TransferkitError(f"The weights do not fit {name}: {first_line(error)}.") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing and whole:
        raise TransferkitError(f"The weights do not fit {name}: they lack {some(missing, 3)}.")
    return network


def _transformers(architecture: Architecture, size: int, weights: Path | State | None) -> Headless:
    import transformers

    config = transformers_config(architecture)
    config = getattr(config, "vision_config", config)
    kind = transformers.MODEL_MAPPING[type(config)]
    kind = kind[0] if isinstance(kind, tuple) else kind
    if kind.main_input_name != "pixel_values":
        raise TransferkitError(f"{architecture.name} takes {kind.main_input_name.replace('_', ' ')}, not pictures.")
    state = read_weights(weights) if isinstance(weights, Path) else weights
    network: Any = from_transformers(kind, config, state, architecture.name, whole=isinstance(weights, Path))
    # Most ViT checkpoints hold no weights for this pooler, which would be left random.
    if hasattr(getattr(network, "pooler", None), "dense"):
        network.pooler = None
    resizable = size != architecture.size and "interpolate_pos_encoding" in inspect.signature(kind.forward).parameters
    options = {"interpolate_pos_encoding": True} if resizable else {}
    return Headless(network.to(memory_format=architecture.layout), options, class_token=True)
