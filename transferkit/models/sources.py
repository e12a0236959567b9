"""From what a user names as a backbone to an architecture and its weights."""

import difflib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import nn

from transferkit.errors import TransferkitError, first_line
from transferkit.inputs.kinds import IMAGE, TEXT
from transferkit.models import configs, hub
from transferkit.models.architecture import IMAGENET_MEAN, IMAGENET_STD, SPECTROGRAM, WAV2VEC2, Architecture

SHORT_NAMES = {
    **{f"whisper-{size}": f"openai/whisper-{size}" for size in ("tiny", "base", "small", "medium", "large-v3")},
    **{name: f"facebook/{name}" for name in ("wav2vec2-base", "wav2vec2-base-960h")},
    **{
        name: f"sentence-transformers/{name}" for name in ("all-MiniLM-L6-v2", "all-MiniLM-L12-v2", "all-mpnet-base-v2")
    },
    "distilbert-base-uncased": "distilbert/distilbert-base-uncased",
    "bert-base-uncased": "google-bert/bert-base-uncased",
    "roberta-base": "FacebookAI/roberta-base",
}
SPECTROGRAM_SIZE = 128


@dataclass(frozen=True)
class Source:
    architecture: Architecture
    weights: Path | None = None
    module: nn.Module | None = None
    tokenizer: bytes = b""


def resolve(name: str, weights: str | None = None, pretrained: bool = True) -> Source:
    """Look the name up, and download its weights if they are wanted and not on disk."""
    if match := re.fullmatch(rf"{SPECTROGRAM}:(.+)", name):
        return _as_spectrogram(resolve(match[1], weights, pretrained))
    file = Path(weights).expanduser() if weights else None
    if file and not file.is_file():
        raise TransferkitError(f"weights={weights!r} is not a file.")
    download = pretrained and file is None
    path = Path(name).expanduser()
    if path.is_file() or (path / "config.json").is_file():
        source = _local(path, download)
    elif match := re.fullmatch(r"torchvision[:/](.+)", name):
        source = _torchvision(match[1], download)
    elif match := re.fullmatch(r"torchaudio[:/.](?:pipelines\.)?(.+)", name):
        source = _torchaudio(match[1].upper(), download)
    elif name in SHORT_NAMES and not path.exists():
        source = _hub(SHORT_NAMES[name], download)
    elif "/" not in (short := re.sub(r"^(hf[-_]hub:)?timm[:/]", "", name)) and not (
        path.is_dir() and path.name != short
    ):
        source = _timm(short, download)
    elif path.exists() or not re.fullmatch(
        r"(?!runs/)\w[\w.-]*/[\w.-]+", repository := re.sub(r"^hf([-_]hub)?:", "", name)
    ):
        raise TransferkitError(f"backbone={name!r} is not a run, a file of weights or a folder with a config.json.")
    else:
        source = _hub(repository, download)
    return replace(source, weights=(file or source.weights) if pretrained else None)


def from_module(module: nn.Module) -> Source:
    """A user's module. Its code cannot be saved, so its identity covers what can be seen of it."""
    if getattr(module, "main_input_name", "pixel_values") != "pixel_values":
        raise TransferkitError(
            f"A module is taken to be for pictures, which a {type(module).__name__} is not. Give its name; or save it "
            "with its tokenizer or feature extractor through save_pretrained, and give that folder."
        )
    first = next((each for each in module.modules() if isinstance(each, nn.Conv2d)), None)
    grey = first is not None and first.in_channels == 1
    known = getattr(module, "pretrained_cfg", None) or {}
    mean, std = known.get("mean", IMAGENET_MEAN), known.get("std", IMAGENET_STD)
    if grey:
        mean, std = [sum(mean) / len(mean)], [sum(std) / len(std)]
    embedding = getattr(module, "patch_embed", None)
    size = (getattr(embedding, "img_size", None) or known.get("input_size", [224]))[-1]
    config = {"structure": xxhash.xxh3_64_hexdigest(repr(module).encode()), "resembles": _resembled(module)}
    return Source(
        Architecture("module", type(module).__name__, size, tuple(mean), tuple(std), config=config), None, module
    )


