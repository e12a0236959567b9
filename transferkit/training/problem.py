"""What a head is solved on: features, labels and their weights."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from transferkit.analysis.objective import Objective
from transferkit.errors import TransferkitError
from transferkit.models.head import FEATURE_NORM
from transferkit.training.cache import Rows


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
    unseen: np.ndarray | bool = True
    """Which training examples may judge it: those that the backbone was not tuned on."""
    objective: Objective = field(default_factory=Objective)

    @property
    def copies(self) -> int:
        return len(self.features) // len(self.labels)

    def part(self, positions: np.ndarray) -> "Problem":
        """The same problem with only these training examples, and their views."""
        picked = torch.from_numpy((np.arange(self.copies)[:, None] * len(self.labels) + positions).ravel())
        weights = self.objective.weights
        return replace(
            self,
            features=_Picked(self.features, picked),
            labels=self.labels[positions],
            units=self.units[positions],
            unseen=np.broadcast_to(self.unseen, len(self.labels))[positions],
            objective=replace(self.objective, weights=weights if weights is None or self.dev else weights[positions]),
        )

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
        sample = self.features[spread(len(self.features), 2_000)].to(self.device).float()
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


@dataclass(frozen=True)
class _Picked:
    rows: Rows
    picked: torch.Tensor

    def __len__(self) -> int:
        return len(self.picked)

    def __getitem__(self, positions: torch.Tensor) -> torch.Tensor:
        return self.rows[self.picked[positions]]


def spread(count: int, most: int) -> torch.Tensor:
    """Up to `most` positions, the same every time."""
    return torch.from_numpy(np.sort(np.random.default_rng(0).permutation(count)[:most]))
