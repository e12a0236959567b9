"""A run applied to new inputs: predictions, embeddings and scores."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit.analysis.audit import Audit
from transferkit.analysis.cases import Cases, Roster, with_groups
from transferkit.analysis.graded import Graded
from transferkit.analysis.monitoring import Drift, Sightings, answer_columns
from transferkit.analysis.objective import error_weights
from transferkit.analysis.other_metrics import measure
from transferkit.corrections import Correction, as_corrections
from transferkit.data import splits, windows
from transferkit.data.answers import Answers
from transferkit.data.contents import Contents, report_unreadable
from transferkit.data.correcting import corrected
from transferkit.data.examples import Example, columns_of, metadata_names, starts_of, weights_of
from transferkit.data.listed import Reading
from transferkit.data.recognition import contents_of, input_type
from transferkit.data.sources import read_labelled, read_unlabelled
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.inference.engine import Part
from transferkit.inputs.kinds import AUDIO, CONTENTS
from transferkit.predictions import with_metadata
from transferkit.progress import say, track
from transferkit.recipe import Recipe
from transferkit.results import ByTarget
from transferkit.split_names import DEV, SPLIT_NAMES, TEST, TRAIN
from transferkit.tables import column_key
from transferkit.targets import Classes, Targets, class_name

if TYPE_CHECKING:
    from transferkit.api.model import Model


def predictions(run: "Model", inputs: Any, top_k: int, classes: Any, max_novelty: Any, **options: Any) -> Iterator[Any]:
    allowed, max_novelty = allowed_outputs(run.targets, classes), checked_novelty(run, max_novelty)
    for part, columns in parts(run, inputs, **options):
        novelty = run.reference.novelty(part.embeddings) if run.reference else None
        yield run.predictor.predictions(
            part, run.decisions, top_k, columns, allowed, novelty=novelty, max_novelty=max_novelty
        )


def checked_novelty(run: "Model", limit: Any) -> float | None:
    if limit is not None and not (isinstance(limit, int | float) and limit > 0):
        raise TransferkitError(f"max_novelty={limit!r} is not allowed. Use a number above 0, such as 1.2.")
    if limit is not None and run.reference is None:
        raise TransferkitError(f"{run.name} has no reference to measure novelty by. Fit it again.")
    return limit


def sightings(run: "Model", part: Part) -> Sightings:
    if run.reference is None:
        raise TransferkitError(f"{run.name} has no reference to compare inputs with. Fit it again.")
    answers = answer_columns(run.targets, run.predictor.scores(part))
    return Sightings(part.embeddings, answers, run.reference.novelty(part.embeddings), part.inverted)


def drift(run: "Model", inputs: Any, sample_rate: int | None) -> Drift:
    seen = Sightings.joined([sightings(run, part) for part, _ in parts(run, inputs, sample_rate=sample_rate)])
    assert run.reference is not None
    return run.reference.drift(seen)


def embeddings(run: "Model", inputs: Any, **options: Any) -> Iterator[dict[str, Any]]:
    for part, columns in parts(run, inputs, **options):
        ids = [str(example.id) for example in part.examples]
        own = {part.heading: ids, "embedding": part.features, "error": part.errors}
        yield with_metadata(own, columns_of(part.examples, columns))


def evaluate(
    run: "Model", data: Any, split: str | None, frequencies: Any, auditing: dict[str, Any], **options: Any
) -> Any:
    found = {}
    for name, own in cases(run, data, split, **options).items():
        shares = frequencies
        if rule := run.decisions[name].rule(run.targets[name].names):
            say(f"{run.name} {rule}.")
        if isinstance(frequencies, Mapping) and len(run.targets) > 1:
            shares = {key: share for key, share in frequencies.items() if str(key) in run.targets[name].names} or None
        is_audited = run.recipe.audit_by or any(each is not None for each in auditing.values())
        found[name] = replace(measure(own.graded, shares), audit=audit(run, own, **auditing) if is_audited else None)
    return ByTarget.or_only(found, run.targets)


def audit(run: "Model", own: Cases, by: Any = None, max_gap: Any = None, positive_class: Any = None) -> Audit:
    """What is not given is as in the run's recipe. Its limit holds for its own columns, whatever else is asked for."""
    recipe, by, gated = run.recipe, Recipe(audit_by=by).audit_by or run.recipe.audit_by, None
    if max_gap is None and recipe.max_gap is not None:
        max_gap, gated = recipe.max_gap, recipe.audit_by
        by = list({column_key(name): name for name in (*(by or ()), *(gated or ()))}.values())
    if positive_class is None or (len(run.targets) > 1 and class_name(positive_class) not in own.graded.classes):
        positive_class = run.rules(own.target).positive_class
    return Audit(own, by=by, max_gap=max_gap, positive_class=positive_class, gated=gated)


