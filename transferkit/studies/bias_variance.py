"""`tk.BiasVariance`."""

import os
from dataclasses import replace
from typing import Any

import lightning
from lightning.pytorch.utilities import move_data_to_device

from transferkit.analysis import plots
from transferkit.analysis.advice import Setup
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.intervals import Rate
from transferkit.analysis.ladder import BASELINE, Ladder
from transferkit.analysis.objective import check_error, check_metric, metric_for
from transferkit.errors import TransferkitError, note
from transferkit.models import catalog
from transferkit.recipe import Recipe
from transferkit.results import ABSOLUTE_ERROR
from transferkit.split_names import DEV, TRAIN, TRAIN_DEV
from transferkit.studies.reporting import for_target, plot_destination, save_plot
from transferkit.studies.scoring import Probe, score, truth_of, watched_target
from transferkit.studies.subsets import TRAINING_SAMPLE
from transferkit.studies.watched import Fed, watch
from transferkit.training.module import TransferModel
from transferkit.training.problem import spread


class BiasVariance(lightning.Callback):
    """After each epoch, measures the ladder of errors, logs it and adds a `tk.Diagnosis` to `history`.

    Training error is that of a fixed `sample` of examples, in eval mode. `train` (the training examples without
    augmentation), `train_dev` and `dev` are DataLoaders that take the place of the Trainer's. When training ends, a
    picture is written to `plot`, or else to the logger's folder. Of several targets, `target` names the one.
    """

    def __init__(
        self,
        baseline_error: float | None = None,
        *,
        sample: int = TRAINING_SAMPLE,
        metric: str = "error",
        target: str | None = None,
        train: Any = None,
        train_dev: Any = None,
        dev: Any = None,
        plot: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(sample, int) or sample < 1:
            raise TransferkitError(f"sample={sample!r} is not allowed. Use a number of examples, from 1.")
        self.baseline_error = baseline_error and check_error("baseline_error", baseline_error, ABSOLUTE_ERROR)
        self.sample, self.metric, self.target = sample, check_metric(metric), target
        self.history: list[Diagnosis] = []
        self.epochs: list[int] = []
        """The number of each entry's epoch, from 0."""
        self._loaders, self._plot = {TRAIN: train, TRAIN_DEV: train_dev, DEV: dev}, plot_destination(plot)
        self._probes: dict[str, Probe] = {}

    def plot(self, ax: Any = None) -> Any:
        """Each error against the epoch."""
        if not self.history:
            raise TransferkitError("There is nothing to plot until an epoch has ended.")
        return plots.history(ax, self.history, self.epochs)

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        self._name, target = watched_target(module, self.target)
        self._metric = metric_for(target, self.metric)
        check_error("baseline_error", self.baseline_error or 0, self._metric)
        self._data = data = watch(trainer, self._loaders)
        positions = spread(data.count, self.sample).numpy() if data.count else None
        found = {split: data.probe(split, positions if split == TRAIN else None) for split in self._loaders}
        self._probes = {split: probe for split, probe in found.items() if probe}
        # A stream cannot be read twice, so its first batches are kept as they go by.
        self._kept: list[Any] = []
        self._wanted = 0 if TRAIN in self._probes else self.sample
        self._probes.setdefault(TRAIN, Probe(self._kept, is_common=False))
        if len(self._probes) == 1:
            note("There is no validation data, so BiasVariance measures only the training error.")

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        if self._wanted > 0:
            self._kept.append(move_data_to_device(batch, "cpu"))
            self._wanted -= len(truth_of(module, batch, self._name))

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self._wanted == self.sample:
            return
        self._wanted = 0
        rungs: dict[str, Any] = {split: score(trainer, probe, self._name) for split, probe in self._probes.items()}
        drawn = self._data.dev_is_drawn or DEV not in rungs
        if DEV not in rungs:
            rungs[DEV] = rungs.pop(TRAIN_DEV, None)
        rungs[BASELINE] = None if self.baseline_error is None else Rate(self.baseline_error)
        ladder = replace(
            Ladder.of(rungs, self._metric),
            dev_is_drawn_from_training=drawn,
            train_is_whole=len(rungs[TRAIN]) == self._data.count,
        )
        diagnosis = Diagnosis.of(ladder, self._setup(module))
        # Epochs from this one on belong to an earlier fit, or to the part of this one that a resume repeats.
        earlier = sum(epoch < trainer.current_epoch for epoch in self.epochs)
        self.history[earlier:], self.epochs[earlier:] = [diagnosis], [trainer.current_epoch]
        errors = {f"error/{name}": error for name, error in diagnosis.errors.items()}
        values = errors | {f"gap/{name}": float(gap) for name, gap in diagnosis.gaps.items()}
        module.log_dict({for_target(name, self.target): value for name, value in values.items()}, sync_dist=True)

    def on_train_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self.history:
            name = for_target("bias_variance", self.target, "_")
            save_plot(trainer, self._plot, f"{name}.png", self.plot, self.history[-1].plot)
        self._probes, self._kept = {}, []
        del self._data

    @property
    def state_key(self) -> str:
        return for_target(type(self).__qualname__, self.target)

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": list(self.epochs), "history": [diagnosis.to_dict() for diagnosis in self.history]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.history = list(state_dict["epochs"]), list(map(Diagnosis.from_dict, state_dict["history"]))

    def _setup(self, module: lightning.LightningModule) -> Setup:
        if not isinstance(module, TransferModel):
            return Setup(examples=self._data.count)
        recipe = module.as_recipe(self._data.data.settings if isinstance(self._data, Fed) else Recipe())
        recipe = recipe.replace(input=module.backbone.architecture.input)
        backbones = catalog.worth_comparing(recipe.input)
        return Setup(recipe.to_dict(), (), module.backbone.depth + 1, self._data.count, backbones)