def _as_spectrogram(source: Source) -> Source:
    own = source.architecture
    if own.family != IMAGE:
        raise TransferkitError(f"A spectrogram goes into an image backbone, which {own.name} is not.")
    size = max(round(SPECTROGRAM_SIZE / own.patch), 1) * own.patch
    return replace(source, architecture=replace(own, name=f"{SPECTROGRAM}:{own.name}", family=SPECTROGRAM, size=size))


def _resembled(module: nn.Module) -> list[str]:
    """The published architectures that the module may be."""
    library = type(module).__module__.partition(".")[0]
    if library == "timm":
        return [name for name in [getattr(module, "pretrained_cfg", {}).get("architecture")] if name]
    if library != "torchvision":
        return []
    from torchvision import models

    def shapes(network: nn.Module) -> list[torch.Size]:
        return [parameter.shape for parameter in network.parameters() if parameter.ndim == 4]

    home = type(module).__module__
    names = [name for name in models.list_models(models) if models.get_model_builder(name).__module__ == home]
    if len(names) > 1 and not home.endswith("regnet"):  # RegNet works out its widths with tensors.
        with torch.device("meta"):
            names = [name for name in names if shapes(models.get_model(name)) == shapes(module)]
    return [f"torchvision:{name}" for name in names]


def _timm(name: str, download: bool) -> Source:
    import timm

    try:
        known = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        known = None
    if not timm.is_model(name) or (known is None and ("." in name or download)):
        close = difflib.get_close_matches(name, [*timm.list_models(), *timm.list_pretrained()], n=3)
        raise TransferkitError(
            f"backbone={name!r} is not a timm model with weights, a run or a folder. "
            + (f"Did you mean {' or '.join(close)}?" if close else 'Try "resnet18", "torchvision:resnet18" or "auto".')
        )
    settings = known.to_dict() if known else {}
    model = name.partition(".")[0] + (f".{known.tag}" if known and known.tag else "")
    architecture = _timm_architecture(model, model, settings)
    if not download:
        return Source(architecture)
    if not settings.get("hf_hub_id"):
        raise TransferkitError(f"timm publishes no weights for {name}. Give a file as weights, or pretrained=false.")
    published = settings.get("hf_hub_filename")
    # timm names a converted file after the original.
    names = ("open_clip_model.safetensors", published) if published else hub.WEIGHT_FILES
    return Source(architecture, hub.obtain(settings["hf_hub_id"], *names, asked_as=model))


def _timm_architecture(name: str, model: str, settings: dict[str, Any], arguments: Any = None) -> Architecture:
    patch = re.search(r"_patch(\d+)", model)
    fixed = bool(settings.get("fixed_input_size"))
    return Architecture(
        "timm",
        name,
        settings.get("input_size", [224])[-1],
        tuple(settings.get("mean", IMAGENET_MEAN)),
        tuple(settings.get("std", IMAGENET_STD)),
        int(patch[1]) if patch else 1,
        settings.get("license"),
        {"model": model, "fixed_size": fixed, "model_args": arguments or {}},
    )


def _torchvision(name: str, download: bool) -> Source:
    import torchvision

    names = torchvision.models.list_models(torchvision.models)
    if name not in names:
        close = difflib.get_close_matches(name, names, n=3) or ["resnet18"]
        raise TransferkitError(f"torchvision has no image classifier {name!r}. Did you mean {' or '.join(close)}?")
    published = torchvision.models.get_model_weights(name).DEFAULT
    steps = published.transforms()
    full_name = f"torchvision:{name}"
    architecture = Architecture(
        "torchvision", full_name, steps.crop_size[0], tuple(steps.mean), tuple(steps.std), config={"model": name}
    )
    file = Path(torch.hub.get_dir(), "checkpoints", published.url.rpartition("/")[2])
    if download and not file.exists():
        try:
            published.get_state_dict(check_hash=True, weights_only=True)
        except OSError as error:
            raise hub.UnavailableError(full_name, f"they cannot be downloaded ({first_line(error)})") from None
    return Source(architecture, file)


