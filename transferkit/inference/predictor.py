"""A backbone and its head under torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from transferkit import store
from transferkit.data.contents import Contents
from transferkit.errors import TransferkitError, note
from transferkit.inference.engine import Engine
from transferkit.models import libraries, loading
from transferkit.models.arithmetic import Prepared
from transferkit.models.backbone import Backbone
from transferkit.models.devices import Compute, moved
from transferkit.models.head import Head
from transferkit.targets import Targets, as_targets


@dataclass
class Predictor(Engine):
    backbone: Backbone
    head: Head
    targets: Targets
    prepared: bool
    """Whether it was trained on a user's own tensors, whose preprocessing it does not know."""
    compute: Compute

    def __post_init__(self) -> None:
        for module in (self.backbone, self.head):
            module.eval().requires_grad_(False).to(self.compute.device)
        self._weights = Prepared()
        self.size, self.width, self.batch_size = (
            self.backbone.size,
            self.backbone.width,
            self.backbone.batch_size(self.compute),
        )

    @classmethod
    def load(
        cls, folder: Path, record: dict[str, Any], device: str, precision: str, module: nn.Module | None
    ) -> "Predictor":
        compute = Compute.choose(device, precision)
        state = libraries.read_weights(folder / store.WEIGHTS)
        backbone = loading.rebuild(record["backbone"], state, module)
        return cls(backbone, Head.from_state(state), as_targets(record["targets"]), record["prepared"], compute)

    def check(self, contents: Contents) -> None:
        if self.prepared and not contents.prepared:
            raise TransferkitError(
                "This run was trained on tensors that your own code prepared, so it cannot prepare pictures the same "
                "way. Give it a Dataset or DataLoader that does, or train on files or 8-bit pictures."
            )
        size = self.backbone.size
        if contents.prepared and not self.prepared:
            note(
                f"Tensors are used as they come, and this run expects them at {size} x {size} pixels with mean "
                f"{self.backbone.architecture.mean} and deviation {self.backbone.architecture.std} taken out. "
                "Give files or 8-bit pictures to have that done."
            )

    def features(self, batch: Any) -> np.ndarray:
        with self.compute.frozen(self._weights):
            found = self.backbone(moved(batch, self.compute.device) if isinstance(batch, np.ndarray) else batch)
        return np.asarray(found.float().cpu().numpy())

    @torch.no_grad()
    def finish(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = moved(features, self.compute.device)
        return self.head(values).cpu().numpy(), self.head.standardized(values).cpu().numpy()
