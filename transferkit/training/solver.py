"""Solving the head directly, by ridge regression, with its held-out scores almost for free."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from transferkit.data import splits
from transferkit.models.head import Head
from transferkit.training.calibration import USUAL_SHARPNESS, find_sharpness
from transferkit.training.problem import Problem
from transferkit.training.systems import system_for

USUAL_REGULARIZATION = 0.3
REGULARIZATIONS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


@dataclass
class HeldOut:
    """Calibrated logits for the dev examples, or for each training example with its unit left out."""

    logits: torch.Tensor
    checked: np.ndarray
    """Which of them could have been right: their class was in training."""
    losses: np.ndarray
    """Class-weighted log loss of each checked example."""
    error: float
    sharpness: float

    @property
    def loss(self) -> float:
        return float(self.losses.mean()) if len(self.losses) else math.inf

    @classmethod
    def calibrate(
        cls, scores: torch.Tensor, labels: np.ndarray, checked: np.ndarray, class_weights: np.ndarray, usual: float
    ) -> "HeldOut":
        scores = scores.cpu()
        if not checked.any():
            return cls(scores * usual, checked, np.zeros(0), math.nan, usual)
        own, truth = scores[checked], torch.from_numpy(labels[checked])
        weights = torch.from_numpy(class_weights[labels[checked]]).float()
        sharpness = find_sharpness(own, truth, weights)
        losses = functional.cross_entropy(own * sharpness, truth, reduction="none") * weights / weights.mean()
        return cls(
            scores * sharpness, checked, losses.numpy(), float((own.argmax(1) != truth).float().mean()), sharpness
        )


@dataclass
class Solution:
    head: Head
    regularization: float
    held_out: HeldOut
    tried: dict[float, HeldOut]
    """By regularisation."""


def solve(
    problem: Problem, kind: str = "linear", regularization: float | None = None, start: float = USUAL_REGULARIZATION
) -> Solution:
    """With no `regularization`, walk from `start` along REGULARIZATIONS for as long as held-out loss falls."""
    with torch.no_grad(), torch.autocast(problem.device.type, enabled=False):
        system = system_for(problem, kind)
        if problem.dev:
            labels, checked = problem.dev[1], problem.dev[1] >= 0
        else:
            labels, checked = problem.labels, splits.checkable(problem.labels, system.parts) & problem.unseen
        found: dict[float, tuple[torch.Tensor, HeldOut]] = {}

        def loss_at(strength: float) -> float:
            if strength not in found:
                weights, scores = system.solve(strength)
                found[strength] = (
                    weights,
                    HeldOut.calibrate(scores, labels, checked, problem.class_weights, USUAL_SHARPNESS),
                )
            return found[strength][1].loss

        best = regularization or start
        loss_at(best)
        if regularization is None:
            for onward in (
                [each for each in REGULARIZATIONS if each > start],
                [each for each in REGULARIZATIONS[::-1] if each < start],
            ):
                for strength in onward if best == start else ():
                    if loss_at(strength) < loss_at(best) * 0.995:
                        best = strength
                    # Slight penalties all give the same loss, so a level stretch there is not yet the bottom.
                    elif not (start < strength < USUAL_REGULARIZATION and loss_at(strength) < loss_at(best) * 1.005):
                        break
        weights, held_out = found[best]
        head = system.head(weights)
        head.sharpen(held_out.sharpness)
        return Solution(head, best, held_out, {strength: found[strength][1] for strength in sorted(found)})
