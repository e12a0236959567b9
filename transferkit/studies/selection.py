"""From labelled data and a recipe to a trained model, with every automatic choice made."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from transferkit.analysis.answer_key import Rates
from transferkit.analysis.objective import metric_for
from transferkit.data.labelled import Labelled
from transferkit.errors import note
from transferkit.models.backbone import Backbone
from transferkit.models.head import Head
from transferkit.models.loading import Origin
from transferkit.recipe import Recipe
from transferkit.results import formatter
from transferkit.split_names import CROSS_VALIDATION, DEV, FROZEN, HELD_OUT, TRAIN
from transferkit.studies.frozen import FEW_ROWS, Frozen, best_head, probe_regularization
from transferkit.studies.judge import Judge, Rows
from transferkit.studies.plans import Plan, worth_trying
from transferkit.studies.search import Search
from transferkit.studies.views import augment_setting, best_family
from transferkit.targets import Targets, scores_of
from transferkit.training.held_out import HeldOut
from transferkit.training.solver import Solver

HELD_OUT_SHARE = 0.2
# In standard errors: tuning is judged on one small part, and costs a second fit if it is kept.
TUNING_MARGIN = 0.5


@dataclass
class Scored:
    """Predictions for some rows, and which model made them."""

    split: str
    model: str
    rows: np.ndarray
    logits: torch.Tensor
    checks: np.ndarray | None = None
    """For each target, which rows have a prediction, if not all."""

    @classmethod
    def of(cls, rows: Rows, held_out: HeldOut) -> "Scored | None":
        # A dev class that training lacks is a real mistake. A class that cross-validation cannot see is just unchecked.
        if len(rows.dev):
            return cls(DEV, "final", rows.dev, held_out.logits)
        shown = held_out.checked
        found = cls(CROSS_VALIDATION, "left_out", rows.train[shown], held_out.logits[shown], held_out.checks[:, shown])
        return found if shown.any() else None

    def scores(self, targets: Targets) -> np.ndarray:
        """Those of the targets side by side, with NaN where one was not checked."""
        parts = list(scores_of(targets, self.logits.float()).values())
        for part, checked in zip(parts, () if self.checks is None else self.checks, strict=False):
            part[~checked] = np.nan
        return np.hstack(parts)


@dataclass
class Outcome:
    backbone: Backbone
    head: Head
    recipe: Recipe
    """With each "auto" replaced by what was chosen."""
    held_out: Scored | None
    """The predictions that made the choices."""
    pretrained: Backbone | None
    """The backbone before any tuning."""
    train_dev: Scored | None = None
    """Beside a user's dev set, predictions for training examples by a model that had not seen them."""
    frozen_errors: Sequence[Rates] = ()
    """Under tuned layers, the frozen head's cross-validated and dev errors."""
    frozen: Scored | None = None
    """Under tuned layers, its cross-validated predictions."""


def select(judge: Judge, origins: Sequence[Origin], logger: Any = None, callbacks: Sequence[Any] = ()) -> Outcome:
    recipe, labelled, search = judge.recipe, judge.labelled, Search(judge, origins)
    backbone, regularization = search.run()
    rows = Rows(labelled.rows(TRAIN), labelled.choosing_dev())
    kinds = ["linear"] if recipe.needs_steps else ["linear", "kernel"] if recipe.head == "auto" else [recipe.head]
    if recipe.effort == "quick" and len(rows.train) > FEW_ROWS:
        kinds = kinds[-1:]  # Solving is then most of the fit, and with many examples the kernel is the better bet.
    judge = best_family(judge, backbone, search.heat, regularization)
    frozen = best_head(judge, backbone, rows, regularization, kinds)
    for other in (replace(judge, weighting=each) for each in judge.weightings()[1:]):
        rival = best_head(other, backbone, rows, regularization, kinds)
        if judge.beats(rival.solution.held_out, frozen.solution.held_out, rows, 0):
            judge, frozen = other, rival
    solution = frozen.solution
    chosen = recipe.replace(
        **{"size": "auto", "pad_to": "auto", **backbone.settings},
        backbone=backbone.name if recipe.backbone == "auto" else recipe.backbone,
        head=solution.head.kind,
        regularization=solution.regularization,
        views=frozen.views,
        augment=augment_setting(judge, frozen.views),
        class_weights=judge.weighting if len(judge.weightings()) > 1 else recipe.class_weights,
        tune_last=1,
        epochs=0,
    )
    outcome = Outcome(backbone, solution.head, chosen, Scored.of(rows, solution.held_out), backbone)
    if len(rows.dev) and labelled.wants_train_dev:
        alone = Rows(rows.train, rows.dev[:0])
        outcome.train_dev = Scored.of(alone, _solve_again(judge, outcome, frozen, alone))
    if tuned := _try_steps(judge, outcome, frozen, rows, logger, callbacks):
        if outcome.train_dev and outcome.held_out:
            tuned.frozen_errors = [
                judge.key(each.rows).errors(each.logits, each.checks) for each in (outcome.train_dev, outcome.held_out)
            ]
        if (inner := outcome.train_dev or outcome.held_out) and inner.split == CROSS_VALIDATION:
            tuned.frozen = replace(inner, split=FROZEN)
        return tuned
    if recipe.regularization != "auto":
        probe_regularization(judge, backbone, search.sample, chosen.head, recipe.regularization)
    return outcome


