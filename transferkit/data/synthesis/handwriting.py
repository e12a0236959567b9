"""Glyphs as a pen would make them: a font's centre lines, trimmed, bent and drawn again at one width."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from transferkit.data.synthesis.fonts import EM

MOST_POINTS = 160
# All as shares of the glyph's size, except the angles.
TURN, SLANT, STRETCH, BEND, TRIM, GAP = 0.12, 0.22, 0.22, 0.05, 0.14, 0.08
PEN = (0.035, 0.1)
# A glyph smaller than a small letter, such as a dot or a comma, is not enlarged to fill the picture.
SMALLEST = 0.36 * EM
_AROUND = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))


@dataclass(frozen=True)
class Strokes:
    points: np.ndarray
    """Right and down from the centre, in a glyph of size 1 at most."""
    depths: np.ndarray
    """How far each lies from a loose end."""

    @classmethod
    def of(cls, ink: np.ndarray) -> "Strokes":
        line = _thinned(np.pad(ink > 100, 1))
        depths, left = np.full(line.shape, np.inf), line.copy()
        for step in range(round(3 * TRIM * max(line.shape))):
            ends = left & _IS_END[_codes(left)]
            # A dot, or the last of a stroke, is never trimmed away.
            ends &= _codes(left & ~ends) > 0
            depths[ends], left = step, left & ~ends
        rows, columns = np.nonzero(line)
        kept = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).astype(int)
        points = np.stack([columns, rows], 1)[kept].astype(np.float32)
        size = max(float(np.ptp(points, axis=0).max()), SMALLEST)
        return cls((points - (points.min(0) + points.max(0)) / 2) / size, depths[rows, columns][kept] / size)


def draw(strokes: Strokes, shape: tuple[int, int], fill: float, generator: np.random.Generator) -> np.ndarray:
    """White on black, centred by its mass, across about `fill` of the picture."""
    normal, uniform, points = generator.normal(size=18), generator.random(12), strokes.points
    # Serifs and flags go, each end by its own amount; and a pen does not always close a loop.
    kept = strokes.depths >= TRIM * (2 * uniform[0] + np.sin(points @ (4 * normal[:2]) + 7 * uniform[1])) - 0.05
    if uniform[2] < 0.25:
        kept &= np.linalg.norm(points - points[int(uniform[3] * len(points))], axis=1) > GAP * (0.5 + uniform[4])
    points = points[kept] if kept.sum() > len(kept) / 3 else points
    waves = np.sin(points @ (3 * normal[2:8].reshape(2, 3)) + 7 * uniform[5:8]) @ (BEND * normal[8:14].reshape(3, 2))
    turn, slant, stretch = normal[14:17].clip(-2.5, 2.5) * (TURN, SLANT, STRETCH)
    cosine, sine = np.cos(turn), np.sin(turn)
    points = (points + waves) @ np.array([[np.exp(stretch), 0], [-slant - 0.1, 1]]) @ [[cosine, sine], [-sine, cosine]]
    box = np.array(shape[::-1]) * fill * (1 - 0.1 * uniform[8])
    radius = max(np.sqrt(box.prod()) * (PEN[0] + (PEN[1] - PEN[0]) * uniform[9] ** 1.5), 0.55)
    room = (box - 2 * radius).clip(1) * np.ptp(strokes.points, axis=0).max()
    points = points * (room / np.maximum(np.ptp(points, axis=0), 0.05)).min()
    points += (np.array(shape[::-1]) - 1) / 2 - points.mean(0) + (uniform[10:] - 0.5) * box * 0.08
    points -= np.minimum(points.min(0), 0) + np.maximum(points.max(0) + 1 - shape[::-1], 0)
    across, down = (
        (np.arange(side, dtype=np.float32) - own[:, None].astype(np.float32)) ** 2
        for side, own in zip(shape[::-1], points.T, strict=True)
    )
    distance = np.sqrt((down[:, :, None] + across[:, None]).min(0))
    return ((radius + 0.5 - distance).clip(0, 1) * 255).astype(np.uint8)


def _codes(line: np.ndarray) -> np.ndarray:
    """A bit for each of a pixel's neighbours, clockwise from the top."""
    return np.asarray(ndimage.correlate(line.astype(np.uint8), _BITS, mode="constant"))


def _thinned(ink: np.ndarray) -> np.ndarray:
    """By the method of Guo and Hall (1989), which keeps diagonal strokes."""
    while True:
        before = ink
        for removable in _REMOVABLE:
            ink = ink & ~removable[_codes(ink)]
        if (ink == before).all():
            return ink


def _tables() -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    bits = np.zeros((3, 3), np.uint8)
    for at, (down, across) in enumerate(_AROUND):
        bits[1 + down, 1 + across] = 1 << at
    on = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    sides, corners = on[:, ::2], on[:, 1::2]
    joins_one = (~sides & (corners | np.roll(sides, -1, 1))).sum(1) == 1
    spread = np.minimum((sides | corners).sum(1), (sides | np.roll(corners, 1, 1)).sum(1))
    inner = [(on[:, at] | on[:, at + 1] | ~on[:, at + 3]) & on[:, at + 2] for at in (0, 4)]
    return bits, joins_one & (spread == 1), [joins_one & (spread >= 2) & (spread <= 3) & ~each for each in inner]


_BITS, _IS_END, _REMOVABLE = _tables()
