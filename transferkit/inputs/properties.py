"""Simple measures of an input, whose extremes have everyday names."""

from typing import Any

import numpy as np

from transferkit.inputs.audio import BLOCK, Clip
from transferkit.inputs.kinds import AUDIO, IMAGE

EXTREMES = {
    "side": ("small", "large"),
    "sharpness": ("blurred", None),
    "grain": (None, "noisy"),
    "brightness": ("dark", "bright"),
    "contrast": ("faint", None),
    "colourfulness": ("grey", "colourful"),
    "length": ("short", "long"),
    "background": (None, "noisy"),
    "loudness": ("quiet", "loud"),
    "treble": ("muffled", None),
    "clipping": (None, "clipped"),
    "digits": (None, "many digits"),
    "capitals": (None, "many capitals"),
    "accents": (None, "outside ASCII"),
}
"""What the inputs with the lowest and with the highest of each are called. Causes come before their effects."""
FRAME_SECONDS = 0.02


def measure(kind: str, decoded: Any) -> dict[str, float]:
    return _of_picture(decoded) if kind == IMAGE else _of_clip(decoded) if kind == AUDIO else _of_text(decoded)


def _of_picture(pixels: np.ndarray) -> dict[str, float]:
    grey = pixels[..., 1].astype(np.float32)
    slopes = [np.diff(grey, axis=axis) for axis in (0, 1)]
    bends = [np.diff(slope, axis=axis) for axis, slope in enumerate(slopes)]
    # Edges along the rows or the columns vanish in the mixed difference, and noise does not.
    speckle = np.abs(np.diff(slopes[0], axis=1)).ravel()[::3]
    return {
        "brightness": float(grey.mean()),
        "contrast": float(grey.std()),
        # A ratio, so that a faint picture does not pass for a blurred one.
        "sharpness": sum(map(_energy, bends)) / max(sum(map(_energy, slopes)), 1),
        "grain": float(np.partition(speckle, len(speckle) // 4)[len(speckle) // 4]) if len(speckle) else 0,
        "side": min(grey.shape),
        "colourfulness": float(np.abs(pixels[::2, ::2, 0] - pixels[::2, ::2, 2].astype(np.float32)).mean()),
    }


def _of_clip(clip: Clip) -> dict[str, float]:
    samples = next(clip.blocks(BLOCK))
    length = min(max(round(clip.rate * FRAME_SECONDS), 1), len(samples))
    frames = np.square(samples[: len(samples) // length * length]).reshape(-1, length).mean(1)
    quietest, loudest = 10 * np.log10(np.quantile(frames, [0.1, 0.95]) + 1e-12)
    return {
        "length": clip.seconds,
        "loudness": float(loudest),
        "background": float(quietest - loudest),
        "treble": clip.rate * (_energy(np.diff(samples)) / max(_energy(samples), 1e-12)) ** 0.5,
        "clipping": float((np.abs(samples) > 0.98 * np.abs(samples).max()).mean()),
    }


def _of_text(text: str) -> dict[str, float]:
    opening = text[:2_000] or " "
    return {
        "length": len(text),
        "digits": sum(map(str.isdigit, opening)) / len(opening),
        "capitals": sum(map(str.isupper, opening)) / len(opening),
        "accents": 1 - len(opening.encode("ascii", "ignore")) / len(opening),
    }


def _energy(values: np.ndarray) -> float:
    return float(np.vdot(values, values))
