"""Gradient steps on the last layers, from a solved head, through `tk.TransferModel`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning.pytorch.callbacks import LambdaCallback

from transferkit.errors import TransferkitError, counted, note
from transferkit.models.backbone import Backbone
from transferkit.progress import track
from transferkit.split_names import TRAIN, TRAIN_DEV
from transferkit.studies.inner_trainer import fit_quietly
from transferkit.studies.judge import Judge, Rows
from transferkit.studies.plans import Plan
from transferkit.studies.resuming import Resumption, save_whole
from transferkit.training import team
from transferkit.training.datamodule import DataModule
from transferkit.training.module import SETTINGS, TransferModel
from transferkit.workspace import digest


def tune(
    judge: Judge, backbone: Backbone, rows: Rows, plan: Plan, logger: Any = None, callbacks: Sequence[Any] = ()
) -> tuple[TransferModel, int]:
    """Train a copy of the pre-trained backbone. Return it, and the epochs that ran before any callback stopped it."""
    recipe, workspace = judge.recipe, judge.workspace
    settings = recipe.replace(tune_last=plan.tune_last, class_weights=judge.weighting).model_dump(include=SETTINGS)
    name = digest([asdict(plan), len(rows.train), settings, backbone.name, backbone.settings, judge.family])
    finished = workspace and workspace.folder / f"{name}.weights"
    if finished and all(team.everyones(finished.is_file)):
        model, saved = TransferModel(backbone, judge.labelled.targets, **settings), torch.load(finished, "cpu")
        model.load_state_dict(saved["weights"])
        epochs = saved["epochs"]
    else:
        model, epochs = _within_memory(judge, backbone, rows, plan, settings, name, logger, callbacks)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise TransferkitError(
                f"The weights became NaN or infinite. Lower learning_rate from {recipe.learning_rate:g}."
            )
        if workspace and finished and not team.rank():
            workspace.keep(lambda: save_whole({"weights": model.state_dict(), "epochs": epochs}, finished))
    return model.eval().requires_grad_(False).to(judge.extractor.compute.device), epochs


def _within_memory(
    judge: Judge,
    backbone: Backbone,
    rows: Rows,
    plan: Plan,
    settings: dict[str, Any],
    name: str,
    logger: Any,
    callbacks: Sequence[Any],
) -> tuple[TransferModel, int]:
    """A batch that does not fit is taken in more and more pieces, whose gradients are added."""
    compute, pieces = judge.extractor.compute, 1
    title = f"Steps of {counted(plan.tune_last, 'layer')} on {counted(len(rows.train), judge.labelled.contents.noun)}"
    while True:
        model, data = (
            TransferModel(backbone, judge.labelled.targets, **settings),
            _data(judge, backbone, rows, plan, bool(logger or callbacks)),
        )
        data.pieces, resumption = pieces, Resumption(judge.workspace, f"{name}-{pieces}", judge.recipe.seed)
        try:
            with (
                track(title, plan.epochs * len(data.train_dataloader())) as advance,
                compute.tensor_cores(True),
            ):
                counting = LambdaCallback(
                    on_train_start=lambda trainer, _: advance(trainer.global_step * trainer.accumulate_grad_batches),
                    on_train_batch_end=lambda *_: advance(1),
                )
                following = [counting, *callbacks]
                return model, fit_quietly(
                    model,
                    [data],
                    compute.device,
                    logger,
                    following,
                    resumption,
                    max_epochs=plan.epochs,
                    accumulate_grad_batches=pieces,
                )
        except torch.OutOfMemoryError:
            # The other processes are in the middle of a step, and cannot be told to start again.
            if team.size() > 1 or 2 * (pieces := 2 * pieces) > plan.batch_size:
                raise TransferkitError(
                    f"The device ran out of memory. Lower batch_size from {plan.batch_size}, or size or tune_last."
                ) from None
        del model, data
        compute.free_memory()
        note(f"A batch of {plan.batch_size} does not fit in memory, so it is taken in {pieces} pieces.")


def _data(judge: Judge, backbone: Backbone, rows: Rows, plan: Plan, is_watched: bool) -> DataModule:
    """Held-out rows are scored at the end; scoring them every epoch serves only a user's logger or callbacks."""
    labelled = judge.labelled
    if is_watched:
        spare = np.setdiff1d(labelled.rows(TRAIN), np.concatenate([rows.train, rows.dev]))
        divided = labelled.divided(rows.train, rows.dev, np.concatenate([spare, labelled.rows(TRAIN_DEV)]))
    else:
        divided = labelled.divided(rows.train, rows.dev[:0])
    data = DataModule(
        divided, backbone, dev_fraction=0, batch_size=plan.batch_size, views=plan.views, seed=judge.recipe.seed
    )
    data.augmentation = judge.extractor.augmentation or data.augmentation
    return data
