"""Random changes to pictures, on whole batches. Each picture changes as its own seed says, whatever is beside it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional

# The most that each may change at strength 1: radians, slope, and fractions of the picture's side.
TURN, SHEAR, ZOOM, STRETCH, SHIFT, CROP = 0.17, 0.14, 0.08, 0.06, 0.05, 0.3
# The standard deviation of the movement at each point of a 4 x 4 grid, as a fraction of the side.
BEND = 0.025
STROKE, BLUR = 0.02, 0.025
# Logarithms of factors.
CONTRAST, SATURATION, TINT = 0.4, 0.4, 0.1
BRIGHTNESS = 25


def change(
    pixels: torch.Tensor, seeds: Sequence[int], strengths: Mapping[str, float], mirrored: Sequence[bool]
) -> torch.Tensor:
    """Values run from 0 to 255, channels first. `mirrored` says which pictures may be."""
    uniform = _draws(seeds, 19 + 32)
    with torch.autocast(pixels.device.type, enabled=False):
        pixels = resample(pixels.float(), uniform[9:], strengths, mirrored)
        if strengths.keys() & {"stroke", "blur", "contrast", "colour", "polarity"}:
            pixels = _shade(pixels, _on(pixels, uniform[:9])[..., None, None, None], strengths).clamp(0, 255)
    return pixels


def _draws(seeds: Sequence[int], count: int) -> np.ndarray:
    """`count` rows of numbers between -1 and 1, by SplitMix64. A generator per picture would keep a GPU waiting."""
    state = np.array([seed % 2**64 for seed in seeds], np.uint64)
    state = state + np.arange(1, count + 1, dtype=np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(((state >> np.uint64(12)) + 0.5) / 2.0**51 - 1)


def resample(
    pixels: torch.Tensor,
    uniform: np.ndarray,
    strengths: Mapping[str, float],
    mirrored: Sequence[bool],
) -> torch.Tensor:
    def strength(name: str) -> float:
        return strengths.get(name, 0)

    turn, shear, zoom, stretch, right, down, cut, across, up, flip = uniform[:10]
    bends = torch.from_numpy(uniform[10:].T).erfinv().reshape(-1, 2, 4, 4) * 2**0.5 * 2 * BEND * strength("warp")
    cosine, sine = np.cos(turn * TURN * strength("rotation")), np.sin(turn * TURN * strength("rotation"))
    kept = np.exp(-np.abs(cut) * CROP * strength("crop"))
    closer = kept * np.exp(-np.abs(cut) * CROP * strength("zoom"))
    width, height = (closer * np.exp((zoom * ZOOM + sign * stretch * STRETCH) * strength("scale")) for sign in (1, -1))
    # The sampling grid runs from -1 to 1, so a fraction of the side counts twice.
    right, down = (2 * SHIFT * strength("shift") * each + (1 - kept) * to for each, to in ((right, across), (down, up)))
    matrices = np.array(
        [[cosine * width, shear * SHEAR * strength("shear") - sine, right], [sine, cosine * height, down]]
    ).transpose(2, 0, 1)
    matrices[np.array(mirrored) & (flip > 0), :, 0] *= -1
    grid = functional.affine_grid(_on(pixels, matrices), list(pixels.shape), align_corners=False)
    field = functional.interpolate(_on(pixels, bends), pixels.shape[2:], mode="bicubic", align_corners=True)
    # Clamping repeats the border, as padding_mode="border" would, which Apple's GPU lacks.
    edge = 1 - 1 / min(pixels.shape[2:])
    return functional.grid_sample(pixels, (grid + field.permute(0, 2, 3, 1)).clamp(-edge, edge), align_corners=False)


def blurred(pixels: torch.Tensor, deviations: torch.Tensor) -> torch.Tensor:
    """Each picture by its own Gaussian, in pixels. As two products with a matrix, the cost does not grow with it."""
    for _ in range(2):
        steps = torch.arange(pixels.shape[3], device=pixels.device)
        weights = (-((steps[:, None] - steps) / deviations.view(-1, 1, 1, 1).clamp(min=0.05)).square() / 2).softmax(2)
        pixels = (pixels @ weights).transpose(2, 3)
    return pixels


def _shade(pixels: torch.Tensor, draws: torch.Tensor, strengths: Mapping[str, float]) -> torch.Tensor:
    stroke, blur, contrast, brightness, saturation, polarity, *tints = draws
    side = min(pixels.shape[2:])
    if reach := STROKE * side * strengths.get("stroke", 0):
        radius, sign = int(np.ceil(reach)), stroke.sign()
        spread = functional.max_pool2d(pixels * sign, 2 * radius + 1, 1, radius) * sign
        pixels = pixels.lerp(spread, stroke.abs() * reach / radius)
    if strength := strengths.get("blur"):
        pixels = blurred(pixels, blur.abs() * BLUR * side * strength)
    if strength := strengths.get("colour"):
        grey = pixels.mean(1, keepdim=True)
        pixels = grey + (pixels - grey) * (saturation * SATURATION * strength).exp()
        pixels = pixels * (torch.cat(tints, 1) * TINT * strength).exp()
    if strength := strengths.get("contrast"):
        mean = pixels.mean((1, 2, 3), keepdim=True)
        pixels = mean + (pixels - mean) * (contrast * CONTRAST * strength).exp() + brightness * BRIGHTNESS * strength
    return torch.where(polarity > 0, 255 - pixels, pixels) if strengths.get("polarity") else pixels


def _on(pixels: torch.Tensor, values: np.ndarray | torch.Tensor) -> torch.Tensor:
    tensor = torch.as_tensor(values, dtype=torch.float32)
    # Small copies are staged at once, so that the host need not wait for the GPU.
    return tensor.to(pixels.device, non_blocking=pixels.is_cuda)
