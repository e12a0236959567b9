"""Scoring a trained model on its own data, and writing it all down as a run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from transferkit import __version__, store
from transferkit.analysis.answer_key import Rates
from transferkit.analysis.likeness import Likeness, compare_features, representatives
from transferkit.analysis.monitoring import Reference, answer_columns
from transferkit.api import describing, findings
from transferkit.api.reopening import Kept
from transferkit.api.run import Run
from transferkit.data.examples import columns_of, metadata_names, starts_of
from transferkit.data.labelled import Labelled
from transferkit.errors import first_line
from transferkit.inference.predictor import Predictor
from transferkit.models import loading
from transferkit.models.backbone import Backbone
from transferkit.models.devices import Compute
from transferkit.predictions import with_metadata
from transferkit.split_names import CROSS_VALIDATION, DEV, FROZEN, HELD_OUT, TEST, TRAIN, TRAIN_DEV
from transferkit.studies.selection import Outcome, Scored
from transferkit.tables import write_table
from transferkit.targets import Targets, describe, folded, label_headings, spans
from transferkit.training import team
from transferkit.training.features import Extractor, Views

MOST_TRAINING_PREDICTIONS = 2_000
LIBRARIES = ("torch", "torchvision", "torchaudio", "timm", "transformers", "lightning", "pillow", "numpy")


@dataclass
class History:
    """How a model came to be."""

    automatic: list[str] = field(default_factory=list)
    trials: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    identity: dict[str, str] = field(default_factory=dict)


def save(
    outcome: Outcome,
    targets: Targets,
    labelled: Labelled,
    extractor: Extractor,
    history: History,
    out: Path | None,
    overwrite: bool,
    scratch: Path | None = None,
) -> Run:
    backbone, head, compute, contents = outcome.backbone, outcome.head, extractor.compute, labelled.contents
    predictor = Predictor(backbone, head, targets, contents.prepared, Compute(compute.device, mixed=False))
    train = labelled.sample(labelled.real(labelled.rows(TRAIN)), MOST_TRAINING_PREDICTIONS, 1)
    scored = [Scored(TRAIN, "final", train, extractor.logits(backbone, head, train))]
    scored += [each for each in (outcome.train_dev, outcome.held_out, outcome.frozen) if each]
    # In float32, as `evaluate` would score them.
    exact, late = Extractor(contents, predictor.compute, extractor.seed), np.zeros(len(labelled.examples), bool)
    for split in (TRAIN_DEV, DEV, TEST):
        if len(rows := labelled.rows(split)) and split not in (each.split for each in scored):
            scored.append(Scored(split, "final", rows, exact.logits(backbone, head, rows)))
            late[rows] = True
    readable = np.array([bool(key) for key in contents.keys]) & ~labelled.synthetic
    passes = (extractor, np.flatnonzero(readable & ~late)), (exact, np.flatnonzero(late))
    held_out = np.unique(np.concatenate([train[:0], *(each.rows for each in scored[1:])]))
    descriptions = describing.describe(backbone, head, contents, passes, held_out)
    likeness = _likeness(outcome.pretrained or backbone, labelled, extractor, outcome.pretrained is not None)
    if outcome.recipe.tune_last != 1:
        backbone.tuned_on |= labelled.digests(labelled.rows(TRAIN))

    predicted = {each.split: (each.rows, each.scores(targets)) for each in scored}
    tables = [findings.prediction_columns(each.split, each.model, *predicted[each.split]) for each in scored]
    reference = _reference(labelled, targets, descriptions["embedding"], predicted)
    state = loading.saved_state(backbone)
    record = {
        "versions": {"transferkit": __version__, **{name: metadata.version(name) for name in LIBRARIES}},
        "input": contents.kind,
        "preprocess": getattr(contents.step, "__name__", type(contents.step).__name__) if contents.step else None,
        "prepared": contents.prepared,
        "ground": contents.ground and asdict(contents.ground),
        "targets": describe(targets),
        "backbone": loading.portable(backbone, state),
        "device": compute.device.type,
        "precision": compute.precision,
        "processes": team.size(),
        "counts": {
            str(split): int(count)
            for split, count in zip(*np.unique(labelled.stored_splits, return_counts=True), strict=True)
        },
        "chosen_on": outcome.held_out and outcome.held_out.split,
        "drawn": list(labelled.drawn),
        "likeness": likeness and asdict(likeness),
        "frozen_errors": folded({name: _rates(outcome.frozen_errors, name) for name in targets}),
        "pretrained_digest": outcome.pretrained and outcome.pretrained.digest(),
        "corrections": [asdict(each) for each in labelled.corrections],
        **vars(history),
    }
    # Locations are made absolute, since the recipe will be read from another folder.
    recipe = outcome.recipe.replace(out=None).relocated(Path.absolute)
    examples = _example_columns(labelled)
    found = findings.findings_of(findings.grade(predicted, examples, targets, recipe), examples, recipe, record)
    results = {
        name: found[name].decide() | {"diagnosis": found[name].diagnose(baseline).to_dict()}
        for name, baseline in findings.errors_by_target("baseline_error", recipe.baseline_error, targets).items()
    }
    for part in ("decision", "metrics", "diagnosis"):
        record[part] = folded({name: own[part] for name, own in results.items()})

    def fill(folder: Path) -> None:
        store.write_text(folder / store.RECIPE, recipe.to_yaml())
        tensors = {name: tensor.contiguous().clone() for name, tensor in {**state, **head.saved_state()}.items()}
        try:
            safetensors.torch.save_file(tensors, folder / store.WEIGHTS)
        except safetensors.SafetensorError as error:
            raise OSError(f"The weights cannot be written: {first_line(error)}") from error
        # safetensors makes its files private, unlike the rest of the run.
        (folder / store.WEIGHTS).chmod((folder / store.RECIPE).stat().st_mode)
        write_table(folder / store.EXAMPLES, [examples])
        write_table(folder / store.PREDICTIONS, tables)
        write_table(folder / store.DESCRIPTIONS, [descriptions])
        (folder / store.REFERENCE).write_bytes(reference.to_bytes())
        store.write_record(folder, record)

    path = team.led(lambda: store.write(out, overwrite, fill, scratch))
    run = Run(path, predictor, device=str(compute.device), preprocess=contents.step)
    run.kept = Kept(labelled if labelled.in_memory else None, outcome.pretrained)
    return run


def _reference(
    labelled: Labelled, targets: Targets, embeddings: np.ndarray, predicted: findings.Predicted
) -> Reference:
    """What the model is expected to meet is like dev; or else like the most training examples with a fair score."""
    split = next(
        each
        for each in (DEV, CROSS_VALIDATION, FROZEN, HELD_OUT, TRAIN)
        if each in predicted and (each != DEV or len(labelled.choosing_dev()))
    )
    rows, scores = predicted[split]
    answers = answer_columns(targets, {name: scores[:, span] for name, span in spans(targets).items()})
    return Reference.of(embeddings, labelled.units, labelled.real(labelled.rows(TRAIN)), rows, answers)


def _rates(sides: Sequence[Rates], name: str) -> list[dict[str, Any]]:
    return [asdict(rates[name]) for rates in sides if all(name in each for each in sides)]


def _likeness(backbone: Backbone, labelled: Labelled, extractor: Extractor, untuned: bool) -> Likeness | None:
    """Of test and dev; or of test and training, where that stands in for dev and the layers have not learnt it."""
    first = DEV if len(labelled.rows(DEV)) or not untuned else TRAIN
    sides = [rows[labelled.unseen[rows]] for rows in map(labelled.rows, (first, TEST))]
    if not all(map(len, sides)):
        return None
    samples = (rows[representatives(labelled.units[rows])] for rows in sides)
    stored = (extractor.features(backbone, [backbone.place], Views.of(rows))[0] for rows in samples)
    return compare_features(*(features[torch.arange(len(features))].float().numpy() for features in stored))


def _example_columns(labelled: Labelled) -> dict[str, Any]:
    examples = labelled.examples
    own = {
        "id": [str(example.id) for example in examples],
        **dict(zip(label_headings(labelled.targets), labelled.answers.columns.values(), strict=True)),
        "split": labelled.stored_splits,
        "group": [example.group for example in examples],
        "unit": labelled.units,
        "digest": labelled.contents.keys,
    } | ({} if labelled.weights is None else {"weight": labelled.weights})
    if starts := starts_of(examples):
        own["stretch_start"] = starts
    # Tables for train and dev may give one column different types, so all are kept as text.
    columns = columns_of(examples, metadata_names(examples))
    return with_metadata(
        own, {name: [None if cell is None else str(cell) for cell in cells] for name, cells in columns.items()}
    )
