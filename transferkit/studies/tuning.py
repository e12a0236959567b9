"""Gradient steps on the last layers, from a solved head, through `tk.TransferModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from lightning.pytorch.callbacks import LambdaCallback

from transferkit.errors import TransferkitError
from transferkit.models.backbone import Backbone
from transferkit.progress import track
from transferkit.split_names import TRAIN, TRAIN_DEV
from transferkit.studies.inner_trainer import fit_quietly
from transferkit.studies.judge import Judge, Rows
from transferkit.studies.plans import Plan
from transferkit.training.datamodule import DataModule
from transferkit.training.module import SETTINGS, TransferModel


def tune(
    judge: Judge, backbone: Backbone, rows: Rows, plan: Plan, logger: Any = None, callbacks: Sequence[Any] = ()
) -> tuple[TransferModel, int]:
    """Train a copy of the pre-trained backbone. Return it, and the epochs that ran before any callback stopped it."""
    recipe, labelled, device = judge.recipe, judge.labelled, judge.extractor.compute.device
    settings = recipe.replace(tune_last=plan.tune_last, class_weights=judge.weighting).model_dump(include=SETTINGS)
    model = TransferModel(backbone, labelled.targets, **settings)
    # Held-out rows are scored at the end; scoring them every epoch serves only a user's logger or callbacks.
    if logger or callbacks:
        spare = np.setdiff1d(labelled.rows(TRAIN), np.concatenate([rows.train, rows.dev]))
        divided = labelled.divided(rows.train, rows.dev, np.concatenate([spare, labelled.rows(TRAIN_DEV)]))
    else:
        divided = labelled.divided(rows.train, rows.dev[:0])
    data = DataModule(divided, backbone, dev_fraction=0, batch_size=plan.batch_size, views=plan.views, seed=recipe.seed)
    data.augmentation = judge.extractor.augmentation or data.augmentation
    with track(f"Tuning {plan.tune_last} layers", plan.epochs * len(data.train_dataloader())) as advance:
        counting = LambdaCallback(on_train_batch_end=lambda *_: advance(1))
        epochs = fit_quietly(model, [data], device, logger, [counting, *callbacks], max_epochs=plan.epochs)
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise TransferkitError(
            f"The weights became NaN or infinite. Lower learning_rate from {recipe.learning_rate:g}."
        )
    return model.eval().requires_grad_(False).to(device), epochs