def _torchaudio(name: str, download: bool) -> Source:
    from torchaudio import pipelines

    bundles = {key: each for key, each in vars(pipelines).items() if isinstance(each, pipelines.Wav2Vec2Bundle)}
    if name not in bundles:
        close = difflib.get_close_matches(name, bundles, n=3) or ["WAV2VEC2_BASE"]
        raise TransferkitError(f"torchaudio has no speech encoder {name!r}. Did you mean {' or '.join(close)}?")
    bundle, full_name = bundles[name], f"torchaudio:{name}"
    # A bundle has no public way to build its model without downloading the weights.
    config = {"model_type": bundle._model_type, "arguments": json.loads(json.dumps(bundle._params))}
    hearing = {"sampling_rate": int(bundle.sample_rate), "do_normalize": bundle._normalize_waveform}
    file = Path(torch.hub.get_dir(), "checkpoints", bundle._path.rpartition("/")[2])
    if download and not file.exists():
        try:
            bundle.get_model(dl_kwargs={"weights_only": True})
        except OSError as error:
            raise hub.UnavailableError(full_name, f"they cannot be downloaded ({first_line(error)})") from None
    return Source(Architecture("torchaudio", full_name, 0, config=config, family=WAV2VEC2, preprocessing=hearing), file)


def _hub(repository: str, download: bool) -> Source:
    def obtain(name: str) -> Path:
        return hub.obtain(repository, name, asked_as=repository)

    config = _read_json(obtain("config.json"))
    family = configs.family_of(repository, config)
    preprocessing = {} if family in (None, TEXT) else _read_json(obtain("preprocessor_config.json"))
    tokenizer = configs.tokenizer_of(repository, lambda: obtain("tokenizer.json")) if family == TEXT else b""
    weights = hub.obtain(repository, *hub.WEIGHT_FILES, asked_as=repository) if download else None
    return Source(_from_config(repository, config, preprocessing, tokenizer), weights, tokenizer=tokenizer)


def _local(path: Path, needs_weights: bool) -> Source:
    folder = path if path.is_dir() else path.parent
    if not (folder / "config.json").is_file():
        import timm

        # Published files are named like resnet18.safetensors or resnet18-f37072fd.pth.
        name = path.stem.partition("-")[0]
        if not timm.is_model(name):
            raise TransferkitError(
                f"{path} does not say which architecture its weights are for. "
                f"Name both, as in backbone=resnet18, weights={path}."
            )
        return replace(_timm(name, download=False), weights=path)
    files = [path] if path.is_file() else [folder / name for name in hub.WEIGHT_FILES if (folder / name).is_file()]
    if needs_weights and not files:
        raise TransferkitError(f"{folder} has a config.json but no {' or '.join(hub.WEIGHT_FILES)}.")
    preprocessor = folder / "preprocessor_config.json"
    config, preprocessing = (
        _read_json(folder / "config.json"),
        _read_json(preprocessor) if preprocessor.exists() else {},
    )
    is_text = configs.family_of(str(folder), config) == TEXT
    tokenizer = configs.tokenizer_of(str(folder), lambda: folder / "tokenizer.json") if is_text else b""
    architecture = _from_config(folder.resolve().name, config, preprocessing, tokenizer)
    return Source(architecture, next(iter(files), None), tokenizer=tokenizer)


def _from_config(name: str, config: dict[str, Any], preprocessing: dict[str, Any], tokenizer: bytes) -> Architecture:
    if family := configs.family_of(name, config):
        return configs.architecture_of(name, family, config, preprocessing, tokenizer)
    settings = config.get("pretrained_cfg", config)
    model = _timm(config["architecture"], download=False).architecture.config["model"]
    return _timm_architecture(name, model, settings, config.get("model_args"))


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise TransferkitError(f"{file} is not a JSON object: {first_line(error)}.") from None
