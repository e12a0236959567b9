"""`tk.LearningCurve`."""

import copy
import math
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.seed import isolate_rng

from transferkit.analysis.answer_key import AnswerKey
from transferkit.analysis.curve import Curve
from transferkit.analysis.objective import check_error, check_metric, metric_for
from transferkit.errors import TransferkitError, first_line, note, without_notes
from transferkit.results import ABSOLUTE_ERROR
from transferkit.split_names import DEV, TRAIN
from transferkit.studies.inner_trainer import fit_quietly
from transferkit.studies.reporting import for_target, plot_destination, save_plot
from transferkit.studies.scoring import score, watched_target
from transferkit.studies.subsets import Errors, Fit, Schedule, SolvedHeads, training_sample
from transferkit.studies.watched import Fed, watch
from transferkit.training import team
from transferkit.training.module import TransferModel
from transferkit.training.problem import judged_on, problems_for
from transferkit.training.solver import USUAL_REGULARIZATION, Solver

# A subset is easier to fit than the whole, so with this much more training error it has had too few steps.
UNDERTRAINED = 0.02


class LearningCurve(lightning.Callback):
    """When training ends, trains copies of the model as it began on parts of the data, and sets `curve`.

    `sizes` is how many, or lists numbers of examples or fractions. `train` (the training examples without augmentation,
    for scoring) and `dev` are DataLoaders that take the place of the Trainer's. A picture is written to `plot`, or else
    to the logger's folder. Of several targets, `target` names the one.
    """

    def __init__(
        self,
        sizes: int | Sequence[float] = 5,
        repeats: int = 3,
        *,
        target_error: float | None = None,
        metric: str = "error",
        target: str | None = None,
        seed: int = 0,
        train: Any = None,
        dev: Any = None,
        plot: str | os.PathLike[str] | None = None,
    ) -> None:
        self.schedule, self.metric = Schedule(sizes, repeats, seed), check_metric(metric)
        self.target_error = target_error and check_error("target_error", target_error, ABSOLUTE_ERROR)
        self.target = target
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
        try:
            self._start, self._epochs = copy.deepcopy(module, {id(trainer): None}), 0
        except (RuntimeError, TypeError) as error:
            raise TransferkitError(
                f"LearningCurve trains copies of the model, which cannot be copied: {first_line(error)}."
            ) from error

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
        self._name, target = watched_target(module, self.target)
        check_error("target_error", self.target_error or 0, metric_for(target, self.metric))
        truth, units = data.answers(self._name)
        self._pool = AnswerKey({self._name: target}, {self._name: truth}, units, self.metric)
        self._earlier_epochs = max(self._epochs - trainer.current_epoch, 0)
        self.schedule.subsets(self._pool)

    def on_train_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        self._epochs = max(self._earlier_epochs + trainer.current_epoch, 1)
        try:
            with isolate_rng(include_cuda=module.device.type == "cuda"), team.together(trainer.world_size > 1):
                torch.manual_seed(self.schedule.seed)
                fit = self._solved(module) if self._solvable(module) else self._trained(trainer)
                self.curve = self.schedule.measure(fit, self._pool)[self._name]
        except Exception as error:  # The copies run the user's own code, and must not cost them the finished training.
            self.curve = None
            note(f"No learning curve: a copy of the model failed with {type(error).__name__}: {first_line(error)}.")
            return
        self.curve.target_error = self.target_error
        for logger in trainer.loggers:
            for point in self.curve.points:
                values = {"size": point.size, "train_error": point.train_error or 0, "dev_error": point.dev_error}
                named = {for_target(f"curve/{name}", self.target): value for name, value in values.items()}
                logger.log_metrics(named, trainer.global_step + point.size)
        save_plot(trainer, self._plot, for_target("learning_curve", self.target, "_") + ".png", self.plot)
        del self._data

    @property
    def state_key(self) -> str:
        return for_target(type(self).__qualname__, self.target)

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
        problems = problems_for(
            data.feed(TRAIN).features,
            self._pool,
            module.weights_by_target,
            module.compute.solver_device,
            unseen=data.labelled.unseen[data.labelled.rows(TRAIN)],
            blocks=module.backbone.blocks_at(module.backbone.place),
        )
        strength = Solver(problems, "linear").walk(USUAL_REGULARIZATION) if given == "auto" else given
        if len(data.labelled.rows(DEV)):
            truth, units = self._data.answers(self._name, DEV)
            dev = replace(self._pool, truths={self._name: truth}, units=units)
            problems = judged_on(problems, data.feed(DEV).features, dev)
        return SolvedHeads(problems, "linear", strength, self._pool, dev)

    def _trained(self, trainer: lightning.Trainer) -> Fit:
        count, by_steps = len(self._pool), trainer.global_step == trainer.max_steps
        whole, scale = self._errors(trainer, np.arange(count)), getattr(self._pool.targets[self._name], "spread", 1)

        def fit(positions: np.ndarray) -> Errors:
            if len(positions) == count:
                return whole
            if by_steps:
                return self._refit(trainer, positions, max_epochs=-1, max_steps=trainer.max_steps)
            errors = self._refit(trainer, positions, max_epochs=self._epochs)
            if errors[0][self._name].value <= whole[0][self._name].value + UNDERTRAINED * scale:
                return errors
            times = round(trainer.num_training_batches / self._batches(trainer, positions))
            return self._refit(trainer, positions, max_epochs=times * self._epochs) if times > 1 else errors

        return fit

    def _batches(self, trainer: lightning.Trainer, positions: np.ndarray) -> int:
        """In an epoch, within any limit of the Trainer's."""
        return int(min(trainer.num_training_batches, math.ceil(len(positions) / self._data.batch_size)))

    def _errors(self, trainer: lightning.Trainer, positions: np.ndarray) -> Errors:
        probes = self._data.probe(TRAIN, training_sample(positions)), self._data.probe(DEV)
        train, dev = ({self._name: score(trainer, probe, self._name).error(self.metric)} for probe in probes if probe)
        return train, dev

    def _refit(self, trainer: lightning.Trainer, positions: np.ndarray, **length: Any) -> Errors:
        model, found = copy.deepcopy(self._start), []
        model.configure_callbacks = list  # A model's own checkpoints would overwrite those of the real fit.
        # A user's own module may count on its validation and its logger, and a TransferModel needs neither.
        own = not isinstance(model, TransferModel)
        with without_notes():
            fit_quietly(
                model,
                self._data.part(positions),
                trainer.strategy.root_device,
                DummyLogger() if own and trainer.loggers else None,
                [LambdaCallback(on_train_end=lambda inner, _: found.append(self._errors(inner, positions)))],
                limit_train_batches=self._batches(trainer, positions),
                limit_val_batches=trainer.limit_val_batches if own else 0,
                precision=trainer.precision,
                accumulate_grad_batches=trainer.accumulate_grad_batches,
                gradient_clip_val=trainer.gradient_clip_val,
                gradient_clip_algorithm=trainer.gradient_clip_algorithm,
                **length,
            )
        return found[0]
