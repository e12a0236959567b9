"""Small random shifts, turns and warps, on whole batches. Nothing is mirrored: b must not become d."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

# The most that each may change: radians, slope, and fractions of the picture's side.
TURN, SHEAR, ZOOM, STRETCH, SHIFT = 0.17, 0.14, 0.08, 0.06, 0.05
# The standard deviation of the movement at each point of a 4 x 4 grid, as a fraction of the side.
BEND = 0.025
STRENGTHS = (TURN, SHEAR, ZOOM, STRETCH, SHIFT, BEND)


def warp(pixels: torch.Tensor, seeds: Sequence[int]) -> torch.Tensor:
    """Warp each picture as its own seed says, whatever else is in the batch."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    turn, shear, zoom, stretch, right, down = np.stack([each.uniform(-1, 1, 6) for each in generators], axis=1)
    bends = np.stack([each.normal(0, 2 * BEND, (2, 4, 4)) for each in generators])
    cosine, sine = np.cos(turn * TURN), np.sin(turn * TURN)
    width, height = np.exp(zoom * ZOOM + stretch * STRETCH), np.exp(zoom * ZOOM - stretch * STRETCH)
    # The sampling grid runs from -1 to 1, so a fraction of the side counts twice.
    matrices = np.array(
        [[cosine * width, shear * SHEAR - sine, right * 2 * SHIFT], [sine, cosine * height, down * 2 * SHIFT]]
    ).transpose(2, 0, 1)

    def on_device(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).float().to(pixels.device)

    with torch.autocast(pixels.device.type, enabled=False):
        grid = functional.affine_grid(on_device(matrices), list(pixels.shape), align_corners=False)
        field = functional.interpolate(on_device(bends), pixels.shape[2:], mode="bicubic", align_corners=True)
        # Clamping repeats the border, as padding_mode="border" would, which Apple's GPU lacks.
        edge = 1 - 1 / min(pixels.shape[2:])
        grid = (grid + field.permute(0, 2, 3, 1)).clamp(-edge, edge)
        return functional.grid_sample(pixels.float(), grid, align_corners=False)
