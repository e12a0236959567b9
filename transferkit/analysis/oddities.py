"""Examples that are too like another, or like none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from transferkit.analysis.cases import Roster
from transferkit.analysis.neighbours import NEIGHBOURS, nearest

NEAR = 0.4
"""A near-copy lies within this share of the usual distance to a nearest neighbour, both around it and overall."""
# In robust deviations of the logarithm of the distance to a few neighbours, and as a multiple of the usual one.
FAR_DEVIATIONS, FAR_RATIO = 3.5, 1.5
FEWEST = 2 * NEIGHBOURS


@dataclass(frozen=True)
class Twins:
    first: int
    second: int
    distance: float
    """As a share of the usual one."""
    exact: bool


@dataclass(frozen=True)
class Oddities:
    """By rows of the roster."""

    twins: list[Twins]
    outliers: dict[int, float]
    """Each with its distance from others as a multiple of the usual one, the furthest first."""
    compared: bool
    """Whether there were enough embeddings to find more than exact copies."""

    def involving(self, wanted: np.ndarray) -> "Oddities":
        """`wanted` has a flag for each row."""
        twins = [each for each in self.twins if wanted[each.first] or wanted[each.second]]
        return Oddities(twins, {row: far for row, far in self.outliers.items() if wanted[row]}, self.compared)

    @classmethod
    def of(cls, roster: Roster) -> "Oddities":
        copies = defaultdict(list)
        for row, key in enumerate(roster.digests or ()):
            copies[key].append(row)
        exact = [Twins(first, row, 0, True) for key, (first, *others) in copies.items() if key for row in others]
        if roster.embeddings is None:
            return cls(exact, {}, False)
        rows = np.setdiff1d(np.flatnonzero(np.isfinite(roster.embeddings).all(1)), [each.second for each in exact])
        if len(rows) < FEWEST:
            return cls(exact, {}, False)
        positions, distances = nearest(roster.embeddings[rows])
        return cls([*exact, *_near_copies(rows, positions, distances)], _outliers(rows, distances), True)


def usual_distance(distances: np.ndarray) -> float:
    """That to the third neighbour, which a copy or two of every example leaves as it was."""
    return max(float(np.median(distances[:, min(2, distances.shape[1] - 1)])), 1e-6)


def _near_copies(rows: np.ndarray, positions: np.ndarray, distances: np.ndarray) -> Iterator[Twins]:
    # Ones and short texts all lie close together, so a pair must also stand out from its own surroundings.
    usual = usual_distance(distances)
    shares = distances[:, 0] / np.clip(distances[:, -1], 0.05 * usual, usual)
    seen = set()
    for at in np.argsort(shares, kind="stable")[: int((shares < NEAR).sum())].tolist():
        if (pair := tuple(sorted((int(rows[at]), int(rows[positions[at, 0]]))))) not in seen:
            seen.add(pair)
            yield Twins(pair[0], pair[1], float(distances[at, 0] / usual), False)


def _outliers(rows: np.ndarray, distances: np.ndarray) -> dict[int, float]:
    """The further neighbours count most, since strays often come several at a time."""
    sizes = np.log(distances[:, NEIGHBOURS // 2 :].mean(1) + 1e-6)
    middle, upper = np.quantile(sizes, [0.5, 0.841])
    far = np.flatnonzero(sizes - middle > max(FAR_DEVIATIONS * (upper - middle), np.log(FAR_RATIO)))
    return {int(rows[at]): float(np.exp(sizes[at] - middle)) for at in far[np.argsort(-sizes[far])]}
