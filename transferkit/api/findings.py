"""What follows from a run's stored predictions: its scores, its thresholds and its diagnosis. No torch is needed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.analysis import evidence
from transferkit.analysis.advice import Setup
from transferkit.analysis.curve import Curve
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.graded import Graded, find_label, find_positive
from transferkit.analysis.intervals import Rate, rate_type
from transferkit.analysis.ladder import BASELINE, Ladder
from transferkit.analysis.likeness import Likeness
from transferkit.analysis.objective import check_error, error_weights, metric_for
from transferkit.analysis.other_metrics import measure
from transferkit.analysis.thresholds import choose_decision
from transferkit.analysis.validation import ValidationCurve
from transferkit.errors import TransferkitError
from transferkit.models import catalog
from transferkit.recipe import THRESHOLD_RULES, Recipe, by_target
from transferkit.split_names import CROSS_VALIDATION, DEV, FROZEN, HELD_OUT, TEST, TRAIN, TRAIN_DEV
from transferkit.tables import as_array, read_arrow
from transferkit.targets import (
    Classes,
    Labels,
    Number,
    Target,
    Targets,
    as_targets,
    in_words,
    label_headings,
    spans,
    unfolded,
)

_SOURCES = {CROSS_VALIDATION: "cross-validated", HELD_OUT: "held out of a trial"}

Predicted = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""By split, the rows among the examples and their scores."""


def read_predictions(file: Path) -> Predicted:
    table = read_arrow(file)
    rows, scores, splits = as_array(table["row"]), as_array(table["scores"]), table["split"].to_pylist()
    # Each split's rows lie together, so none need be copied.
    parts = {split: slice(first := splits.index(split), first + count) for split, count in Counter(splits).items()}
    return {split: (rows[part], scores[part]) for split, part in parts.items()}


