"""Turning scores into probabilities that mean what they say."""

import torch

# Ridge scores lie between 0 and 1. With nothing held out to say otherwise, this makes logits of them.
USUAL_SHARPNESS = 10.0
MOST_SHARPNESS = 1e7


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
