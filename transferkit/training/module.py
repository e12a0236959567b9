"""The one LightningModule through which all gradient steps go."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import lightning
import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device

from transferkit.data.class_weights import class_weights as weigh_classes
from transferkit.data.memory import unpack
from transferkit.errors import TransferkitError, note
from transferkit.models import loading
from transferkit.models.backbone import Backbone, Cut, UncuttableError
from transferkit.models.devices import Compute
from transferkit.models.head import Head
from transferkit.models.image import ImageBackbone
from transferkit.recipe import Recipe
from transferkit.targets import Classes, Targets, as_targets, describe, spans
from transferkit.training import batches, losses, start, team
from transferkit.training.feed import Feed, TrunkOutput

LABEL_SMOOTHING = 0.1
GENTLENESS = {"Attention": 0.04, "BatchNorm": 1.0, "LayerNorm": 0.3, "GroupNorm": 0.3}
WARM_UP_SHARE = 0.15
STEPS_BETWEEN_CHECKS = 200
SETTINGS = {
    "tune_last",
    "learning_rate",
    "layer_decay",
    "weight_decay",
    "class_weights",
    "unfreeze_every",
    "regularization",
    "precision",
}
"""Those of a recipe's settings that the model takes."""
_USUAL = Recipe()


class TransferModel(lightning.LightningModule):
    """A copy of `backbone` under a new head, of which the last `tune_last` layers train, the head included.

    With a `tk.DataModule`, the frozen layers run once and the head is solved before the first step. Any other
    DataLoader is used as it comes. The keywords mean what they do in a `tk.Recipe`.
    """

    class_weights: torch.Tensor
    head_is_trained: torch.Tensor
    epochs_trained: torch.Tensor

    def __init__(
        self,
        backbone: Any,
        targets: int | Sequence[str] | Mapping[str, Any],
        tune_last: int | str = 1,
        *,
        learning_rate: float = _USUAL.learning_rate,
        layer_decay: float = _USUAL.layer_decay,
        weight_decay: float = _USUAL.weight_decay,
        class_weights: str | Mapping[str, float] | Sequence[float] | None = None,
        unfreeze_every: int = _USUAL.unfreeze_every,
        regularization: float | str = "auto",
        precision: str = "auto",
        solve_head: bool = True,
    ) -> None:
        super().__init__()
        self.backbone = loading.rebuild(backbone) if isinstance(backbone, Mapping) else loading.backbone(backbone)
        self.targets, self.tune_last = as_targets(targets), self.backbone.check_tune_last(tune_last)
        classes = [name for each in self.targets.values() if isinstance(each, Classes) for name in each.names]
        if not isinstance(class_weights, str | Mapping | None):
            if len(class_weights) != len(classes):
                raise TransferkitError(f"class_weights has {len(class_weights)} numbers for {len(classes)} classes.")
            class_weights = {name: float(weight) for name, weight in zip(classes, class_weights, strict=True)}
        self.settings = Recipe(
            tune_last=self.tune_last,
            learning_rate=learning_rate,
            layer_decay=layer_decay,
            weight_decay=weight_decay,
            class_weights=class_weights or "none",
            unfreeze_every=unfreeze_every,
            regularization=regularization,
            precision=precision,
        )
        self.solve_head = solve_head
        self.starting_digest = self.backbone.digest()
        self.head = Head.untrained(self.backbone.width, sum(map(len, self.targets.values())))
        self.register_buffer("class_weights", torch.ones(len(self.head.bias)))
        self.register_buffer("head_is_trained", torch.tensor(False))
        self.register_buffer("epochs_trained", torch.tensor(0))
        # Plain data only, so that checkpoints load with weights_only and `load_from_checkpoint` needs no arguments.
        self.save_hyperparameters(
            {
                "backbone": self.backbone.describe(),
                "targets": describe(self.targets),
                "solve_head": solve_head,
                **self.settings.model_dump(include=SETTINGS),
            }
        )
        self.frozen = self.backbone.depth + 1 - self.tune_last
        """How many of the backbone's layers never train."""
        self.cut: Cut | None = None
        self._all_finite: Any = True
        self._unfreeze(self.frozen)
        if self.backbone.obstacle and 0 < self.frozen < self.backbone.depth:
            self._note_uncached(self.backbone.obstacle)

    def forward(self, inputs: Any) -> torch.Tensor:
        """For normalised images, clips or texts: each target's logits or standardised number, side by side."""
        return self.head(self.features(inputs))

    def features(self, inputs: Any) -> torch.Tensor:
        if not isinstance(inputs, TrunkOutput):
            return self.backbone(inputs)
        values = [each.to(self.device) if isinstance(each, torch.Tensor) else each for each in inputs.tensors]
        return self.cut.tail(values) if self.cut else values[0].float()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.set_training_from(self._frozen_now, mode)
        return self

    @property
    def compute(self) -> Compute:
        return Compute.choose(self.device, self.settings.precision)

    @property
    def weights_by_target(self) -> dict[str, np.ndarray]:
        return {name: self.class_weights[span].cpu().numpy() for name, span in spans(self.targets).items()}

    def as_recipe(self, others: Recipe) -> Recipe:
        """The model's settings as they stand, and the rest from `others`."""
        return others.replace(
            **self.settings.model_dump(include=SETTINGS),
            **self.backbone.settings,
            backbone=self.backbone.name,
            head="linear",
            epochs=int(self.epochs_trained),
        )

    def find_cut(self, example: Any) -> Cut | None:
        """The cut inside the backbone at which batches like `example` can be cached, if there is one."""
        try:
            self.cut = self.backbone.cut(self.frozen, example) if 0 < self.frozen < self.backbone.depth else None
        except UncuttableError as error:
            self._note_uncached(str(error))
        return self.cut

    def adopt(self, targets: Targets) -> Targets:
        """The targets by which to number these data's labels. A model given only their form takes their names."""
        self.rename(batches.matched(self.targets, targets, bool(self.head_is_trained)))
        return self.targets

    def rename(self, targets: Targets) -> None:
        if isinstance(weights := self.settings.class_weights, dict):
            old, new = ([name for each in side.values() for name in each.names] for side in (self.targets, targets))
            renamed = dict(zip(old, new, strict=True))
            self.hparams["class_weights"] = {renamed.get(name, name): weight for name, weight in weights.items()}
            self.settings = self.settings.replace(class_weights=self.hparams["class_weights"])
        self.targets, self.hparams["targets"] = targets, describe(targets)

    def setup(self, stage: str) -> None:
        # Both are as designed: frozen layers stay in eval mode, and decoding uses threads.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")
        if hasattr(self._data, "feed"):
            warnings.filterwarnings("ignore", ".*does not have many workers")
            warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")  # No dev split.

    def on_fit_start(self) -> None:
        data = self._data
        feed: Feed | None = data.feed("train") if hasattr(data, "feed") else None
        truths = feed.truths if feed else self._all_truths() if self.settings.class_weights == "balanced" else None
        weights = weigh_classes(self.settings.class_weights, self.targets, truths)
        self.class_weights.copy_(torch.from_numpy(np.concatenate(list(weights.values()))))
        if feed and self.tune_last > 1:
            self.backbone.tuned_on |= data.labelled.digests(feed.rows)
        needed = (self.tune_last - 1) * self.settings.unfreeze_every + 1
        if 0 < (self.trainer.max_epochs or 0) < needed:
            note(f"Some of the last {self.tune_last} layers never train: unfreezing them all takes {needed} epochs.")
        self.on_train_epoch_start()
        if feed and self.solve_head and not self.head_is_trained:
            with team.together(self._is_shared):
                self.head.load_state_dict(start.solve_head(self, feed, data.labelled, weights).state_dict())
        self.head_is_trained.fill_(True)

    def on_train_start(self) -> None:
        # A resume in mid-epoch comes here without starting an epoch.
        self.on_train_epoch_start()

    def on_train_epoch_start(self) -> None:
        self.epochs_trained.fill_(self.current_epoch + 1)
        every = self.settings.unfreeze_every
        self._unfreeze(max(self.frozen, self.backbone.depth - self.current_epoch // every) if every else self.frozen)

    def training_step(self, batch: Any, batch_index: int) -> torch.Tensor:
        inputs, truths = batches.read(batch, self.targets)
        # A wrong label would end a GPU's process, but looking for one makes the host wait: an epoch is enough.
        if self._trainer is not None and not hasattr(self._data, "feed") and not self.current_epoch:
            batches.check_classes(truths, self.targets)
        # BatchNorm cannot take statistics from one example.
        paused = start.adapting_norms(self) if len(inputs) == 1 else []
        for norm in paused:
            norm.eval()
        logits = self._mixed(inputs)
        for norm in paused:
            norm.train()
        loss = self._loss(logits, truths, LABEL_SMOOTHING if self.tune_last > 1 else 0.0, self.class_weights)
        self._all_finite = loss.isfinite() & self._all_finite
        # Looking at a value makes the host wait for a GPU.
        if loss.is_cpu or batch_index % STEPS_BETWEEN_CHECKS == STEPS_BETWEEN_CHECKS - 1:
            self.check_finite()
        if self._is_shared and not isinstance(self.backbone, ImageBackbone):
            # DDP waits for the gradient of every weight, and some encoders have weights that they never use.
            loss = loss + 0 * torch.stack([each.view(-1)[0] for each in self.parameters() if each.requires_grad]).sum()
        self._log_mean("train_loss", loss, len(inputs))
        return loss

    def check_finite(self) -> None:
        if not self._all_finite:
            self._all_finite = True
            raise TransferkitError(
                f"The loss became NaN or infinite by step {self.global_step}, so training stopped. "
                f"Lower learning_rate from {self.settings.learning_rate:g}, or look for NaN in the inputs."
            )

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        for layer in self.backbone.layers[self.frozen : self._frozen_now]:
            for parameter in self.backbone.parameters_of(layer):
                parameter.grad = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.check_finite()

    def on_train_epoch_end(self) -> None:
        self.check_finite()
        if self._is_shared:
            # Each process has BatchNorm statistics of its own since the last step.
            for buffer in (buffer for norm in start.adapting_norms(self) for buffer in norm.buffers()):
                torch.distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self._score(batch, "val")

    def test_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Any, batch_index: int = 0, dataloader_idx: int = 0) -> torch.Tensor:
        """What `forward` gives."""
        is_bare = isinstance(batch, list | tuple) and all(isinstance(each, str) for each in batch)
        return self._mixed(batch if is_bare else unpack(batch)[0])

    def configure_optimizers(self) -> Any:
        rate, groups = self.settings.learning_rate, []
        layers = [self.backbone.parameters_of(layer) for layer in self.backbone.layers[self.frozen :]]
        rates = [
            rate * _gentleness(self.backbone) * self.settings.layer_decay**below for below in range(len(layers), 0, -1)
        ]
        for parameters, own_rate in zip([*layers, list(self.head.parameters())], [*rates, rate], strict=True):
            # Norms and biases are not decayed.
            for is_matrix, decay in ((True, self.settings.weight_decay), (False, 0.0)):
                if chosen := [parameter for parameter in parameters if (parameter.ndim > 1) == is_matrix]:
                    groups.append({"params": chosen, "lr": own_rate, "weight_decay": decay})
        trainer = self._trainer
        # Lightning refuses to clip the gradients of a fused optimiser under its own mixed precision.
        fused = not (trainer and trainer.gradient_clip_val) and self.dtype == torch.float32
        optimizer = torch.optim.AdamW(groups, fused=fused)
        steps = trainer.estimated_stepping_batches if trainer else -1
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(_warm_up_and_cool_down, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    @property
    def _data(self) -> Any:
        return getattr(self.trainer, "datamodule", None)

    @property
    def _is_shared(self) -> bool:
        return self._trainer is not None and self._trainer.world_size > 1

    def _unfreeze(self, frozen: int) -> None:
        self._frozen_now = frozen
        for number, layer in enumerate(self.backbone.layers):
            for parameter in self.backbone.parameters_of(layer):
                # DDP goes on expecting the gradients that it began with, so there they are made and dropped.
                parameter.requires_grad_(number >= (self.frozen if self._is_shared else frozen))
        self.train()

    def _note_uncached(self, cause: str) -> None:
        note(f"{self.backbone.name} cannot be cut into trunk and tail ({cause}), so it trains uncached, more slowly.")

    def _mixed(self, inputs: Any) -> torch.Tensor:
        if torch.is_autocast_enabled(self.device.type):  # The Trainer's own mixed precision.
            return self(inputs)
        with self.compute.autocast():
            return self(inputs)

    def _loss(
        self, outputs: torch.Tensor, truths: dict[str, torch.Tensor], smoothing: float, weights: torch.Tensor | None
    ) -> torch.Tensor:
        total = outputs.new_zeros(())
        for name, span in spans(self.targets).items():
            target = self.targets[name]
            each = losses.losses(target, outputs[:, span], truths[name], smoothing)
            if weights is not None and isinstance(target, Classes):
                each = each * weights[span][truths[name].clamp(min=0)]
            total = total + each.mean()
        return total / len(self.targets)

    def _score(self, batch: Any, stage: str) -> None:
        inputs, truths = batches.read(batch, self.targets)
        batches.check_classes(truths, self.targets)
        outputs = self._mixed(inputs)
        loss = self._loss(outputs, truths, 0, None)
        self._log_mean(f"{stage}_loss", loss, len(inputs))
        for name, value, count in batches.scores(self.targets, outputs, truths):
            # Every process must log the same names, even if its batch has no label for one.
            if count or self._is_shared:
                self._log_mean(f"{stage}_{name}", value, count)

    def _log_mean(self, name: str, value: torch.Tensor, count: int) -> None:
        # Lightning averages the processes' counts as whole numbers, which is exact only for multiples of their number.
        weight = count * (self.trainer.world_size if self._is_shared else 1)
        self.log(name, value, on_step=False, on_epoch=True, prog_bar=True, batch_size=weight, sync_dist=True)

    def _all_truths(self) -> dict[str, np.ndarray]:
        """The labels that a user's own DataLoader gives."""
        if self.trainer.train_dataloader is None:
            self.trainer.fit_loop.setup_data()
        loader: Any = self.trainer.train_dataloader
        found = [batches.read(batch, self.targets)[1] for batch in loader]
        with team.together(self._is_shared):
            found = [each for own in team.everyones(lambda: move_data_to_device(found, "cpu")) for each in own]
        return {name: torch.cat([each[name] for each in found]).numpy() for name in self.targets}


def _gentleness(backbone: Backbone) -> float:
    """The backbone's learning rate as a share of the head's. Norms make a network tolerate large steps."""
    kinds = " ".join({type(module).__name__ for module in backbone.modules()})
    # A published network with no norms, such as VGG, is fragile; a user's own is usually small and shallow.
    plain = 1.0 if backbone.architecture.library == "module" else 0.05
    return next((share for kind, share in GENTLENESS.items() if kind in kinds), plain)


def _warm_up_and_cool_down(steps: float, step: int) -> float:
    if not 0 < steps < math.inf:
        return 1.0
    warm_up = min(steps * WARM_UP_SHARE, 500)
    return min((step + 1) / warm_up, (1 + math.cos(math.pi * min(step / steps, 1))) / 2)
