"""Gradient steps that go on from where they were stopped."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from transferkit import interruptions
from transferkit.errors import TransferkitError, first_line
from transferkit.files import replacing
from transferkit.progress import say
from transferkit.training import team
from transferkit.workspace import Workspace


def save_whole(values: Any, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(values, file)
        except RuntimeError as error:
            raise OSError(f"{path} cannot be written: {first_line(error)}") from error
        file.flush()
        os.fsync(file.fileno())


class WholeFiles(TorchCheckpointIO):
    """Lightning's own saving goes through the system's temporary folder, from which a move can be cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        return save_whole(checkpoint, Path(path))


class Resumption(lightning.Callback):
    """Saves between steps, now and then and on a signal to stop."""

    def __init__(self, workspace: Workspace | None, name: str, seed: int) -> None:
        self.workspace, self.seed, self.signal = workspace, seed, 0
        self.file = workspace.folder / f"{name}.ckpt" if workspace else None
        self._listening = ExitStack()

    def checkpoint(self) -> Path | None:
        found = team.everyones(lambda: bool(self.file and self.file.is_file()))
        if any(found) and not all(found):
            raise TransferkitError(f"Not every process can read {self.file}. Set out to a folder that the nodes share.")
        if found[0]:
            say("Going on from the last saved step.")
        return self.file if found[0] else None

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        # This takes the place of Lightning's handler, which saves nothing and under DDP can deadlock.
        self._listening.enter_context(interruptions.handled(self._remember))

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        # Dropout then depends on the step alone, and no generator's state need be saved.
        seed = hash((self.seed, trainer.current_epoch, batch_idx, trainer.global_rank)) % 2**63
        (torch.default_generator.manual_seed if module.device.type == "cpu" else torch.manual_seed)(seed)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches:
            return
        signal, is_due = team.highest(self.signal, bool(self.workspace and self.workspace.pace.is_due) + 0)
        if (signal or is_due) and self.workspace and self.file:
            with self.workspace.pace.saving():
                trainer.save_checkpoint(self.file, weights_only=False)
        if signal:
            interruptions.stop(signal)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self._listening.close()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around `Trainer.fit`. A signal that came after the last step is not lost."""
        with interruptions.handled(), self._listening:
            yield
        if self.signal:
            interruptions.stop(self.signal)

    def _remember(self, number: int, *_: Any) -> None:
        self.signal = number
