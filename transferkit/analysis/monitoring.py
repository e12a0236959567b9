"""Whether inputs are like those that a model was made with: one at a time, and taken together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.analysis.intervals import wilson
from transferkit.analysis.neighbours import squared_distances
from transferkit.errors import TransferkitError, counted, first_line
from transferkit.results import Result, grid, percent, wrap
from transferkit.targets import Classes, Number, Targets

MOST_KEPT, NEIGHBOURS, UNUSUAL = 2_000, 3, 0.01
FEWEST = 30
# A monitor is asked again and again, so a false alarm must have next to no chance: e to the minus the first of these.
SURPRISE, DEVIATIONS = 9, 3.5
LEAST_SHIFT = 0.25
"""Of the mean, as a share of the usual distance from it. With enough inputs any shift is clear, however slight."""
LEAST_SHARE = 0.1
MOST_ANSWER_COLUMNS = 128


def answer_columns(targets: Targets, scores: Mapping[str, np.ndarray]) -> np.ndarray:
    """Answers as numbers whose mean says how they are distributed. Of very many classes, several share a column."""
    parts = []
    for name, target in targets.items():
        if isinstance(target, Number):
            parts.append((scores[name] - target.centre) / target.spread)
        elif isinstance(target, Classes):
            width = min(len(target), MOST_ANSWER_COLUMNS)
            parts.append(np.where(np.isnan(scores[name][:, :1]), np.nan, np.eye(width)[scores[name].argmax(1) % width]))
        else:
            parts.append(scores[name][:, :MOST_ANSWER_COLUMNS].round())
    return np.hstack(parts).astype(np.float32)


@dataclass(frozen=True)
class Sightings:
    """What a monitor remembers of some inputs, with a row for each."""

    embeddings: np.ndarray
    answers: np.ndarray
    novelty: np.ndarray
    inverted: np.ndarray

    def __len__(self) -> int:
        return len(self.novelty)

    def __getitem__(self, rows: Any) -> "Sightings":
        return Sightings(*(each[rows] for each in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence["Sightings"]) -> "Sightings":
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))


@dataclass(frozen=True)
class Signal:
    value: float
    limit: float

    @property
    def is_past(self) -> bool:
        return self.value > self.limit


_MEANINGS = {
    "inputs": "they differ on average from the reference",
    "predictions": "the mix of answers has changed",
    "novel": "many are unlike any training example",
    "inverted": "many have light and dark the other way round",
}


@dataclass(frozen=True, repr=False)
class Drift(Result):
    count: int
    signals: dict[str, Signal]
    """Shifts of the mean, as shares of the usual distance from it; and shares of the inputs. None, if too few."""

    @property
    def reasons(self) -> list[str]:
        return [name for name, signal in self.signals.items() if signal.is_past]

    @property
    def drifted(self) -> bool:
        return bool(self.reasons)

    @property
    def explanation(self) -> str:
        if not self.signals:
            return f"Not checked: it needs {FEWEST} inputs, and there are {self.count}."
        if self.drifted:
            reasons = "; ".join(map(_MEANINGS.__getitem__, self.reasons))
            return f"These {counted(self.count, 'input')} have drifted: {reasons}."
        return f"These {counted(self.count, 'input')} show no drift."

    def to_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("drifted", "reasons", "explanation")}
        return {**facts, "checked": bool(self.signals), **asdict(self)}

    def __repr__(self) -> str:
        rows = [
            [name, percent(each.value), percent(each.limit), "drifted" * each.is_past]
            for name, each in self.signals.items()
            if name != "inverted" or each.value  # Only characters can be.
        ]
        return "\n".join(
            [wrap(self.explanation), *(grid([["", "measured", "limit", ""], *rows], "<>><") if rows else ())]
        )


@dataclass(frozen=True)
class Reference:
    taught: np.ndarray
    """The short embeddings of some training examples."""
    embeddings: np.ndarray
    """Those of examples like the ones expected in use: dev, or else the training examples."""
    answers: np.ndarray
    units: np.ndarray
    far: np.ndarray
    """The distance from the training examples that few of those reach, with their own unit left out."""

    @classmethod
    def of(
        cls, embeddings: np.ndarray, units: np.ndarray, train: np.ndarray, expected: np.ndarray, answers: np.ndarray
    ) -> "Reference":
        """`train` and `expected` are rows, and `answers` has a row for each of the latter."""
        generator = np.random.default_rng(0)
        train, kept = generator.permutation(train)[:MOST_KEPT], generator.permutation(len(expected))[:MOST_KEPT]
        taught, own = (embeddings[rows].astype(np.float32) for rows in (train, expected[kept]))
        squares = squared_distances(own, taught)
        is_kin = units[expected[kept], None] == units[train]
        squares[is_kin if (~is_kin).sum(1).min() else expected[kept, None] == train] = np.inf
        far = np.quantile(_remoteness(squares), 1 - UNUSUAL, method="higher")
        return cls(taught, own, answers[kept], units[expected[kept]], np.array(max(far, 1e-6), np.float32))

    @classmethod
    def read(cls, file: Path) -> "Reference":
        from safetensors import SafetensorError, numpy

        try:
            arrays = numpy.load_file(file)
        except SafetensorError as error:
            raise TransferkitError(f"{file} is damaged: {first_line(error)}.") from None
        return cls(**{name: each if name == "units" else each.astype(np.float32) for name, each in arrays.items()})

    def to_bytes(self) -> bytes:
        from safetensors import numpy

        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return numpy.save({name: each.astype(np.float16) if each.ndim == 2 else each for name, each in arrays.items()})

    def novelty(self, embeddings: np.ndarray) -> np.ndarray:
        """Above 1, an input is further from the training examples than all but a hundredth of the expected ones."""
        found = _remoteness(squared_distances(np.nan_to_num(embeddings), self.taught)) / self.far
        return np.where(np.isnan(embeddings[:, 0]), np.nan, found)

    def drift(self, seen: Sightings) -> Drift:
        if (count := len(seen := seen[~np.isnan(seen.novelty)])) < FEWEST:
            return Drift(count, {})
        # The reference is a sample too, and may have set its limit low.
        usual = wilson(wilson(UNUSUAL, len(self.units), DEVIATIONS)[1], count, DEVIATIONS)[1]
        signals = {
            "inputs": self._spreads[0].shift(seen.embeddings),
            "predictions": self._spreads[1].shift(seen.answers),
            "novel": Signal(float((seen.novelty > 1).mean()), max(usual, LEAST_SHARE)),
            "inverted": Signal(
                float(seen.inverted.mean()), max(wilson(LEAST_SHARE, count, DEVIATIONS)[1], 2 * LEAST_SHARE)
            ),
        }
        return Drift(count, signals)

    @cached_property
    def _spreads(self) -> list["_Spread"]:
        return [_Spread.of(values, self.units) for values in (self.embeddings, self.answers)]


@dataclass(frozen=True)
class _Spread:
    mean: np.ndarray
    covariance: np.ndarray
    doubt: np.ndarray
    """The covariance of the mean itself, with each unit as one draw."""

    @classmethod
    def of(cls, values: np.ndarray, units: np.ndarray) -> "_Spread":
        mean = np.nan_to_num(np.ma.masked_invalid(values.astype(float)).mean(0).filled(0))
        centred, places = np.nan_to_num(values - mean), np.unique(units, return_inverse=True)[1]
        totals = np.zeros((places.max() + 1, len(mean)))
        np.add.at(totals, places, centred)
        covariance, among = centred.T @ centred / max(len(values) - 1, 1), totals.T @ totals / len(values) ** 2
        # Groups that each hold every class agree on the mean answer by design, which says nothing of its doubt.
        doubt = among * len(totals) / max(len(totals) - 1, 1)
        return cls(mean, covariance, max(doubt, covariance / len(values), key=np.trace))

    def shift(self, values: np.ndarray) -> Signal:
        """The limit is Laurent and Massart's (2000) bound on a sum of squared normal variables."""
        sizes, scale = (
            np.linalg.eigvalsh(self.covariance / len(values) + self.doubt),
            max(np.trace(self.covariance), 0.05),
        )
        by_chance = sizes.sum() + 2 * math.sqrt(SURPRISE * (sizes**2).sum()) + 2 * SURPRISE * sizes.max()
        found = np.square(values.mean(0) - self.mean).sum()
        return Signal(math.sqrt(found / scale), max(math.sqrt(max(by_chance, 0) / scale), LEAST_SHIFT))


def _remoteness(squares: np.ndarray) -> np.ndarray:
    nearest = np.partition(squares, min(NEIGHBOURS, squares.shape[1]) - 1, axis=1)[:, :NEIGHBOURS]
    is_other = np.isfinite(nearest)
    return np.asarray(np.sqrt(np.where(is_other, nearest, 0)).sum(1) / np.maximum(is_other.sum(1), 1))
