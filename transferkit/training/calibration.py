"""Turning scores into probabilities that mean what they say."""

import torch

from transferkit.targets import Classes, Labels, Target

# Ridge scores lie between 0 and 1. With nothing held out to say otherwise, this makes logits of them.
USUAL_SHARPNESS = 10.0
MOST_SHARPNESS = 1e7
SKEWED = 1.5
FEWEST_FOR_SHIFT = 20


def calibrate(
    target: Target, scores: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor, usual: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """A factor and a shift for each output. `usual` is the factor to expect, and serves if nothing is held out."""
    factors, shifts = torch.ones(len(target)), torch.zeros(len(target))
    if not isinstance(target, Classes | Labels):
        return factors, shifts
    if not len(truth):
        return factors * usual, shifts
    if isinstance(target, Labels):
        return _each_label(scores, truth, usual)
    sharpness = find_sharpness(scores, truth, weights)
    shares = torch.bincount(truth, weights, len(target)).float()
    if len(truth) < FEWEST_FOR_SHIFT or shares.max() <= SKEWED * shares[shares > 0].min():
        return factors * sharpness, shifts
    commonness = (shares + 1).log() - (shares + 1).log().mean()
    sharpness, pull = _with_commonness(scores, truth, weights, sharpness, commonness)
    return factors * sharpness, commonness * pull


def _with_commonness(
    scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, sharpness: float, commonness: torch.Tensor
) -> tuple[float, float]:
    """A penalty draws every score toward the common classes. One more number says how much of that to undo."""
    weights, count = weights / weights.mean(), len(labels)
    terms = torch.stack([(scores - scores.amax(1, keepdim=True)) * sharpness, commonness.expand_as(scores)], 2)
    doubt = 0.5 / (count + 1)
    rivals = scores.scatter(1, labels[:, None], -torch.inf).argmax(1)
    wanted = (1 - doubt) * terms[torch.arange(count), labels] + doubt * terms[torch.arange(count), rivals]
    start = values = torch.tensor([1.0, 0.0])
    for _ in range(20):
        probabilities = (terms @ values).softmax(1)[..., None]
        expected = (probabilities * terms).sum(1)
        centred = ((terms - expected[:, None]) * (probabilities * weights[:, None, None]).sqrt()).flatten(0, 1)
        # The identity is a prior of unit deviation around the plain temperature.
        step = torch.linalg.solve(centred.T @ centred + torch.eye(2), weights @ (wanted - expected) + start - values)
        values = values + step / step.abs().max().clamp(min=0.5) / 2
        values[0] = values[0].clamp(min=0.1)
        if step.abs().max() < 1e-3:
            break
    return sharpness * float(values[0]), float(values[1])


def _each_label(scores: torch.Tensor, truth: torch.Tensor, usual: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Logistic regression on each label's own score (Platt scaling), drawn toward the usual factor and no shift."""
    terms = torch.stack([scores.T * usual, torch.ones_like(scores.T)], 2)
    start, firmness = torch.tensor([1.0, 0.0]), torch.tensor([1.0, 1 / 9])
    values = torch.zeros(len(terms), 2)
    for _ in range(40):
        probabilities = (terms @ values[..., None]).sigmoid()
        gradient = (terms * (truth.T[..., None] - probabilities)).sum(1) + firmness * (start - values)
        curvature = terms.mT @ (terms * probabilities * (1 - probabilities)) + firmness.diag()
        step = torch.linalg.solve(curvature, gradient)
        values = values + step / step.abs().amax(1, keepdim=True).clamp(min=1)
        if step.abs().max() < 1e-3:
            break
    # With no signal, left-out scores point the wrong way, and must not be learnt from: only the label's share is left.
    share = ((truth.sum(0) + 0.5) / (len(truth) + 1)).logit()
    useless = values[:, 0] < 0.01
    return values[:, 0].clamp(min=0.01) * usual, torch.where(useless, share, values[:, 1])


def find_sharpness(scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> float:
    """The factor on held-out scores that gives the least log loss (temperature scaling).

    The targets allow for half a mistake more than was seen, so that a few examples, all right, do not give certainty.
    """
    scores = scores - scores.amax(1, keepdim=True)
    weights = weights / weights.sum()
    doubt = 0.5 / (len(labels) + 1)
    own = scores.gather(1, labels[:, None])[:, 0]
    rival = scores.scatter(1, labels[:, None], -torch.inf).amax(1)
    target = float(weights @ ((1 - doubt) * own + doubt * rival))
    # The loss is convex in the factor, so Newton's steps from below rise to its minimum.
    least = 0.05 / max(float(-scores.mean()), 1 / MOST_SHARPNESS)
    sharpness = least
    for _ in range(30):
        probabilities = (scores * sharpness).softmax(1)
        expected = (probabilities * scores).sum(1)
        variance = (probabilities * (scores - expected[:, None]).square()).sum(1)
        step = (target - float(weights @ expected)) / max(float(weights @ variance), 1e-30)
        previous, sharpness = sharpness, min(max(sharpness + step, sharpness / 2, least), sharpness * 8, MOST_SHARPNESS)
        if abs(sharpness - previous) < 1e-3 * previous:
            break
    return sharpness
