"""What a Transformers model takes and how, from its configuration files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from transferkit.errors import TransferkitError, first_line
from transferkit.inputs.kinds import IMAGE, TEXT
from transferkit.models.architecture import AST, IMAGENET_MEAN, IMAGENET_STD, WAV2VEC2, WHISPER, Architecture

WHISPER_SECONDS = 1
_BY_TYPE = {"whisper": WHISPER, "audio-spectrogram-transformer": AST}


def family_of(name: str, config: dict[str, Any]) -> str | None:
    """None for one of timm's."""
    if "architecture" in config:
        return None
    import transformers

    if (model_type := str(config.get("model_type"))) not in transformers.CONFIG_MAPPING:
        raise TransferkitError(f"The config.json of {name} names no model that timm or Transformers has.")
    if model_type in _BY_TYPE or "conv_stride" in config:
        return _BY_TYPE.get(model_type, WAV2VEC2)
    if "vision_config" in config or "num_channels" in config:
        return IMAGE
    if "vocab_size" in config and not any("mel" in key or "feat" in key for key in config):
        return TEXT
    if hasattr(transformers.CONFIG_MAPPING[model_type](), "num_channels"):
        return IMAGE
    raise TransferkitError(
        f"{name} is a {model_type} model. Use one for pictures or for text, or for sound Whisper, AST or a relative of "
        "wav2vec2."
    )


def architecture_of(
    name: str, family: str, config: dict[str, Any], preprocessing: dict[str, Any], tokenizer: bytes
) -> Architecture:
    config = {key: value for key, value in config.items() if key not in ("id2label", "label2id")}
    if family == TEXT:
        known = {"tokenizer": xxhash.xxh3_64_hexdigest(tokenizer), "tokenizer_bytes": len(tokenizer)}
        return Architecture("transformers", name, 0, config=config, family=family, preprocessing=known)
    if family != IMAGE:
        known = {"sampling_rate": 16_000, "do_normalize": True}
        known |= {key: preprocessing[key] for key in (*known, "mean", "std") if key in preprocessing}
        size = WHISPER_SECONDS if family == WHISPER else 0
        return Architecture("transformers", name, size, config=config, family=family, preprocessing=known)
    vision = config.get("vision_config", config)
    side = preprocessing.get("crop_size") or preprocessing.get("size") or vision.get("image_size") or 224
    patch = vision.get("patch_size")
    return Architecture(
        "transformers",
        name,
        min(filter(None, side.values())) if isinstance(side, dict) else side,
        tuple(preprocessing.get("image_mean", IMAGENET_MEAN)),
        tuple(preprocessing.get("image_std", IMAGENET_STD)),
        patch if isinstance(patch, int) else 1,
        config=config,
    )


def tokenizer_of(location: str, find: Callable[[], Path]) -> bytes:
    """As the tokenizers library saves it. Older models have only a vocabulary, which Transformers converts."""
    try:
        return find().read_bytes()
    except (OSError, TransferkitError):
        import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(location)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("it has no vocabulary")
        return tokenizer.backend_tokenizer.to_str().encode()
    except Exception as error:  # Each family's converter fails in its own way.
        raise TransferkitError(
            f"The tokenizer of {location} cannot be loaded: {first_line(error)}. It needs a tokenizer.json."
        ) from error
