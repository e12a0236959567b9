"""Whether characters are light on dark or dark on light, and turning them the way that a model knows."""

from dataclasses import dataclass

import numpy as np

# Past this share of ink, and past any in training, a picture is more likely the other way round.
MOST_INK = 0.6
MARGIN = 0.05


def light_share(pixels: np.ndarray) -> float:
    """Of a nearly grey picture in two tones; for any other, NaN."""
    sample = pixels[:: len(pixels) // 48 + 1, :: pixels.shape[1] // 48 + 1]
    grey = sample[..., 1]
    low, high = int(grey.min()), int(grey.max())
    if high - low < 60 or np.abs(sample[..., 0].astype(np.int16) - sample[..., 2]).sum() > 40 * grey.size:
        return np.nan
    dark, light = np.count_nonzero(grey < low + (high - low) / 3), np.count_nonzero(grey > high - (high - low) / 3)
    return light / (dark + light) if dark + light > 0.7 * grey.size else np.nan


@dataclass(frozen=True)
class Ground:
    """What the training pictures share, if they are all marks on one plain ground."""

    is_dark: bool
    most_ink: float

    @classmethod
    def of(cls, light_shares: np.ndarray, classes: np.ndarray) -> "Ground | None":
        """A few pictures may be blank or the other way round, unless that could be a sign of their class."""
        if np.isnan(light_shares).mean() > 0.15:
            return None
        is_dark = bool(np.nanmedian(light_shares) < 0.5)
        ink = light_shares if is_dark else 1 - light_shares
        strays, sizes = np.bincount(classes, ink >= 0.7), np.bincount(classes)
        if np.nanmedian(ink) >= 0.35 or (strays > np.maximum(sizes / 10, sizes > 2)).any():
            return None
        return cls(is_dark, float(ink[ink < 0.7].max()))

    def is_reversed(self, light: float) -> bool:
        return (light if self.is_dark else 1 - light) > max(self.most_ink + MARGIN, MOST_INK)

    def __str__(self) -> str:
        return "light on dark" if self.is_dark else "dark on light"