def prediction_columns(split: str, model: str, rows: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    return {"row": rows, "split": [split] * len(rows), "model": [model] * len(rows), "scores": scores}


def grade(
    predicted: Predicted, examples: Mapping[str, Any], targets: Targets, recipe: Recipe
) -> dict[str, dict[str, Graded]]:
    """By target, and then by split."""
    units, own = np.asarray(examples["unit"]), np.asarray(examples["weight"]) if recipe.weight_column else None
    found: dict[str, dict[str, Graded]] = {name: {} for name in targets}
    for (name, span), heading in zip(spans(targets).items(), label_headings(targets), strict=True):
        for split, (rows, scores) in predicted.items():
            labels = [_hashable(examples[heading][row]) for row in rows.tolist()]
            weights = error_weights(recipe.aim, labels, own if own is None else own[rows], recipe.class_weights)
            if table := Graded.against(targets[name], scores[:, span], labels, units[rows], weights, rows):
                found[name][split] = table
    return found


def positive_of(wanted: object, target: Target, training_labels: Sequence[Any]) -> int | None:
    """Of several labels with none named, each is meant."""
    if not isinstance(target, Classes):
        return None if wanted is None else find_label(wanted, target.names)
    counts = Counter(training_labels)
    return find_positive(wanted, target.names, np.array([counts[name] for name in target.names]))


def rules_by_target(recipe: Recipe, targets: Targets) -> dict[str, Recipe]:
    """A rule for a threshold goes to the targets with the class named; or else to all of two classes or of labels."""

    def takes(target: Target) -> bool:
        if recipe.positive_class:
            return recipe.positive_class in target.names or (len(targets) == 1 and bool(target.names))
        return isinstance(target, Labels) or (bool(target.names) and (len(target) == 2 or len(targets) == 1))

    if (recipe.threshold_rules or recipe.positive_class) and not any(map(takes, targets.values())):
        raise TransferkitError(
            f"A threshold needs a class to detect, and the targets are: {in_words(targets)}. "
            "Set positive_class to one of their classes. For the range around a number, set coverage."
        )
    if recipe.target_error is not None and all(isinstance(target, Number) for target in targets.values()):
        raise TransferkitError("target_error is for abstaining among classes. For a number's range, set coverage.")
    plain = recipe.replace(**dict.fromkeys(("positive_class", *THRESHOLD_RULES)))
    return {name: recipe if takes(target) else plain for name, target in targets.items()}


def errors_by_target(setting: str, given: Any, targets: Targets) -> dict[str, float | None]:
    kinds = {isinstance(target, Number) for target in targets.values()}
    if given is not None and not isinstance(given, Mapping) and len(targets) > 1 and True in kinds:
        example = f"{{{next(iter(targets))}: 0.05}}"
        raise TransferkitError(f"These targets' errors have different units. Give {setting} as {example}.")
    return {
        name: None if value is None else check_error(setting, value, metric_for(targets[name], "error"))
        for name, value in by_target(setting, given, targets).items()
    }


def findings_of(
    tables: Mapping[str, Mapping[str, Graded]], examples: Mapping[str, Any], recipe: Recipe, record: Mapping[str, Any]
) -> dict[str, "Findings"]:
    targets = as_targets(record["targets"])
    rules, training = rules_by_target(recipe, targets), np.flatnonzero(np.array(examples["split"]) == TRAIN)
    return {
        name: Findings(
            name,
            target,
            tables[name],
            [examples[heading][row] for row in training],
            rules[name].replace(**record.get("rules", {}).get(name, {})),
            record,
        )
        for (name, target), heading in zip(targets.items(), label_headings(targets), strict=True)
    }


def _hashable(label: Any) -> Any:
    return tuple(label) if isinstance(label, list) else label


@dataclass(frozen=True)
class Findings:
    """Of one target."""

    name: str
    target: Target
    tables: Mapping[str, Graded]
    training_labels: Sequence[Any]
    recipe: Recipe
    record: Mapping[str, Any]

    @property
    def metric(self) -> str:
        return metric_for(self.target, self.recipe.aim)

    @property
    def examples(self) -> int:
        """Those in training that have its label."""
        return sum(label is not None for label in self.training_labels)

    def own(self, stored: Any) -> Any:
        return unfolded(stored, self.record["targets"]).get(self.name)

    def decide(self) -> dict[str, Any]:
        """The parts of the record that depend on the recipe's thresholds."""
        recipe, positive = self.recipe, None
        if recipe.threshold_rules or recipe.positive_class:
            positive = positive_of(recipe.positive_class, self.target, self.training_labels)
        decision = choose_decision(
            recipe, self.target, self.tables.get(self.record["chosen_on"]), positive, self.stand_in
        )
        metrics = {
            split: measure(table.decided(decision)).to_dict() for split, table in self.tables.items() if split != FROZEN
        }
        return {"decision": asdict(decision), "metrics": metrics}

    @property
    def stand_in(self) -> Graded | None:
        """The frozen head's predictions for what tuned layers trained on, unless it beat them in their trial."""
        if self.record["chosen_on"] != HELD_OUT or not self.tables.keys() >= {FROZEN, HELD_OUT}:
            return None
        frozen, *tuned = (trial["loss"] for trial in self.record["trials"] if trial["stage"] == "tuning")
        rest = ~np.isin(np.asarray(self.tables[FROZEN].rows), np.asarray(self.tables[HELD_OUT].rows))
        return self.tables[FROZEN].part(rest) if rest.any() and min(tuned) <= frozen else None

    def diagnose(
        self, baseline_error: float | None, curve: Curve | None = None, validations: Sequence[ValidationCurve] = ()
    ) -> Diagnosis:
        record = self.record
        settings = {
            **self.recipe.to_dict(),
            "backbone": record["backbone"]["architecture"]["name"],
            "input": record["input"],
        }
        measured = [each for validation in validations for each in validation.comparisons()]
        # A validation curve has more data behind it than the search's sample, so it replaces what that found.
        known = {(each.setting, each.value) for each in measured}
        share = self.examples / len(self.training_labels)
        trials = [
            {**each, "error": self.own(each["error"]), "judged_on": math.ceil(each["judged_on"] * share)}
            for each in record["trials"]
        ]
        found = evidence.from_trials([each for each in trials if each["error"] is not None], settings, self.metric)
        searched = [each for each in found if (each.setting, each.value) not in known]
        setup = Setup(
            settings,
            record["automatic"],
            record["backbone"]["depth"] + 1,
            self.examples,
            catalog.worth_comparing(record["input"]),
            measured + searched,
            curve if curve and curve.forecast and curve.examples == self.examples else None,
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
            {BASELINE: baseline, **{rung: tables[str(split)] for rung, split in splits.items()}}, self.metric
        )
        likeness = record["likeness"] and Likeness(**record["likeness"])
        return replace(
            ladder,
            sources=sources,
            likeness=likeness,
            dev_is_drawn_from_training=not own_dev,
            train_is_whole=len(tables.get(TRAIN, ())) == self.examples,
            frozen_errors=[rate_type(self.metric)(**each) for each in self.own(record["frozen_errors"])],
        )
