"""Which type of input examples hold, and the reader for it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from transferkit.data.contents import Contents, Sounds, Texts
from transferkit.data.examples import Example
from transferkit.data.memory import Draw
from transferkit.data.pictures import Pictures
from transferkit.errors import TransferkitError
from transferkit.inputs import audio
from transferkit.inputs.kinds import AUDIO, CONTENTS, IMAGE, TEXT, kind_of
from transferkit.inputs.text import Text

_READERS: dict[str, type[Contents]] = {IMAGE: Pictures, AUDIO: Sounds, TEXT: Texts}


def input_type(examples: Sequence[Example], wanted: str | None, sample_rate: int | None = None) -> str:
    """That of most examples, which must be the wanted one if there is any."""
    # A draw may be slow, and one says enough.
    sample = examples[:1] if isinstance(examples[0].item, Draw) else examples[:: len(examples) // 1_000 + 1]
    votes = Counter(_vote(example.item) for example in sample)
    del votes[None]
    if wanted and (votes[wanted] or not votes):
        return wanted
    found = max(votes, key=votes.__getitem__, default=None) or (AUDIO if sample_rate else IMAGE)
    if wanted:
        raise TransferkitError(f"The data holds {CONTENTS[found]}, not {CONTENTS[wanted]}.")
    return found


def contents_of(examples: Sequence[Example], kind: str, **options: Any) -> Contents:
    return _READERS[kind](examples, **options)


def _vote(item: Any) -> str | None:
    if isinstance(item, Draw):
        item = item()
        item = Text(item) if isinstance(item, str) and kind_of(item) in (None, TEXT) else item
    if isinstance(item, str):
        return TEXT if isinstance(item, Text) else kind_of(item)
    if isinstance(item, audio.Stretch | audio.Clip) or audio.as_pair(item):
        return AUDIO
    if isinstance(item, np.ndarray):
        return {1: AUDIO, 3: IMAGE}.get(item.ndim)
    return IMAGE if isinstance(item, Image.Image) else None
