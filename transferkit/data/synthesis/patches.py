"""Characters as a photo shows them: in colour, between their neighbours, a little askew and out of focus."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from transferkit.data.synthesis.fonts import EM, Glyph

LEAST_CONTRAST = 50
_LUMA = np.array([0.3, 0.59, 0.11])
_CANVAS = 3 * EM


def draw(glyph: Glyph, others: Sequence[Glyph], shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    uniform, normal = generator.random(10), generator.normal(size=4).clip(-2, 2)
    line, (height, width) = Image.new("L", (_CANVAS, _CANVAS)), glyph.ink.shape
    left, baseline = (_CANVAS - width) // 2, (_CANVAS - height) // 2 - glyph.top
    gap = round(EM * (0.03 + 0.15 * uniform[0]))
    before, after = (others[at] for at in generator.integers(len(others), size=2).tolist())
    placed = [
        (glyph, left, 0),
        (before, left - gap - before.ink.shape[1], uniform[1]),
        (after, left + width + gap, uniform[2]),
    ]
    for each, across, chance in placed:
        if chance < 0.75:
            line.paste(Image.fromarray(each.ink), (across, baseline + each.top))
    # Twice the size and then halved, since the transform does not smooth.
    size = np.array(shape[::-1]) * 2
    extent = max(height, width, 0.6 * EM) * (1.1 + 0.5 * uniform[3])
    turn, slant = normal[:2] * (0.06, 0.1)
    matrix = np.array([[np.exp(uniform[4] * 0.5 - 0.25), slant - turn], [turn, 1]]) * extent / size[1]
    offset = _CANVAS / 2 - matrix @ size / 2 + normal[2:] * 0.04 * extent
    seen = line.transform(
        tuple(size), Image.Transform.AFFINE, np.c_[matrix, offset].ravel().tolist(), Image.Resampling.BILINEAR
    )
    seen = seen.reduce(2).filter(ImageFilter.GaussianBlur(float(uniform[5] ** 2 * shape[0] / 25)))
    ground, ink = _colours(generator)
    light = 1 + np.add.outer(
        *(np.linspace(-0.2, 0.2, side) * (2 * own - 1) for side, own in zip(shape, uniform[6:8], strict=True))
    )
    picture = (ground + np.asarray(seen)[..., None] / 255 * (ink - ground)) * light[..., None]
    return (picture + generator.standard_normal((*shape, 1)) * 8 * uniform[8]).clip(0, 255).astype(np.uint8)


def _colours(generator: np.random.Generator) -> np.ndarray:
    while True:
        greys, hues = generator.uniform(0, 255, (2, 1)), generator.uniform(-90, 90, (2, 3)) * generator.random((2, 1))
        if abs(np.diff((colours := (greys + hues).clip(0, 255)) @ _LUMA)[0]) >= LEAST_CONTRAST:
            return colours
