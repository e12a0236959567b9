"""Held-out scores of frozen backbones, and the record of all that was tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from transferkit.analysis.answer_key import AnswerKey
from transferkit.analysis.intervals import standard_error
from transferkit.analysis.objective import EVEN_HANDED, error_weights
from transferkit.data.labelled import Labelled
from transferkit.models.backbone import Backbone, Place
from transferkit.models.head import Head
from transferkit.recipe import Recipe
from transferkit.split_names import TRAIN
from transferkit.studies.effort import EFFORTS, Effort
from transferkit.targets import STRANGE, Classes, folded
from transferkit.training import team
from transferkit.training.calibration import SKEWED
from transferkit.training.features import Extractor, Views
from transferkit.training.held_out import HeldOut
from transferkit.training.problem import Problem, judged_on, problems_for
from transferkit.workspace import Workspace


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
    family: str | None = None
    """The augmentation being tried, where that is chosen automatically."""
    workspace: Workspace | None = None

    def __post_init__(self) -> None:
        self.weighting = self.weighting or self.weightings()[0]

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.recipe.effort]

    @property
    def class_weights(self) -> dict[str, np.ndarray]:
        return self.labelled.class_weights(self.weighting)

    def ready(self, backbone: Backbone) -> Backbone:
        backbone.expect(self.labelled.extents)
        return backbone.to(self.extractor.compute.device)

    def weightings(self) -> list[Any]:
        """The class weights worth trying, the best bet first. They matter only to a metric that weighs classes."""
        labelled, metric = self.labelled, self.recipe.aim
        if self.recipe.class_weights != "auto":
            return [self.recipe.class_weights]
        for name, target in labelled.targets.items():
            if not isinstance(target, Classes):
                continue
            train = labelled.rows(TRAIN)[labelled.truths[name][labelled.rows(TRAIN)] >= 0]
            counts = np.bincount(labels := labelled.truths[name][train])
            if metric in EVEN_HANDED and counts.max() > SKEWED * counts.min():
                return ["balanced", "none"]
            if metric == "weighted_error" and labelled.weights is not None and len(labelled.targets) == 1:
                means = np.bincount(labels, labelled.weights[train]) / np.maximum(counts, 1)
                if means.max() > SKEWED * means.min():
                    shares = np.maximum(means / means.max(), 1e-3).round(4).tolist()
                    return [dict(zip(target.names, shares, strict=True)), "none"]
        return ["none"]

    def key(self, rows: np.ndarray) -> AnswerKey:
        labelled, recipe = self.labelled, self.recipe
        own = None if labelled.weights is None else labelled.weights[rows]
        weights = {
            name: found
            for name, column in labelled.answers.part(rows).columns.items()
            if (found := error_weights(recipe.aim, column, own, recipe.class_weights)) is not None
        }
        truths = {name: truth[rows] for name, truth in labelled.truths.items()}
        return AnswerKey(labelled.targets, truths, labelled.units[rows], recipe.aim, weights)

    def held_out(self, backbone: Backbone, head: Head, rows: np.ndarray) -> HeldOut:
        logits = self.extractor.logits(backbone, head, rows)
        return team.led(lambda: HeldOut.of(self.key(rows), logits, self.class_weights))

    def problems(self, backbone: Backbone, places: Sequence[Place], rows: Rows, views: int = 0) -> list[list[Problem]]:
        """For each place, one per target."""
        train, dev, weights = self.key(rows.train), self.key(rows.dev), self.class_weights
        ((name, target), *others) = train.targets.items()
        if isinstance(target, Classes) and not others:
            # A sample may hold only some of the classes.
            classes = np.unique(train.truths[name])
            renumbered = np.full(len(target) + 1, STRANGE)
            renumbered[classes] = np.arange(len(classes))
            fewer = Classes(tuple(target.names[each] for each in classes))
            train, dev = (
                replace(key, targets={name: fewer}, truths={name: renumbered[key.truths[name]]}) for key in (train, dev)
            )
            weights = {name: weights[name][classes]}
        device, unseen = self.extractor.compute.solver_device, self.labelled.unseen[rows.train]
        # However many synthetic examples there are, together they count no more than the real ones.
        made = self.labelled.synthetic[rows.train]
        shares = np.where(made, min((~made).sum() / made.sum(), 1), 1) if made.any() else None
        stored = self.extractor.features(backbone, places, Views.of(rows.train, views), self._likely_cuts(places))
        found = [
            problems_for(
                features, train, weights, device, unseen=unseen, shares=shares, blocks=backbone.blocks_at(place)
            )
            for place, features in zip(places, stored, strict=True)
        ]
        if not len(rows.dev):
            return found
        stored = self.extractor.features(backbone, places, Views.of(rows.dev))
        return [judged_on(problems, features, dev) for problems, features in zip(found, stored, strict=True)]

    def _likely_cuts(self, places: Sequence[Place]) -> list[int]:
        """Where gradient steps on the deepest would begin, in this fit or in a next one that tunes a layer or two."""
        counts = dict.fromkeys([self.recipe.tune_last, 2, 3])
        return [max(places)[0] + 1 - count for count in counts if isinstance(count, int) and count > 1]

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
        errors = {
            name: None if np.isnan(error) else float(f"{error:.5g}")
            for name, error in zip(self.labelled.targets, held_out.errors, strict=True)
        }
        if held_out.checked.any():
            self.trials.append(
                {
                    "stage": stage,
                    "backbone": backbone.name,
                    **({sized_by: backbone.size} if (sized_by := backbone.architecture.sized_by) else {}),
                    "depth": place[0],
                    "pooling": place[1],
                    **{"head": "linear", "views": 0, "tune_last": 1, "class_weights": self.weighting, **settings},
                    "trained_on": len(rows.train),
                    "judged_on": int(held_out.checked.sum()),
                    "loss": round(held_out.loss, 5),
                    "error": folded(errors),
                }
            )
