"""A run applied to new inputs: predictions, embeddings and scores."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit.analysis.graded import Graded
from transferkit.analysis.objective import error_weights
from transferkit.analysis.other_metrics import measure
from transferkit.data import splits, windows
from transferkit.data.answers import Answers
from transferkit.data.contents import Contents, report_unreadable
from transferkit.data.examples import Example, columns_of, metadata_names, weights_of
from transferkit.data.listed import Reading
from transferkit.data.recognition import contents_of, input_type
from transferkit.data.sources import read_labelled, read_unlabelled
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.inputs.ground import Ground
from transferkit.inputs.kinds import AUDIO, CONTENTS
from transferkit.predictions import with_metadata
from transferkit.progress import say, track
from transferkit.results import ByTarget
from transferkit.split_names import DEV, SPLIT_NAMES, TEST, TRAIN
from transferkit.targets import Classes, Targets, class_name

if TYPE_CHECKING:
    from transferkit.api.run import Run
    from transferkit.inference.predictor import Part


def predictions(run: "Run", inputs: Any, top_k: int, classes: Any, **options: Any) -> Iterator[Any]:
    allowed = None if classes is None else _allowed(run.targets, classes)
    for part, columns in _parts(run, inputs, **options):
        yield run.predictor.predictions(part, run.decisions, top_k, columns, allowed)


def embeddings(run: "Run", inputs: Any, **options: Any) -> Iterator[dict[str, Any]]:
    for part, columns in _parts(run, inputs, **options):
        ids = [str(example.id) for example in part.examples]
        own = {part.heading: ids, "embedding": part.features.cpu().numpy(), "error": part.errors}
        yield with_metadata(own, columns_of(part.examples, columns))


def evaluate(
    run: "Run", data: Any, split: str | None, skip: bool, frequencies: Mapping[Any, float] | None, rate: int | None
) -> Any:
    reading, recipe = _reading(run, rate), run.recipe
    examples = _choose_split(read_labelled(data, reading), split)
    examples, answers = Answers.read(examples, run.targets, ()).only_labelled(examples)
    answers.report_unknown(run.targets, "The data")
    contents = _contents(run, examples, reading)
    if failures := contents.check():
        report_unreadable(contents, failures, skip)
    rows = np.array([row for row in range(len(examples)) if row not in failures])
    keys = [contents.keys[row] for row in rows]
    trained = {key for key, split in zip(run.examples["digest"], run.examples["split"], strict=True) if split == TRAIN}
    if seen := sum(key in trained or key in run.backbone.tuned_on for key in keys):
        note(f"{seen:,} of these {counted(len(keys), contents.noun)} were also in training, which flatters the score.")
    groups = [examples[row].group for row in rows]
    known = {group for group, split in zip(run.examples["group"], run.examples["split"], strict=True) if split == TRAIN}
    if not seen and (shared := sorted(map(str, known.intersection(groups) - {None}))):
        note(f"The data shares groups or recordings with training, so its score may flatter: {some(shared)}.")
    parts = []
    with track("Predicting", len(examples)) as advance:
        for part in run.predictor.parts(contents):
            parts.append(run.predictor.scores(part))
            advance(len(part.examples))
    contents.report_reversed()
    units, _ = splits.find_units(list(map(contents.kinship, rows)), groups, 0)
    own, found = weights_of([examples[row] for row in rows], recipe.weight_column), {}
    for name, labels in answers.part(rows).columns.items():
        target, scores = run.targets[name], np.concatenate([part[name] for part in parts])[rows]
        weights = own if recipe.weight_column else error_weights(recipe.aim, labels, None, recipe.class_weights)
        shares = frequencies
        if isinstance(frequencies, Mapping) and len(run.targets) > 1:
            shares = {key: share for key, share in frequencies.items() if str(key) in target.names} or None
        if graded := Graded.against(target, scores, labels, units, weights):
            found[name] = measure(graded.decided(run.decisions[name]), shares)
    if not found:
        raise TransferkitError("No example that can be read has a label.")
    return ByTarget.or_only(found, run.targets)


def _allowed(targets: Targets, classes: Any) -> np.ndarray:
    """Which of the head's outputs may answer. A task that has none of the classes keeps all of its own."""
    known = [name for target in targets.values() if isinstance(target, Classes) for name in target.names]
    if isinstance(classes, str) and classes not in known:
        classes = list(classes) if set(classes) <= set(known) else [*filter(str.strip, classes.split(","))]
    wanted = [class_name(each) for each in ([classes] if isinstance(classes, str | int) else classes)]
    if not wanted or (strange := [name for name in wanted if name not in known]):
        named = f"names {some(strange)}" if wanted else "is empty"
        raise TransferkitError(f"classes {named}, but the run's are: {some(known, 30) or 'none'}.")
    own = (
        [name in wanted for name in target.names] if isinstance(target, Classes) else [] for target in targets.values()
    )
    return np.concatenate(
        [each if any(each) else [True] * len(target) for each, target in zip(own, targets.values(), strict=True)]
    )


def _reading(run: "Run", sample_rate: int | None) -> Reading:
    recipe = run.recipe.replace(sample_rate=sample_rate) if sample_rate else run.recipe
    return Reading(run.record["input"], recipe.label_columns, recipe.group_column, recipe.sample_rate)


def _contents(run: "Run", examples: list[Example], reading: Reading) -> Contents:
    kind, ground = input_type(examples, reading.input), run.record.get("ground")
    return contents_of(
        examples, kind, step=run.step, sample_rate=reading.sample_rate, ground=ground and Ground(**ground)
    )


def _parts(
    run: "Run", inputs: Any, window: float | None, hop: float | None, sample_rate: int | None
) -> Iterator[tuple["Part", list[str]]]:
    """Each with the names of the columns to pass on."""
    reading, failures = _reading(run, sample_rate), []
    if (window, hop) != (None, None):
        if reading.input != AUDIO:
            raise TransferkitError(f"window is for sound, and this run takes {CONTENTS[str(reading.input)]}.")
        window, hop = windows.check_window(window, hop)
    examples = read_unlabelled(inputs, reading)
    whole, columns = _contents(run, examples, reading), metadata_names(examples)
    with track("Predicting", len(examples)) as advance:
        pieces: Any = [whole]
        if window and hop:
            # A user's step was made for clips like those of training, so it comes after the cutting.
            plain = contents_of(examples, AUDIO, sample_rate=reading.sample_rate)
            pieces = (_contents(run, part, reading) for part in windows.in_windows(plain, window, hop, advance))
            columns = windows.columns(columns)
        for part in (part for contents in pieces for part in run.predictor.parts(contents)):
            failures += [f"{each}: {error}" for each, error in zip(part.examples, part.errors, strict=True) if error]
            advance(0 if window else len(part.examples))
            yield part, columns
    whole.report_reversed()
    if failures:
        note(f"{counted(len(failures), 'input')} cannot be read, and marked as such: {some(failures, 3)}.")


def _choose_split(examples: list[Example], split: str | None) -> list[Example]:
    present = {example.split or TRAIN for example in examples}
    if split is None and len(present) == 1:
        return examples
    chosen = SPLIT_NAMES.get(split.lower()) if split else TEST if TEST in present else DEV
    if chosen not in present:
        raise TransferkitError(f"split={split!r}, but the data has only {some(sorted(present))}.")
    say(f"Scoring the {chosen} split.")
    return [example for example in examples if (example.split or TRAIN) == chosen]
