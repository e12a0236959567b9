"""Short embeddings, and which of them lie near each other."""

from collections.abc import Iterator

import numpy as np

WIDTH = 128
NEIGHBOURS = 10
MOST_EXACT = 6_000
"""Above this, points are compared only within the leaves of a few random trees, so that time grows about linearly."""
TREES, LEAF = 4, 800
ROWS_AT_ONCE = 1_000


def shortened(features: np.ndarray) -> np.ndarray:
    """Fold the columns onto WIDTH, each with a fixed random sign, which keeps distances within about a tenth."""
    if (missing := -features.shape[1] % WIDTH) > 0:
        features = np.pad(features, ((0, 0), (0, missing)))
    # Arithmetic, since a generator's stream may change between a fit and a later use of its run.
    mixed = np.arange(1, features.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    signs = (mixed >> np.uint64(63)).astype(np.float32).reshape(-1, WIDTH) * 2 - 1
    return np.einsum("ngw,gw->nw", features.reshape(len(features), -1, WIDTH), signs).clip(-6e4, 6e4)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    found = first @ (second.T * np.float32(-2))
    found += np.einsum("ij,ij->i", first, first)[:, None]
    found += np.einsum("ij,ij->i", second, second)
    return np.asarray(np.maximum(found, 0, out=found))


def distance_to(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each point to the nearest of the others."""
    least = np.full(len(points), np.inf, np.float32)
    for start in range(0, len(others), 4 * ROWS_AT_ONCE):
        least = np.minimum(least, squared_distances(points, others[start : start + 4 * ROWS_AT_ONCE]).min(1))
    return np.sqrt(least)


def nearest(points: np.ndarray, count: int = NEIGHBOURS) -> tuple[np.ndarray, np.ndarray]:
    """For each of two points or more, the positions of the nearest others and their distances, the nearest first."""
    points, count = (points - points.mean(0)).astype(np.float32), min(count, len(points) - 1)
    generator, trees = np.random.default_rng(0), 1 if len(points) <= MOST_EXACT else TREES
    positions = np.empty((len(points), trees, count), int)
    squares = np.empty(positions.shape, np.float32)
    for tree in range(trees):
        for leaf in _leaves(points, np.arange(len(points)), MOST_EXACT if trees == 1 else LEAF, generator):
            for start in range(0, len(leaf), ROWS_AT_ONCE):
                rows = leaf[start : start + ROWS_AT_ONCE]
                found = squared_distances(points[rows], points[leaf])
                np.fill_diagonal(found[:, start:], np.inf)
                near = found.argpartition(count - 1, 1)[:, :count]
                positions[rows, tree], squares[rows, tree] = leaf[near], np.take_along_axis(found, near, 1)
    positions, squares = _sorted_by(positions, positions, squares)
    squares[:, 1:][positions[:, 1:] == positions[:, :-1]] = np.inf  # Several trees found that one.
    positions, squares = _sorted_by(squares, positions, squares)
    return positions[:, :count], np.sqrt(squares[:, :count])


def _sorted_by(key: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    order = key.reshape(len(key), -1).argsort(1, kind="stable")
    return [np.take_along_axis(each.reshape(len(key), -1), order, 1) for each in arrays]


def _leaves(points: np.ndarray, rows: np.ndarray, most: int, generator: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= most:
        yield rows
        return
    first, second = points[generator.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (first - second), kind="stable")], 2):
        yield from _leaves(points, half, most, generator)
