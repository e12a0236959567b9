"""All that is needed, besides weights, to build a network again."""

from dataclasses import dataclass, field
from typing import Any

import torch

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Architecture:
    library: str
    """"timm", "torchvision", "transformers", or "module" for a user's own."""
    name: str
    size: int = 224
    """The input size that the weights were trained at."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    patch: int = 1
    """Input sizes are multiples of this."""
    licence: str | None = None
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def layout(self) -> torch.memory_format:
        """Channels-last is faster, but hand-written code often calls `view`, which it breaks."""
        return torch.contiguous_format if self.library == "module" else torch.channels_last
