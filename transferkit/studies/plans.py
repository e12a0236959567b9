"""Which gradient steps to take, and which are worth their cost."""

import math
from dataclasses import dataclass

from transferkit.models.backbone import Backbone
from transferkit.recipe import Recipe
from transferkit.split_names import TRAIN
from transferkit.studies.effort import allowance
from transferkit.studies.frozen import Frozen
from transferkit.studies.judge import Judge, Rows
from transferkit.training.feed import choose_batch_size

MOST_EPOCHS = 40


@dataclass(frozen=True)
class Plan:
    tune_last: int
    epochs: int
    views: int | str
    batch_size: int

    @classmethod
    def of(cls, recipe: Recipe) -> "Plan":
        """That of a finished run."""
        return cls(**recipe.model_dump(include={"tune_last", "epochs", "views", "batch_size"}))

    def cost(self, backbone: Backbone, count: int) -> float:
        trunk, steps = _costs(backbone, self.tune_last)
        return count * self.epochs * (steps + trunk * (self.views == "fresh"))


def usual_plan(judge: Judge, backbone: Backbone, tune_last: int, count: int, views: int, views_help: bool) -> Plan:
    """Fill in what the recipe leaves at "auto". `views` are those that suited the frozen head."""
    recipe = judge.recipe
    usual_epochs = min(MOST_EPOCHS, math.ceil(max(judge.effort.examples_seen / count, 3 if count < 16_000 else 2)))
    epochs = usual_epochs + (tune_last - 1) * recipe.unfreeze_every if recipe.epochs == "auto" else recipe.epochs
    trunk, steps = _costs(backbone, tune_last)
    # Where the trunk is the smaller part of a step, new warps every epoch cost little more than cached ones.
    usual_views: int | str = "fresh" if views_help and trunk < steps else views
    batch_size = choose_batch_size(recipe.batch_size, len(judge.labelled.rows(TRAIN)))
    return Plan(tune_last, epochs, usual_views if recipe.views == "auto" else recipe.views, batch_size)


def layer_counts(backbone: Backbone) -> list[int]:
    """The values of tune_last above 1 that are tried, the largest first."""
    layers = backbone.depth + 1
    return sorted({layers, layers // 2 + 1, min(3, layers), 2}, reverse=True)


def worth_trying(judge: Judge, backbone: Backbone, rows: Rows, frozen: Frozen, watched: bool) -> list[Plan]:
    recipe, effort, count = judge.recipe, judge.effort, len(rows.train)
    if recipe.epochs == 0 or recipe.head == "kernel":
        return []

    def plan(tune_last: int) -> Plan:
        return usual_plan(judge, backbone, tune_last, count, frozen.views, frozen.views_help is not False)

    required = recipe.needs_steps or watched
    if recipe.tune_last != "auto":
        return [plan(backbone.check_tune_last(recipe.tune_last))] if required else []
    budget = allowance(effort.tuning, count, judge.extractor.compute)
    affordable = [each for each in map(plan, layer_counts(backbone)) if each.cost(backbone, count) <= budget]
    promising = frozen.solution.held_out.error * len(rows.dev) >= effort.fewest_mistakes
    # Steps would undo a penalty that was set by hand.
    chosen = affordable[: effort.tuning_trials] if promising and recipe.regularization == "auto" else []
    return chosen or ([plan(1)] if required else [])


def _costs(backbone: Backbone, tune_last: int) -> tuple[int, int]:
    """Of one example through the trunk, and through a step, whose backward pass costs twice the forward one."""
    trunk = backbone.cost(backbone.depth + 1 - tune_last)
    return trunk, 3 * (backbone.cost() - trunk)
