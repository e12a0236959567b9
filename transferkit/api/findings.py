"""What follows from a run's stored predictions: its scores, its thresholds and its diagnosis. No torch is needed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from transferkit import store
from transferkit.analysis import evidence
from transferkit.analysis.advice import Setup
from transferkit.analysis.curve import Curve
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.graded import Graded, find_positive
from transferkit.analysis.intervals import Rate
from transferkit.analysis.ladder import BASELINE, Ladder
from transferkit.analysis.likeness import Likeness
from transferkit.analysis.metrics import measure
from transferkit.analysis.objective import error_weights
from transferkit.analysis.thresholds import choose_decision
from transferkit.analysis.validation import ValidationCurve
from transferkit.models import catalog
from transferkit.recipe import Recipe
from transferkit.split_names import CROSS_VALIDATION, DEV, FROZEN, HELD_OUT, TEST, TRAIN, TRAIN_DEV
from transferkit.tables import read_arrow

_SOURCES = {CROSS_VALIDATION: "cross-validated", HELD_OUT: "held out of a trial"}

Predicted = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""By split, the rows among the examples and their scores."""


def read_predictions(folder: Path) -> Predicted:
    table = read_arrow(folder / store.PREDICTIONS)
    rows, splits = np.array(table["row"].to_pylist()), np.array(table["split"].to_pylist())
    scores = np.from_dlpack(table["scores"].combine_chunks().flatten()).reshape(len(rows), -1)
    return {split: (rows[splits == split], scores[splits == split]) for split in dict.fromkeys(splits.tolist())}


def grade(
    predicted: Predicted, examples: Mapping[str, Any], classes: Sequence[str], recipe: Recipe
) -> dict[str, Graded]:
    units, own = np.asarray(examples["unit"]), np.asarray(examples["weight"]) if recipe.weight_column else None
    tables = {}
    for split, (rows, scores) in predicted.items():
        labels = [examples["label"][row] for row in rows.tolist()]
        weights = error_weights(recipe.aim, labels, own if own is None else own[rows], recipe.class_weights)
        tables[split] = Graded.of(scores, classes, labels, units[rows], weights, rows)
    return tables


def positive_of(wanted: object, classes: Sequence[str], training_labels: Sequence[str]) -> int:
    counts = Counter(training_labels)
    return find_positive(wanted, classes, np.array([counts[name] for name in classes]))


@dataclass(frozen=True)
class Findings:
    tables: Mapping[str, Graded]
    recipe: Recipe
    record: Mapping[str, Any]

    def decide(self, examples: Mapping[str, Any]) -> dict[str, Any]:
        """The parts of the record that depend on the recipe's thresholds."""
        recipe, positive = self.recipe, None
        if recipe.threshold_rules or recipe.positive_class:
            positive = self.positive(examples, recipe.positive_class)
        held_out = self.tables.get(self.record["chosen_on"])
        decision = choose_decision(recipe, held_out, positive if recipe.threshold_rules else None, self.stand_in)
        metrics = {
            split: measure(table.decided(decision)).to_dict() for split, table in self.tables.items() if split != FROZEN
        }
        return {"decision": asdict(decision), "metrics": metrics}

    @property
    def stand_in(self) -> Graded | None:
        """The frozen head's predictions for what tuned layers trained on, unless it beat them in their trial."""
        if self.record["chosen_on"] != HELD_OUT or FROZEN not in self.tables:
            return None
        frozen, *tuned = (trial["loss"] for trial in self.record["trials"] if trial["stage"] == "tuning")
        rest = ~np.isin(np.asarray(self.tables[FROZEN].rows), np.asarray(self.tables[HELD_OUT].rows))
        return self.tables[FROZEN].part(rest) if rest.any() and min(tuned) <= frozen else None

    def positive(self, examples: Mapping[str, Any], wanted: object) -> int:
        trained = [label for label, split in zip(examples["label"], examples["split"], strict=True) if split == TRAIN]
        return positive_of(wanted, self.tables[TRAIN].classes, trained)

    def diagnose(
        self, baseline_error: float | None, curve: Curve | None = None, validations: Sequence[ValidationCurve] = ()
    ) -> Diagnosis:
        record = self.record
        settings = {**self.recipe.to_dict(), "backbone": record["backbone"]["architecture"]["name"]}
        measured = [each for validation in validations for each in validation.comparisons()]
        # A validation curve has more data behind it than the search's sample, so it replaces what that found.
        known = {(each.setting, each.value) for each in measured}
        searched = [
            each for each in evidence.from_trials(record["trials"], settings) if (each.setting, each.value) not in known
        ]
        setup = Setup(
            settings,
            record["automatic"],
            record["backbone"]["depth"] + 1,
            record["counts"][TRAIN],
            catalog.DEFAULTS,
            measured + searched,
            curve if curve and curve.forecast and curve.examples == record["counts"][TRAIN] else None,
        )
        return Diagnosis.of(self._ladder(baseline_error), setup)

    def _ladder(self, baseline_error: float | None) -> Ladder:
        tables, record = self.tables, self.record
        inner = next((split for split in (TRAIN_DEV, CROSS_VALIDATION, HELD_OUT) if split in tables), None)
        own_dev = DEV in tables and DEV not in record["drawn"]
        dev = DEV if DEV in tables else record["chosen_on"] or inner
        splits = {TRAIN: TRAIN, TRAIN_DEV: inner if own_dev else None, DEV: dev, TEST: TEST}
        splits = {rung: split for rung, split in splits.items() if split in tables}
        sources = {rung: _SOURCES[split] for rung, split in splits.items() if split in _SOURCES}
        for rung in (rung for rung, split in splits.items() if split == record["chosen_on"] and record["automatic"]):
            sources[rung] = ", ".join(filter(None, [sources.get(rung), "optimistic"]))
        baseline = None if baseline_error is None else Rate(baseline_error)
        ladder = Ladder.of(
            {BASELINE: baseline, **{rung: tables[str(split)] for rung, split in splits.items()}}, self.recipe.aim
        )
        likeness = record["likeness"] and Likeness(**record["likeness"])
        return replace(
            ladder,
            sources=sources,
            likeness=likeness,
            dev_is_drawn_from_training=not own_dev,
            train_is_whole=len(tables[TRAIN]) == record["counts"][TRAIN],
            frozen_errors=[Rate(**each) for each in record["frozen_errors"]],
        )
