"""Choosing, from a stream of unlabelled examples, the few most worth labelling."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.analysis.neighbours import distance_to, nearest, squared_distances
from transferkit.analysis.oddities import usual_distance
from transferkit.errors import counted, excerpt
from transferkit.results import Result, grid
from transferkit.tables import write_table
from transferkit.targets import Classes, Labels, Target

MOST_PICKS = 2_000
BREADTH = 3
"""The picks are spread among this many times as many of the best candidates."""
NEAR = 0.3
SAMPLE = 2_000
ROWS_SHOWN = 10


def doubt(target: Target, scores: np.ndarray) -> np.ndarray | None:
    """From 0 to 1: how near the answer is to being another. A number's does not vary."""
    if isinstance(target, Classes):
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        return np.asarray(1 - (first - second))
    return 1 - np.abs(2 * scores - 1).min(1) if isinstance(target, Labels) else None


def resemblance(known: np.ndarray, members: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A linear discriminant, at 0 for the usual example and at 1 for the usual member."""
    centre = known.mean(0)
    spread = np.cov(known[:: len(known) // 20_000 + 1].T)
    offset = members.mean(0) - centre
    direction = np.linalg.solve(spread + np.eye(len(spread)) * (spread.diagonal().mean() + 1e-12), offset)
    return lambda points: (points - centre) @ direction / max(offset @ direction, 1e-12)


class Shortlist:
    """Keeps the best candidates so far, none of them a near-copy of another or of a known example."""

    def __init__(self, count: int, known: np.ndarray) -> None:
        self.count, self.known, self.floor = count, known, -np.inf
        self.usual = usual_distance(nearest(known[:: len(known) // SAMPLE + 1])[1])
        self.items: list[Any] = []
        self.priorities, self.points = np.zeros(0), known[:0]
        self._settled = 0

    def novelty(self, points: np.ndarray) -> np.ndarray:
        """From 0 to 1."""
        distances = distance_to(points, self.known[:: len(self.known) // SAMPLE + 1])
        return distances / (distances + self.usual)

    def offer(self, item: Callable[[int], Any], priorities: np.ndarray, points: np.ndarray) -> None:
        """`item` gives what to keep of the candidate at a position."""
        better = np.flatnonzero(priorities > self.floor)
        self.items += map(item, better.tolist())
        self.priorities, self.points = (
            np.append(self.priorities, priorities[better]),
            np.vstack([self.points, points[better]]),
        )
        if len(self.items) - self._settled > max(BREADTH * self.count // 2, 500):
            self._settle()

    def picks(self) -> list[Any]:
        """The best of each cluster of candidates, since ten alike teach little more than one. The best comes first."""
        from sklearn.cluster import KMeans

        self._settle()
        if len(self.items) <= self.count:
            return self.items
        clusters = KMeans(self.count, n_init=1, random_state=0).fit_predict(self.points)
        return [self.items[at] for at in np.sort(np.unique(clusters, return_index=True)[1])]

    def _settle(self) -> None:
        free = np.ones(len(self.items), bool)
        free[self._settled :] = distance_to(self.points[self._settled :], self.known) > NEAR * self.usual
        near, kept = squared_distances(self.points, self.points) <= (NEAR * self.usual) ** 2, list[int]()
        for at in np.argsort(-self.priorities, kind="stable").tolist():
            if free[at] and len(kept) < BREADTH * self.count:
                kept.append(at)
                free &= ~near[at]
        self.items, self.priorities, self.points = (
            [self.items[at] for at in kept],
            self.priorities[kept],
            self.points[kept],
        )
        self._settled, self.floor = len(kept), self.priorities[-1] if len(kept) == BREADTH * self.count else -np.inf


@dataclass(frozen=True, repr=False)
class Suggestions(Result):
    """The examples to label next, the most useful first."""

    rows: Sequence[dict[str, Any]]
    """Each has a path or a text, an empty label, the model's guess, and the pool's own columns."""
    pool_size: int

    @property
    def ids(self) -> list[str]:
        return [next(iter(row.values())) for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a table to fill in, and then to give to a fit as `extra`."""
        write_table(Path(path), [{name: [row[name] for row in self.rows] for name in self.rows[0]}])

    def to_dict(self) -> dict[str, Any]:
        return {"pool_size": self.pool_size, "suggestions": list(self.rows)}

    def __repr__(self) -> str:
        heading, *others = self.rows[0]
        columns = [heading, *(name for name in others if name == "start" or name.endswith(("guess", "confidence")))]
        cells = [
            [
                excerpt(cell) if name == "text" else f"{cell:.3g}" if isinstance(cell, float) else str(cell)
                for name in columns
                for cell in [row[name]]
            ]
            for row in self.rows[:ROWS_SHOWN]
        ]
        lines = [
            f"{counted(len(self), 'example')} to label next, of {self.pool_size:,}:",
            *grid([columns, *cells], "<" * len(columns)),
        ]
        return "\n".join(lines + ["  ..."] * (len(self) > ROWS_SHOWN))
