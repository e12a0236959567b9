"""A table of predictions: what every score and every diagnosis is computed from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from transferkit.decision import LIKELIEST, Decision, LabelsDecision, NumberDecision
from transferkit.errors import TransferkitError, excerpt, some
from transferkit.results import Result
from transferkit.tables import column_key, write_table

ROWS_SHOWN = 10
MOST_PROBABILITY_COLUMNS = 100


@dataclass(frozen=True, repr=False, eq=False)
class Rows(Result):
    """One row per input, in the order given. An input that could not be read has NaN scores and an error."""

    ids: list[str]
    errors: list[str | None] = field(kw_only=True)
    metadata: dict[str, list[Any]] = field(default_factory=dict, kw_only=True)
    heading: str = field(default="path", kw_only=True)
    """What the ids are: "path" or "text"."""
    novelty: np.ndarray | None = field(default=None, kw_only=True)
    """Above 1, an input is further from the training examples than all but a hundredth of the held-out ones."""
    max_novelty: float | None = field(default=None, kw_only=True)
    """Answers above this are withheld."""

    def answers(self) -> dict[str, list[Any]]:
        raise NotImplementedError

    def columns(self) -> dict[str, list[Any]]:
        """path or text; any start and end; the answers; error; then the input table's own columns."""
        times = {name: self.metadata[name] for name in ("start", "end") if self.metadata.keys() >= {"start", "end"}}
        others = {name: values for name, values in self.metadata.items() if name not in times}
        own = self.answers() | ({} if self.novelty is None else {"novelty": self._rounded(self.novelty, 4)})
        return with_metadata({self.heading: self.ids, **times, **own, "error": self.errors}, others)

    def _rounded(self, values: np.ndarray, digits: int = 6) -> list[float | None]:
        return [
            None if error else round(each, digits) for each, error in zip(values.tolist(), self.errors, strict=True)
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write CSV, TSV or Parquet, by the file's name."""
        write_table(Path(path), [self.columns()])

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = self.columns()
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))

    def __getitem__(self, rows: int | slice) -> Any:
        """One row as a dict, or a slice of the table."""
        if not isinstance(rows, slice):
            row = range(len(self))[rows]
            return next(iter(self[row : row + 1]))
        metadata = {name: values[rows] for name, values in self.metadata.items()}
        return replace(
            self,
            ids=self.ids[rows],
            errors=self.errors[rows],
            metadata=metadata,
            novelty=None if self.novelty is None else self.novelty[rows],
            **self._sliced(rows),
        )

    def _sliced(self, rows: slice) -> dict[str, Any]:
        raise NotImplementedError

    def _joined(self, parts: Sequence[Any]) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        return replace(
            first,
            ids=list(chain.from_iterable(part.ids for part in parts)),
            errors=list(chain.from_iterable(part.errors for part in parts)),
            metadata={name: [cell for part in parts for cell in part.metadata[name]] for name in first.metadata},
            novelty=None if first.novelty is None else np.concatenate([np.asarray(part.novelty) for part in parts]),
            **first._joined(parts),
        )

    def __repr__(self) -> str:
        def show(name: str, cell: Any) -> str:
            if not isinstance(cell, float | None):
                return str(cell) if name in ("path", "error") else excerpt(str(cell))
            digits = ".3f" if "confidence" in name or name == "novelty" else ".6g" if abs(cell or 0) < 1e4 else ".10g"
            return "" if cell is None else f"{cell:{digits}}"

        columns = [
            [name, *(show(name, cell) for cell in cells)]
            for name, cells in self[:ROWS_SHOWN].columns().items()
            if (name != "error" or any(cells)) and "probability:" not in name
        ]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join(lines + ([f"... {len(self):,} rows in all"] if len(self) > ROWS_SHOWN else []))


