"""What runs can be compared by, and the limits that a user sets on those."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from transferkit.errors import TransferkitError
from transferkit.results import ABSOLUTE_ERROR, amount, percent, spoken

COSTS: dict[str, dict[str, float]] = {"latency": {"ms": 1, "s": 1_000}, "size": {"mb": 1, "kb": 1e-3, "gb": 1_000}}
"""Each with its units, the usual one first."""
HIGHER = ("accuracy", "balanced_accuracy", "macro_f1", "precision", "recall", "worst_precision", "worst_recall")
LOWER = ("error", "weighted_error", "log_loss", ABSOLUTE_ERROR, "worst_error", *COSTS)


def criterion(name: Any) -> str:
    key = re.sub(r"[\s-]+", "_", str(name).strip().lower()).replace("worst_group_", "worst_")
    if key not in (*HIGHER, *LOWER):
        raise TransferkitError(f"Runs cannot be compared by {name!r}. Use one of: {', '.join((*HIGHER, *LOWER))}.")
    return key


def shown(name: str, value: float, is_number: bool) -> str:
    if name in COSTS:
        return f"{amount(value)} {'ms' if name == 'latency' else 'MB'}"
    return amount(value) if is_number or name == "log_loss" else percent(value)


@dataclass(frozen=True)
class Requirement:
    name: str
    limit: float

    def is_met(self, value: float) -> bool:
        return value >= self.limit - 1e-12 if self.name in HIGHER else value <= self.limit + 1e-12

    def in_words(self, is_number: bool) -> str:
        side = "least" if self.name in HIGHER else "most"
        return f"{spoken(self.name)} at {side} {shown(self.name, self.limit, is_number)}"


def requirements(given: Any) -> Iterator[Requirement]:
    """From texts such as latency<=20ms, or from a mapping of names to limits."""
    texts = [f"{name}={limit}" for name, limit in given.items()] if isinstance(given, Mapping) else given or ()
    for text in [texts] if isinstance(texts, str) else texts:
        found = re.fullmatch(
            r"([\w -]+?)\s*([<>]=?|=)\s*(\d*\.?\d+(?:e-?\d+)?)\s*([a-z]*|%)", str(text).strip().lower()
        )
        if not found:
            raise TransferkitError(
                f"{text!r} is not a requirement. Write one such as latency=20ms or worst_recall=0.9."
            )
        name, units = criterion(found[1]), {"": 1.0, **COSTS.get(criterion(found[1]), {"%": 0.01})}
        if found[2][0] == "<>"[name not in HIGHER] or found[4] not in units:
            sign = ">=" if name in HIGHER else "<="
            raise TransferkitError(
                f"In {text!r}, {name} takes {sign} or =, and the units {', '.join(filter(None, units))}."
            )
        yield Requirement(name, float(found[3]) * units[found[4]])
