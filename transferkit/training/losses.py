"""What each kind of target asks of a head's outputs."""

import numpy as np
import torch
from torch.nn import functional

from transferkit.targets import Classes, Labels, Number, Target


def ideal_scores(target: Target, truth: torch.Tensor) -> torch.Tensor:
    """What ridge regression aims at."""
    if isinstance(target, Number):
        return ((truth - target.centre) / target.spread).float()[:, None]
    return truth - 0.5 if isinstance(target, Labels) else functional.one_hot(truth, len(target)) - 1 / len(target)


def example_weights(class_weights: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.ones(len(truth)) if truth.dtype.kind == "f" else class_weights[truth]


def counts(truth: torch.Tensor) -> torch.Tensor:
    """Which examples add to the loss: those with a label that the model has."""
    return ~truth.reshape(len(truth), -1)[:, 0].isnan() if truth.is_floating_point() else truth >= 0


def losses(target: Target, outputs: torch.Tensor, truth: torch.Tensor, smoothing: float = 0) -> torch.Tensor:
    """One per example, and 0 where it does not count."""
    if isinstance(target, Classes):
        each = functional.cross_entropy(outputs, truth.clamp(min=0), reduction="none", label_smoothing=smoothing)
    elif isinstance(target, Labels):
        each = functional.binary_cross_entropy_with_logits(outputs, truth.nan_to_num(), reduction="none").sum(1)
    else:
        each = (outputs - ideal_scores(target, truth).nan_to_num()).square().sum(1)
    return each * counts(truth)
