"""`Run.suggest`: a pool streamed past a shortlist."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit.analysis import picking
from transferkit.analysis.picking import Shortlist, Suggestions
from transferkit.api import applying, inspecting
from transferkit.data.examples import Example
from transferkit.errors import TransferkitError, note, some
from transferkit.inputs.audio import Stretch
from transferkit.inputs.text import Text
from transferkit.predictions import Predictions, with_metadata
from transferkit.split_names import TRAIN, TRAIN_ONLY
from transferkit.tables import column_key
from transferkit.targets import class_name

if TYPE_CHECKING:
    from transferkit.api.run import Run

Likeness = Callable[[dict[str, np.ndarray], np.ndarray], np.ndarray]
"""From scores and embeddings. Above a half, an example is of the wanted kind."""


def suggest(run: "Run", pool: Any, count: int, like: Any, tags: Any, **options: Any) -> Suggestions:
    if not isinstance(count, int) or not 1 <= count <= picking.MOST_PICKS:
        raise TransferkitError(f"count={count!r} is not allowed. Use 1 to {picking.MOST_PICKS:,}, and then fit again.")
    if run.roster.embeddings is None:
        raise TransferkitError("This run has no descriptions of its examples. Fit it again.")
    known = run.roster.embeddings[np.isfinite(run.roster.embeddings).all(1)]
    likeness = None if like is None else _likeness(run, str(class_name(like)), known, tags)
    shortlist, size = Shortlist(count, known, run.roster.embeddings[np.array(run.roster.splits) == TRAIN]), 0
    for part, _ in applying.parts(run, pool, **options):
        scores, points = run.predictor.scores(part), part.embeddings
        doubts = [
            own for name, target in run.targets.items() if (own := picking.doubt(target, scores[name])) is not None
        ]
        # Copies, so that a candidate does not keep its whole batch's scores alive.
        items = [
            (example, {name: own[at : at + 1].copy() for name, own in scores.items()})
            for at, example in enumerate(part.examples)
        ]
        shortlist.offer(
            items,
            np.mean(doubts, 0) if doubts else shortlist.novelty(points),
            points,
            likeness(scores, points) if likeness else None,
        )
        size += len(points)
    if not (rows := [_row(run, part.heading, *each) for each in shortlist.picks()]):
        raise TransferkitError("The pool has no example that can be read and is new to this run.")
    if len(rows) < count:
        note(f"Only {len(rows):,} of the pool's {size:,} examples are new to this run and unlike each other.")
    return Suggestions(rows, size)


def _likeness(run: "Run", like: str, known: np.ndarray, tags: Any) -> Likeness:
    for name, target in run.targets.items():
        if like in target.names:
            position, is_alone = target.names.index(like), target.kind == "class"
            # A class is the answer wherever it leads, however small its probability.
            return lambda scores, _: (
                scores[name][:, position] / (scores[name][:, position] + scores[name].max(1) - 1e-6 if is_alone else 1)
            )
    corrections, themes = inspecting.tags_of(run, tags), dict[str, list[int]]()
    for each, rows in zip(corrections, run.roster.rows_of(corrections), strict=True):
        for tag in each.tags if rows else ():
            themes[tag] = [*themes.get(tag, ()), *rows]
    for analysis in inspecting.errors(run, None, None, ()).values() if like not in themes else ():
        themes |= {each.name: analysis.cases.rows[each.members].tolist() for each in analysis.themes}
    if like not in themes:
        classes = [name for target in run.targets.values() for name in target.names]
        raise TransferkitError(
            f"like={like!r} is no class ({some(classes) or 'none'}), theme or tag ({some(themes, 12) or 'none'})."
        )
    assert run.roster.embeddings is not None
    resemblance = picking.resemblance(known, run.roster.embeddings[themes[like]])
    return lambda _, points: resemblance(points)


def _row(run: "Run", heading: str, example: Example, scores: dict[str, np.ndarray]) -> dict[str, Any]:
    """As in a table that `fit` reads, once the labels are filled in."""
    path = example.item.path if isinstance(example.item, Stretch) else example.item
    is_file = isinstance(path, str) and not isinstance(path, Text)
    own: dict[str, Any] = {heading: os.path.abspath(path) if is_file else str(example.id)} | dict.fromkeys(run.targets)
    for name, target in run.targets.items():
        answers = Predictions([""], target.names, scores[name], decision=run.decisions[name], errors=[None]).answers()
        prefix = f"{name}_" * (len(run.targets) > 1)
        own[f"{prefix}guess"] = answers.get("guess", answers["label"])[0]
        own |= {f"{prefix}confidence": answers["confidence"][0]} if "confidence" in answers else {}
    others = {name: cell for name, cell in (example.metadata or {}).items() if column_key(name) != "split"}
    return with_metadata(own | {"split": TRAIN_ONLY}, others)
