"""From a layer's output to one vector per example."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

GRID_SIDES = {"mean": 1, "grid2": 2, "grid4": 4}
COLUMNS = "columns"
"""For a spectrogram: each moment keeps a vector of its own, with the low and the high half of the bands apart."""


@dataclass(frozen=True)
class Tap:
    """A step of the forward pass whose result a head can sit on."""

    position: int
    layout: str
    channels: int
    side: int

    @classmethod
    def of(cls, position: int, shape: Sequence[int]) -> "Tap":
        """Read the layout off the shape. The input is square, so a feature map is too."""
        if len(shape) == 2:
            return cls(position, "vector", shape[1], 1)
        if len(shape) == 3:
            return cls(position, "tokens", shape[2], math.isqrt(shape[1]))
        if shape[1] == shape[2] != shape[3]:
            return cls(position, "channels_last", shape[3], shape[1])
        return cls(position, "channels_first", shape[1], min(shape[2:]))

    def grid(self, pooling: str) -> int:
        return min(GRID_SIDES[pooling], self.side)

    def width(self, pooling: str) -> int:
        return self.channels * (min(2, self.side) if pooling == COLUMNS else self.grid(pooling) ** 2)

    def pool(self, value: torch.Tensor, pooling: str) -> torch.Tensor:
        if self.layout == "vector":
            return value.float().clone()
        if self.layout == "tokens":
            # Class and register tokens come before the square of patches.
            side = math.isqrt(value.shape[1])
            value = value[:, -side * side :].unflatten(1, (side, side))
        if self.layout == "channels_first":
            value = value.permute(0, 2, 3, 1)
        with torch.autocast(value.device.type, enabled=False):
            if pooling == COLUMNS:
                halves = _averages(value.shape[1], 1, min(2, self.side), value.device)[:: min(2, self.side)]
                return (halves @ value.float().transpose(1, 2)).flatten(2)
            averages = _averages(value.shape[1], value.shape[2], self.grid(pooling), value.device)
            return (averages @ value.float().flatten(1, 2)).flatten(1)


@functools.cache
def _averages(height: int, width: int, grid: int, device: torch.device) -> torch.Tensor:
    """Adaptive average pooling as a matrix. Apple's GPU cannot pool by a grid that does not divide the sides."""
    with torch.inference_mode(False):
        down, across = (functional.adaptive_avg_pool1d(torch.eye(side), grid) for side in (height, width))
        return torch.kron(down, across).T.contiguous().to(device)
