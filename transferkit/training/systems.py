"""The linear algebra of ridge regression, for few rows and for many."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from transferkit.data import splits
from transferkit.errors import TransferkitError
from transferkit.models.arithmetic import linear
from transferkit.models.head import FEATURE_NORM, Head, similarity
from transferkit.training.cache import Rows
from transferkit.training.problem import Problem, spread

# Up to this many rows the system has one equation per row; above it, one per feature or landmark.
MOST_EXACT_ROWS = 5_200
MOST_COLUMNS = 4_096
LANDMARKS = 3_072
FOLDS = 5
ROWS_AT_ONCE = 4_096
MOST_KEPT_ROWS = 12_000


def system_for(problem: Problem, kind: str) -> "ByRow | ByColumn":
    return (ByRow if len(problem.features) <= MOST_EXACT_ROWS else ByColumn)(problem, kind)


class System:
    """Both systems penalise one constant feature along with the rest, in place of an intercept.

    Without it, centred features would let the other examples reveal the label of the one that is left out.
    """

    basis: torch.Tensor | None
    parts: np.ndarray

    def __init__(self, problem: Problem, kind: str) -> None:
        self.problem, self.kind = problem, kind
        self._kept: dict[int, list[torch.Tensor]] = {}

    def columns(self, features: torch.Tensor) -> torch.Tensor:
        """What the solved weights multiply."""
        raise NotImplementedError

    def score(self, weights: torch.Tensor, part: int = 0) -> torch.Tensor:
        """The dev rows' scores, or those of one fold. Columns are kept for the next penalty unless there are many."""
        dev = self.problem.dev
        features, held = (dev[0], np.ones(len(dev[0]), bool)) if dev else (self.problem.features, self.parts == part)
        chunks = (self.columns(chunk) for _, chunk in self.chunks(features, torch.from_numpy(np.flatnonzero(held))))
        if len(held) <= MOST_KEPT_ROWS and part not in self._kept:
            self._kept[part] = list(chunks)
        return torch.cat([columns @ weights for columns in self._kept.get(part, chunks)])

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


class ByRow(System):
    def __init__(self, problem: Problem, kind: str) -> None:
        super().__init__(problem, kind)
        positions = torch.arange(len(problem.features))
        self.basis = problem.standardized(problem.features, positions)
        self.gram = self.columns(self.basis)
        self.wanted, self.weights = problem.targets(positions)
        self.parts = problem.units
        if not problem.dev:
            units = np.tile(problem.units, problem.copies)
            order = np.argsort(units, kind="stable")
            _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
            # Units of one size are solved together, as a batch.
            self.blocks = [
                problem.tensor(order[starts[sizes == size, None] + np.arange(size)]) for size in np.unique(sizes)
            ]

    def columns(self, features: torch.Tensor) -> torch.Tensor:
        return self.kernel(features).add_(1)

    def solve(self, strength: float) -> tuple[torch.Tensor, torch.Tensor]:
        factor = _factorize(self.gram, strength / self.weights)
        coefficients = _solved(factor, self.wanted)
        if self.problem.dev:
            return coefficients, self.score(coefficients)
        # A unit's residuals, had it been left out, follow from its block of the inverse.
        root, scores = _inverted(factor.T), self.wanted.clone()
        sums = root @ root.sum(0)
        for rows in self.blocks:
            block = (own := root[rows]) @ own.mT
            residuals = torch.linalg.solve(block, torch.cat([coefficients[rows], sums[rows, None]], 2))
            scores[rows] -= residuals[..., :-1]
            scores[rows] += (1 - residuals[..., -1:]) * self._lost_share(rows, block, strength)
        return coefficients, scores[: len(self.problem.labels)]

    def _lost_share(self, rows: torch.Tensor, block: torch.Tensor, strength: float) -> torch.Tensor:
        """Leaving a unit out makes its class the rarer, and a heavily penalised head then votes against that class.

        This is the shift in the classes' shares, to be given back as far as the penalty keeps the head from fitting.
        """
        weights = self.weights[rows, None]
        centred = self.wanted[rows] - self.weights @ self.wanted / self.weights.sum()
        shift = (weights * centred).sum(1, keepdim=True) / (self.weights.sum() - weights.sum(1, keepdim=True)).clamp(
            min=1
        )
        return shift * (block * strength / weights).sum(2, keepdim=True).mean(1, keepdim=True).clamp(0, 1)

    def head(self, coefficients: torch.Tensor) -> Head:
        return self.make_head(coefficients, coefficients.sum(0))