def trial_rows(labelled: Labelled, everything: Rows) -> tuple[Rows, np.ndarray]:
    """What tuned layers train on and are judged by; and the part of the training rows that is held out for that."""
    if len(everything.dev) and not labelled.wants_train_dev:
        return everything, everything.dev[:0]
    held = labelled.pick(everything.train, HELD_OUT_SHARE)
    return Rows(np.setdiff1d(everything.train, held), everything.dev if len(everything.dev) else held), held


def _solve_again(judge: Judge, outcome: Outcome, frozen: Frozen, rows: Rows) -> HeldOut:
    (problems,) = judge.problems(outcome.backbone, [outcome.backbone.place], rows, frozen.views)
    return Solver(problems, outcome.head.kind).held_out(frozen.solution.regularization)


def _try_steps(
    judge: Judge, outcome: Outcome, frozen: Frozen, everything: Rows, logger: Any, callbacks: Sequence[Any]
) -> Outcome | None:
    """Judge tuned layers on dev, or on one held-out part, against the frozen head trained on the same rows."""
    recipe, backbone = judge.recipe, outcome.backbone
    rows, held = trial_rows(judge.labelled, everything)
    if not (plans := worth_trying(judge, backbone, rows, frozen, watched=bool(logger or callbacks))):
        return None
    # Lightning takes a second to import, which a fit with no gradient steps is spared.
    from transferkit.studies.tuning import tune
    from transferkit.training.start import START_REGULARIZATION

    baseline = _solve_again(judge, outcome, frozen, rows) if len(held) else frozen.solution.held_out
    settings = outcome.recipe.model_dump(include={"head", "views", "regularization"})
    judge.record("tuning", backbone, backbone.place, rows, baseline, **settings)
    trials: list[tuple[HeldOut, Plan, Any]] = []
    for plan in plans:
        # A user's logger and callbacks follow one run, so that their history is one curve.
        model, epochs = tune(judge, backbone, rows, plan, *(() if trials else (logger, callbacks)))
        held_out = judge.held_out(model.backbone, model.head, rows.dev)
        judge.record(
            "tuning",
            backbone,
            backbone.place,
            rows,
            held_out,
            tune_last=plan.tune_last,
            views=plan.views,
            epochs=epochs,
        )
        trials.append((held_out, replace(plan, epochs=epochs), model))
    held_out, plan, model = min(trials, key=lambda trial: trial[0].loss)
    if not recipe.needs_steps and not (len(rows.dev) and judge.beats(held_out, baseline, rows, TUNING_MARGIN)):
        return None
    if len(rows.dev) and held_out.error > baseline.error and judge.beats(baseline, held_out, rows, 2):
        targets = judge.labelled.targets
        shows = {name: formatter(metric_for(target, recipe.aim)) for name, target in targets.items()}
        after, before = (
            ", ".join(
                shows[name](error) + f" for {name}" * (len(targets) > 1)
                for name, error in zip(targets, each.errors, strict=True)
            )
            for each in (held_out, baseline)
        )
        note(
            f"The gradient steps hurt: held-out error is {after} with them and {before} without. "
            'Lower learning_rate, or leave tune_last and epochs at "auto".'
        )
    trial = None
    if len(held):
        logits = held_out.calibrated(judge.extractor.logits(model.backbone, model.head, held))
        trial = Scored(HELD_OUT, "trial", held, logits)
        model, _ = tune(judge, backbone, everything, plan)
        held_out = judge.held_out(model.backbone, model.head, everything.dev) if len(everything.dev) else held_out
    model.head.sharpen(held_out.factors, held_out.shifts)
    chosen = outcome.recipe.replace(head="linear", augment=augment_setting(judge, plan.views), **asdict(plan))
    if plan.tune_last > 1 and recipe.regularization == "auto":
        chosen = chosen.replace(regularization=START_REGULARIZATION)
    if len(everything.dev):
        return Outcome(model.backbone, model.head, chosen, Scored.of(everything, held_out), backbone, trial)
    return Outcome(model.backbone, model.head, chosen, trial, backbone)
