"""The best head over a frozen backbone, on all of the training data: its kind, regularisation and views."""

from collections.abc import Sequence
from dataclasses import dataclass

from transferkit.inputs.kinds import IMAGE
from transferkit.models.backbone import Backbone
from transferkit.studies.judge import Judge, Rows
from transferkit.studies.views import may_have_views, view_count
from transferkit.targets import Number
from transferkit.training.solver import REGULARIZATIONS, USUAL_REGULARIZATION, Solution, Solver, solve

# Up to this many rows, trying another regularisation costs next to nothing.
FEW_ROWS = 1_600


@dataclass
class Frozen:
    solution: Solution
    views: int
    views_help: bool | None
    """None if they were not tried."""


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
    if not may_have_views(judge):
        return Frozen(best_kind(0, starts, walk=True), 0, False)
    if isinstance(recipe.views, int):
        return Frozen(best_kind(recipe.views, starts, walk=True), recipe.views, None)
    plain = best_kind(0, starts, walk=True)
    views = view_count(judge, backbone, count := len(rows.train))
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
    margin = 2 if contents.ground else 1
    if judge.beats(plain.held_out, warped.held_out, rows, 0 if doubtful else margin):
        return Frozen(plain, 0, False)
    if views >= 8:
        fewer = best_kind(views // 4, dict.fromkeys(kinds, warped.regularization), walk=False)
        if judge.beats(fewer.held_out, warped.held_out, rows, margin):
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
