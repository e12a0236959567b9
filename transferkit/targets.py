"""What a model predicts: a mapping from each target's name to its kind.

A kind turns labels into an array with a row per example, the truth, and a head's outputs into scores.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from transferkit.errors import TransferkitError, counted, some

STRANGE, MISSING = -1, -2
"""Among class numbers: a class that the model lacks, and no label. Other kinds mark no label with NaN."""


@dataclass(frozen=True)
class Named:
    names: tuple[str, ...]
    kind: ClassVar[str]

    def __len__(self) -> int:
        """How many outputs the head gives it."""
        return len(self.names)

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "classes": list(self.names)}


class Classes(Named):
    """One class per example, out of `names`."""

    kind = "class"

    def encode(self, labels: Iterable[Any]) -> np.ndarray:
        positions = {None: MISSING} | {name: position for position, name in enumerate(self.names)}
        return np.array([positions.get(label, STRANGE) for label in labels], int)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def __str__(self) -> str:
        return counted(len(self), "class")


class Labels(Named):
    """Any number of `names` per example."""

    kind = "labels"

    def encode(self, labels: Iterable[Any]) -> np.ndarray:
        sets, positions = list(labels), {name: position for position, name in enumerate(self.names)}
        truth = np.zeros((len(sets), len(self)), np.float32)
        for row, own in enumerate(sets):
            if own is None:
                truth[row] = np.nan
            else:
                truth[row, [positions[name] for name in own if name in positions]] = 1
        return truth

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-outputs.clip(-80, 80)))

    def __str__(self) -> str:
        return f"any of {counted(len(self), 'label')}"


@dataclass(frozen=True)
class Number:
    """One number per example. The head gives it less `centre`, over `spread`."""

    centre: float = 0.0
    spread: float = 1.0
    kind: ClassVar[str] = "number"
    names: ClassVar[tuple[str, ...]] = ()

    def __len__(self) -> int:
        return 1

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "centre": self.centre, "spread": self.spread}

    def encode(self, labels: Iterable[Any]) -> np.ndarray:
        return np.array(list(labels), float)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(float) * self.spread + self.centre

    def __str__(self) -> str:
        return "a number"


Target = Classes | Labels | Number
Targets = dict[str, Target]


def known(truth: np.ndarray) -> np.ndarray:
    """Which examples have a label."""
    if truth.dtype.kind != "f":
        return truth != MISSING
    return ~np.isnan(truth if truth.ndim == 1 else truth[:, 0])


def learnable(truth: np.ndarray) -> np.ndarray:
    """Which examples have a label that the model could give."""
    return known(truth) if truth.dtype.kind == "f" else truth >= 0


def spans(targets: Targets) -> dict[str, slice]:
    """Where each target lies among the head's outputs."""
    ends = accumulate(map(len, targets.values()))
    return {name: slice(end - len(targets[name]), end) for name, end in zip(targets, ends, strict=True)}


def scores_of(targets: Targets, outputs: Any) -> dict[str, np.ndarray]:
    return {name: targets[name].scores(np.asarray(outputs)[:, span]) for name, span in spans(targets).items()}


def class_name(value: Any) -> str | None:
    """A label as text, or None where there is none."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    # pandas' NA is neither equal nor unequal to itself.
    if value is None or (value == value) is not True:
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
    if not isinstance(targets, Mapping):
        return {"label": _target(targets)}
    if not targets:
        raise TransferkitError("targets is empty. Give data.targets, the classes' names or their number.")
    return {name: _target(kind) for name, kind in targets.items()}


def _target(value: Any) -> Target:
    if isinstance(value, Target):
        return value
    if isinstance(value, str) and value == Number.kind:
        return Number()
    kind = value.get("kind") if isinstance(value, Mapping) else Classes.kind
    if kind == Number.kind:
        return Number(value.get("centre", 0.0), value.get("spread", 1.0))
    value = value["classes"] if isinstance(value, Mapping) else value
    names = tuple(str(name) for name in (range(int(value)) if isinstance(value, Integral) else value))
    if isinstance(value, str) or len(names) < 1 + (kind != Labels.kind) or len(set(names)) < len(names):
        raise TransferkitError(f"targets gives the classes [{some(names)}]. Give at least two, each named once.")
    return Labels(names) if kind == Labels.kind else Classes(names)


def describe(targets: Targets) -> dict[str, Any]:
    return {name: target.describe() for name, target in targets.items()}


def in_words(targets: Targets) -> str:
    return ", ".join(f"{name} ({target})" if len(targets) > 1 else str(target) for name, target in targets.items())


def pick(targets: Targets, name: str | None) -> str:
    """The name of the one target that a call is about."""
    if name in targets or (name is None and len(targets) == 1):
        return name or next(iter(targets))
    cause = "There are several targets" if name is None else f"There is no target {name!r}"
    raise TransferkitError(f"{cause}. Set target to one of: {some(targets, 12)}.")


def label_headings(targets: Targets) -> list[str]:
    """Those of the labels in a run's table of examples."""
    return [f"label:{name}" for name in targets] if len(targets) > 1 else ["label"]


def folded[Value](values: Mapping[str, Value]) -> Value | dict[str, Value]:
    """What is stored or shown for each target goes under their names only if there are several."""
    return dict(values) if len(values) > 1 else next(iter(values.values()))


def unfolded(value: Any, targets: Mapping[str, Any]) -> dict[str, Any]:
    return dict(value) if len(targets) > 1 else dict.fromkeys(targets, value)
