"""What a head is solved on: features, one target's labels and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from transferkit.analysis.answer_key import AnswerKey
from transferkit.analysis.objective import Objective
from transferkit.errors import TransferkitError
from transferkit.models.head import FEATURE_NORM
from transferkit.targets import Classes, Target
from transferkit.training.cache import Rows
from transferkit.training.losses import example_weights, ideal_scores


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
    target: Target | None = None
    """What `labels` are the truth of; by default, classes."""
    shares: np.ndarray | None = None
    """How much each example counts in training, where not all count alike."""
    blocks: Sequence[int] = ()
    """The widths of parts of the features, which are scaled to count alike."""

    @property
    def kind(self) -> Target:
        return Classes(("",) * len(self.class_weights)) if self.target is None else self.target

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
            shares=None if self.shares is None else self.shares[positions],
            unseen=np.broadcast_to(self.unseen, len(self.labels))[positions],
            objective=replace(self.objective, weights=weights if weights is None or self.dev else weights[positions]),
        )

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array).to(self.device)

    def targets(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What each row should score, and how much it counts. An example's views share its weight."""
        rows = positions.numpy() % len(self.labels)
        labels, shares = self.labels[rows], 1 if self.shares is None else self.shares[rows]
        weights = self.tensor(example_weights(self.class_weights, labels) * shares / self.copies)
        return ideal_scores(self.kind, torch.from_numpy(labels)).to(self.device), weights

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
        parts = deviation.split(list(self.blocks) or len(mean))
        return mean, torch.cat([_scale(part) for part in parts]) * len(parts) ** 0.5


def problems_for(
    features: Rows, key: AnswerKey, class_weights: Mapping[str, np.ndarray], device: torch.device, **options: Any
) -> list[Problem]:
    """One for each target."""
    return [
        Problem(
            features,
            key.truths[name],
            key.units,
            class_weights[name],
            device,
            objective=key.objective(name),
            target=target,
            **options,
        )
        for name, target in key.targets.items()
    ]


def judged_on(problems: Sequence[Problem], features: Rows, key: AnswerKey) -> list[Problem]:
    return [
        replace(problem, dev=(features, truth), objective=key.objective(name))
        for problem, (name, truth) in zip(problems, key.truths.items(), strict=True)
    ]


def _scale(deviation: torch.Tensor) -> torch.Tensor:
    if not deviation.any():
        return torch.ones_like(deviation)
    # Adding the typical deviation evens out the large features without blowing up the nearly constant ones.
    scale = deviation + deviation[deviation > 0].median()
    return scale * (deviation / scale).norm() / FEATURE_NORM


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