class ByColumn(System):
    """One pass over the rows, in bounded memory. A kernel, or a very wide head, goes through landmarks (Nystrom)."""

    def __init__(self, problem: Problem, kind: str) -> None:
        super().__init__(problem, kind)
        count, self.basis = len(problem.labels), None
        if kind == "kernel" or len(problem.statistics[0]) > MOST_COLUMNS:
            self.basis = problem.standardized(problem.features, spread(len(problem.features), LANDMARKS))
            factor = _factorize(self.kernel(self.basis), 1e-3)
            self.whitening = _inverted(factor.T).T.contiguous()
        self.parts = (
            np.zeros(count, int) if problem.dev else splits.folds(splits.strata([problem.labels]), problem.units, FOLDS)
        )
        self.grams, self.moments = [], []
        for part in np.unique(self.parts):
            positions = torch.from_numpy(np.flatnonzero(np.tile(self.parts == part, problem.copies)))
            gram = moment = torch.zeros((), device=problem.device)
            for chunk, features in self.chunks(problem.features, positions):
                wanted, weights = problem.targets(chunk)
                columns = self.columns(features)
                if not problem.dev and count <= MOST_KEPT_ROWS:
                    self._kept.setdefault(part, []).append(columns[chunk < count])
                weighted = (columns * weights.sqrt()[:, None]).T.contiguous()
                gram, moment = (
                    gram + linear(weighted, weighted),
                    moment + weighted @ (wanted * weights.sqrt()[:, None]),
                )
            self.grams.append(gram)
            self.moments.append(moment)

    def columns(self, features: torch.Tensor) -> torch.Tensor:
        columns = features / FEATURE_NORM if self.basis is None else linear(self.kernel(features), self.whitening)
        return functional.pad(columns, (0, 1), value=1.0)

    def solve(self, strength: float) -> tuple[torch.Tensor, torch.Tensor]:
        gram, moment = sum(self.grams[1:], self.grams[0]), sum(self.moments[1:], self.moments[0])
        weights = _solved(_factorize(gram, strength), moment)
        if self.problem.dev:
            return weights, self.score(weights)
        scores = weights.new_empty(len(self.parts), weights.shape[1])
        for part, own_gram, own_moment in zip(np.unique(self.parts), self.grams, self.moments, strict=True):
            without = _solved(_factorize(gram - own_gram, strength), moment - own_moment)
            scores[self.parts == part] = self.score(without, part)
        return weights, scores

    def head(self, weights: torch.Tensor) -> Head:
        return self.make_head(weights[:-1] if self.basis is None else self.whitening.T @ weights[:-1], weights[-1])


def _solved(factor: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """`torch.cholesky_solve` would copy the factor, which takes longer than solving."""
    halfway = torch.linalg.solve_triangular(factor, wanted, upper=False)
    return torch.linalg.solve_triangular(factor.T, halfway, upper=True)


def _inverted(upper: torch.Tensor) -> torch.Tensor:
    """A triangular matrix's inverse, by halves, so that nearly all of the work is in fast products."""
    if (half := len(upper) // 2) < 200:
        identity = torch.eye(len(upper), device=upper.device)
        return torch.linalg.solve_triangular(upper, identity, upper=True).contiguous()
    inverse = upper.new_zeros(upper.shape)
    inverse[:half, :half] = first = _inverted(upper[:half, :half])
    inverse[half:, half:] = second = _inverted(upper[half:, half:])
    inverse[:half, half:] = -linear(first, linear(second.T, upper[:half, half:]))
    return inverse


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
