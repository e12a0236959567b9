"""All that is needed, besides weights, to build a network again."""

from dataclasses import dataclass, field
from typing import Any

import torch

from transferkit.inputs.kinds import AUDIO, IMAGE, TEXT

SPECTROGRAM, WHISPER, WAV2VEC2, AST = "spectrogram", "whisper", "wav2vec2", "ast"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Architecture:
    library: str
    """"timm", "torchvision", "torchaudio", "transformers", or "module" for a user's own."""
    name: str
    size: int = 224
    """The usual input size: pixels a side, or for Whisper the seconds to which clips are padded."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    patch: int = 1
    """Input sizes are multiples of this."""
    licence: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    family: str = IMAGE
    """"image", "spectrogram", "whisper", "wav2vec2", "ast" or "text"."""
    rate: int | None = None
    """For sound, the rate at which spectrograms and spectra are made."""
    preprocessing: dict[str, Any] = field(default_factory=dict)

    @property
    def input(self) -> str:
        return self.family if self.family in (IMAGE, TEXT) else AUDIO

    @property
    def sized_by(self) -> str | None:
        """The setting that gives the size, if it can be set."""
        return {IMAGE: "size", SPECTROGRAM: "size", WHISPER: "pad_to"}.get(self.family)

    @property
    def layout(self) -> torch.memory_format:
        """Channels-last is faster, but hand-written code often calls `view`, which it breaks."""
        return torch.contiguous_format if self.library == "module" else torch.channels_last
