"""Held-out scores of frozen backbones, and the record of all that was tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from transferkit.analysis.graded import Graded
from transferkit.analysis.intervals import Rate, standard_error
from transferkit.analysis.objective import EVEN_HANDED, Objective, error_weights
from transferkit.data.labelled import Labelled
from transferkit.models.backbone import Backbone, Place
from transferkit.models.head import Head
from transferkit.recipe import Recipe
from transferkit.split_names import TRAIN
from transferkit.studies.effort import EFFORTS, Effort
from transferkit.training.features import Extractor, Views
from transferkit.training.problem import Problem
from transferkit.training.solver import HeldOut

SKEWED = 1.5


@dataclass(frozen=True)
class Rows:
    """What a head trains on, and what judges it. With no dev rows it is cross-validated."""

    train: np.ndarray
    dev: np.ndarray

    @property
    def judged(self) -> np.ndarray:
        return self.dev if len(self.dev) else self.train

    def __len__(self) -> int:
        return len(self.train) + len(self.dev)


@dataclass
class Judge:
    recipe: Recipe
    labelled: Labelled
    extractor: Extractor
    trials: list[dict[str, Any]] = field(default_factory=list)
    weighting: Any = None
    """The class weights being tried, as a setting."""

    def __post_init__(self) -> None:
        self.weighting = self.weighting or self.weightings()[0]

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.recipe.effort]

    @property
    def class_weights(self) -> np.ndarray:
        return self.labelled.class_weights(self.weighting)

    def weightings(self) -> list[Any]:
        """The class weights worth trying, the best bet first. They matter only to a metric that weighs classes."""
        labelled, metric = self.labelled, self.recipe.aim
        if self.recipe.class_weights != "auto":
            return [self.recipe.class_weights]
        train = labelled.rows(TRAIN)
        counts = np.bincount(labelled.labels[train])
        if metric in EVEN_HANDED and counts.max() > SKEWED * counts.min():
            return ["balanced", "none"]
        if metric == "weighted_error" and labelled.weights is not None:
            means = np.bincount(labelled.labels[train], labelled.weights[train]) / np.maximum(counts, 1)
            if means.max() > SKEWED * means.min():
                shares = np.maximum(means / means.max(), 1e-3).round(4).tolist()
                return [dict(zip(labelled.classes.names, shares, strict=True)), "none"]
        return ["none"]

    def objective(self, rows: np.ndarray) -> Objective:
        metric, own = self.recipe.aim, self.labelled.weights
        by_class = self.recipe.class_weights
        return Objective(
            metric, error_weights(metric, self.labelled.names(rows), own if own is None else own[rows], by_class)
        )

    def answers(self, rows: np.ndarray) -> Graded:
        return Graded.unanswered(self.labelled.labels[rows], self.labelled.units[rows], self.objective(rows).weights)

    def error(self, rows: np.ndarray, logits: torch.Tensor) -> Rate:
        return self.answers(rows).answered(logits).error(self.recipe.aim)

    def held_out(self, backbone: Backbone, head: Head, rows: np.ndarray) -> HeldOut:
        labels, logits = self.labelled.labels[rows], self.extractor.logits(backbone, head, rows)
        return HeldOut.calibrate(logits, labels, labels >= 0, self.class_weights, 1.0, self.objective(rows))

    def problems(self, backbone: Backbone, places: Sequence[Place], rows: Rows, views: int = 0) -> list[Problem]:
        labelled = self.labelled
        # A sample may hold only some of the classes.
        classes, labels = np.unique(labelled.labels[rows.train], return_inverse=True)
        renumbered = np.full(len(labelled.classes) + 1, -1)
        renumbered[classes] = np.arange(len(classes))
        weights, device = self.class_weights[classes], self.extractor.compute.solver_device
        units, unseen, objective = labelled.units[rows.train], labelled.unseen[rows.train], self.objective(rows.judged)
        problems = [
            Problem(features, labels, units, weights, device, unseen=unseen, objective=objective)
            for features in self.extractor.features(backbone, places, Views.of(rows.train, views))
        ]
        if len(rows.dev):
            for problem, features in zip(
                problems, self.extractor.features(backbone, places, Views.of(rows.dev)), strict=True
            ):
                problem.dev = features, renumbered[labelled.labels[rows.dev]]
        return problems

    def beats(self, challenger: HeldOut, holder: HeldOut, rows: Rows, margin: float) -> bool:
        """Whether the challenger's loss is lower, example by example, by `margin` standard errors."""
        both = challenger.checked & holder.checked
        if not both.any():
            return False
        gains = holder.losses[both[holder.checked]] - challenger.losses[both[challenger.checked]]
        units = self.labelled.units[rows.judged[both]]
        # The spread between two or three speakers or writers says little, so there it is taken between examples.
        units = units if len(np.unique(units)) >= 10 else np.arange(len(units))
        return bool(gains.mean() > (margin and margin * standard_error(gains, units)))

    def record(
        self, stage: str, backbone: Backbone, place: Place, rows: Rows, held_out: HeldOut, **settings: Any
    ) -> None:
        if held_out.checked.any():
            self.trials.append(
                {
                    "stage": stage,
                    "backbone": backbone.name,
                    "size": backbone.size,
                    "depth": place[0],
                    "pooling": place[1],
                    **{"head": "linear", "views": 0, "tune_last": 1, "class_weights": self.weighting, **settings},
                    "trained_on": len(rows.train),
                    "judged_on": int(held_out.checked.sum()),
                    "loss": round(held_out.loss, 5),
                    "error": round(held_out.error, 5),
                }
            )
