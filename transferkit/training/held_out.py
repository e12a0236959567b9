"""How a head does on examples that it did not train on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from transferkit.analysis.answer_key import AnswerKey
from transferkit.analysis.graded import Graded
from transferkit.analysis.objective import Objective
from transferkit.targets import Number, Target, learnable, spans
from transferkit.training.calibration import calibrate
from transferkit.training.losses import example_weights, losses

# Counts of mistakes often tie, and then this much log loss decides.
TIE_BREAK = 1e-3
FULL_VOTE = 100


@dataclass
class HeldOut:
    """Calibrated outputs for the dev examples, or for each training example with its unit left out."""

    logits: torch.Tensor
    checks: np.ndarray
    """For each target, which examples could have been right: they have a label, whose class was in training."""
    losses: np.ndarray
    """What each checked example adds to the metric."""
    errors: list[float]
    """Each target's."""
    error: float
    """Their mean, with a number's as a share of its spread."""
    factors: torch.Tensor
    shifts: torch.Tensor
    log_loss: float = math.inf

    @property
    def checked(self) -> np.ndarray:
        return np.asarray(self.checks.any(0))

    @property
    def loss(self) -> float:
        return float(self.losses.mean()) if len(self.losses) else math.inf

    def calibrated(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs * self.factors + self.shifts

    @classmethod
    def calibrate(
        cls,
        target: Target,
        scores: torch.Tensor,
        labels: np.ndarray,
        checked: np.ndarray,
        class_weights: np.ndarray,
        usual: float,
        objective: Objective,
    ) -> "HeldOut":
        scores, own = scores.cpu(), labels[checked]
        truth = torch.from_numpy(own)
        weights = torch.from_numpy(example_weights(class_weights, own)).float()
        factors, shifts = calibrate(target, scores[checked], truth, weights, usual)
        logits = scores * factors + shifts
        if not checked.any():
            return cls(logits, checked[None], np.zeros(0), [math.nan], math.nan, factors, shifts)
        logs = (losses(target, logits[checked], truth) * weights / weights.mean()).numpy()
        counting = None if objective.weights is None else objective.weights[checked]
        graded = Graded.unanswered(own, np.arange(len(own)), counting, target).answered(logits[checked])
        errors, _ = graded.losses(objective.metric)
        shares = errors / target.spread if isinstance(target, Number) else errors
        judged = logs if objective.metric == "log_loss" else shares + TIE_BREAK * logs
        means = [float(errors.mean())], float(shares.mean())
        return cls(logits, checked[None], judged, *means, factors, shifts, float(logs.mean()))

    @classmethod
    def of(cls, key: AnswerKey, outputs: torch.Tensor, class_weights: Mapping[str, np.ndarray]) -> "HeldOut":
        """From the outputs of a finished model."""
        parts = []
        for name, span in spans(key.targets).items():
            target = key.targets[name]
            truth, judging = key.truths[name], (class_weights[name], 1.0, key.objective(name))
            parts.append(cls.calibrate(target, outputs[:, span], truth, learnable(truth), *judging))
        return cls.side_by_side(parts)

    @classmethod
    def side_by_side(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        """Every target counts the same, unless it has so few labels that its loss is mostly noise."""
        if len(parts) == 1:
            return parts[0]
        checks, judged = np.concatenate([part.checks for part in parts]), [part for part in parts if len(part.losses)]
        total = np.zeros(checks.shape[1])
        votes = np.array([min(len(part.losses) / FULL_VOTE, 1) ** 2 for part in judged])
        for part, vote in zip(judged, votes, strict=True):
            total[part.checked] += part.losses * checks.any(0).sum() / len(part.losses) * vote / votes.sum()
        return cls(
            torch.cat([part.logits for part in parts], 1),
            checks,
            total[checks.any(0)],
            [error for part in parts for error in part.errors],
            float(np.average([part.error for part in judged], weights=votes)) if judged else math.nan,
            torch.cat([part.factors for part in parts]),
            torch.cat([part.shifts for part in parts]),
            float(np.average([part.log_loss for part in judged], weights=votes)) if judged else math.inf,
        )
