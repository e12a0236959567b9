"""A finished run's model, trained again from the pre-trained weights with less data or another setting."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transferkit.analysis.answer_key import Rates
from transferkit.analysis.curve import Curve
from transferkit.analysis.objective import metric_for
from transferkit.analysis.validation import Trial, ValidationCurve
from transferkit.data import splits
from transferkit.errors import TransferkitError
from transferkit.models import catalog
from transferkit.models.backbone import Backbone
from transferkit.models.head import Head
from transferkit.models.loading import Origin, check_input
from transferkit.recipe import Recipe
from transferkit.split_names import DEV, TRAIN
from transferkit.studies.effort import EFFORTS, allowance
from transferkit.studies.judge import Judge, Rows
from transferkit.studies.plans import Plan, layer_counts, usual_plan
from transferkit.studies.selection import Scored, select, trial_rows
from transferkit.studies.subsets import Errors, Schedule, SolvedHeads, training_sample
from transferkit.training.solver import Solver, solve
from transferkit.workspace import Workspace

REGULARIZATIONS = (0.003, 0.03, 0.3, 3.0, 30.0, 300.0)
WEIGHT_DECAYS = (0.0, 0.05, 0.5, 5.0)


@dataclass
class Refitter:
    judge: Judge
    """With the run's resolved recipe."""
    backbone: Backbone
    """As it was before any tuning."""
    given: Recipe
    """With "auto" where the user left it."""

    def learning_curve(self, schedule: Schedule, workspace: Workspace, part: tuple[int, int]) -> dict[str, Curve]:
        recipe, rows = self.judge.recipe, self._rows(bool(self.judge.recipe.epochs))

        def tuned(positions: np.ndarray) -> Errors:
            return self._tuned(self.judge, Rows(rows.train[positions], rows.dev), Plan.of(recipe))

        fit = tuned if recipe.epochs else self._heads(rows, recipe)
        # Synthetic examples cost nothing, so every subset has them all.
        synthetic = self.judge.labelled.synthetic[rows.train]
        real, free = np.flatnonzero(~synthetic), np.flatnonzero(synthetic)
        return schedule.measure(
            lambda positions: fit(np.concatenate([real[positions], free])),
            self.judge.key(rows.train[real]),
            self.judge.labelled.counts(TRAIN),
            workspace,
            part,
        )

    def validation_curve(self, setting: str, values: Sequence[Any] | None) -> dict[str, ValidationCurve]:
        recipe = self.judge.recipe
        own = self.backbone.name if setting == "backbone" else getattr(recipe, setting)
        if values is None:
            values = self._usual_values(setting)
        elif setting == "tune_last":
            values = [self.backbone.check_tune_last(value) for value in values]
        values = list(dict.fromkeys([own, *values]))
        values = values if setting == "backbone" else sorted(values)
        against: dict[str, Callable[[Sequence[Any]], Iterator[Errors]]] = {
            "regularization": self._against_regularization,
            "weight_decay": self._against_weight_decay,
            "tune_last": self._against_tune_last,
            "backbone": self._against_backbone,
        }
        fits = list(zip(values, against[setting](values), strict=True))
        return {
            name: ValidationCurve(
                setting,
                own,
                [Trial.of(value, train[name], dev[name]) for value, (train, dev) in fits],
                metric_for(target, recipe.aim),
            )
            for name, target in self.judge.labelled.targets.items()
            if all(name in side for _, pair in fits for side in pair)
        }

    def out_of_fold(self) -> Scored | None:
        """Every training example's scores from a head on the frozen layers that did not see its unit.

        A wrong label sways a kernel head only nearby, so it finds more of them than a linear one does.
        """
        recipe, train = self.judge.recipe, self.judge.labelled.rows(TRAIN)
        rows, views = Rows(train, train[:0]), 0 if recipe.epochs else int(recipe.views)
        (problems,) = self.judge.problems(self.backbone, [self.backbone.place], rows, views)
        return Scored.of(rows, solve(problems, "kernel").held_out)

    def _usual_values(self, setting: str) -> Sequence[Any]:
        if setting == "backbone":
            kind = self.backbone.architecture.input
            return catalog.obtainable(catalog.worth_comparing(kind))
        if setting != "tune_last":
            return {"regularization": REGULARIZATIONS, "weight_decay": WEIGHT_DECAYS}[setting]
        count = len(self._rows(True).train)
        budget = 2 * allowance(
            max(self.judge.effort.tuning, EFFORTS["standard"].tuning), count, self.judge.extractor.compute
        )
        return [
            1,
            *(
                each
                for each in layer_counts(self.backbone)
                if each == 2 or self._steps(each, count)[1].cost(self.backbone, count) <= budget
            ),
        ]

    def _against_regularization(self, values: Sequence[float]) -> Iterator[Errors]:
        heads = self._heads(rows := self._rows(False), self.judge.recipe)
        solver = Solver(heads.problems, heads.kind)
        return (heads.errors(solver.solution(value), np.arange(len(rows.train))) for value in values)

    def _against_weight_decay(self, values: Sequence[float]) -> Iterator[Errors]:
        recipes = (self.judge.recipe.replace(weight_decay=value) for value in values)
        return (self._tuned(replace(self.judge, recipe=each), self._rows(True), Plan.of(each)) for each in recipes)

    def _against_tune_last(self, values: Sequence[int]) -> Iterator[Errors]:
        recipe, rows = self.judge.recipe, self._rows(True)
        for value in values:
            if value == recipe.tune_last:
                yield self._own(rows)
            elif value == 1:
                views = recipe.views if isinstance(recipe.views, int) else 0
                solved = recipe.replace(views=views, regularization=self.given.regularization)
                yield self._heads(rows, solved)(np.arange(len(rows.train)))
            else:
                judge, plan = self._steps(value, len(rows.train))
                yield self._tuned(judge, rows, plan)

    def _against_backbone(self, names: Sequence[str]) -> Iterator[Errors]:
        """Each other backbone has a solved head, at the size and depth that suit it."""
        rows = self._rows(bool(self.judge.recipe.epochs))
        yield self._own(rows)
        labelled = self.judge.labelled.divided(rows.train, rows.dev)
        labelled.drawn = (DEV,)
        free = dict.fromkeys(("depth", "pooling", "size", "pad_to", "head", "regularization", "views"), "auto")
        for name in names[1:]:
            # With the backbone at "auto", sizes stay within what the effort affords.
            recipe = self.given.replace(**free, backbone="auto", tune_last=1, epochs=0)
            origin = Origin(name, rate=labelled.rate)
            check_input(origin.architecture, labelled.contents.kind)
            outcome = select(Judge(recipe, labelled, self.judge.extractor), [origin])
            assert outcome.held_out is not None
            train = self._error(outcome.backbone, outcome.head, training_sample(rows.train))
            yield train, self.judge.key(outcome.held_out.rows).errors(outcome.held_out.logits, outcome.held_out.checks)

    def _own(self, rows: Rows) -> Errors:
        recipe = self.judge.recipe
        if recipe.epochs:
            return self._tuned(self.judge, rows, Plan.of(recipe))
        return self._heads(rows, recipe)(np.arange(len(rows.train)))

    def _steps(self, tune_last: int, count: int) -> tuple[Judge, Plan]:
        recipe = self.judge.recipe
        if recipe.epochs and recipe.tune_last != 1:
            return self.judge, replace(Plan.of(recipe), tune_last=tune_last)
        judge = replace(self.judge, recipe=self.given.replace(epochs=self.given.epochs or "auto"))
        views = recipe.views if isinstance(recipe.views, int) else 0
        return judge, usual_plan(judge, self.backbone, tune_last, count, views, views_help=views > 0)

    def _rows(self, tuned: bool) -> Rows:
        labelled = self.judge.labelled
        rows = Rows(labelled.rows(TRAIN), labelled.choosing_dev())
        if len(rows.dev):
            return rows
        rows = trial_rows(labelled, rows)[0] if tuned else rows
        units, unseen = labelled.units[rows.train], labelled.unseen[rows.train]
        checkable = (splits.checkable(truth[rows.train], units) & unseen for truth in labelled.truths.values())
        if not (len(rows.dev) if tuned else any(each.any() for each in checkable)):
            raise TransferkitError(
                "No example can be held out. A curve needs a dev set, or two examples or groups of a class."
            )
        return rows

    def _heads(self, rows: Rows, recipe: Recipe) -> SolvedHeads:
        assert isinstance(recipe.views, int)
        (problems,) = self.judge.problems(self.backbone, [self.backbone.place], rows, recipe.views)
        strength = None if recipe.regularization == "auto" else recipe.regularization
        dev = self.judge.key(rows.dev) if len(rows.dev) else None
        return SolvedHeads(
            problems, recipe.head, strength, self.judge.key(rows.train), dev, self.judge.labelled.synthetic[rows.train]
        )

    def _tuned(self, judge: Judge, rows: Rows, plan: Plan) -> Errors:
        from transferkit.studies.tuning import tune

        model, _ = tune(judge, self.backbone, rows, plan)
        train, dev = (
            self._error(model.backbone, model.head, part)
            for part in (training_sample(judge.labelled.real(rows.train)), rows.dev)
        )
        return train, dev

    def _error(self, backbone: Backbone, head: Head, rows: np.ndarray) -> Rates:
        return self.judge.key(rows).errors(self.judge.extractor.logits(backbone, head, rows))
