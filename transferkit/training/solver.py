"""Solving the head directly, by ridge regression, with its held-out scores almost for free."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from transferkit.data import splits
from transferkit.errors import TransferkitError
from transferkit.models.arithmetic import linear
from transferkit.models.head import FEATURE_NORM, Head, similarity
from transferkit.training.cache import Rows
from transferkit.training.calibration import USUAL_SHARPNESS, find_sharpness

# Up to this many rows the system has one equation per row; above it, one per feature or landmark.
MOST_EXACT_ROWS = 5_200
MOST_COLUMNS = 4_096
LANDMARKS = 3_072
FOLDS = 5
ROWS_AT_ONCE = 4_096
USUAL_REGULARIZATION = 0.3
REGULARIZATIONS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


@dataclass
class Problem:
    features: Rows
    """All the plain examples, then each set of views in the same order."""
    labels: np.ndarray
    units: np.ndarray
    class_weights: np.ndarray
    device: torch.device
    dev: tuple[Rows, np.ndarray] | None = None
    """Features and labels that judge the head. Without them, it is cross-validated."""

    @property
    def copies(self) -> int:
        return len(self.features) // len(self.labels)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array).to(self.device)

    def targets(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What each row should score, and how much it counts. An example's views share its weight."""
        labels = self.labels[positions.numpy() % len(self.labels)]
        wanted = functional.one_hot(self.tensor(labels), len(self.class_weights)) - 1 / len(self.class_weights)
        return wanted, self.tensor(self.class_weights[labels] / self.copies)

    def standardized(self, features: Rows, positions: torch.Tensor) -> torch.Tensor:
        mean, scale = self.statistics
        # Rounding makes the rows that become landmarks the same before and after saving.
        return ((features[positions].to(self.device) - mean) / scale).clamp(-6e4, 6e4).half().float()

    @cached_property
    def statistics(self) -> tuple[torch.Tensor, torch.Tensor]:
        sample = self.features[_spread(len(self.features), 2_000)].to(self.device).float()
        if not sample.isfinite().all():
            raise TransferkitError(
                'The backbone gives NaN or infinite features. Check its weights, or use precision="float32".'
            )
        mean = sample.mean(0)
        deviation = sample.sub_(mean).square_().mean(0).sqrt()
        if not deviation.any():
            return mean, torch.ones_like(mean)
        # Adding the typical deviation evens out the large features without blowing up the nearly constant ones.
        scale = deviation + deviation[deviation > 0].median()
        return mean, scale * (deviation / scale).norm() / FEATURE_NORM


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
        system = (_ByRow if len(problem.features) <= MOST_EXACT_ROWS else _ByColumn)(problem, kind)
        if problem.dev:
            labels, checked = problem.dev[1], problem.dev[1] >= 0
        else:
            labels, checked = problem.labels, splits.checkable(problem.labels, system.parts)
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


