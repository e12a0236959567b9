"""A table of predictions: what every score and every diagnosis is computed from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.decision import LIKELIEST, Decision
from transferkit.errors import TransferkitError
from transferkit.results import Result
from transferkit.tables import column_key, write_table

ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Predictions(Result):
    """One row per input, in the order given. An input that could not be read has NaN scores and an error."""

    ids: list[str]
    classes: tuple[str, ...]
    scores: np.ndarray
    """Probabilities, with a row per input and a column per class."""
    errors: list[str | None]
    metadata: dict[str, list[Any]] = field(default_factory=dict)
    top_k: int = 1
    decision: Decision = LIKELIEST

    def __post_init__(self) -> None:
        if not isinstance(self.top_k, int) or self.top_k < 1:
            raise TransferkitError(f"top_k={self.top_k!r} is not allowed. Use a number from 1.")

    @property
    def labels(self) -> list[str | None]:
        """None where the input cannot be read, or the run abstains."""
        return [None if withheld else guess for guess, withheld in zip(self.guesses, self.abstained, strict=True)]

    @property
    def guesses(self) -> list[str | None]:
        """The labels that the run would give if it never abstained."""
        return self._named(self.decision.choose(self.scores))

    @property
    def abstained(self) -> np.ndarray:
        return self.decision.abstains(self.scores)

    @property
    def confidences(self) -> np.ndarray:
        return self.decision.confidences(self.scores)

    def columns(self) -> dict[str, list[Any]]:
        """path, label and confidence; label_2 and so on up to `top_k`; error; then the input table's own columns."""
        columns: dict[str, list[Any]] = {"path": self.ids}
        ranking = self.decision.rank(self.scores) if self.top_k > 1 else self.decision.choose(self.scores)[:, None]
        for rank, choices in enumerate(ranking.T[: self.top_k], 1):
            suffix = f"_{rank}" if rank > 1 else ""
            rows = zip(self.scores[np.arange(len(self)), choices].tolist(), self.errors, strict=True)
            columns[f"label{suffix}"] = self._named(choices)
            columns[f"confidence{suffix}"] = [None if error else round(score, 6) for score, error in rows]
        if self.decision.least_confidence is not None:
            columns |= {"label": self.labels, "abstained": self.abstained.tolist(), "guess": columns["label"]}
        return with_metadata({**columns, "error": self.errors}, self.metadata)

    def _named(self, choices: np.ndarray) -> list[str | None]:
        return [None if error else self.classes[index] for index, error in zip(choices, self.errors, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "predictions": list(self)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write CSV, TSV or Parquet, by the file's name."""
        write_table(Path(path), [self.columns()])

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        first = parts[0]
        return cls(
            list(chain.from_iterable(part.ids for part in parts)),
            first.classes,
            np.concatenate([part.scores for part in parts]),
            list(chain.from_iterable(part.errors for part in parts)),
            {name: list(chain.from_iterable(part.metadata[name] for part in parts)) for name in first.metadata},
            first.top_k,
            first.decision,
        )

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
        return replace(self, ids=self.ids[rows], scores=self.scores[rows], errors=self.errors[rows], metadata=metadata)

    def __repr__(self) -> str:
        def show(cell: Any) -> str:
            return "" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)

        columns = [
            [name, *map(show, cells)]
            for name, cells in self[:ROWS_SHOWN].columns().items()
            if name != "error" or any(cells)
        ]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join(lines + ([f"... {len(self):,} rows in all"] if len(self) > ROWS_SHOWN else []))


def with_metadata(own: dict[str, Any], metadata: dict[str, list[Any]]) -> dict[str, Any]:
    """Add a user's columns. One that has the name of one of ours, such as label, becomes given_label."""
    columns, reserved = dict(own), {column_key(name) for name in own}
    for name, values in metadata.items():
        while column_key(name) in reserved or name in columns:
            name = f"given_{name}"
        columns[name] = values
    return columns
