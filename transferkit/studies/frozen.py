"""The best head over a frozen backbone, on all of the training data: its kind, regularisation and views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from transferkit.data.augmentation import families
from transferkit.inputs.kinds import IMAGE, TEXT
from transferkit.models.backbone import Backbone
from transferkit.split_names import TRAIN
from transferkit.studies.effort import allowance
from transferkit.studies.judge import Judge, Rows
from transferkit.targets import Number
from transferkit.training.held_out import HeldOut
from transferkit.training.solver import REGULARIZATIONS, USUAL_REGULARIZATION, Solution, Solver, solve

MOST_VIEWS = 24
# Up to this many rows, trying another regularisation costs next to nothing.
FEW_ROWS = 1_600
TRIAL_ROWS = 600
FEWEST_ASKED_FOR = 3


@dataclass
class Frozen:
    solution: Solution
    views: int
    views_help: bool | None
    """None if they were not tried."""


def best_family(judge: Judge, backbone: Backbone, heat: Rows, regularization: float) -> Judge:
    """A judge whose views are of the family that gave the least held-out loss on a few examples."""
    recipe, augmentation = judge.recipe, judge.extractor.augmentation
    if recipe.augment != "auto" or augmentation is None or not _may_have_views(judge):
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
    views = min(_view_count(judge, backbone, len(judge.labelled.rows(TRAIN))), TRIAL_ROWS // len(heat.train))
    if others and views >= 2 and recipe.effort != "quick" and not judge.labelled.contents.varies:
        leading = trial(best)
        for other in others:
            if judge.beats(found := trial(other), leading, heat, 1):
                best, leading = other, found
    return best


def _may_have_views(judge: Judge) -> bool:
    recipe, contents = judge.recipe, judge.labelled.contents
    if contents.varies or contents.prepared or contents.kind == TEXT:
        return contents.varies
    if recipe.augment == "none" and not recipe.is_augmented:
        return False
    # Each view of a clip costs a whole pass, and gains little unless it is aimed at a mismatch.
    return contents.kind == IMAGE or recipe.is_augmented or recipe.views != "auto" or recipe.effort == "thorough"


def _view_count(judge: Judge, backbone: Backbone, count: int) -> int:
    if isinstance(judge.recipe.views, int):
        return judge.recipe.views
    affordable = allowance(judge.effort.views, count, judge.extractor.compute) / (count * max(backbone.cost(), 1))
    views = int(min(MOST_VIEWS, judge.effort.most_rows // count - 1, affordable))
    # A Dataset that draws at random is never reduced to one draw, nor is augmentation that was asked for left out.
    return max(views, FEWEST_ASKED_FOR if judge.recipe.is_augmented else 2 if judge.labelled.contents.varies else 0)


def best_head(judge: Judge, backbone: Backbone, rows: Rows, start: float, kinds: Sequence[str]) -> Frozen:
    recipe, contents = judge.recipe, judge.labelled.contents
    place = backbone.place
    given = None if recipe.regularization == "auto" else recipe.regularization

    def best_kind(views: int, starts: dict[str, float], walk: bool) -> Solution:
        (problems,) = judge.problems(backbone, [place], rows, views)
        solutions = []
        for kind in kinds:
            solution = solve(problems, kind, given or (None if walk else starts[kind]), starts[kind])
            starts[kind] = solution.regularization
            for strength, held_out in solution.tried.items():
                judge.record("head", backbone, place, rows, held_out, head=kind, views=views, regularization=strength)
            solutions.append(solution)
        # With views to learn from, the kernel head is the better bet; without, the smaller linear one.
        usual, *others = reversed(solutions) if views else solutions
        return next((other for other in others if judge.beats(other.held_out, usual.held_out, rows, 2)), usual)

    def weaker(strength: float) -> float:
        return max([each for each in REGULARIZATIONS if each < strength], default=strength)

    starts = {kind: start if kind == "linear" else weaker(start) for kind in kinds}
    if not _may_have_views(judge):
        return Frozen(best_kind(0, starts, walk=True), 0, False)
    if isinstance(recipe.views, int):
        return Frozen(best_kind(recipe.views, starts, walk=True), recipe.views, None)
    plain = best_kind(0, starts, walk=True)
    views = _view_count(judge, backbone, count := len(rows.train))
    if views < 2 or recipe.views == "fresh":
        return Frozen(plain, 0, None)
    # Views regularise, so the penalty that suits them is a step weaker.
    walk = count * (views + 1) <= FEW_ROWS or recipe.effort == "thorough"
    warped = best_kind(views, {kind: weaker(strength) for kind, strength in starts.items()}, walk)
    if contents.varies or recipe.is_augmented:
        return Frozen(warped, views, True)
    # Views of pictures helped classes wherever examples were few, which is just where held-out loss is noisiest, so
    # they must clearly hurt. They may well change a number, such as an angle.
    doubtful = contents.kind != IMAGE or any(isinstance(each, Number) for each in judge.labelled.targets.values())
    if judge.beats(plain.held_out, warped.held_out, rows, margin=0 if doubtful else 1):
        return Frozen(plain, 0, False)
    if views >= 8:
        fewer = best_kind(views // 4, dict.fromkeys(kinds, warped.regularization), walk=False)
        if judge.beats(fewer.held_out, warped.held_out, rows, margin=1):
            return Frozen(fewer, views // 4, True)
    return Frozen(warped, views, True)


def probe_regularization(judge: Judge, backbone: Backbone, rows: Rows, kind: str, given: float) -> None:
    """Record, on a sample, what other penalties would have scored, so that advice can quote it."""
    place = backbone.place
    (problems,) = judge.problems(backbone, [place], rows)
    solver = Solver(problems, kind)
    solver.walk(USUAL_REGULARIZATION)
    for strength in sorted({*solver.found, given}):
        judge.record("probe", backbone, place, rows, solver.held_out(strength), head=kind, regularization=strength)
