"""Scoring any LightningModule that returns logits, in the middle of its training and without a trace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng

from transferkit.analysis.graded import Graded
from transferkit.data.memory import INPUT_KEYS, LABEL_KEYS, unpack
from transferkit.errors import TransferkitError
from transferkit.targets import Classes, Target, Targets, known, pick, spans
from transferkit.training import batches, team
from transferkit.training.module import TransferModel


@dataclass(frozen=True)
class Probe:
    """Batches that are the same each time they are read."""

    batches: Iterable[Any]
    units: np.ndarray | None = None
    is_common: bool = True
    """Whether every process has the same batches, and so scores only its share of them."""


def watched_target(module: lightning.LightningModule, wanted: str | None) -> tuple[str, Target]:
    """A user's own module is taken to give one class per example."""
    targets: Targets = module.targets if isinstance(module, TransferModel) else {"label": Classes(())}
    name = pick(targets, wanted)
    return name, targets[name]


def truth_of(module: lightning.LightningModule, batch: Any, name: str) -> torch.Tensor:
    plain = not isinstance(module, TransferModel) or [type(each) for each in module.targets.values()] == [Classes]
    return labels_of(batch) if plain else batches.read(batch, module.targets)[1][name]  # type: ignore[arg-type]


def score(trainer: lightning.Trainer, probe: Probe, wanted: str | None) -> Graded:
    module = trainer.lightning_module
    name, target = watched_target(module, wanted)
    data = getattr(trainer, "datamodule", None)
    hooks: Any = data if data and is_overridden("on_before_batch_transfer", data) else module
    rank, size = (trainer.global_rank, trainer.world_size) if probe.is_common else (0, 1)

    def scored() -> list[tuple[int, torch.Tensor, torch.Tensor, int]]:
        """For each of this process's batches: its place, its truth, its answers and the number of outputs."""
        results = []
        for place, batch in islice(enumerate(probe.batches), rank, None, size):
            batch = hooks.on_before_batch_transfer(trainer.precision_plugin.convert_input(batch), 0)
            truth = truth_of(module, batch := trainer.strategy.batch_to_device(batch), name)
            with trainer.precision_plugin.forward_context():
                logits = _logits(module, batch, len(truth), name)
            chosen = logits.argmax(1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()
            results.append((place, truth, chosen if isinstance(target, Classes) else logits.float(), logits.shape[1]))
        return [(place, truth.cpu(), answers.cpu(), width) for place, truth, answers, width in results]

    with _evaluating(trainer), team.together(trainer.world_size > 1):
        results = sorted((each for own in team.everyones(scored) for each in own), key=lambda each: each[0])
    if not results:
        raise TransferkitError("A DataLoader gives no batches, so there is no error to measure.")
    truth, found = (torch.cat([each[side] for each in results]).numpy() for side in (1, 2))  # type: ignore[misc]
    answers = Graded.unanswered(truth, np.arange(len(truth)) if probe.units is None else probe.units, None, target)
    if not isinstance(target, Classes):
        return answers.answered(found).part(known(truth))
    names = target.names or tuple(map(str, range(max(results[0][3], 2))))
    unknown = ("unknown",) * bool((answers.truth[known(truth)] >= len(names)).any())
    graded = replace(answers, classes=names, unknown=unknown, truth=answers.truth.clip(max=len(names)), chosen=found)
    return graded.part(known(truth))


def labels_of(batch: Any) -> torch.Tensor:
    labels = (
        next((batch[key] for key in LABEL_KEYS if key in batch), None)
        if isinstance(batch, Mapping)
        else unpack(batch)[1]
    )
    if (
        isinstance(labels, torch.Tensor)
        and labels.ndim == 2
        and labels.shape[1] > 1
        and (labels.sum(1) - 1).abs().max() < 1e-2
    ):
        return labels.argmax(1)
    if (
        not isinstance(labels, torch.Tensor)
        or labels.ndim == 0
        or labels.numel() != len(labels)
        or (labels.is_floating_point() and (labels != labels.round()).any())
    ):
        raise TransferkitError(
            'To measure errors, a batch needs one class number per example: (inputs, labels), or a dict with "label".'
        )
    return labels.long().reshape(-1)


def _logits(module: Any, batch: Any, count: int, name: str) -> torch.Tensor:
    advice = f"To measure errors, {type(module).__name__}.forward must return logits, with a row per example."
    if isinstance(module, TransferModel):
        span = spans(module.targets)[name]
        return module.predict_step(batch)[:, span]
    if not is_overridden("forward", module, lightning.LightningModule):
        raise TransferkitError(f"{advice} It has no forward method.")
    if isinstance(batch, Mapping) and not batch.keys() & set(INPUT_KEYS):
        output = module(**{name: value for name, value in batch.items() if name not in LABEL_KEYS})
    else:
        output = module(unpack(batch)[0])
    output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(output, torch.Tensor) or output.ndim not in (1, 2) or len(output) != count:
        given = f"shape {tuple(output.shape)}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
        raise TransferkitError(f"{advice} For {count} examples it gives {given}.")
    return output.reshape(count, -1)


@contextmanager
def _evaluating(trainer: lightning.Trainer) -> Iterator[None]:
    """As in validation, so that hooks which augment only `if trainer.training` do not."""
    module, stage = trainer.lightning_module, trainer.state.stage
    modes = {each: each.training for each in module.modules()}
    module.eval()
    trainer.state.stage = RunningStage.VALIDATING
    try:
        with isolate_rng(include_cuda=module.device.type == "cuda"), torch.no_grad():
            yield
    finally:
        trainer.state.stage = stage
        for each, mode in modes.items():
            each.training = mode
