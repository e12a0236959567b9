"""A Lightning Trainer that the user did not make, and should not notice."""

import logging
import signal
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from transferkit.errors import TransferkitError


def fit_quietly(
    model: lightning.LightningModule,
    data: Sequence[Any],
    device: torch.device,
    logger: Any = None,
    callbacks: Sequence[Any] = (),
    **options: Any,
) -> int:
    """`data` are the arguments of `Trainer.fit`, and `options` the Trainer's. Return the epochs that ran."""
    with _quietly(), tempfile.TemporaryDirectory() as scratch:
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            logger=logger or False,
            callbacks=list(callbacks),
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
            # Inside a Slurm job, Lightning would join the job's other tasks and load any checkpoint left in its root.
            plugins=[LightningEnvironment()],
            default_root_dir=scratch if all(isinstance(each, LambdaCallback) for each in callbacks) else None,
            **options,
        )
        try:
            trainer.fit(model, *data)
        except MisconfigurationException as error:
            raise TransferkitError(f"Lightning refuses the logger or callbacks: {error}") from error
        except SIGTERMException:
            raise SystemExit(143) from None  # Lightning's own exit status is 0, which would pass for success.
        except SystemExit as stop:
            # Lightning turns Ctrl-C into an exit, which would end a notebook's kernel.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
    return max(trainer.current_epoch, 1)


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
