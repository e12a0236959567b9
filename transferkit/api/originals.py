"""Finding a few of a run's inputs again, to show them, without decoding the rest."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from transferkit.data.contents import Contents
from transferkit.data.examples import Example
from transferkit.data.recognition import contents_of
from transferkit.data.sources import gather
from transferkit.errors import TransferkitError, without_notes
from transferkit.inputs.kinds import TEXT
from transferkit.inputs.text import Text
from transferkit.progress import showing
from transferkit.split_names import DEV, TEST, TRAIN

if TYPE_CHECKING:
    from transferkit.api.model import Model
    from transferkit.api.run import Run

MOST_TRIES = 4


def originals(run: "Run", rows: Sequence[int], data: Any = None) -> dict[int, Any]:
    """By row, the pixels, clips or texts that are still what they were at the fit. `data` says where they now lie."""
    if labelled := run.kept.labelled:
        return {row: labelled.contents.decoded(row) for row in rows if labelled.contents.keys[row]}
    ids, found = run.examples["id"], {}
    is_text = run.record["input"] == TEXT
    plain = [(row, Example(ids[row], Text(ids[row]) if is_text else ids[row])) for row in rows]
    if "stretch_start" not in run.examples:
        found = _verified(run, [(row, each) for row, each in plain if is_text or os.path.isfile(each.id)])
    if missing := [row for row in rows if row not in found]:
        with suppress(TransferkitError, OSError):
            found |= _verified(run, list(_namesakes(run, missing, data)))
    return found


def as_contents(run: "Model", inputs: Sequence[Any]) -> Contents:
    """Decoded inputs, ready for the model."""
    kind = run.record["input"]
    return contents_of([Example("", Text(each) if kind == TEXT else each) for each in inputs], kind, ground=run.ground)


def _namesakes(run: "Run", rows: Sequence[int], data: Any) -> Iterator[tuple[int, Example]]:
    recipe, by_name = run.recipe, defaultdict(list)
    with without_notes():
        sources = {TRAIN: recipe.data, DEV: recipe.dev, TEST: recipe.test} if data is None else {TRAIN: data}
        examples, _ = gather(recipe if data is None else recipe.replace(extra=None), sources)
    for example in examples:
        by_name[example.id.rsplit("/", 1)[-1], example.start].append(example)
    for row in rows:
        own, start = run.examples["id"][row], run.roster.starts[row] if run.roster.starts else None
        folders = own.split("/")[::-1]
        ranked = sorted(
            by_name[folders[0], start], key=lambda each: [*map(str.__ne__, each.id.split("/")[::-1], folders)]
        )
        yield from ((row, each) for each in ranked[:MOST_TRIES])


def _verified(run: "Run", candidates: Sequence[tuple[int, Example]]) -> dict[int, Any]:
    if not candidates:
        return {}
    contents = contents_of(
        [each for _, each in candidates], run.record["input"], sample_rate=run.recipe.sample_rate, ground=run.ground
    )
    with showing(False):
        failures = contents.check()
    # What a user's own step made of an input cannot be made again here, so its name has to do.
    return {
        row: contents.decoded(at)
        for at, (row, _) in reversed(list(enumerate(candidates)))
        if at not in failures and (run.record.get("preprocess") or contents.keys[at] == run.examples["digest"][row])
    }
