"""Turning scores into probabilities that mean what they say."""

import torch

from transferkit.targets import Classes, Labels, Target

# Ridge scores lie between 0 and 1. With nothing held out to say otherwise, this makes logits of them.
USUAL_SHARPNESS = 10.0
MOST_SHARPNESS = 1e7
SKEWED = 1.5
FEWEST_FOR_SHIFT = 20
# Of the lead that a perfectly fitted example has. Were such examples overruled, variance would pass for bias.
MOST_SHIFT = 0.7
LEAST_SLOPE = 0.01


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
    most = MOST_SHIFT * USUAL_SHARPNESS * sharpness / usual / float(commonness.max() - commonness.min())
    return factors * sharpness, commonness * min(max(pull, -most), most)


def _with_commonness(
    scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, sharpness: float, commonness: torch.Tensor
) -> tuple[float, float]:
    """A penalty draws every score toward the common classes. One more number says how much of that to undo."""
    weights, count = weights / weights.mean(), len(labels)
    scores, doubt = (scores - scores.amax(1, keepdim=True)) * sharpness, 0.5 / (count + 1)
    rivals = scores.scatter(1, labels[:, None], -torch.inf).argmax(1)
    own, rival = (torch.stack([scores[torch.arange(count), each], commonness[each]], 1) for each in (labels, rivals))
    wanted = (1 - doubt) * own + doubt * rival
    start = values = torch.tensor([1.0, 0.0])
    for _ in range(20):
        probabilities = torch.add(commonness * values[1], scores, alpha=float(values[0])).softmax(1)
        weighted = probabilities * scores
        expected, mixed = torch.stack([weighted.sum(1), probabilities @ commonness], 1), weighted @ commonness
        moments = torch.stack([weighted.mul_(scores).sum(1), mixed, mixed, probabilities @ commonness.square()], 1)
        curvature = (weights @ (moments - (expected[:, :, None] * expected[:, None]).flatten(1))).view(2, 2)
        # The identity is a prior of unit deviation around the plain temperature.
        step = torch.linalg.solve(curvature + torch.eye(2), weights @ (wanted - expected) + start - values)
        values = values + step / step.abs().max().clamp(min=0.5) / 2
        values[0] = values[0].clamp(min=0.1)
        if step.abs().max() < 1e-3:
            break
    return sharpness * float(values[0]), float(values[1])


def _each_label(scores: torch.Tensor, truth: torch.Tensor, usual: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Logistic regression on each label's own score (Platt scaling), drawn toward the usual factor and no shift."""
    logits = scores.T * usual
    slopes, shifts = _logistic(torch.stack([logits, torch.ones_like(logits)], 2), truth.T).T
    most = MOST_SHIFT * USUAL_SHARPNESS / 2
    boundaries = (-shifts / slopes.clamp(min=LEAST_SLOPE)).clamp(-most, most)
    slopes = _logistic((logits - boundaries[:, None])[..., None], truth.T)[:, 0].clamp(min=LEAST_SLOPE)
    return slopes * usual, -slopes * boundaries


def _logistic(terms: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """For each label, the weights of a score and of any constant, by Newton's method."""
    start, firmness = (torch.tensor(each[: terms.shape[2]]) for each in ([1.0, 0.0], [1.0, 1 / 9]))
    values = torch.zeros(len(terms), terms.shape[2])
    for _ in range(40):
        probabilities = (terms @ values[..., None]).sigmoid()
        gradient = (terms * (truth[..., None] - probabilities)).sum(1) + firmness * (start - values)
        step = torch.linalg.solve(terms.mT @ (terms * probabilities * (1 - probabilities)) + firmness.diag(), gradient)
        values = values + step / step.abs().amax(1, keepdim=True).clamp(min=1)
        if step.abs().max() < 1e-3:
            break
    return values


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
