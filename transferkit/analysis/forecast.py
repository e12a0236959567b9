"""A power law with a floor, fitted to a learning curve.

After Hoiem et al., "Learning Curves for Analysis of Deep Networks" (2021): sizes are weighted by inverse variance and
the exponent is pulled toward -0.5, since a free fit overshoots the floor. Here every exponent and floor on a grid is
weighed by how well it fits, so that the interval covers the shapes that the points cannot tell apart.

The law is fitted to the odds of a mistake. They equal the error where it is small, and unlike it they do not level off
toward the smallest sizes, where most answers are wrong. A number's error has no such limit, and is fitted as it is.
"""

from dataclasses import dataclass

import numpy as np

USUAL_EXPONENT, EXPONENT_SPREAD = -0.5, 0.4
EXPONENTS = np.linspace(-1.6, -0.1, 46)
FLOOR_SHARES = np.linspace(0, 1, 41)
"""Of the odds at the largest size."""
MISFITS = np.array([0.01, 0.02, 0.04, 0.08, 0.16, 0.32])
"""How far, in proportion, a real curve may stray from any power law."""
DRIFT_PER_DOUBLING = 0.06
DRAWS = 2_000


@dataclass(frozen=True)
class PowerLaws:
    """Plausible curves: odds = level * (floor + (1 - floor) * (size / largest) ** exponent)."""

    largest: float
    levels: np.ndarray
    floors: np.ndarray
    exponents: np.ndarray
    drifts: np.ndarray

    @classmethod
    def fit(
        cls, sizes: np.ndarray, odds: np.ndarray, variances: np.ndarray, shared_variance: float, lowest: float
    ) -> "PowerLaws":
        """Sizes ascend. Variances are of the log odds: each size's own, and that of the one dev set under them all.

        `lowest` is the odds that no amount of data gets under.
        """
        ratios, least_floor = sizes / sizes[-1], min(lowest / odds[-1], 1)
        floors = least_floor + (1 - least_floor) * FLOOR_SHARES
        exponent, floor, misfit = (each.reshape(-1, 1) for each in np.meshgrid(EXPONENTS, floors, MISFITS))
        residuals = np.log(odds) - np.log(floor + (1 - floor) * ratios**exponent)
        # The smallest sizes follow a power law least, and say least about larger ones.
        weights = 1 / (variances + misfit**2 * (1 - np.log2(ratios)))
        total = weights.sum(1)
        level = (weights * residuals).sum(1) / total
        fit = (np.log(weights) - weights * (residuals - level[:, None]) ** 2).sum(1) - np.log(total)
        belief = fit / 2 - ((exponent[:, 0] - USUAL_EXPONENT) / EXPONENT_SPREAD) ** 2 / 2
        chances = np.exp(belief - belief.max())
        generator = np.random.default_rng(0)
        # Each curve is drawn with its noise both ways, so that noise widens the interval and leaves its middle be.
        drawn = np.tile(generator.choice(len(chances), DRAWS, p=chances / chances.sum()), 2)
        noise, drifts = (np.concatenate([each, -each]) for each in generator.normal(size=(2, DRAWS)))
        # New examples add to the present ones, so the shape is carried on from the error that those gave.
        levels = np.exp(np.log(odds[-1]) + noise * np.sqrt(1 / total[drawn] + shared_variance))
        return cls(float(sizes[-1]), levels, floor[drawn, 0], exponent[drawn, 0], drifts * DRIFT_PER_DOUBLING)

    def odds_at(self, size: float) -> np.ndarray:
        ratio = size / self.largest
        straying = np.exp(self.drifts * np.clip(np.log2(ratio), 0, 4))
        return self.levels * (self.floors + (1 - self.floors) * ratio**self.exponents) * straying
