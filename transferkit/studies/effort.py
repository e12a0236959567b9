"""How much the automatic choices may try.

Work is counted in multiply-adds, not seconds, so that a seed repeats a result however busy the machine is.
"""

import math
from dataclasses import dataclass

from transferkit.models.devices import Compute

BILLION = 1e9


@dataclass(frozen=True)
class Effort:
    sample: int
    """Examples on which backbones, sizes, depths and poolings are compared."""
    per_example: float
    """The largest frozen pass."""
    views: float
    """All the warped views of 500 examples."""
    most_rows: int
    """Examples and their views together."""
    tuning: float
    """One trial of gradient steps on 500 examples."""
    tuning_trials: int
    fewest_mistakes: int
    """With fewer held-out mistakes than this, no trial of gradient steps could show a gain."""
    examples_seen: int
    """In one trial, over all its epochs."""

    def largest_pass(self, compute: Compute) -> float:
        return self.per_example * _speed(compute, in_bfloat16=1.75)


EFFORTS = {
    "quick": Effort(300, 1.5 * BILLION, 100 * BILLION, 1_600, 0, 0, 0, 2_500),
    "standard": Effort(600, 2.3 * BILLION, 450 * BILLION, 4_200, 700 * BILLION, 1, 10, 4_000),
    "thorough": Effort(1_500, 11.5 * BILLION, 4_000 * BILLION, 20_000, 10_000 * BILLION, 3, 3, 15_000),
}


def _speed(compute: Compute, in_bfloat16: float) -> float:
    """Roughly how many times as fast as a CPU in float32. Gradient steps gain more from bfloat16 than a pass does."""
    return {"cuda": 20.0, "mps": 4.0}.get(compute.device.type, in_bfloat16 if compute.mixed else 1.0)


def allowance(for_500: float, count: int, compute: Compute) -> float:
    """A budget that grows more slowly than the data, so that a whole fit grows no faster than it."""
    return for_500 * _speed(compute, in_bfloat16=2.5) * math.sqrt(max(count / 500, 1))
