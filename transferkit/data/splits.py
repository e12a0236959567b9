"""Dividing examples so that what belongs together stays together, and stays where it was."""

import math
from collections.abc import Sequence

import numpy as np
import xxhash

from transferkit.targets import STRANGE, known

# Up to here a set is cross-validated, and nothing is given up.
MOST_CROSS_VALIDATED = 10_000
MOST_HELD_OUT = 2_000


def find_units(keys: Sequence[str], groups: Sequence[str | None], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the units, which join copies of an input and members of a group; and give each row its unit's lot.

    A lot is a number from 0 to 1 that depends on the seed and on the unit's group or content, and on nothing else: not
    on its label, its file's name or the other examples.
    """
    leader: dict[str, str] = {}

    def find(name: str) -> str:
        while leader.setdefault(name, name) != name:
            leader[name] = name = leader[leader[name]]
        return name

    for key, group in zip(keys, groups, strict=True):
        if group is not None:
            # Groups sort first, so a group's lot stays the same when it gains members.
            first, second = sorted((find(f"group {group}"), find(f"pixels {key}")))
            leader[second] = first
    names = [find(f"pixels {key}") for key in keys]
    lots = np.array([xxhash.xxh3_64_intdigest(name.encode(), seed) for name in names], np.uint64) / 2.0**64
    return np.unique(lots, return_inverse=True)[1], lots


def strata(truths: Sequence[np.ndarray]) -> np.ndarray:
    """What splits keep in proportion: each example's rarest class or label; for numbers alone, its fifth of them."""
    named = [truth for truth in truths if truth.ndim == 2 or truth.dtype.kind != "f"]
    if not named:
        has = known(truths[0])
        fifths = np.digitize(truths[0], np.quantile(truths[0][has], [0.2, 0.4, 0.6, 0.8])) if has.any() else 0
        return np.where(has, fifths, 5)
    if len(truths) == 1 and named[0].ndim == 1:
        return named[0].clip(STRANGE)
    found, rarity, offset = np.zeros(len(named[0]), int), np.full(len(named[0]), np.inf), 1
    for truth in named:
        if truth.ndim == 2:
            sizes = np.where(truth == 1, np.nansum(truth, 0), np.inf)
            own, size = sizes.argmin(1), sizes.min(1)
        else:
            own = truth.clip(0)
            size = np.where(truth < 0, np.inf, np.bincount(own, truth >= 0)[own])
        found, rarity = np.where(size < rarity, own + offset, found), np.minimum(size, rarity)
        offset += own.max(initial=0) + 1
    return found


def held_out_share(count: int, classes: int, largest: float) -> float:
    """`largest`, halved until it gives up no more than an estimate needs. It changes only when the data doubles."""
    return largest / 2 ** max(0, math.ceil(math.log2(count * largest / max(MOST_HELD_OUT, 10 * classes))))


def hold_out(labels: np.ndarray, lots: np.ndarray, share: float) -> np.ndarray:
    """Which rows to hold out: the units whose lot is under `share`, within limits that keep the classes' proportions.

    A class with two units or more is on both sides, and one with a single unit stays in training.
    """
    order, units = np.unique(lots, return_inverse=True)
    held = order < share
    members = _units_by_class(labels, units)
    sizes = np.bincount(units)
    classes_in = np.bincount(np.concatenate(members))
    if (classes_in > 1).mean() > 0.5:
        # Where groups span the classes, it is the total that must be kept in proportion.
        _keep_near_share(held, np.arange(len(order)), sizes, share)
    else:
        for own in members:
            _keep_near_share(held, own, sizes, share)
    for own in members:
        if len(own) > 1 and not held[own].any():
            held[own[0]] = True
    for own in members:
        if held[own].all():
            held[own[-1]] = False
    return held[units]


def _keep_near_share(held: np.ndarray, own: np.ndarray, sizes: np.ndarray, share: float) -> None:
    totals = np.concatenate([[0], np.cumsum(sizes[own])])
    fewest, most = (np.abs(totals - totals[-1] * share * factor).argmin() for factor in (0.8, 1.2))
    held[own] = np.arange(len(own)) < np.clip((held[own]).sum(), fewest, most)


def _units_by_class(labels: np.ndarray, units: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return [np.unique(part) for part in np.split(units[order], np.flatnonzero(np.diff(labels[order])) + 1)]


def sample(labels: np.ndarray, lots: np.ndarray, count: int, fewest_per_class: int = 3) -> np.ndarray:
    """The positions of about `count` rows in the classes' proportions. A smaller sample lies within a larger one."""
    # Taking one row of each unit before a second of any keeps a large group from filling the sample.
    order = np.lexsort((lots, _rank_within(np.unique(lots, return_inverse=True)[1] * (labels.max() + 2) + labels)))
    rank = _rank_within(labels[order])
    _, classes, sizes = np.unique(labels[order], return_inverse=True, return_counts=True)
    return np.sort(order[rank < np.maximum(sizes[classes] * count / len(labels), fewest_per_class)])


def stratified_turns(labels: np.ndarray, units: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """For each row, its unit's place in a random order that starts with every class and keeps their proportions."""
    shuffled = generator.permutation(len(labels))
    _, first, own = np.unique(units[shuffled], return_index=True, return_inverse=True)
    order = np.argsort(generator.random(len(first)))
    classes = labels[shuffled[first[order]]]
    rank = _rank_within(classes)
    progress = np.where(rank == 0, 0, (rank + 0.5) / np.bincount(classes)[classes])
    turns = np.empty(len(labels), int)
    turns[shuffled] = np.argsort(order[np.argsort(progress, kind="stable")])[own]
    return turns


def folds(labels: np.ndarray, units: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold. Units are dealt out in turn, class by class."""
    _, first, positions = np.unique(units, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(labels[first], kind="stable")) % count)[positions]


def checkable(labels: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Which rows have a label, and a class that is still seen when their own part is left out."""
    has = known(labels)
    classes = np.where(has, labels + 1 if labels.dtype.kind != "f" else 1, 0)
    pairs = np.unique(np.stack([classes, parts]), axis=1)
    return has & (np.bincount(pairs[0])[classes] > 1)


def _rank_within(groups: np.ndarray) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    rank = np.empty(len(groups), int)
    rank[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return rank
