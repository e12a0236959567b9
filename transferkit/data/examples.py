"""Examples as a source lists them, before anything is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

TRAIN, DEV, TEST = "train", "dev", "test"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("dev", "val", "valid", "validation"), DEV),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclass(slots=True)
class Example:
    id: str
    """A file's path as the user would write it, or a position among examples held in memory."""
    item: Any
    """A path, encoded bytes, a PIL image, an array or a `Draw`."""
    label: str | None = None
    split: str | None = None
    group: str | None = None
    metadata: dict[str, Any] | None = None


def metadata_names(examples: Sequence[Example]) -> list[str]:
    return list(dict.fromkeys(name for example in examples for name in example.metadata or ()))


def columns_of(examples: Sequence[Example], names: list[str]) -> dict[str, list[Any]]:
    return {name: [(example.metadata or {}).get(name) for example in examples] for name in names}