def cases(
    run: "Model",
    data: Any,
    split: str | None,
    *,
    skip_unreadable: bool = False,
    sample_rate: int | None = None,
    corrections: Any = None,
    describing: bool = False,
    new: bool = False,
) -> dict[str, Cases]:
    """By target. `describing` adds embeddings and properties, and `new` leaves out what the run trained on."""
    reading, recipe = _reading(run, sample_rate), run.recipe
    examples = corrected(
        read_labelled(data, reading), _corrections(run, data, corrections), list(run.targets), corrections is not None
    )
    examples = _choose_split(examples, split)
    examples, answers = Answers.read(examples, run.targets, ()).only_labelled(examples)
    answers.report_unknown(run.targets, "The data")
    contents = _contents(run, examples, reading)
    if failures := contents.check():
        report_unreadable(contents, failures, skip_unreadable)
    rows = _unflattering(run, contents, [row for row in range(len(examples)) if row not in failures], new)
    scored, embeddings = [], []
    with track("Predicting", len(examples)) as advance:
        for part in run.predictor.parts(contents):
            scored.append(run.predictor.scores(part))
            embeddings += [part.embeddings] if describing else []
            advance(len(part.examples))
    contents.report_reversed()
    groups = [example.group for example in examples]
    roster = Roster(
        [str(example.id) for example in examples],
        contents.heading,
        with_groups(columns_of(examples, metadata_names(examples)), groups, recipe.group_column),
        np.concatenate(embeddings) if describing else None,
        contents.properties(rows.tolist()) if describing else {},
        digests=contents.keys,
        starts=starts_of(examples),
    )
    units, _ = splits.find_units(list(map(contents.kinship, rows)), [groups[row] for row in rows], 0)
    own, found = weights_of([examples[row] for row in rows], recipe.weight_column), {}
    for name, labels in answers.part(rows).columns.items():
        scores = np.concatenate([part[name] for part in scored])[rows]
        weights = own if recipe.weight_column else error_weights(recipe.aim, labels, None, recipe.class_weights)
        if graded := Graded.against(run.targets[name], scores, labels, units, weights, rows):
            labelled = replace(roster, labels=answers.columns[name])
            found[name] = Cases(graded.decided(run.decisions[name]), labelled, examples[0].split or "", name)
    if not found:
        raise TransferkitError("No example that can be read has a label.")
    return found


def _corrections(run: "Model", data: Any, given: Any) -> list[Correction]:
    """The run's own are for its own data, since other data may have files of the same names."""
    if given is not None:
        return as_corrections(given, list(run.targets))
    if not isinstance(data, str | os.PathLike):
        return []
    place, homes = Path(data).expanduser().resolve(), (Path(each).resolve() for each in run.recipe.locations)
    return run.corrections if any(place.is_relative_to(home) for home in homes) else []


def _unflattering(run: "Model", contents: Contents, rows: list[int], new: bool) -> np.ndarray:
    """Say if the run knows some of these examples; with `new`, leave those out."""
    trained, known = run.trained_on()
    others = [row for row in rows if trained.isdisjoint((contents.keys[row], contents.kinship(row)))]
    if new and not others:
        raise TransferkitError(f"{run.name} trained on all of these {contents.noun}s. Give others.")
    if seen := len(rows) - len(others):
        effect = "and are left out" if new else "which flatters the score"
        note(f"{seen:,} of these {counted(len(rows), contents.noun)} were also in training, {effect}.")
    if not seen and (shared := sorted(map(str, known.intersection(contents.examples[row].group for row in rows)))):
        note(f"The data shares groups or recordings with training, so its score may flatter: {some(shared)}.")
    return np.array(others if new else rows)


def allowed_outputs(targets: Targets, classes: Any) -> np.ndarray | None:
    """Which of the head's outputs may answer. A task that has none of the classes keeps all of its own."""
    if classes is None:
        return None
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


def _reading(run: "Model", sample_rate: int | None) -> Reading:
    recipe = run.recipe.replace(sample_rate=sample_rate) if sample_rate else run.recipe
    return Reading(run.record["input"], recipe.label_columns, recipe.group_column, recipe.sample_rate)


def _contents(run: "Model", examples: list[Example], reading: Reading) -> Contents:
    kind = input_type(examples, reading.input)
    return contents_of(examples, kind, step=run.step, sample_rate=reading.sample_rate, ground=run.ground)


def parts(
    run: "Model", inputs: Any, window: float | None = None, hop: float | None = None, sample_rate: int | None = None
) -> Iterator[tuple[Part, list[str]]]:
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
