"""The numbers behind the page's figures."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from transferkit.analysis.graded import Graded
from transferkit.report.media import address

# Narrow, so that the lettering can be read on a phone.
PANEL = (4.9, 3.4)
MOST_CLASSES, MOST_CONFUSED = 30, 20
STEPS = 100
MOST_CURVES = 1_000


def figure(draw: Callable[[Any], Any]) -> str:
    from matplotlib.figure import Figure

    drawing, file = Figure(PANEL, layout="constrained"), io.BytesIO()
    draw(drawing.add_subplot())
    drawing.savefig(file, format="svg", metadata={"Date": None})
    return address("image/svg+xml", file)


@dataclass(frozen=True)
class Confusion:
    names: list[str]
    counts: np.ndarray
    """By label, and then by answer."""
    sizes: np.ndarray
    elsewhere: np.ndarray
    """For each label, the answers that are not among the names."""
    classes: int

    @classmethod
    def of(cls, graded: Graded) -> "Confusion":
        """Of many classes, those in the commonest confusions."""
        count = len(graded.names)
        kept = np.arange(count)
        if count > MOST_CLASSES:
            pairs, repeats = np.unique((graded.truth * count + graded.chosen)[graded.wrong], return_counts=True)
            ranked = np.stack(np.divmod(pairs[np.argsort(-repeats, kind="stable")], count), 1).ravel()
            kept = np.array([*dict.fromkeys([*ranked.tolist(), *range(count)])][:MOST_CONFUSED])
        places = np.full(count, len(kept))
        places[kept] = np.arange(len(kept))
        counts = np.zeros((len(kept) + 1,) * 2, int)
        np.add.at(counts, (places[graded.truth], places[graded.chosen]), 1)
        return cls([graded.names[at] for at in kept], counts[:-1, :-1], counts[:-1].sum(1), counts[:-1, -1], count)

    def shade(self, row: int, column: int) -> float:
        """From 0 to 1. Mistakes have a scale of their own, or none would show beside the right answers."""
        if row == column:
            return float(self.counts[row, row] / max(self.sizes[row], 1))
        return float(self.counts[row, column] / max((self.counts - np.diag(self.counts.diagonal())).max(), 1))


def threshold_counts(graded: Graded) -> list[dict[str, Any]]:
    """For each class, the worst first: how many examples each hundredth of a threshold takes, and how many rightly."""
    count = len(graded.classes)
    # Sorting each of a thousand columns would take seconds, and hardly any of their scores reach a hundredth.
    rows, columns = np.divmod(np.flatnonzero(graded.probabilities >= 1 / STEPS), count)
    steps = np.minimum((graded.probabilities[rows, columns].astype(float) * STEPS).astype(int), STEPS - 1).clip(1)
    several = graded.truth.ndim == 2
    right = graded.truth[rows, columns] == 1 if several else graded.truth[rows] == columns
    sizes = (graded.truth == 1).sum(0) if several else np.bincount(graded.truth, minlength=count)[:count]
    taken, hits = (
        np.bincount((columns * STEPS + steps)[own], minlength=count * STEPS)
        .reshape(count, STEPS)[:, :0:-1]
        .cumsum(1)[:, ::-1]
        for own in (slice(None), right)
    )
    best = (2 * hits / np.maximum(taken + sizes[:, None], 1)).max(1)
    return [
        {"name": graded.classes[at], "size": int(sizes[at]), "taken": taken[at].tolist(), "hits": hits[at].tolist()}
        for at in np.argsort(best, kind="stable")[: MOST_CURVES + int((sizes == 0).sum())]
        if sizes[at]
    ][:MOST_CURVES]
