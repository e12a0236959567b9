"""`tk.ValidationCurve`: error against one setting."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from transferkit.analysis import plots
from transferkit.analysis.evidence import Alternative, value_text
from transferkit.analysis.intervals import Rate
from transferkit.analysis.objective import ERROR_NAMES
from transferkit.results import Result, bar, formatter, grid, span


@dataclass(frozen=True)
class Trial:
    value: Any
    train_error: float
    dev_error: float
    train_interval: list[float]
    dev_interval: list[float]
    count: int
    """Of the held-out examples."""

    @classmethod
    def of(cls, value: Any, train: Rate, dev: Rate) -> "Trial":
        return cls(value, train.value, dev.value, list(train.interval), list(dev.interval), dev.count or 0)


@dataclass(frozen=True, repr=False)
class ValidationCurve(Result):
    setting: str
    own_value: Any
    """The run's."""
    points: Sequence[Trial]
    metric: str

    @property
    def best(self) -> Any:
        """The value with the least held-out error; of equals, the run's own."""
        return min(self.points, key=lambda point: (point.dev_error, point.value != self.own_value)).value

    def comparisons(self) -> list[Alternative]:
        own = next(point for point in self.points if point.value == self.own_value)
        source = "validation curve", self.metric
        return [
            Alternative(self.setting, point.value, point.dev_error, own.value, own.dev_error, point.count, *source)
            for point in self.points
            if point is not own
        ]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ValidationCurve":
        return cls(**{**values, "points": [Trial(**point) for point in values["points"]]})

    def plot(self, ax: Any = None) -> Any:
        return plots.validation_curve(ax, self)

    def __repr__(self) -> str:
        largest, show = max(point.dev_error for point in self.points), formatter(self.metric)
        rows = [[self.setting, "train", f"dev {ERROR_NAMES[self.metric]}", "95% interval", "", ""]]
        for point in self.points:
            marks = ", ".join(
                mark for mark, value in (("this run", self.own_value), ("lowest", self.best)) if value == point.value
            )
            errors = show(point.train_error), show(point.dev_error), span(point.dev_interval, show)
            rows.append([value_text(point.value), *errors, bar(point.dev_error, largest, 16), marks])
        return "\n".join(grid(rows, ">>>><<"))
