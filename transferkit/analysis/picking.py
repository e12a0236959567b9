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

MOST_PICKS = 1_000
BREADTH, MOST_CANDIDATES = 25, 4_000
"""The picks come from this many times as many candidates."""
SHARPNESS = 4
"""A candidate's chance rises as this power of its doubt. The very most doubtful of a large pool are mostly junk."""
LABEL_NOISE = 0.05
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
    """Keeps a sample of the most doubtful examples so far, none a near-copy of another or of a known example."""

    def __init__(self, count: int, known: np.ndarray, taught: np.ndarray) -> None:
        """`taught` are those of the known examples that the model trained on."""
        self.count, self.known, self.taught = count, known, taught[:: len(taught) // SAMPLE + 1]
        self.room, self.floor = min(BREADTH * count, MOST_CANDIDATES), -np.inf
        self.usual = usual_distance(nearest(known[:: len(known) // SAMPLE + 1])[1])
        self.items: list[Any] = []
        self.marks, self.points = np.zeros((0, 2)), known[:0]
        """Each candidate's priority and doubt."""
        self._settled, self._generator = 0, np.random.default_rng(0)

    def novelty(self, points: np.ndarray) -> np.ndarray:
        """From 0 to 1."""
        distances = distance_to(points, self.taught)
        return distances / (distances + self.usual)

    def offer(
        self, items: Sequence[Any], doubts: np.ndarray, points: np.ndarray, likeness: np.ndarray | None = None
    ) -> None:
        """With `likeness`, those above a half come first, and the rest make up the number."""
        from scipy.special import expit

        priorities = 1 + expit(np.log(doubts.clip(1e-6)) + self._generator.gumbel(size=len(doubts)) / SHARPNESS)
        priorities = priorities if likeness is None else np.where(likeness > 0.5, priorities, likeness)
        better = np.flatnonzero((priorities > self.floor) & np.isfinite(points).all(1))
        self.items += [items[at] for at in better.tolist()]
        self.marks = np.vstack([self.marks, np.stack([priorities, doubts], 1)[better]])
        self.points = np.vstack([self.points, points[better]])
        if len(self.items) - self._settled > max(self.room // 2, 500):
            self._settle()

    def picks(self) -> list[Any]:
        """The most useful first."""
        self._settle()
        wanted = min(max(int((self.marks[:, 0] >= 1).sum()), self.count), len(self.items))
        order = (
            _most_telling(self.points[:wanted], self.marks[:wanted, 1].clip(1e-6), self.taught, self.count)
            if wanted
            else []
        )
        return [self.items[at] for at in order]

    def _settle(self) -> None:
        free = np.ones(len(self.items), bool)
        free[self._settled :] = distance_to(self.points[self._settled :], self.known) > NEAR * self.usual
        near, kept = squared_distances(self.points, self.points) <= (NEAR * self.usual) ** 2, list[int]()
        for at in np.argsort(-self.marks[:, 0], kind="stable").tolist():
            if free[at] and len(kept) < self.room:
                kept.append(at)
                free &= ~near[at]
        self.items, self.marks, self.points = [self.items[at] for at in kept], self.marks[kept], self.points[kept]
        self._settled, self.floor = len(kept), self.marks[-1, 0] if len(kept) == self.room else -np.inf


def _most_telling(points: np.ndarray, doubts: np.ndarray, taught: np.ndarray, count: int) -> list[int]:
    """One by one, the label that would tell a Gaussian process most about the other doubtful points.

    So an example that stands for many is picked before an oddity, and ten alike are not all picked.
    """
    scale = 2 * float(np.vstack([points, taught]).var(0).sum()) + 1e-12

    def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-squared_distances(first, second) / scale) + 0.5)

    across = kernel(taught, points)
    covariance = kernel(points, points) - across.T @ np.linalg.solve(
        kernel(taught, taught) + LABEL_NOISE * np.eye(len(taught), dtype=np.float32), across
    )
    doubts = doubts.astype(np.float32)
    told, variances = np.square(covariance) @ doubts, covariance.diagonal() + LABEL_NOISE
    # The covariance after the picks so far is the first less the products of these rows.
    learnt, picks = np.zeros((min(count, len(points)), len(points)), np.float32), list[int]()
    for row in learnt:
        gains = told / variances
        gains[picks] = -np.inf
        picks.append(best := int(gains.argmax()))
        new = (covariance[best] - learnt[:, best] @ learnt) / np.sqrt(variances[best])
        weighted = new * doubts
        told += new * (new * (new @ weighted) - 2 * (covariance @ weighted - (learnt @ weighted) @ learnt))
        row[:], variances = new, np.maximum(variances - new**2, LABEL_NOISE)
    return picks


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
        names = dict.fromkeys(name for row in self.rows for name in row)
        write_table(Path(path), [{name: [row.get(name) for row in self.rows] for name in names}])

    def to_dict(self) -> dict[str, Any]:
        return {"pool_size": self.pool_size, "suggestions": list(self.rows)}

    def __repr__(self) -> str:
        heading, *others = self.rows[0]
        columns = [heading, *(name for name in others if name == "start" or name.endswith(("guess", "confidence")))]
        cells = [
            [
                excerpt(str(cell)) if name == "text" else f"{cell:.3g}" if isinstance(cell, float) else str(cell)
                for name in columns
                for cell in [row.get(name)]
            ]
            for row in self.rows[:ROWS_SHOWN]
        ]
        lines = [
            f"{counted(len(self), 'example')} to label next, of {self.pool_size:,}:",
            *grid([columns, *cells], "<" * len(columns)),
        ]
        return "\n".join(lines + ["  ..."] * (len(self) > ROWS_SHOWN))