@dataclass(frozen=True, repr=False, eq=False)
class Predictions(Rows):
    """For one target."""

    classes: tuple[str, ...]
    scores: np.ndarray
    """Probabilities, with a row per input and a column per class or label; or the numbers, in one column."""
    top_k: int = 1
    decision: Decision = LIKELIEST

    def __post_init__(self) -> None:
        if not isinstance(self.top_k, int) or self.top_k < 1:
            raise TransferkitError(f"top_k={self.top_k!r} is not allowed. Use a number from 1.")

    @property
    def labels(self) -> list[Any]:
        """A class, a list of labels or a number each. None where the input cannot be read, or the run abstains."""
        return [None if withheld else guess for guess, withheld in zip(self.guesses, self.abstained, strict=True)]

    @property
    def guesses(self) -> list[Any]:
        """The labels that the run would give if it never abstained."""
        return self._named(self.decision.choose(self.scores))

    @property
    def abstained(self) -> np.ndarray:
        withheld = (
            np.zeros(len(self), bool)
            if isinstance(self.decision, NumberDecision)
            else self.decision.abstains(self.scores)
        )
        return (
            withheld
            if self.max_novelty is None or self.novelty is None
            else withheld | (self.novelty > self.max_novelty)
        )

    @property
    def confidences(self) -> np.ndarray:
        return self.decision.confidences(self.scores)

    def answers(self) -> dict[str, list[Any]]:
        decision, columns = self.decision, {"label": self.guesses}
        if isinstance(decision, NumberDecision):
            sides = {} if decision.margin is None else {"low": -decision.margin, "high": decision.margin}
            return self._withheld(
                columns | {name: self._named(self.scores[:, 0] + shift) for name, shift in sides.items()}
            )
        columns["confidence"] = self._rounded(self.confidences)
        if isinstance(decision, LabelsDecision):
            # An empty cell would be read back as unknown.
            columns["label"] = [None if own is None else ";".join(own) or "[]" for own in columns["label"]]
        elif self.top_k > 1:
            for rank, choices in enumerate(decision.rank(self.scores).T[1 : self.top_k], 2):
                columns[f"label_{rank}"] = self._named(choices)
                columns[f"confidence_{rank}"] = self._rounded(self.scores[np.arange(len(self)), choices])
        columns = self._withheld(columns)
        if isinstance(decision, LabelsDecision) and len(self.classes) <= MOST_PROBABILITY_COLUMNS:
            columns |= {
                f"probability:{name}": self._rounded(self.scores[:, at]) for at, name in enumerate(self.classes)
            }
        return columns

    def to_dict(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "predictions": list(self)}

    def _withheld(self, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if self.decision.least_confidence is None and self.max_novelty is None:
            return columns
        abstained, guesses = self.abstained.tolist(), columns["label"]
        answered = [None if withheld else guess for guess, withheld in zip(guesses, abstained, strict=True)]
        return columns | {"label": answered, "abstained": abstained, "guess": guesses}

    def _named(self, choices: np.ndarray) -> list[Any]:
        if choices.ndim == 2:
            named: list[Any] = [[self.classes[at] for at in np.flatnonzero(row)] for row in choices]
        else:
            named = [each if isinstance(each, float) else self.classes[each] for each in choices.tolist()]
        return [None if error else each for each, error in zip(named, self.errors, strict=True)]

    def _sliced(self, rows: slice) -> dict[str, Any]:
        return {"scores": self.scores[rows]}

    def _joined(self, parts: Sequence[Any]) -> dict[str, Any]:
        return {"scores": np.concatenate([part.scores for part in parts])}


@dataclass(frozen=True, repr=False, eq=False)
class JointPredictions(Rows):
    """For several targets. `predictions[name]` gives one target's `Predictions`."""

    targets: dict[str, Predictions]

    @property
    def labels(self) -> dict[str, list[Any]]:
        return {name: own.labels for name, own in self.targets.items()}

    @property
    def scores(self) -> dict[str, np.ndarray]:
        return {name: own.scores for name, own in self.targets.items()}

    def answers(self) -> dict[str, list[Any]]:
        taken = (self.heading, "start", "end", "error", "novelty")
        return {
            name if column == "label" and name not in taken else f"{name}_{column}": cells
            for name, own in self.targets.items()
            for column, cells in own.answers().items()
        }

    def to_dict(self) -> dict[str, Any]:
        return {"classes": {name: list(own.classes) for name, own in self.targets.items()}, "predictions": list(self)}

    def __getitem__(self, rows: int | slice | str) -> Any:
        if isinstance(rows, str) and rows not in self.targets:
            raise TransferkitError(f"There is no target {rows!r}. Use one of: {some(self.targets, 12)}.")
        return self.targets[rows] if isinstance(rows, str) else super().__getitem__(rows)

    def _sliced(self, rows: slice) -> dict[str, Any]:
        return {"targets": {name: own[rows] for name, own in self.targets.items()}}

    def _joined(self, parts: Sequence[Any]) -> dict[str, Any]:
        return {"targets": {name: Predictions.join([part[name] for part in parts]) for name in self.targets}}


def together(parts: dict[str, Predictions]) -> Any:
    """The only one, or all of them as `JointPredictions`."""
    first, *others = parts.values()
    joint = JointPredictions(
        first.ids, parts, errors=first.errors, metadata=first.metadata, heading=first.heading, novelty=first.novelty
    )
    return joint if others else first


def with_metadata(own: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Any]:
    """Add a user's columns. One that has the name of one of ours, such as label, becomes given_label."""
    columns, reserved = dict(own), {column_key(name) for name in own}
    for name, values in metadata.items():
        while column_key(name) in reserved or name in columns:
            name = f"given_{name}"
        columns[name] = values
    return columns
