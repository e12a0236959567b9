"""Choosing a run's thresholds on held-out predictions."""

import math
from dataclasses import replace

import numpy as np

from transferkit.analysis.abstention import Abstention
from transferkit.analysis.detection import Operating, PrecisionRecall
from transferkit.analysis.graded import Graded
from transferkit.decision import Decision, LabelsDecision, NumberDecision, decision_for
from transferkit.errors import note, some
from transferkit.recipe import Recipe
from transferkit.results import percent, span
from transferkit.targets import Labels, Number, Target

NEVER = 2.0
"""A threshold that no probability reaches."""
FEWEST_POSITIVES = 5


def choose_decision(
    recipe: Recipe, target: Target, held_out: Graded | None, positive: int | None, stand_in: Graded | None = None
) -> Decision:
    """A target that held-out examples cannot back is never claimed: the run says so, and errs on the safe side.

    Of several labels, the rule is for the `positive` one or else for each.
    """
    if isinstance(target, Number):
        return _range(recipe.coverage, held_out)
    decision = decision_for(target)
    if recipe.threshold_rules and isinstance(target, Labels):
        ruled = list(range(len(target))) if positive is None else [positive]
        if held_out and not isinstance(recipe.threshold, float):
            # To find a label's one or two examples, a threshold would give it to nearly everything.
            if rare := [at for at in ruled if held_out.truth[:, at].sum() < FEWEST_POSITIVES]:
                names = some([target.names[at] for at in rare], 10)
                note(f"Labels with under {FEWEST_POSITIVES} held-out examples keep the threshold 0.5: {names}.")
            ruled = sorted(set(ruled) - set(rare))
        found_for = {at: _threshold(recipe, held_out and held_out.one_label(at), 1, target.names[at]) for at in ruled}
        thresholds = [0.5 if (own := found_for.get(at)) is None else own for at in range(len(target))]
        decision = LabelsDecision(thresholds=thresholds)
    elif recipe.threshold_rules and positive is not None:
        threshold = _threshold(recipe, held_out, positive, target.names[positive])
        decision = Decision(None if threshold is None else positive, threshold)
    if recipe.target_error is None:
        return decision
    found = held_out and Abstention(held_out.decided(decision), stand_in=stand_in).for_error(recipe.target_error)
    aim = f"target_error={recipe.target_error:g}"
    if not found:
        note(f"No confidence threshold meets {aim} on held-out examples, so the run abstains on everything.")
    elif not found.assured:
        note(f"There are too few held-out examples to assure {aim}: the error may be {span(found.error_interval)}.")
    return replace(decision, least_confidence=found.threshold if found else NEVER)


def _range(coverage: float, held_out: Graded | None) -> Decision:
    """The held-out error whose rank makes it as unlikely to be exceeded as is asked (split conformal prediction)."""
    errors = np.sort(np.abs(held_out.chosen - held_out.truth)) if held_out else np.zeros(0)
    if (rank := math.ceil(round(coverage * (len(errors) + 1), 9))) > len(errors):
        note(f"There are too few held-out examples to give a range with coverage={coverage:g}.")
        return NumberDecision()
    return NumberDecision(margin=float(errors[rank - 1]), coverage=coverage)


def _threshold(recipe: Recipe, held_out: Graded | None, positive: int, name: str) -> float | None:
    if isinstance(recipe.threshold, float):
        return recipe.threshold
    if held_out is None or len(set(held_out.truth == positive)) < 2:
        note(f"No threshold is stored for {name!r}: choosing one needs held-out examples with it and without.")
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
        low = percent(interval[0])
        note(f"There are too few held-out examples to assure {target} for {name!r}: it may be as low as {low}.")
    return found.threshold
