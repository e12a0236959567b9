"""Scoring a trained model on its own data, and writing it all down as a run."""

import os
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch

from transferkit import __version__, store
from transferkit.analysis.metrics import measure
from transferkit.api.run import Run
from transferkit.data.examples import DEV, TEST, TRAIN, columns_of, metadata_names
from transferkit.data.labelled import Labelled
from transferkit.errors import first_line
from transferkit.inference.predictor import Predictor
from transferkit.models import loading
from transferkit.models.devices import Compute
from transferkit.predictions import with_metadata
from transferkit.recipe import LOCATIONS
from transferkit.studies.selection import Outcome, Scored
from transferkit.tables import write_table
from transferkit.targets import Targets, describe, only
from transferkit.training.features import Extractor

MOST_TRAINING_PREDICTIONS = 2_000
LIBRARIES = ("torch", "torchvision", "timm", "transformers", "lightning", "pillow", "numpy")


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
) -> Run:
    backbone, head, classes = outcome.backbone, outcome.head, only(targets).names
    compute = extractor.compute
    predictor = Predictor(backbone, head, classes, labelled.pictures.prepared, Compute(compute.device, mixed=False))
    train = labelled.sample(labelled.rows(TRAIN), MOST_TRAINING_PREDICTIONS, 1)
    scored = [Scored(TRAIN, "final", train, extractor.logits(backbone, head, train))]
    scored += [outcome.held_out] if outcome.held_out else []
    for split in (DEV, TEST):
        if len(rows := labelled.rows(split)) and split not in (each.split for each in scored):
            # In float32, as `evaluate` would score it.
            exact = Extractor(labelled.pictures, predictor.compute, extractor.seed)
            scored.append(Scored(split, "final", rows, exact.logits(backbone, head, rows)))
    if outcome.recipe.tune_last != 1:
        backbone.tuned_on |= labelled.digests(labelled.rows(TRAIN))

    metrics, tables = {}, []
    for each in scored:
        scores = each.logits.float().softmax(1).numpy()
        labels = [str(labelled.examples[row].label) for row in each.rows]
        metrics[each.split] = measure(scores, classes, labels, labelled.units[each.rows]).to_dict()
        tables.append(
            {
                "row": each.rows,
                "split": [each.split] * len(labels),
                "model": [each.model] * len(labels),
                "scores": list(scores),
            }
        )

    state = loading.saved_state(backbone)
    record = {
        "versions": {"transferkit": __version__, **{name: metadata.version(name) for name in LIBRARIES}},
        "input": "image",
        "prepared": labelled.pictures.prepared,
        "targets": describe(targets),
        "backbone": loading.portable(backbone, state),
        "device": compute.device.type,
        "precision": compute.precision,
        "counts": {
            str(split): int(count) for split, count in zip(*np.unique(labelled.splits, return_counts=True), strict=True)
        },
        "metrics": metrics,
        **vars(history),
    }
    # Locations are made absolute, since the recipe will be read from another folder.
    settings = outcome.recipe.to_dict()
    found = {name: Path(settings[name]).expanduser() for name in LOCATIONS if settings[name]}
    recipe = outcome.recipe.replace(
        out=None, **{name: path.absolute() for name, path in found.items() if os.path.exists(path)}
    )

    def fill(folder: Path) -> None:
        (folder / store.RECIPE).write_text(recipe.to_yaml(), encoding="utf-8")
        tensors = {name: tensor.contiguous().clone() for name, tensor in {**state, **head.saved_state()}.items()}
        try:
            safetensors.torch.save_file(tensors, folder / store.WEIGHTS)
        except safetensors.SafetensorError as error:
            raise OSError(f"The weights cannot be written: {first_line(error)}") from error
        # safetensors makes its files private, unlike the rest of the run.
        (folder / store.WEIGHTS).chmod((folder / store.RECIPE).stat().st_mode)
        write_table(folder / store.EXAMPLES, [_example_columns(labelled)])
        write_table(folder / store.PREDICTIONS, tables)
        store.write_record(folder, record)

    return Run(store.write(out, overwrite, fill), predictor)


def _example_columns(labelled: Labelled) -> dict[str, Any]:
    examples = labelled.examples
    own = {
        "id": [example.id for example in examples],
        "label": [example.label for example in examples],
        "split": labelled.splits.tolist(),
        "group": [example.group for example in examples],
        "unit": labelled.units,
        "digest": labelled.pictures.keys,
    }
    # Tables for train and dev may give one column different types, so all are kept as text.
    columns = columns_of(examples, metadata_names(examples))
    return with_metadata(
        own, {name: [None if cell is None else str(cell) for cell in cells] for name, cells in columns.items()}
    )
