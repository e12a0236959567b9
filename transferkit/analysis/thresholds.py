"""Choosing a run's thresholds on held-out predictions."""

from transferkit.analysis.abstention import Abstention
from transferkit.analysis.detection import Operating, PrecisionRecall
from transferkit.analysis.graded import Graded
from transferkit.decision import Decision
from transferkit.errors import note
from transferkit.recipe import Recipe
from transferkit.results import percent, span

NEVER = 2.0
"""A threshold that no probability reaches."""


def choose_decision(
    recipe: Recipe, held_out: Graded | None, positive: int | None, stand_in: Graded | None = None
) -> Decision:
    """A target that held-out examples cannot back is never claimed: the run says so, and errs on the safe side."""
    threshold = None if positive is None else _threshold(recipe, held_out, positive)
    decision = Decision(None if threshold is None else positive, threshold)
    if recipe.target_error is None:
        return decision
    found = held_out and Abstention(held_out.decided(decision), stand_in=stand_in).for_error(recipe.target_error)
    target = f"target_error={recipe.target_error:g}"
    if not found:
        note(f"No confidence threshold meets {target} on held-out examples, so the run abstains on everything.")
    elif not found.assured:
        note(f"There are too few held-out examples to assure {target}: the error may be {span(found.error_interval)}.")
    return Decision(decision.positive, threshold, found.threshold if found else NEVER)


def _threshold(recipe: Recipe, held_out: Graded | None, positive: int) -> float | None:
    if isinstance(recipe.threshold, float):
        return recipe.threshold
    if held_out is None or len(set(held_out.truth == positive)) < 2:
        note("No threshold is stored: choosing one needs held-out examples of the class and of others.")
        return None
    curve = PrecisionRecall(held_out, positive_class=held_out.classes[positive])
    found: Operating | None
    if recipe.min_recall is not None:
        found = curve.for_recall(recipe.min_recall)
        target, interval = f"min_recall={recipe.min_recall:g}", found.recall_interval
    elif recipe.min_precision is not None:
        found, target = curve.for_precision(recipe.min_precision), f"min_precision={recipe.min_precision:g}"
        if found is None:
            note(f"No threshold meets {target} on held-out examples, so {curve.positive_class!r} is never predicted.")
            return NEVER
        interval = found.precision_interval
    else:
        return curve.best_f1().threshold
    if not found.assured:
        note(f"There are too few held-out examples to assure {target}: it may be as low as {percent(interval[0])}.")
    return found.threshold
