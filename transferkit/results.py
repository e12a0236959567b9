"""How results show themselves in a terminal and a notebook."""

import html
import textwrap
from collections.abc import Callable, Sequence, Sized
from typing import Any

WIDTH = 100
ABSOLUTE_ERROR = "mean_absolute_error"


class Result:
    """A notebook shows a result's text."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class ByTarget(dict[str, Any], Result):
    """A result for each of several targets, under its name."""

    @classmethod
    def or_only(cls, results: dict[str, Any], targets: Sized) -> Any:
        return cls(results) if len(targets) > 1 else next(iter(results.values()))

    def to_dict(self) -> dict[str, Any]:
        return {"targets": {name: each.to_dict() for name, each in self.items()}}

    def plot(self, ax: Any = None) -> list[Any]:
        """`ax` holds one Axes for each target."""
        axes = [None] * len(self) if ax is None else ax
        return [titled(name, result)(each) for (name, result), each in zip(self.items(), axes, strict=True)]

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}\n{'-' * len(name)}\n{each!r}" for name, each in self.items())


def titled(name: str | None, result: Any) -> Callable[[Any], Any]:
    """A result's `plot`, with any target's name before its title."""

    def draw(ax: Any) -> Any:
        ax = result.plot(ax)
        if name is not None:
            ax.set_title(f"{name}. {ax.get_title('left')}", loc="left", parse_math=False)
        return ax

    return draw


def percent(rate: float | None) -> str:
    """With a second decimal where one would hide most of the number."""
    return "" if rate is None else f"{rate:.2%}" if 0 < abs(rate) < 0.00995 else f"{rate:.1%}"


def spoken(name: str) -> str:
    return name.replace("train_dev", "train-dev").replace("_", " ")


def amount(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def formatter(metric: str) -> Callable[[float | None], str]:
    """The error of a number is in its own units, and every other is a share."""
    return amount if metric in (ABSOLUTE_ERROR, "root_mean_squared_error") else percent


def span(interval: Sequence[float], show: Callable[[float], str] = percent) -> str:
    return f"{show(interval[0])} to {show(interval[1])}"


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
