"""From labelled data and a recipe to a trained model, with every automatic choice made."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from transferkit.data.examples import DEV, TRAIN
from transferkit.errors import note
from transferkit.models.backbone import Backbone
from transferkit.models.head import Head
from transferkit.models.loading import Origin
from transferkit.recipe import Recipe
from transferkit.studies.effort import allowance
from transferkit.studies.frozen import Frozen, best_head
from transferkit.studies.judge import Judge, Rows
from transferkit.studies.search import Search
from transferkit.training.feed import choose_batch_size
from transferkit.training.solver import HeldOut, solve

HELD_OUT_SHARE = 0.2
MOST_EPOCHS = 40
# In standard errors: tuning is judged on one small part, and costs a second fit if it is kept.
TUNING_MARGIN = 0.5


@dataclass
class Scored:
    """Predictions for some rows, and which model made them."""

    split: str
    model: str
    rows: np.ndarray
    logits: torch.Tensor


@dataclass
class Outcome:
    backbone: Backbone
    head: Head
    recipe: Recipe
    """With each "auto" replaced by what was chosen."""
    held_out: Scored | None


def select(judge: Judge, origins: Sequence[Origin], logger: Any = None, callbacks: Sequence[Any] = ()) -> Outcome:
    recipe, labelled = judge.recipe, judge.labelled
    backbone, regularization = Search(judge, origins).run()
    rows = Rows(labelled.rows(TRAIN), labelled.choosing_dev())
    kinds = ["linear"] if recipe.needs_steps else ["linear", "kernel"] if recipe.head == "auto" else [recipe.head]
    frozen = best_head(judge, backbone, rows, regularization, kinds)
    solution = frozen.solution
    chosen = recipe.replace(
        backbone=backbone.name if recipe.backbone == "auto" else recipe.backbone,
        size=backbone.size,
        depth=backbone.depth,
        pooling=backbone.pooling,
        head=solution.head.kind,
        regularization=solution.regularization,
        views=frozen.views,
        tune_last=1,
        epochs=0,
    )
    names = (DEV, "final") if len(rows.dev) else ("cross_validation", "left_out")
    outcome = Outcome(backbone, solution.head, chosen, _scored(*names, rows, solution.held_out))
    return _try_steps(judge, outcome, frozen, rows, logger, callbacks) or outcome


def _scored(split: str, model: str, rows: Rows, held_out: HeldOut) -> Scored | None:
    # A dev class that training lacks is a real mistake. A class that cross-validation cannot see is just unchecked.
    shown = np.ones(len(rows.dev), bool) if split == DEV else held_out.checked
    return Scored(split, model, rows.judged[shown], held_out.logits[shown]) if shown.any() else None


def _try_steps(
    judge: Judge, outcome: Outcome, frozen: Frozen, everything: Rows, logger: Any, callbacks: Sequence[Any]
) -> Outcome | None:
    """Judge tuned layers on dev, or on one held-out part, against the frozen head trained on the same rows."""
    recipe, labelled, backbone = judge.recipe, judge.labelled, outcome.backbone
    rows, baseline = everything, frozen.solution.held_out
    if not len(rows.dev):
        held = labelled.pick(rows.train, HELD_OUT_SHARE)
        rows = Rows(np.setdiff1d(rows.train, held), held)
    candidates = _candidates(judge, backbone, rows, frozen, watched=bool(logger or callbacks))
    if not candidates:
        return None
    batch_size = choose_batch_size(recipe.batch_size, len(everything.train))
    # Lightning takes a second to import, which a fit with no gradient steps is spared.
    from transferkit.studies.tuning import Plan, tune
    from transferkit.training.start import START_REGULARIZATION

    place, strength = (backbone.depth, backbone.pooling), frozen.solution.regularization
    if rows is not everything and len(rows.dev):
        (problem,) = judge.problems(backbone, [place], rows, frozen.views)
        baseline = solve(problem, outcome.head.kind, strength).held_out
        settings = outcome.recipe.model_dump(include={"head", "views", "regularization"})
        judge.record("tuning", backbone, place, rows, baseline, **settings)
    trials: list[tuple[HeldOut, Plan, Any]] = []
    for tune_last, epochs, views in candidates:
        plan = Plan(tune_last, epochs, views, batch_size)
        # A user's logger and callbacks follow one run, so that their history is one curve.
        model, epochs = tune(judge, backbone, rows, plan, *(() if trials else (logger, callbacks)))
        labels = labelled.labels[rows.dev]
        logits = judge.extractor.logits(model.backbone, model.head, rows.dev)
        held_out = HeldOut.calibrate(logits, labels, labels >= 0, judge.class_weights, 1.0)
        judge.record("tuning", backbone, place, rows, held_out, tune_last=tune_last, views=views, epochs=epochs)
        trials.append((held_out, replace(plan, epochs=epochs), model))
    held_out, plan, model = min(trials, key=lambda trial: trial[0].loss)
    if not recipe.needs_steps and not (len(rows.dev) and judge.beats(held_out, baseline, rows, TUNING_MARGIN)):
        return None
    if len(rows.dev) and held_out.error > baseline.error and judge.beats(baseline, held_out, rows, 2):
        note(
            f"The gradient steps hurt: held-out error is {held_out.error:.1%} with them and {baseline.error:.1%} "
            'without. Lower learning_rate, or leave tune_last and epochs at "auto".'
        )
    if rows is not everything and len(rows.dev):
        model, _ = tune(judge, backbone, everything, plan)
    model.head.sharpen(held_out.sharpness)
    chosen = outcome.recipe.replace(head="linear", **asdict(plan))
    if plan.tune_last > 1 and recipe.regularization == "auto":
        chosen = chosen.replace(regularization=START_REGULARIZATION)
    names = (DEV, "final") if rows is everything else ("held_out", "trial")
    return Outcome(model.backbone, model.head, chosen, _scored(*names, rows, held_out) if len(rows.dev) else None)


def _candidates(
    judge: Judge, backbone: Backbone, rows: Rows, frozen: Frozen, watched: bool
) -> list[tuple[int, int, int | str]]:
    """The tune_last, epochs and views of each trial, the most layers first."""
    recipe, effort, count = judge.recipe, judge.effort, len(rows.train)
    if recipe.epochs == 0 or recipe.head == "kernel":
        return []
    usual_epochs = min(MOST_EPOCHS, math.ceil(max(effort.examples_seen / count, 3 if count < 16_000 else 2)))

    def candidate(tune_last: int) -> tuple[float, tuple[int, int, int | str]]:
        epochs = usual_epochs + (tune_last - 1) * recipe.unfreeze_every if recipe.epochs == "auto" else recipe.epochs
        trunk = backbone.cost(backbone.depth + 1 - tune_last)
        steps = 3 * (backbone.cost() - trunk)  # The backward pass costs twice the forward one.
        views: int | str = recipe.views
        if views == "auto":
            # Where the trunk is the smaller part of a step, new warps every epoch cost little more than cached ones.
            views = "fresh" if frozen.views_help is not False and trunk < steps else frozen.views
        return count * epochs * (steps + trunk * (views == "fresh")), (tune_last, epochs, views)

    required = recipe.needs_steps or watched
    if recipe.tune_last != "auto":
        return [candidate(backbone.check_tune_last(recipe.tune_last))[1]] if required else []
    budget = allowance(effort.tuning, count, judge.extractor.compute)
    layers = backbone.depth + 1
    options = [candidate(each) for each in sorted({layers, layers // 2 + 1, min(3, layers), 2}, reverse=True)]
    affordable = [option for cost, option in options if cost <= budget]
    promising = frozen.solution.held_out.error * len(rows.dev) >= effort.fewest_mistakes
    chosen = affordable[: effort.tuning_trials] if promising else []
    return chosen or ([candidate(1)[1]] if required else [])