class _System:
    """Both systems penalise one constant feature along with the rest, in place of an intercept.

    Without it, centred features would let the other examples reveal the label of the one that is left out.
    """

    basis: torch.Tensor | None
    parts: np.ndarray

    def __init__(self, problem: Problem, kind: str) -> None:
        self.problem, self.kind = problem, kind

    def kernel(self, features: torch.Tensor) -> torch.Tensor:
        assert self.basis is not None
        if self.kind == "kernel":
            return similarity(features, self.basis).mul_(2)
        return linear(features, self.basis).div_(FEATURE_NORM**2)

    def chunks(
        self, features: Rows, positions: torch.Tensor | None = None
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for part in (torch.arange(len(features)) if positions is None else positions).split(ROWS_AT_ONCE):
            yield part, self.problem.standardized(features, part)

    def make_head(self, coefficients: torch.Tensor, bias: torch.Tensor) -> Head:
        mean, scale = self.problem.statistics
        landmarks = mean.new_zeros(0, len(mean))
        if self.basis is None:
            weight = coefficients.T / FEATURE_NORM
        elif self.kind == "kernel":
            weight, landmarks = coefficients.T * 2, self.basis
        else:
            weight = coefficients.T @ self.basis / FEATURE_NORM**2
        return Head(mean, scale, landmarks, weight.contiguous(), bias.clone())


class _ByRow(_System):
    def __init__(self, problem: Problem, kind: str) -> None:
        super().__init__(problem, kind)
        positions = torch.arange(len(problem.features))
        self.basis = problem.standardized(problem.features, positions)
        self.gram = self.kernel(self.basis).add_(1)
        self.wanted, self.weights = problem.targets(positions)
        self.parts = problem.units
        if problem.dev:
            self.dev = torch.cat([self.kernel(features).add_(1) for _, features in self.chunks(problem.dev[0])])
        else:
            units = np.tile(problem.units, problem.copies)
            order = np.argsort(units, kind="stable")
            _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
            # Units of one size are solved together, as a batch.
            self.blocks = [
                problem.tensor(order[starts[sizes == size, None] + np.arange(size)]) for size in np.unique(sizes)
            ]

    def solve(self, strength: float) -> tuple[torch.Tensor, torch.Tensor]:
        factor = _factorize(self.gram, strength / self.weights)
        coefficients = torch.cholesky_solve(self.wanted, factor)
        if self.problem.dev:
            return coefficients, self.dev @ coefficients
        # A unit's residuals, had it been left out, follow from its block of the inverse.
        inverse, scores = torch.cholesky_inverse(factor), self.wanted.clone()
        for rows in self.blocks:
            scores[rows] -= torch.linalg.solve(inverse[rows[:, :, None], rows[:, None, :]], coefficients[rows])
        return coefficients, scores[: len(self.problem.labels)]

    def head(self, coefficients: torch.Tensor) -> Head:
        return self.make_head(coefficients, coefficients.sum(0))


class _ByColumn(_System):
    """One pass over the rows, in bounded memory. A kernel, or a very wide head, goes through landmarks (Nystrom)."""

    def __init__(self, problem: Problem, kind: str) -> None:
        super().__init__(problem, kind)
        count, self.basis = len(problem.labels), None
        if kind == "kernel" or len(problem.statistics[0]) > MOST_COLUMNS:
            self.basis = problem.standardized(problem.features, _spread(len(problem.features), LANDMARKS))
            factor = _factorize(self.kernel(self.basis), 1e-3)
            identity = torch.eye(len(factor), device=problem.device)
            self.whitening = torch.linalg.solve_triangular(factor, identity, upper=False).contiguous()
        self.parts = np.zeros(count, int) if problem.dev else splits.folds(problem.labels, problem.units, FOLDS)
        self.grams, self.moments, self.held = [], [], []
        for part in np.unique(self.parts):
            positions = torch.from_numpy(np.flatnonzero(np.tile(self.parts == part, problem.copies)))
            gram = moment = torch.zeros((), device=problem.device)
            held = []
            for chunk, features in self.chunks(problem.features, positions):
                wanted, weights = problem.targets(chunk)
                columns = self.columns(features)
                if not problem.dev:
                    held.append(columns[chunk < count])
                weighted = (columns * weights.sqrt()[:, None]).T.contiguous()
                gram, moment = (
                    gram + linear(weighted, weighted),
                    moment + weighted @ (wanted * weights.sqrt()[:, None]),
                )
            if problem.dev:
                held = [self.columns(features) for _, features in self.chunks(problem.dev[0])]
            self.grams.append(gram)
            self.moments.append(moment)
            self.held.append(torch.cat(held))

    def columns(self, features: torch.Tensor) -> torch.Tensor:
        columns = features / FEATURE_NORM if self.basis is None else linear(self.kernel(features), self.whitening)
        return functional.pad(columns, (0, 1), value=1.0)

    def solve(self, strength: float) -> tuple[torch.Tensor, torch.Tensor]:
        gram, moment = sum(self.grams[1:], self.grams[0]), sum(self.moments[1:], self.moments[0])
        weights = torch.cholesky_solve(moment, _factorize(gram, strength))
        if self.problem.dev:
            return weights, self.held[0] @ weights
        scores = weights.new_empty(len(self.parts), weights.shape[1])
        for part, own_gram, own_moment, held in zip(
            np.unique(self.parts), self.grams, self.moments, self.held, strict=True
        ):
            scores[self.parts == part] = held @ torch.cholesky_solve(
                moment - own_moment, _factorize(gram - own_gram, strength)
            )
        return weights, scores

    def head(self, weights: torch.Tensor) -> Head:
        return self.make_head(weights[:-1] if self.basis is None else self.whitening.T @ weights[:-1], weights[-1])


def _factorize(matrix: torch.Tensor, penalty: torch.Tensor | float) -> torch.Tensor:
    """The Cholesky factor of the matrix with the penalty on its diagonal, raised as far as float32 needs."""
    penalized = matrix.clone()
    penalized.diagonal().add_(penalty)
    for power in range(-6, 1):
        factor, failed = torch.linalg.cholesky_ex(penalized)
        if not failed:
            return factor
        penalized.diagonal().add_(matrix.diagonal().mean() * 10**power)
    raise TransferkitError('The head cannot be solved: the features are not finite. Use precision="float32".')


def _spread(count: int, most: int) -> torch.Tensor:
    """Up to `most` positions, the same every time."""
    return torch.from_numpy(np.sort(np.random.default_rng(0).permutation(count)[:most]))
