"""Synthetic examples that look like a user's own, to train beside them."""

from dataclasses import replace

import numpy as np

from transferkit.data.contents import Contents
from transferkit.data.examples import Example
from transferkit.data.pictures import Pictures
from transferkit.data.synthesis.drawing import Synthesis
from transferkit.errors import TransferkitError, some
from transferkit.targets import Classes, Targets

SAMPLE = 100
LARGEST_SIDE = 64


def like(contents: Contents, train: np.ndarray, targets: Targets, synthesis: Synthesis) -> list[Example]:
    """With the training pictures' usual shape, margin and ground. Nothing here depends on their labels."""
    target, *others = targets.values()
    if others or not isinstance(target, Classes) or any(len(name) != 1 for name in target.names):
        raise TransferkitError(
            f"synthetic needs one target whose classes are single characters, not: {some(target.names)}."
        )
    if not isinstance(contents, Pictures) or contents.prepared or contents.step:
        raise TransferkitError("synthetic mixes with plain pictures: not with sound, text, tensors or preprocess.")
    greys = [contents.decoded(row)[..., 1] for row in train[:: len(train) // SAMPLE + 1].tolist()]
    shape = np.median([grey.shape for grey in greys], 0)
    shape = np.rint(shape * min(LARGEST_SIDE / shape.max(), 1)).clip(8).astype(int)
    lights = [grey > (int(grey.min()) + int(grey.max())) / 2 for grey in greys]
    dark_ground = bool(np.median([light.mean() for light in lights]) < 0.5)
    inks = [ink for light in lights if (ink := light == dark_ground).any()]
    fills = [max((np.ptp(at) + 1) / side for at, side in zip(ink.nonzero(), ink.shape, strict=True)) for ink in inks]
    fitted = replace(
        synthesis, shape=(int(shape[0]), int(shape[1])), fill=float(np.median(fills or 1)), dark_ground=dark_ground
    )
    return [replace(example, group=None) for example in fitted.examples(target.names)]
