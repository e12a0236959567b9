"""Whether two sets look like one distribution: they do if a linear model cannot tell them apart."""

from dataclasses import dataclass

import numpy as np

from transferkit.analysis.graded import Graded

MOST_EXAMPLES = 400
FEWEST_UNITS = 10
SHUFFLES = 499


@dataclass(frozen=True)
class Likeness:
    separability: float
    """The chance that a held-out pair, one from each set, is put in the right order. 0.5 is guessing."""
    p_value: float

    @property
    def different(self) -> bool:
        """Large sets are told apart by differences too slight to matter, so both tests must pass."""
        return self.p_value <= 0.01 and self.separability >= 0.6


def representatives(units: np.ndarray) -> np.ndarray:
    """The positions of a sample with one row from each unit, since copies would give each other away."""
    order = np.random.default_rng(0).permutation(len(units))
    return np.sort(order[np.sort(np.unique(units[order], return_index=True)[1])[:MOST_EXAMPLES]])


def compare_features(first: np.ndarray, second: np.ndarray) -> Likeness | None:
    """None if either set is too small to say."""
    if min(len(first), len(second)) < FEWEST_UNITS:
        return None
    features = np.concatenate([first, second]).astype(np.float32)
    features -= features.mean(0)
    deviation = features.std(0)
    features /= deviation + deviation.mean() + 1e-12
    gram = (features @ features.T).astype(float)
    inverse = np.linalg.inv(gram / (gram.diagonal().mean() + 1e-12) + 1 + np.eye(len(gram)))
    # Ridge regression's leave-one-out scores are linear in the labels, so every shuffle of them costs one product.
    generator, is_second = np.random.default_rng(0), np.arange(len(gram)) >= len(first)
    sides = np.stack([is_second, *(generator.permutation(is_second) for _ in range(SHUFFLES))], 1)
    scores = sides - inverse @ sides / inverse.diagonal()[:, None]
    ranks = scores.argsort(0).argsort(0)
    areas = ((ranks * sides).sum(0) - len(second) * (len(second) - 1) / 2) / (len(first) * len(second))
    return Likeness(float(areas[0]), float((areas >= areas[0]).mean()))


def compare_predictions(first: Graded, second: Graded) -> Likeness | None:
    """With no features at hand, by the labels and by what the model made of the examples; not by its being right."""
    names = np.array(sorted({*first.names, *second.names}))

    def features(graded: Graded) -> np.ndarray:
        part = graded.part(representatives(graded.units))
        marks = [np.array(part.names)[column][:, None] == names for column in (part.truth, part.chosen)]
        if first.scores is None or second.scores is None:
            return np.hstack(marks)
        return np.hstack([*marks, np.sqrt(1 - part.probabilities.max(1, keepdims=True).clip(max=1)) * 3])

    return compare_features(features(first), features(second))
