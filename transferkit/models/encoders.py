"""Building a backbone for sound or text, from Transformers or torchaudio."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from transferkit.errors import TransferkitError
from transferkit.inputs.kinds import TEXT
from transferkit.models.architecture import AST, WAV2VEC2, WHISPER, Architecture
from transferkit.models.backbone import Backbone
from transferkit.models.libraries import State, from_transformers, load_fitting, read_weights, transformers_config

# Dropping layers and masking frames would change with every call, and the former leaves weights unused in a step.
_STEADY = {"layerdrop": 0.0, "apply_spec_augment": False, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}


def build(architecture: Architecture, size: int, weights: Path | State | None, tokenizer: bytes) -> Backbone:
    """`weights` is a file as its library publishes it, the part of a state that a run kept, or None for random."""
    state, whole = (read_weights(weights), True) if isinstance(weights, Path) else (weights, False)
    network = (_torchaudio if architecture.library == "torchaudio" else _transformers)(architecture, state, whole)
    if architecture.family == TEXT:
        from transferkit.models.readers import Reader

        # A checkpoint's own state fills in a tokenizer that is not known yet.
        stored = np.frombuffer(bytearray(tokenizer or architecture.preprocessing["tokenizer_bytes"]), np.uint8)
        return Reader(network, architecture, torch.from_numpy(stored))
    from transferkit.models import listeners

    kinds = {WHISPER: listeners.Whisper, WAV2VEC2: listeners.Wav2Vec2, AST: listeners.SpectrogramTransformer}
    return kinds[architecture.family](network, architecture, size)


def _torchaudio(architecture: Architecture, state: State | None, whole: bool) -> nn.Module:
    from torchaudio import models

    make = models.wavlm_model if architecture.config["model_type"] == "WavLM" else models.wav2vec2_model
    network = make(**architecture.config["arguments"] | {"aux_num_out": None, "encoder_layer_drop": 0.0})
    if state is not None:
        # The published files hold weight norms under the names that older versions of torch gave them.
        for old, new in (("weight_g", "original0"), ("weight_v", "original1")):
            state = {key.replace(old, f"parametrizations.weight.{new}"): tensor for key, tensor in state.items()}
        load_fitting(network, state, architecture.name, partial=not whole)
    return network


def _transformers(architecture: Architecture, state: State | None, whole: bool) -> nn.Module:
    import transformers

    family = architecture.family
    overrides: dict[str, Any] = {WAV2VEC2: _STEADY, TEXT: {"use_cache": False}}
    config = transformers_config(architecture, **overrides.get(family, {}))
    if family == WHISPER:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder as kind

        if state and whole:
            state = {key.partition("encoder.")[2]: tensor for key, tensor in state.items() if "encoder." in key}
    else:
        encoders = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        is_encoder = family == TEXT and type(config) in encoders
        if config.is_encoder_decoder and not is_encoder:
            raise TransferkitError(f"{architecture.name} has a decoder too. Use an encoder, such as all-MiniLM-L6-v2.")
        kind = (encoders if is_encoder else transformers.MODEL_MAPPING)[type(config)]
    network: Any = from_transformers(kind, config, state, architecture.name, whole)
    if hasattr(network, "pooler"):
        network.pooler = None  # No head sits on it, and many checkpoints leave it random.
    return network
