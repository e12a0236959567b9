"""Numbers, times and weights, as people and spreadsheets write them in cells."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from transferkit.errors import TransferkitError
from transferkit.targets import class_name

_ORNAMENTS = str.maketrans(
    "\N{MINUS SIGN}", "-", "$€£¥' \N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
)
_WITH_DECIMAL_MARK = {
    ".": re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?)"),
    ",": re.compile(r"[+-]?((\d+,?\d*|,\d+)([eE][+-]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)"),
}


def bare_number(text: str) -> str:
    """Without the currency and the spacing that a spreadsheet shows. Accountants put a loss in brackets."""
    bare = text.translate(_ORNAMENTS)
    # With a space after its comma, (0, 5) is a range.
    return f"-{bare[1:-1]}" if bare.startswith("(") and bare.endswith(")") and ", " not in text else bare


def readings(text: str) -> dict[str, float]:
    """The number that a cell holds, by each decimal mark with which it could have been written."""
    bare = bare_number(text)
    return {
        mark: float(bare.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, pattern in _WITH_DECIMAL_MARK.items()
        if pattern.fullmatch(bare)
    }


def read_numbers(texts: Iterable[str | None], column: str) -> dict[str | None, float]:
    """The value of each text that is a number. Whether 1,200 is over a thousand is told by the others."""
    found = {text: own for text in dict.fromkeys(texts) if text and (own := readings(text))}
    clear = {text: mark for text, own in found.items() if len(own) == 1 for mark in own}
    decimal = set(clear.values())
    # Cells may come from several files, so 2,5 alone does not show that points mark thousands.
    thousands = {other for text, mark in clear.items() for other in ",." if other != mark and other in text}

    def number(text: str, own: dict[str, float]) -> float:
        if len(set(own.values())) == 1:
            return next(iter(own.values()))
        mark, other = (",", ".") if "," in text else (".", ",")
        if mark in thousands and mark not in decimal:
            return own[other]
        if mark not in thousands and (mark in decimal or (mark == "." and not decimal)):
            return own[mark]
        raise TransferkitError(
            f"{column} holds {text!r}, where the {'comma' if mark == ',' else 'point'} could mark thousands or "
            "decimals. Save the numbers with no separator for thousands, and a point for decimals."
        )

    return {text: number(text, own) for text, own in found.items()}


def read_seconds(texts: Iterable[str | None], column: str) -> dict[str | None, float]:
    """The value of each text that is a time from 0, such as 83.5 or 1:23.5."""
    parts = {text: text.removeprefix("0 days ").split(":") for text in dict.fromkeys(texts) if text}
    # A leading zero says that a clock's seconds have no thousands.
    parts = {text: own if len(own) == 1 else ["0" + part.strip() for part in own] for text, own in parts.items()}
    numbers = read_numbers((part for own in parts.values() for part in own), column)
    return {
        text: sum(numbers[part] * 60**power for power, part in enumerate(reversed(own)))
        for text, own in parts.items()
        if len(own) <= 3 and all(0 <= numbers.get(part, -1) < math.inf for part in own)
    }


def as_weights(cells: Any, column: str) -> np.ndarray:
    """An empty cell counts as 1."""
    texts = [class_name(cell) or "1" for cell in cells]
    numbers = read_numbers(texts, f"The column {column!r}")
    if wrong := next((text for text in texts if not 0 <= numbers.get(text, -1) < math.inf), None):
        raise TransferkitError(f"The column {column!r} holds {wrong!r}. A weight is a number from 0.")
    return np.array([numbers[text] for text in texts])
