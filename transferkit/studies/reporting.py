"""What a callback calls its results, and where its plot goes."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning

from transferkit.analysis import plots
from transferkit.errors import note


def for_target(name: str, target: str | None, separator: str = "/") -> str:
    """Keeps apart the callbacks of several targets."""
    return name + separator + re.sub(r"\W", "_", target) if target else name


def plot_destination(plot: str | os.PathLike[str] | None) -> Path | None:
    if plot is not None:
        plots.check_destination(Path(plot))
    return None if plot is None else Path(plot).expanduser()


def save_plot(trainer: lightning.Trainer, path: Path | None, name: str, *drawers: Callable[[Any], Any]) -> None:
    """To `path`, or else beside the first logger's own files. A finished training is not failed over a picture."""
    folders = [logger.log_dir for logger in trainer.loggers if logger.log_dir and "://" not in logger.log_dir]
    if trainer.is_global_zero and (path := path or (Path(folders[0], name) if folders else None)):
        try:
            plots.save(path, *drawers)
        except OSError as error:
            note(f"The plot cannot be written to {path}: {error.strerror}.")
