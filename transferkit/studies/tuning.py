"""Gradient steps on the last layers, from a solved head, through `tk.TransferModel`."""

import logging
import signal
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lightning
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from transferkit.errors import TransferkitError
from transferkit.models.backbone import Backbone
from transferkit.progress import track
from transferkit.studies.judge import Judge, Rows
from transferkit.training.datamodule import DataModule
from transferkit.training.module import SETTINGS, TransferModel


@dataclass(frozen=True)
class Plan:
    tune_last: int
    epochs: int
    views: int | str
    batch_size: int


def tune(
    judge: Judge, backbone: Backbone, rows: Rows, plan: Plan, logger: Any = None, callbacks: Sequence[Any] = ()
) -> tuple[TransferModel, int]:
    """Train a copy of the pre-trained backbone. Return it, and the epochs that ran before any callback stopped it."""
    recipe, compute = judge.recipe, judge.extractor.compute
    settings = recipe.replace(tune_last=plan.tune_last).model_dump(include=SETTINGS)
    model = TransferModel(backbone, judge.labelled.targets, **settings)
    # The dev rows are scored at the end; scoring them every epoch serves only a user's logger or callbacks.
    watched = rows.dev if logger or callbacks else rows.dev[:0]
    labelled = judge.labelled.divided(rows.train, watched)
    data = DataModule(
        labelled, backbone, dev_fraction=0, batch_size=plan.batch_size, views=plan.views, seed=recipe.seed
    )
    steps = plan.epochs * len(data.train_dataloader())
    with (
        _quietly(),
        tempfile.TemporaryDirectory() as scratch,
        track(f"Tuning {plan.tune_last} layers", steps) as advance,
    ):
        kinds = lightning.pytorch.callbacks
        own = kinds.LambdaCallback(on_train_batch_end=lambda *_: advance(1))
        trainer = lightning.Trainer(
            max_epochs=plan.epochs,
            accelerator=compute.device.type,
            devices=1 if compute.device.index is None else [compute.device.index],
            logger=logger or False,
            callbacks=[own, *callbacks],
            enable_checkpointing=any(isinstance(callback, kinds.Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, kinds.ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
            # Inside a Slurm job, Lightning would join the job's other tasks and load any checkpoint left in its root.
            plugins=[LightningEnvironment()],
            default_root_dir=None if callbacks else scratch,
        )
        try:
            trainer.fit(model, data)
        except MisconfigurationException as error:
            raise TransferkitError(f"Lightning refuses the logger or callbacks: {error}") from error
        except SIGTERMException:
            raise SystemExit(143) from None  # Lightning's own exit status is 0, which would pass for success.
        except SystemExit as stop:
            # Lightning turns Ctrl-C into an exit, which would end a notebook's kernel.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise TransferkitError(
            f"The weights became NaN or infinite. Lower learning_rate from {recipe.learning_rate:g}."
        )
    return model.eval().requires_grad_(False).to(compute.device), max(trainer.current_epoch, 1)


@contextmanager
def _quietly() -> Iterator[None]:
    """Lightning's advice on how to set up a Trainer is no use to someone who did not make this one."""
    log, interrupt = logging.getLogger("lightning.pytorch"), signal.getsignal(signal.SIGINT)
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        log.setLevel(level)
        if signal.getsignal(signal.SIGINT) != interrupt:  # After one Ctrl-C, Lightning ignores all others.
            signal.signal(signal.SIGINT, interrupt)
