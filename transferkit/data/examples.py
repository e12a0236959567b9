"""Examples as a source lists them, before anything is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transferkit.errors import excerpt
from transferkit.inputs.audio import Stretch
from transferkit.inputs.text import Text
from transferkit.numerals import as_weights
from transferkit.tables import column_key


@dataclass(slots=True)
class Example:
    id: str
    """A file's path as the user would write it, a text, or a position among examples held in memory."""
    item: Any
    """A path, a `Stretch` of one, a `Text`, encoded bytes, a PIL image, an array or a `Draw`."""
    labels: tuple[Any, ...] = ()
    """One for each label column, as it was written."""
    split: str | None = None
    group: str | None = None
    metadata: dict[str, Any] | None = None
    trains_only: bool = False
    """A model picked it for labelling, so it is no fair judge of one."""

    @property
    def start(self) -> float | None:
        return self.item.start if isinstance(self.item, Stretch) else None

    def __str__(self) -> str:
        """For messages."""
        if isinstance(self.item, Stretch):
            return f"{self.id} from {self.item.start:g} s"
        return repr(excerpt(self.id)) if self.id is self.item and isinstance(self.item, Text) else self.id


def metadata_names(examples: Sequence[Example]) -> list[str]:
    return list(dict.fromkeys(name for example in examples for name in example.metadata or ()))


def starts_of(examples: Sequence[Example]) -> list[float | None] | None:
    """None unless some are stretches of recordings."""
    starts = [example.start for example in examples]
    return starts if any(start is not None for start in starts) else None


def weights_of(examples: Sequence[Example], column: str | None) -> np.ndarray | None:
    """None if no example has that column."""
    names = [name for name in metadata_names(examples) if column and column_key(name) == column_key(column)]
    cells = zip(*columns_of(examples, names).values(), strict=True)
    return (
        as_weights([next((cell for cell in row if cell is not None), None) for row in cells], names[0])
        if names
        else None
    )


def columns_of(examples: Sequence[Example], names: list[str]) -> dict[str, list[Any]]:
    return {name: [(example.metadata or {}).get(name) for example in examples] for name in names}
