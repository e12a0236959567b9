"""`tk.LearningCurve`."""

import copy
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities.seed import isolate_rng

from transferkit.analysis.curve import Curve
from transferkit.analysis.intervals import Rate
from transferkit.analysis.objective import check_metric
from transferkit.errors import TransferkitError, fraction, without_notes
from transferkit.split_names import DEV, TRAIN
from transferkit.studies.inner_trainer import fit_quietly
from transferkit.studies.reporting import plot_destination, save_plot
from transferkit.studies.scoring import score
from transferkit.studies.subsets import Fit, Schedule, SolvedHeads, training_sample
from transferkit.studies.watched import Fed, OwnLoaders, watch
from transferkit.training.module import TransferModel
from transferkit.training.problem import Problem
from transferkit.training.solver import USUAL_REGULARIZATION, Solver


class LearningCurve(lightning.Callback):
    """When training ends, trains copies of the model as it began on parts of the data, and sets `curve`.

    `sizes` is how many, or lists numbers of examples or fractions. `train` (the training examples without augmentation,
    for scoring) and `dev` are DataLoaders that take the place of the Trainer's. A picture is written to `plot`, or else
    to the logger's folder.
    """

    def __init__(
        self,
        sizes: int | Sequence[float] = 5,
        repeats: int = 3,
        *,
        target_error: float | None = None,
        metric: str = "error",
        seed: int = 0,
        train: Any = None,
        dev: Any = None,
        plot: str | os.PathLike[str] | None = None,
    ) -> None:
        self.schedule, self.metric = Schedule(sizes, repeats, seed), check_metric(metric)
        self.target_error = None if target_error is None else fraction("target_error", target_error)
        self.curve: Curve | None = None
        self._loaders, self._plot = {TRAIN: train, DEV: dev}, plot_destination(plot)
        self._start: Any = None
        self._original: Any = None

    def plot(self, ax: Any = None) -> Any:
        if self.curve is None:
            raise TransferkitError("There is nothing to plot until training has ended.")
        return self.curve.plot(ax)

    def setup(self, trainer: lightning.Trainer, module: lightning.LightningModule, stage: str) -> None:
        # This comes before a checkpoint is restored. A module that is fitted again keeps the start of its first fit.
        if stage != "fit" or (self._original and self._original() is module):
            return
        self._original = weakref.ref(module)
        if isinstance(module, TransferModel) and module.head_is_trained and module.tune_last > 1:
            raise TransferkitError(
                "LearningCurve needs the model as it was before training, and this one's layers are already tuned. "
                "Give it a new model; to resume, pass ckpt_path to Trainer.fit."
            )
        self._start = copy.deepcopy(module, {id(trainer): None})

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        """What would fail at the end fails now."""
        self._data = data = watch(trainer, self._loaders)
        if not data.count:
            raise TransferkitError(
                "LearningCurve needs one training DataLoader whose Dataset has a length, not a stream."
            )
        if not (data.probe(DEV) or self._solvable(module)):
            raise TransferkitError(
                "LearningCurve needs validation data. Give the Trainer some, or give the callback dev=."
            )
        self._pool = data.answers()
        self.schedule.subsets(self._pool.truth, self._pool.units)

    def on_train_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        with isolate_rng(include_cuda=module.device.type == "cuda"):
            torch.manual_seed(self.schedule.seed)
            fit = self._solved(module) if self._solvable(module) else partial(self._refit, trainer)
            self.curve = self.schedule.measure(fit, self._pool, self.metric)
        self.curve.target_error = self.target_error
        for logger in trainer.loggers:
            for point in self.curve.points:
                values = {"size": point.size, "train_error": point.train_error or 0, "dev_error": point.dev_error}
                logger.log_metrics(
                    {f"curve/{name}": value for name, value in values.items()}, trainer.global_step + point.size
                )
        save_plot(trainer, self._plot, "learning_curve.png", self.plot)
        del self._data

    def state_dict(self) -> dict[str, Any]:
        return {"curve": self.curve.to_dict()} if self.curve else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curve = Curve.from_dict(state_dict["curve"])

    def _solvable(self, module: lightning.LightningModule) -> bool:
        data = self._data
        own = isinstance(module, TransferModel) and module.tune_last == 1 and module.solve_head
        return own and isinstance(data, Fed) and not data.given and data.data.feed(TRAIN).stored is not None

    def _solved(self, module: Any) -> Fit:
        """Over a frozen backbone each head is solved on the cached features, which gradient steps barely change."""
        assert isinstance(self._data, Fed)
        data, dev, given = self._data.data, None, module.settings.regularization
        features = data.feed(TRAIN).features
        weights = module.class_weights.cpu().numpy()
        problem = Problem(
            features,
            self._pool.truth,
            self._pool.units,
            weights,
            module.compute.solver_device,
            unseen=data.labelled.unseen[data.labelled.rows(TRAIN)],
        )
        strength = Solver(problem, "linear").walk(USUAL_REGULARIZATION) if given == "auto" else given
        if len(data.labelled.rows(DEV)):
            dev = self._data.answers(DEV)
            problem = replace(problem, dev=(data.feed(DEV).features, data.feed(DEV).labels))
        return SolvedHeads(problem, "linear", strength, self._pool, dev, self.metric)

    def _refit(self, trainer: lightning.Trainer, positions: np.ndarray) -> tuple[Rate, Rate]:
        data: Fed | OwnLoaders = self._data
        probes = [data.probe(TRAIN, training_sample(positions)), data.probe(DEV)]
        rates: list[Rate] = []

        def measure(scoring: lightning.Trainer, module: Any = None) -> None:
            rates.extend(score(scoring, probe).error(self.metric) for probe in probes if probe)

        if len(positions) == data.count:
            measure(trainer)
            return rates[0], rates[1]
        model = copy.deepcopy(self._start)
        model.configure_callbacks = list  # A model's own checkpoints would overwrite those of the real fit.
        by_steps = trainer.global_step == trainer.max_steps
        with without_notes():
            fit_quietly(
                model,
                data.part(positions),
                trainer.strategy.root_device,
                callbacks=[LambdaCallback(on_train_end=measure)],
                max_epochs=-1 if by_steps else max(trainer.current_epoch, 1),
                max_steps=trainer.max_steps if by_steps else -1,
                limit_val_batches=1.0 if any(each.reduce_on_plateau for each in trainer.lr_scheduler_configs) else 0,
                precision=trainer.precision,
                accumulate_grad_batches=trainer.accumulate_grad_batches,
                gradient_clip_val=trainer.gradient_clip_val,
                gradient_clip_algorithm=trainer.gradient_clip_algorithm,
            )
        return rates[0], rates[1]
