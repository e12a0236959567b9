"""The new head that sits on a backbone."""

from collections.abc import Sequence

import torch
from torch import nn

from transferkit.models.arithmetic import linear

# Standardised features have about this length, whatever their width, so that one learning rate suits every head.
FEATURE_NORM = 8.0


class Head(nn.Module):
    """Standardises features, then maps them linearly to logits.

    A kernel head first replaces the features by their similarity to each of its landmarks, which are the features of
    training examples.
    """

    mean: torch.Tensor
    scale: torch.Tensor
    landmarks: torch.Tensor

    def __init__(
        self, mean: torch.Tensor, scale: torch.Tensor, landmarks: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
    ) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.register_buffer("landmarks", landmarks)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    @classmethod
    def untrained(cls, width: int, outputs: int) -> "Head":
        """Small weights, so that early gradients do not wreck the layers below; not zero, so that some reach them."""
        weight = torch.randn(outputs, width) * 0.01 / width**0.5
        return cls(torch.zeros(width), torch.ones(width), torch.zeros(0, width), weight, torch.zeros(outputs))

    @property
    def kind(self) -> str:
        return "kernel" if len(self.landmarks) else "linear"

    def standardized(self, features: torch.Tensor) -> torch.Tensor:
        return (features.to(self.mean.dtype) - self.mean) / self.scale

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):
            features = self.standardized(features)
            if len(self.landmarks):
                features = similarity(features, self.landmarks)
            return nn.functional.linear(features, self.weight, self.bias)

    @torch.no_grad()
    def sharpen(self, factors: torch.Tensor, shifts: torch.Tensor | None = None) -> None:
        """Multiply each output by its factor, and add its shift."""
        self.weight.mul_(factors.to(self.bias)[:, None])
        self.bias.mul_(factors.to(self.bias)).add_(0 if shifts is None else shifts.to(self.bias))

    @classmethod
    @torch.no_grad()
    def side_by_side(cls, heads: Sequence["Head"]) -> "Head":
        """One head with the outputs of several, which must standardise alike."""
        first, bias = heads[0], torch.cat([head.bias for head in heads])
        landmarks = torch.cat([head.landmarks for head in heads])
        if len(heads) == 1 or not len(landmarks):
            return cls(first.mean, first.scale, landmarks, torch.cat([head.weight for head in heads]), bias)
        # An example that has several labels is a landmark of several heads, and is kept once.
        rows = landmarks.cpu().numpy()
        found = {row.tobytes(): at for at, row in enumerate(rows)}
        kept, columns = torch.tensor([found[row.tobytes()] for row in rows]).to(bias.device).unique(return_inverse=True)
        weight = torch.block_diag(*(head.weight for head in heads))
        weight = weight.new_zeros(len(bias), len(kept)).index_add(1, columns, weight)
        return cls(first.mean, first.scale, landmarks[kept], weight, bias)

    def saved_state(self) -> dict[str, torch.Tensor]:
        # The solver rounds landmarks to half precision, so this loses nothing and halves the largest tensor.
        state = {**self.state_dict(), "landmarks": self.landmarks.half()}
        return {f"head.{name}": tensor.cpu() for name, tensor in state.items()}

    @classmethod
    def from_state(cls, state: dict[str, torch.Tensor]) -> "Head":
        return cls(*(state[f"head.{name}"].float() for name in ("mean", "scale", "landmarks", "weight", "bias")))


def similarity(features: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
    """A Gaussian kernel, scaled so that between close points it changes as fast as the linear kernel does."""
    exponent = linear(features, landmarks)
    exponent -= torch.linalg.vector_norm(features, dim=1, keepdim=True).square() / 2
    exponent -= torch.linalg.vector_norm(landmarks, dim=1).square() / 2
    return exponent.div_(FEATURE_NORM**2).exp_()
