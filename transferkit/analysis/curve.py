"""`tk.Curve`: error against the size of the training set, and what more data would bring."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from transferkit.analysis import foreign, plots
from transferkit.analysis.forecast import PowerLaws
from transferkit.analysis.intervals import Z_95, Amount, Interval, Rate, rate_type
from transferkit.analysis.objective import ERROR_NAMES, check_error, check_metric, given_rate
from transferkit.errors import TransferkitError
from transferkit.results import ABSOLUTE_ERROR, Result, bar, formatter, grid, span, wrap

FEWEST_SIZES = 3
LEAST_SHARE_MEASURED = 2 / 3
TRUSTED_MULTIPLE = 4
LARGEST_MULTIPLE = 1_000
# The spread of the log odds between training sets of one size, until repeats say otherwise.
USUAL_SPREAD = 0.1


@dataclass(frozen=True)
class Point:
    """The mean of the repeats at one size."""

    size: int
    train_error: float | None
    dev_error: float
    train_interval: Interval | None
    dev_interval: Interval | None
    repeats: int


@dataclass(frozen=True)
class Forecast:
    """The error to expect at a size, with its 95% interval."""

    size: int
    value: float
    low: float
    high: float
    guess: bool
    """Whether the size is more than 4 times the present data."""
    metric: str = field(default="error", repr=False)

    def __str__(self) -> str:
        show = formatter(self.metric)
        return (
            f"{show(self.value)} ({span((self.low, self.high), show)}) at {self.size:,} examples"
            + ", a guess" * self.guess
        )


@dataclass(frozen=True)
class Need:
    """How many training examples a target error needs. None stands for "more data alone will not reach it"."""

    target_error: float
    value: int | None
    low: int | None
    high: int | None
    guess: bool
    metric: str = field(default="error", repr=False)

    @property
    def reachable(self) -> bool:
        return self.value is not None

    def __str__(self) -> str:
        target = f"an error of {formatter(self.metric)(self.target_error)}"
        if self.value is None:
            return f"More data alone {'is unlikely to' if self.low else 'will not'} reach {target}."
        most = f"to {self.high:,}" if self.high else "or more; perhaps no number is enough"
        guess = " That is past 4 times the data, so it is a guess." * self.guess
        return f"To reach {target} takes about {self.value:,} examples ({self.low:,} {most}).{guess}"


class Curve(Result):
    """Give one size and dev error per fit; a size that comes again is a repeat.

    An error is a rate or a pair (labels, predicted). `dev_count` is the size of the dev set behind rates, without
    which the intervals leave out its noise. `examples` is the size that forecasts multiply, if a little
    above the largest.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        dev_errors: Sequence[Any],
        train_errors: Sequence[Any] | None = None,
        *,
        dev_count: int | None = None,
        target_error: float | None = None,
        metric: str = "error",
        examples: int | None = None,
    ) -> None:
        if not 0 < len(sizes) == len(dev_errors) == len(sizes if train_errors is None else train_errors):
            raise TransferkitError(
                f"There are {len(sizes)} sizes and {len(dev_errors)} dev errors. "
                "Give one size, one dev error and, if any, one training error per fit."
            )
        self.metric = check_metric(metric)
        self.target_error = None if target_error is None else check_error("target_error", target_error, metric)
        self.sizes = [_count("sizes", size) for size in sizes]
        near = examples is not None and max(self.sizes) >= LEAST_SHARE_MEASURED * _count("examples", examples)
        self.examples = examples if examples and near else max(self.sizes)
        dev_count = None if dev_count is None else _count("dev_count", dev_count)
        self._dev = [self._rate("dev_errors", error, dev_count) for error in dev_errors]
        self._train = None
        if train_errors is not None:
            self._train = [self._rate("train_errors", *pair) for pair in zip(train_errors, self.sizes, strict=True)]

    @cached_property
    def points(self) -> list[Point]:
        points = []
        for size in sorted(set(self.sizes)):
            dev, dev_interval = _pooled(self._at(size, self._dev))
            train, train_interval = _pooled(self._at(size, self._train)) if self._train else (None, None)
            points.append(Point(size, train, dev, train_interval, dev_interval, self.sizes.count(size)))
        return points

    @property
    def forecast(self) -> list[Forecast]:
        """At 2 and 4 times the examples. Empty with fewer than three sizes."""
        return [self.error_at(times * self.examples) for times in (2, 4) if len(self.points) >= FEWEST_SIZES]

    def error_at(self, size: int) -> Forecast:
        size = _count("size", size)
        value, low, high = np.quantile(self._errors_at(size), [0.5, 0.025, 0.975]).tolist()
        return Forecast(size, value, low, high, size > TRUSTED_MULTIPLE * self.examples, self.metric)

    def examples_for(self, target_error: float) -> Need:
        target, largest = check_error("target_error", target_error, self.metric), self.examples
        sizes = np.geomspace(min(self.sizes), LARGEST_MULTIPLE * largest, 200)
        shares = np.array([(self._errors_at(size) <= target).mean() for size in sizes])
        value, low, high = (
            rounded(sizes[shares >= share][0]) if shares.max() >= share else None for share in (0.5, 0.025, 0.975)
        )
        return Need(target, value, low, high, value is None or value > TRUSTED_MULTIPLE * largest, self.metric)

    @property
    def still_falling(self) -> bool:
        """Whether the error was seen to fall, and twice the data is expected to remove a twentieth of it."""
        if len(self.points) < FEWEST_SIZES:
            return True
        last = self.points[-1]
        earlier = min(self.points[:-1], key=lambda point: abs(math.log(4 * point.size / last.size)))
        fell = 0 < last.dev_error < earlier.dev_error * (earlier.size / last.size) ** 0.07
        return fell and self.forecast[0].value < 0.95 * self.error_at(self.examples).value

    def to_dict(self) -> dict[str, Any]:
        need = self._need
        trains: Sequence[Rate | None] = self._train or [None] * len(self.sizes)
        return {
            "metric": self.metric,
            "examples": self.examples,
            "points": [
                {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(point).items()}
                for point in self.points
            ],
            "forecast": [
                {"size": each.size, "error": each.value, "low": each.low, "high": each.high} for each in self.forecast
            ],
            "needed": need and asdict(need),
            "fits": [
                {"size": size, "train": train and _stored(train), "dev": _stored(dev)}
                for size, train, dev in zip(self.sizes, trains, self._dev, strict=True)
            ],
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Curve":
        fits, need = values["fits"], values["needed"]
        train, dev = (
            [_restored(fit[side], values["metric"]) for fit in fits if fit[side]] for side in ("train", "dev")
        )
        sizes = [fit["size"] for fit in fits]
        return cls(
            sizes,
            dev,
            train or None,
            target_error=need and need["target_error"],
            metric=values["metric"],
            examples=values["examples"],
        )

    def plot(self, ax: Any = None) -> Any:
        return plots.learning_curve(ax, self)

    def __repr__(self) -> str:
        largest, show = max(point.dev_error for point in self.points), formatter(self.metric)
        rows = [["examples", "train", f"dev {ERROR_NAMES[self.metric]}", "95% interval", "", ""]]
        for point in self.points:
            interval = span(point.dev_interval, show) if point.dev_interval else ""
            errors = show(point.train_error), show(point.dev_error)
            rows.append([f"{point.size:,}", *errors, interval, bar(point.dev_error, largest, 30), ""])
        for each in self.forecast:
            interval = span((each.low, each.high), show)
            rows.append(
                [
                    f"{each.size:,}",
                    "",
                    show(each.value),
                    interval,
                    bar(each.value, largest, 30).replace("█", "░"),
                    "forecast",
                ]
            )
        if not self.forecast:
            closing = f"A forecast needs {FEWEST_SIZES} different sizes."
        elif self.still_falling:
            closing = f"More data will pay: expect {self.forecast[0]}, and {self.forecast[1]}."
        elif not self.points[-1].dev_error:
            closing = "There is no held-out mistake left to remove. Only a larger dev set could show a gain."
        else:
            closing = "The curve has levelled off, so more data of the same kind is unlikely to gain much."
        return "\n".join([*grid(rows, ">>>><<"), "", wrap(closing), *([wrap(str(self._need))] if self._need else [])])

    @property
    def _need(self) -> Need | None:
        return self.examples_for(self.target_error) if self.target_error is not None and self.forecast else None

    def _errors_at(self, size: float) -> np.ndarray:
        odds = self._laws.odds_at(size)
        return odds if self.metric == ABSOLUTE_ERROR else odds / (1 + odds)

    def _odds(self, errors: Any, least: float) -> np.ndarray:
        if self.metric == ABSOLUTE_ERROR:
            return np.maximum(errors, least * (max(point.dev_error for point in self.points) or 1) / 100)
        return 1 / (1 / np.clip(errors, least, 1 - least) - 1)

    @cached_property
    def _laws(self) -> PowerLaws:
        if len(self.points) < FEWEST_SIZES:
            raise TransferkitError(
                f"A forecast needs {FEWEST_SIZES} different sizes, and this curve has {len(self.points)}."
            )
        worth = self._at(max(self.sizes), self._dev)[0].worth
        # No mistakes at all means fewer than about one, which keeps the logarithm finite.
        least = min(max(0.5 / worth, 1e-4), 0.25)
        values = ([rate.value for rate in self._at(point.size, self._dev)] for point in self.points)
        logs = [np.log(self._odds(each, least)) for each in values]
        odds = self._odds([point.dev_error for point in self.points], least)
        sampling = (np.ones(len(odds)) if self.metric == ABSOLUTE_ERROR else (1 + odds) ** 2 / odds) / worth
        repeats, squares = np.array([(len(each), each.var() * len(each)) for each in logs]).T
        # Three repeats say little of a spread, so each size's own is drawn toward that of all the sizes.
        pooled = (squares.sum() + USUAL_SPREAD**2) / (repeats.sum() - len(logs) + 1)
        spreads = np.maximum((squares + 4 * pooled) / (repeats + 3), sampling / 2)
        sizes = np.array([point.size for point in self.points], float)
        # More data does not lower the training error, and dev error stays above that. If it fell, training was short.
        trained = [point.train_error or 0 for point in self.points]
        lowest = float(self._odds(trained[-1], 1e-12)) if trained[-1] >= trained[0] else 0
        return PowerLaws.fit(sizes, odds, spreads / repeats, float(sampling[-1]), lowest)

    def _at(self, size: int, rates: Sequence[Rate]) -> list[Rate]:
        return [rate for own, rate in zip(self.sizes, rates, strict=True) if own == size]

    def _rate(self, role: str, error: Any, count: int | None) -> Rate:
        if isinstance(error, Rate):
            return error
        if isinstance(error, tuple | list):
            return foreign.grade_pair(error, role, None, self.metric).error(self.metric)
        return given_rate(role, error, self.metric, count)


def rounded(count: float) -> int:
    """Up to two significant digits, which is all that such an estimate has."""
    step = 10 ** max(len(str(math.ceil(count))) - 2, 0)
    return math.ceil(round(count / step, 6)) * step


def _pooled(rates: Sequence[Rate]) -> tuple[float, Interval | None]:
    """The repeats share their dev set, so its noise does not shrink; that between their training sets does."""
    values = np.array([rate.value for rate in rates])
    mean = float(values.mean())
    low, high = type(rates[0])(mean, float(np.mean([rate.worth for rate in rates]))).interval
    most = math.inf if isinstance(rates[0], Amount) else 1
    between = Z_95 * values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else 0
    interval = max(mean - math.hypot(mean - low, between), 0), min(mean + math.hypot(high - mean, between), most)
    return mean, interval if interval[0] < interval[1] else None


def _count(role: str, value: Any) -> int:
    if not (isinstance(value, Real) and 1 <= float(value) < math.inf):
        raise TransferkitError(f"{role} holds {value!r}. Give a number of examples, from 1.")
    return round(float(value))


def _stored(rate: Rate) -> dict[str, Any]:
    return {"error": rate.value, "count": rate.count, "effective_count": rate.worth if rate.count else None}


def _restored(values: Mapping[str, Any], metric: str) -> Rate:
    return rate_type(metric)(values["error"], values["effective_count"] or math.inf, values["count"])
