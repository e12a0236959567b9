"""Which augmented views a fit makes, and how many it can afford."""

from dataclasses import replace

from transferkit.data.augmentation import families
from transferkit.inputs.kinds import IMAGE, TEXT
from transferkit.models.backbone import Backbone
from transferkit.split_names import TRAIN
from transferkit.studies.effort import allowance
from transferkit.studies.judge import Judge, Rows
from transferkit.training.held_out import HeldOut
from transferkit.training.solver import solve

MOST_VIEWS = 24
TRIAL_ROWS = 600
FEWEST_ASKED_FOR = 3


def best_family(judge: Judge, backbone: Backbone, heat: Rows, regularization: float) -> Judge:
    """A judge whose views are of the family that gave the least held-out loss on a few examples."""
    recipe, augmentation = judge.recipe, judge.extractor.augmentation
    if recipe.augment != "auto" or augmentation is None or not may_have_views(judge):
        return judge

    def using(family: str) -> Judge:
        extractor = replace(judge.extractor, augmentation=augmentation.using(family))
        return replace(judge, extractor=extractor, family=family)

    def trial(own: Judge) -> HeldOut:
        (problems,) = own.problems(backbone, [backbone.place], heat, views)
        held_out = solve(problems, "linear", regularization).held_out
        own.record("augmentation", backbone, backbone.place, heat, held_out, views=views, augment=own.family)
        return held_out

    best, *others = map(using, families(recipe, judge.labelled))
    views = min(view_count(judge, backbone, len(judge.labelled.rows(TRAIN))), TRIAL_ROWS // len(heat.train))
    if others and views >= 2 and recipe.effort != "quick" and not judge.labelled.contents.varies:
        leading = trial(best)
        for other in others:
            if judge.beats(found := trial(other), leading, heat, 1):
                best, leading = other, found
    return best


def may_have_views(judge: Judge) -> bool:
    recipe, contents = judge.recipe, judge.labelled.contents
    if contents.varies or contents.prepared or contents.kind == TEXT:
        return contents.varies
    if recipe.augment == "none" and not recipe.is_augmented:
        return False
    # Each view of a clip costs a whole pass, and gains little unless it is aimed at a mismatch.
    return contents.kind == IMAGE or recipe.is_augmented or recipe.views != "auto" or recipe.effort == "thorough"


def view_count(judge: Judge, backbone: Backbone, count: int) -> int:
    if isinstance(judge.recipe.views, int):
        return judge.recipe.views
    affordable = allowance(judge.effort.views, count, judge.extractor.compute) / (count * max(backbone.cost(), 1))
    views = int(min(MOST_VIEWS, judge.effort.most_rows // count - 1, affordable))
    # A Dataset that draws at random is never reduced to one draw, nor is augmentation that was asked for left out.
    return max(views, FEWEST_ASKED_FOR if judge.recipe.is_augmented else 2 if judge.labelled.contents.varies else 0)


def augment_setting(judge: Judge, views: int | str) -> object:
    """As the run's recipe gives it."""
    return judge.recipe.augment if judge.family is None else judge.family if views else "none"
