"""Solving the head directly, by ridge regression, with its held-out scores almost for free."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from transferkit.data import splits
from transferkit.models.devices import Compute
from transferkit.models.head import Head
from transferkit.targets import known, learnable
from transferkit.training import team
from transferkit.training.calibration import USUAL_SHARPNESS
from transferkit.training.held_out import HeldOut
from transferkit.training.problem import Problem
from transferkit.training.systems import system_for

USUAL_REGULARIZATION = 0.3
REGULARIZATIONS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


@dataclass
class Solution:
    head: Head
    regularization: float
    held_out: HeldOut
    tried: dict[float, HeldOut]
    """By regularisation."""


def solve(
    problems: Sequence[Problem],
    kind: str = "linear",
    regularization: float | None = None,
    start: float = USUAL_REGULARIZATION,
) -> Solution:
    """With no `regularization`, walk from `start` along REGULARIZATIONS for as long as held-out loss falls."""
    solver = Solver(problems, kind)
    return solver.solution(regularization or solver.walk(start))


class _Task:
    """One target, solved on the examples that have a label for it."""

    def __init__(self, whole: Problem, kind: str, statistics: tuple[torch.Tensor, torch.Tensor]) -> None:
        self.whole, self.kind, self.rows = whole, kind, np.flatnonzero(known(whole.labels))
        problem = whole if len(self.rows) == len(whole.labels) else whole.part(self.rows)
        self.statistics = problem.statistics = statistics
        self.system = system_for(problem, kind) if len(self.rows) else None
        self.labels = whole.dev[1] if whole.dev else whole.labels
        self.checked = np.zeros(len(self.labels), bool)
        if self.system and whole.dev:
            self.checked = learnable(self.labels)
        elif self.system:
            self.checked[self.rows] = splits.checkable(problem.labels, self.system.parts) & problem.unseen

    def solve(self, strength: float) -> tuple[torch.Tensor, HeldOut]:
        whole, weights = self.whole, torch.empty(0)
        scores = torch.zeros(len(self.labels), len(whole.kind))
        if self.system:
            weights, found = self.system.solve(strength)
            scores[slice(None) if whole.dev else torch.from_numpy(self.rows)] = found.cpu()
        judging = whole.class_weights, USUAL_SHARPNESS, whole.objective
        return weights, HeldOut.calibrate(whole.kind, scores, self.labels, self.checked, *judging)

    def head(self, weights: torch.Tensor) -> Head:
        if self.system:
            return self.system.head(weights)
        (mean, scale), outputs = self.statistics, len(self.whole.kind)
        weight = mean.new_zeros(outputs, len(mean) * (self.kind == "linear"))
        return Head(mean, scale, mean.new_zeros(0, len(mean)), weight, mean.new_zeros(outputs))


class Solver:
    """The problems of all the targets on one set of features, at any number of penalties."""

    def __init__(self, problems: Sequence[Problem], kind: str) -> None:
        self.problem, self.problems, self.kind = problems[0], problems, kind
        self.found: dict[float, HeldOut] = {}
        self._weights: dict[float, Sequence[torch.Tensor]] = {}

    @cached_property
    def tasks(self) -> list[_Task]:
        """Of several processes, only the first makes them."""
        return [_Task(problem, self.kind, self.problem.statistics) for problem in self.problems]

    def held_out(self, strength: float) -> HeldOut:
        def solved() -> HeldOut:
            with self._exactly():
                self._weights[strength], parts = zip(*(task.solve(strength) for task in self.tasks), strict=True)
            return HeldOut.side_by_side(parts)

        if strength not in self.found:
            self.found[strength] = team.led(solved)
        return self.found[strength]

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
        def made() -> Head:
            with self._exactly():
                return Head.side_by_side(list(map(_Task.head, self.tasks, self._weights[strength]))).cpu()

        held_out, head = self.held_out(strength), team.led(made).to(self.problem.device)
        head.sharpen(held_out.factors, held_out.shifts)
        return Solution(head, strength, held_out, dict(sorted(self.found.items())))

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        exact = Compute(self.problem.device, mixed=False)
        with torch.no_grad(), exact.autocast(), exact.tensor_cores(False):
            yield
