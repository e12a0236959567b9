"""A Lightning Trainer that the user did not make, and should not notice."""

import logging
import signal
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from transferkit.errors import TransferkitError
from transferkit.studies.resuming import Resumption, WholeFiles
from transferkit.training import team


class _Team(LightningEnvironment):
    """The processes that are at work already, each as a node with one device. Alone, a process is all there is."""

    def __init__(self) -> None:
        super().__init__()
        self._rank = team.rank()

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def node_rank(self) -> int:
        return self._rank

    def local_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """The variables that Lightning would remove belong to the launcher."""


def fit_quietly(
    model: lightning.LightningModule,
    data: Sequence[Any],
    device: torch.device,
    logger: Any = None,
    callbacks: Sequence[Any] = (),
    resumption: Resumption | None = None,
    **options: Any,
) -> int:
    """`data` are the arguments of `Trainer.fit`, and `options` the Trainer's. Return the epochs that ran."""
    size, own = team.size(), all(isinstance(each, LambdaCallback) for each in callbacks)
    with quietly(), tempfile.TemporaryDirectory() as scratch, resumption.watching() if resumption else nullcontext():
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            strategy=DDPStrategy() if size > 1 else "auto",
            num_nodes=size,
            logger=logger or False,
            callbacks=[*callbacks, *filter(None, [resumption])],
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
            # Inside a Slurm job, Lightning would join the job's other tasks and load any checkpoint left in its root.
            plugins=[_Team(), WholeFiles()],
            default_root_dir=scratch if own else None,
            **options,
        )
        try:
            resuming: dict[str, Any] = {"ckpt_path": resumption.checkpoint()} if resumption else {}
            trainer.fit(model, *data, **resuming)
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
def quietly() -> Iterator[None]:
    """Lightning's advice on how to set up a Trainer is no use to someone who did not make this one."""
    levels = {log: log.level for log in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    interrupt, rank = signal.getsignal(signal.SIGINT), vars(rank_zero_only).copy()
    for log in levels:
        log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
        vars(rank_zero_only).update(rank)  # A Trainer for one device makes every process the first.
        if signal.getsignal(signal.SIGINT) != interrupt:  # After one Ctrl-C, Lightning ignores all others.
            signal.signal(signal.SIGINT, interrupt)
