"""How results show themselves in a terminal and a notebook."""

import html
import textwrap
from collections.abc import Sequence

WIDTH = 100


class Result:
    """A notebook shows a result's text."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def percent(rate: float | None) -> str:
    """With a second decimal where one would hide most of the number."""
    return "" if rate is None else f"{rate:.2%}" if 0 < abs(rate) < 0.00995 else f"{rate:.1%}"


def spoken(name: str) -> str:
    return name.replace("train_dev", "train-dev").replace("_", " ")


def span(interval: Sequence[float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def bar(value: float, largest: float, width: int = 20) -> str:
    return "█" * round(width * value / largest) if largest else ""


def wrap(text: str, first: str = "") -> str:
    indent = " " * len(first)
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def grid(rows: Sequence[Sequence[str]], alignments: str, indent: str = "  ") -> list[str]:
    """Lines of columns, each aligned by its "<" or ">"."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = (
        [f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)] for row in rows
    )
    return [(indent + "  ".join(row)).rstrip() for row in padded]
