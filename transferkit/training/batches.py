"""Matching batches and data to a model's targets."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from transferkit.data.memory import unpack
from transferkit.errors import TransferkitError, some
from transferkit.targets import MISSING, Classes, Labels, Number, Target, Targets, as_targets, in_words, spans
from transferkit.training.losses import counts, ideal_scores


def read(batch: Any, targets: Targets) -> tuple[Any, dict[str, torch.Tensor]]:
    """The inputs, and each target's truth."""
    inputs, labels = unpack(batch, list(targets))
    given = labels if isinstance(labels, Mapping) else dict.fromkeys(targets, labels) if len(targets) == 1 else {}
    truths = {}
    for name, target in targets.items():
        truth, width = given.get(name), len(target) if isinstance(target, Labels) else 1
        if not isinstance(truth, torch.Tensor) or truth.numel() != len(inputs) * width:
            each = {"class": "one class number", "labels": f"{width} flags", "number": "one number"}[target.kind]
            form = f"(inputs, {{{name!r}: labels, ...}})" if len(targets) > 1 else "(inputs, labels)"
            raise TransferkitError(f"A batch must hold inputs and {each} each: {form}, or a dict.")
        truth = truth.reshape(-1, width) if isinstance(target, Labels) else truth.reshape(-1)
        truths[name] = truth.long() if isinstance(target, Classes) else truth.to(_real_type(target, truth))
    return inputs, truths


def check_classes(truths: Mapping[str, torch.Tensor], targets: Targets) -> None:
    for name, truth in truths.items():
        if isinstance(target := targets[name], Classes) and truth.max() >= len(target):
            raise TransferkitError(
                f"A batch has the label {truth.max()}, but the model's classes are 0 to {len(target) - 1}."
            )


def _real_type(target: Target, truth: torch.Tensor) -> torch.dtype:
    return torch.float64 if isinstance(target, Number) and truth.dtype == torch.float64 else torch.float32


def scores(
    targets: Targets, outputs: torch.Tensor, truths: Mapping[str, torch.Tensor]
) -> Iterator[tuple[str, torch.Tensor, int]]:
    """What to log for each target, and of how many examples it is the mean."""
    for name, span in spans(targets).items():
        target = targets[name]
        own, truth = outputs[:, span], truths[name]
        if isinstance(target, Number):
            metric, each = "mean_absolute_error", (own - ideal_scores(target, truth))[:, 0].abs() * target.spread
        else:
            metric, each = "accuracy", own.argmax(1) == truth if truth.ndim == 1 else ((own > 0) == truth).all(1)
        # A class that training lacks is no part of the loss, but is always a mistake.
        labelled = counts(truth) if truth.is_floating_point() else truth > MISSING
        count = int(labelled.sum())
        yield metric + f"/{name}" * (len(targets) > 1), each[labelled].float().sum() / max(count, 1), count


def matched(own: Targets, data: Targets, trained: bool) -> Targets:
    """The model's targets, with the data's names and scale where the model was given none."""

    def match(mine: Target, theirs: Target) -> Target | None:
        if type(mine) is not type(theirs):
            return None
        if isinstance(mine, Number):
            return theirs if mine == Number() and not trained else mine
        if set(theirs.names) <= set(mine.names):
            return mine
        return theirs if len(theirs) > 1 and mine.names == as_targets(len(theirs))["label"].names else None

    pairs = dict(zip(own, map(match, own.values(), data.values()), strict=False))
    found = {name: target for name, target in pairs.items() if target is not None}
    if len(found) != len(own) or len(own) != len(data) or (len(own) > 1 and list(own) != list(data)):
        theirs, mine = (
            in_words(side)
            + "".join(f" ({some(each.names)})" for each in side.values() if len(side) == 1 and each.names)
            for side in (data, own)
        )
        raise TransferkitError(f"The data has {theirs}, and the model {mine}. Build the model with data.targets.")
    return found
