"""What a learning curve and the BiasVariance callback cost."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from harness import TRANSFERKIT, header, row, timed
from pools import draw, load
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import transferkit as tk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("tasks", type=Path)
arguments = parser.parse_args()


class Plain(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        stages = [
            (nn.Conv2d(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in ((1, 32), (32, 64))
        ]
        self.layers = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(64 * 36, 10))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)

    def training_step(self, batch: Any, index: int) -> torch.Tensor:
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters())


def seconds(work: Any, *given: Any, **named: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*given, **named)
    return time.perf_counter() - started, result


def refit_from_files(run: tk.Run, curve: tk.Curve, scratch: str) -> None:
    """A fit for each point with the run's settings and an empty cache, scored on the rest of the files."""
    paths, labels = run.examples["id"], run.examples["label"]
    for seed, size in enumerate(curve.sizes):
        os.environ["TRANSFERKIT_CACHE"] = tempfile.mkdtemp(dir=scratch)
        chosen = set(draw((np.arange(len(paths)), np.array(labels)), size, seed)[0].tolist())
        train, rest = (
            [(paths[at], labels[at]) for at in range(len(paths)) if (at in chosen) == side] for side in (True, False)
        )
        dev = tuple(zip(*rest, strict=True)) or None
        tk.fit(
            run.recipe, data=tuple(zip(*train, strict=True)), dev=dev, out=tempfile.mkdtemp(dir=scratch), progress=False
        )


header(
    "Task",
    "Fit",
    "Curve",
    "Over the fit",
    "Refitting",
    "Times as fast",
    "Fit command",
    "Curve command",
    "Diagnose command",
)
for name in ("digits-50", "digits-500", "flowers-500", "digits-5000"):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRANSFERKIT_CACHE"], data, out = scratch, arguments.tasks / name / "train", Path(scratch, "run")
        fitting, run = seconds(tk.fit, data, tune_last=1, out=Path(scratch, "own"), progress=False)
        measuring, curve = seconds(run.learning_curve)
        refitting, _ = seconds(refit_from_files, run, curve, scratch)
        commands = [
            timed(*TRANSFERKIT, *words, "--quiet", cache=Path(scratch, "commands")).seconds
            for words in (("fit", data, "--tune-last", 1, "--out", out), ("curve", out), ("diagnose", out))
        ]
        ratios = f"{measuring / fitting:.2f}", f"{refitting:.1f} s", f"{refitting / measuring:.1f}"
        row(name, f"{fitting:.1f} s", f"{measuring:.1f} s", *ratios, *(f"{each:.1f} s" for each in commands))

pool = load(arguments.data, "digits")
train, dev = draw(pool.train, 20_000, 0), draw(pool.dev, 2_000, 0)


def training(tune_last: int | None, epochs: int, callbacks: list[Any]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRANSFERKIT_CACHE"] = scratch
        if tune_last:
            backbone = tk.backbone("resnet18", size=32)
            data = tk.DataModule(train, backbone, dev=dev, dev_fraction=0)
            parts = [tk.TransferModel(backbone, data.targets, tune_last), data]
        else:
            sets = (
                TensorDataset(torch.tensor(pictures)[:, None] / 255, torch.tensor(labels).long())
                for pictures, labels in (train, dev)
            )
            parts = [Plain(), *(DataLoader(each, 128, shuffle=len(each) > 2_000) for each in sets)]
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        return seconds(lightning.Trainer(max_epochs=epochs, callbacks=callbacks, **quiet).fit, *parts)[0]


print()
header("Model", "Epochs", "Alone", "With BiasVariance", "Added")
for title, layers, passes in (
    ("resnet18, tune_last=1", 1, 10),
    ("resnet18, tune_last=2", 2, 3),
    ("a small CNN of the user's", None, 5),
):
    runs = [[training(layers, passes, callbacks) for callbacks in ([], [tk.BiasVariance()])] for _ in range(3)]
    alone, watched = map(min, zip(*runs, strict=True))
    row(title, passes, f"{alone:.1f} s", f"{watched:.1f} s", f"{watched / alone - 1:.1%}")
