"""Predictions, with all else that is known of their examples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from transferkit.analysis import foreign
from transferkit.analysis.graded import Graded
from transferkit.analysis.neighbours import WIDTH, shortened
from transferkit.corrections import Correction, find_rows
from transferkit.errors import TransferkitError, excerpt
from transferkit.predictions import Predictions
from transferkit.results import amount
from transferkit.targets import Number, class_name

# A number is never exactly right, so this share of the answers, the furthest off, count as its mistakes.
WORST_SHARE = 0.1


@dataclass(frozen=True)
class Roster:
    """A column of each kind has an entry for every example, whether or not it has a prediction."""

    ids: Sequence[str]
    heading: str = "path"
    """What the ids are: "path" or "text"."""
    metadata: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    embeddings: np.ndarray | None = None
    properties: Mapping[str, np.ndarray] = field(default_factory=dict)
    splits: Sequence[str] | None = None
    labels: Sequence[Any] | None = None
    digests: Sequence[str] | None = None
    starts: Sequence[float | None] | None = None
    """Of stretches of recordings."""

    def name(self, row: int) -> str:
        """For a line of a terminal."""
        if self.starts and self.starts[row] is not None:
            return f"{self.ids[row]} from {self.starts[row]:g} s"
        return excerpt(self.ids[row]) if self.heading == "text" else self.ids[row]

    def spelt(self, row: int) -> str:
        label = self.labels[row] if self.labels else None
        return ";".join(label) or "[]" if isinstance(label, list | tuple) else class_name(label) or ""

    def identify(self, row: int) -> dict[str, Any]:
        """The columns by which a correction finds the example again."""
        return {self.heading: self.ids[row]} | ({"start": self.starts[row]} if self.starts else {})

    def rows_of(self, corrections: Sequence[Correction]) -> list[list[int]]:
        return find_rows(corrections, self.ids, self.starts or [None] * len(self.ids), self.heading == "text")


def with_groups(metadata: dict[str, Any], groups: Sequence[str | None], column: str | None) -> dict[str, Any]:
    """The groups as one more column, unless they were read from one that is still there."""
    is_new = any(groups) and not any([*map(class_name, cells)] == list(groups) for cells in metadata.values())
    return {column or "group": groups, **metadata} if is_new else metadata


@dataclass(frozen=True)
class Cases:
    """A position is a place in `graded`, and a row one in `roster`."""

    graded: Graded
    roster: Roster
    source: str = ""
    """Which examples these are, such as "dev"."""
    target: str = "label"

    @classmethod
    def of(
        cls,
        labels: Any,
        predicted: Any,
        classes: Sequence[Any] | None = None,
        groups: Any = None,
        ids: Any = None,
        metadata: Any = None,
        embeddings: Any = None,
    ) -> "Cases":
        """From anyone's arrays."""
        if isinstance(labels, Cases):
            return labels
        graded, own = (
            foreign.grade(labels, predicted, groups, classes),
            predicted if isinstance(predicted, Predictions) else None,
        )
        ids = (own.ids if own else range(len(graded))) if ids is None else ids
        if not hasattr(metadata := (own.metadata if own else {}) if metadata is None else metadata, "items"):
            raise TransferkitError("metadata is a mapping from each column's name to its values, or a DataFrame.")
        columns = {str(name): list(values) for name, values in metadata.items()}
        if embeddings is not None:
            embeddings = np.asarray(embeddings, np.float32).reshape(len(embeddings), -1)
            embeddings = shortened(embeddings) if embeddings.shape[1] > WIDTH else embeddings
        for name, values in {"ids": ids, "embeddings": embeddings, **columns}.items():
            if values is not None and len(values) != len(graded):
                raise TransferkitError(f"There are {len(graded):,} labels, and {len(values):,} {name}. Give one each.")
        has_classes = graded.truth.ndim == 1 and graded.truth.dtype.kind != "f"
        named = [graded.names[at] for at in graded.truth.tolist()] if has_classes else None
        roster = Roster([str(each) for each in ids], own.heading if own else "path", columns, embeddings)
        return cls(replace(graded, rows=np.arange(len(graded))), replace(roster, labels=named))

    def __len__(self) -> int:
        return len(self.graded)

    @property
    def rows(self) -> np.ndarray:
        assert self.graded.rows is not None
        return self.graded.rows

    @property
    def is_number(self) -> bool:
        return isinstance(self.graded.target, Number)

    @property
    def has_classes(self) -> bool:
        return self.graded.truth.dtype.kind != "f"

    @cached_property
    def losses(self) -> np.ndarray:
        """Whose mean is the plain error."""
        return replace(self.graded, weights=None).losses("error")[0]

    @cached_property
    def wrong(self) -> np.ndarray:
        return self.losses > (np.quantile(self.losses, 1 - WORST_SHARE) if self.is_number else 0)

    @property
    def strata(self) -> np.ndarray:
        return self.graded.truth if self.has_classes else np.zeros(len(self), int)

    def column(self, name: str) -> list[Any]:
        cells = self.roster.metadata[name]
        return [cells[row] for row in self.rows.tolist()]

    def label(self, position: int) -> str:
        """In full, since a table of labels may be given back as corrections."""
        if self.roster.labels:
            return self.roster.spelt(self.rows[position])
        return self._spelt(self.graded.truth[position])

    def answer(self, position: int) -> str:
        return self._spelt(self.graded.chosen[position])

    def confusions(self, positions: np.ndarray) -> list[tuple[tuple[str, str], int]]:
        """The pairs of a label and an answer at these positions, with their counts, the commonest first."""
        return Counter((self.label(at), self.answer(at)) for at in positions.tolist()).most_common()

    def _spelt(self, value: Any) -> str:
        """As a correction would give it."""
        if self.is_number:
            return f"{value:.10g}" if value == round(value, 4) else amount(value).replace(",", "")
        names = self.graded.names
        return names[value] if self.has_classes else ";".join(names[at] for at in np.flatnonzero(value)) or "[]"
