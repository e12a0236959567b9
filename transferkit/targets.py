"""What a model predicts: a mapping from each target's name to its kind."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from transferkit.errors import TransferkitError, some


@dataclass(frozen=True)
class Classes:
    """One class per example, out of `names`."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, labels: Iterable[str | None]) -> list[int]:
        """Each label's position among the names, or -1."""
        positions: dict[str | None, int] = {name: position for position, name in enumerate(self.names)}
        return [positions.get(label, -1) for label in labels]


Targets = dict[str, Classes]


def class_name(value: Any) -> str | None:
    """A label as text, or None where there is none."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # macOS spells accents in folder names with combining marks, and tables with single characters.
    text = unicodedata.normalize("NFC", printable(str(value)))
    return text.strip("\0").strip() or None


def printable(text: str) -> str:
    """File names may hold bytes that are not UTF-8, which JSON and Parquet refuse."""
    return text.encode(errors="backslashreplace").decode()


def in_natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Distinct names, with 2 before 10."""
    return tuple(sorted(set(names), key=lambda name: (re.sub(r"\d+", lambda run: run[0].zfill(20), name), name)))


def as_targets(targets: int | Sequence[str] | Mapping[str, Any]) -> Targets:
    """Accept a number of classes, their names, or the full mapping, as it is or as `describe` wrote it."""
    if isinstance(targets, Mapping):
        if len(targets) != 1:
            raise TransferkitError(f"targets names {len(targets)} targets, but a model has one. Pass one.")
        ((name, kind),) = targets.items()
        return {name: _classes(kind["classes"] if isinstance(kind, Mapping) else kind)}
    return {"label": _classes(targets)}


def _classes(value: Any) -> Classes:
    if isinstance(value, Classes):
        return value
    names = tuple(str(name) for name in (range(int(value)) if isinstance(value, Integral) else value))
    if isinstance(value, str) or len(names) < 2 or len(set(names)) < len(names):
        raise TransferkitError(f"targets gives the classes [{some(names)}]. Give at least two, each named once.")
    return Classes(names)


def describe(targets: Targets) -> dict[str, Any]:
    return {name: {"kind": "class", "classes": list(kind.names)} for name, kind in targets.items()}


def only(targets: Targets) -> Classes:
    (classes,) = targets.values()
    return classes
