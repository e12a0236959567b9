"""Solving the head directly, by ridge regression, with its held-out scores almost for free."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from transferkit.analysis.objective import Objective, contributions
from transferkit.data import splits
from transferkit.models.head import Head
from transferkit.training.calibration import USUAL_SHARPNESS, find_sharpness
from transferkit.training.problem import Problem
from transferkit.training.systems import system_for

USUAL_REGULARIZATION = 0.3
REGULARIZATIONS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
# Counts of mistakes often tie, and then this much log loss decides.
TIE_BREAK = 1e-3


@dataclass
class HeldOut:
    """Calibrated logits for the dev examples, or for each training example with its unit left out."""

    logits: torch.Tensor
    checked: np.ndarray
    """Which of them could have been right: their class was in training."""
    losses: np.ndarray
    """What each checked example adds to the metric."""
    error: float
    sharpness: float
    log_loss: float = math.inf

    @property
    def loss(self) -> float:
        return float(self.losses.mean()) if len(self.losses) else math.inf

    @classmethod
    def calibrate(
        cls,
        scores: torch.Tensor,
        labels: np.ndarray,
        checked: np.ndarray,
        class_weights: np.ndarray,
        usual: float,
        objective: Objective,
    ) -> "HeldOut":
        scores = scores.cpu()
        if not checked.any():
            return cls(scores * usual, checked, np.zeros(0), math.nan, usual)
        own, truth = scores[checked], torch.from_numpy(labels[checked])
        weights = torch.from_numpy(class_weights[labels[checked]]).float()
        sharpness = find_sharpness(own, truth, weights)
        logs = (functional.cross_entropy(own * sharpness, truth, reduction="none") * weights / weights.mean()).numpy()
        counting = None if objective.weights is None else objective.weights[checked]
        errors, _ = contributions(objective.metric, labels[checked], own.argmax(1).numpy(), counting)
        losses = logs if objective.metric == "log_loss" else errors + TIE_BREAK * logs
        return cls(scores * sharpness, checked, losses, float(errors.mean()), sharpness, float(logs.mean()))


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
    solver = Solver(problem, kind)
    return solver.solution(regularization or solver.walk(start))


class Solver:
    """One problem, at any number of penalties."""

    def __init__(self, problem: Problem, kind: str) -> None:
        self.problem = problem
        with self._exactly():
            self.system = system_for(problem, kind)
        if problem.dev:
            self.labels, self.checked = problem.dev[1], problem.dev[1] >= 0
        else:
            self.labels = problem.labels
            self.checked = splits.checkable(problem.labels, self.system.parts) & problem.unseen
        self.found: dict[float, tuple[torch.Tensor, HeldOut]] = {}

    def held_out(self, strength: float) -> HeldOut:
        if strength not in self.found:
            with self._exactly():
                weights, scores = self.system.solve(strength)
                judging = self.problem.class_weights, USUAL_SHARPNESS, self.problem.objective
                self.found[strength] = weights, HeldOut.calibrate(scores, self.labels, self.checked, *judging)
        return self.found[strength][1]

    def walk(self, start: float) -> float:
        """Log loss leads the way, since a count of mistakes is level or jagged over long stretches."""
        best = start
        for onward in (
            [each for each in REGULARIZATIONS if each > start],
            [each for each in REGULARIZATIONS[::-1] if each < start],
        ):
            for strength in onward if best == start else ():
                here, there = self.held_out(strength), self.held_out(best)
                if here.log_loss < there.log_loss * 0.995 or here.loss < there.loss * 0.995:
                    best = strength
                # Slight penalties all give the same loss, so a level stretch there is not yet the bottom.
                elif not (start < strength < USUAL_REGULARIZATION and here.log_loss < there.log_loss * 1.005):
                    break
        if self.problem.objective.metric == "log_loss":
            return best
        return min([best, *self.found], key=lambda strength: self.held_out(strength).loss)

    def solution(self, strength: float) -> Solution:
        held_out = self.held_out(strength)
        with self._exactly():
            head = self.system.head(self.found[strength][0])
        head.sharpen(held_out.sharpness)
        return Solution(head, strength, held_out, {each: self.found[each][1] for each in sorted(self.found)})

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        with torch.no_grad(), torch.autocast(self.problem.device.type, enabled=False):
            yield
