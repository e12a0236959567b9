"""A backbone and its head, applied to a stream of inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from transferkit import store
from transferkit.data.contents import Contents
from transferkit.data.examples import Example, columns_of
from transferkit.decision import Decision
from transferkit.errors import TransferkitError, UnreadableError, note
from transferkit.models import libraries, loading
from transferkit.models.backbone import Backbone
from transferkit.models.devices import Compute
from transferkit.models.head import Head
from transferkit.predictions import Predictions, together
from transferkit.targets import Targets, as_targets, scores_of

ROWS_PER_PART = 256


@dataclass
class Part:
    """The features of some consecutive examples. One that cannot be read has NaN features and an error."""

    examples: Sequence[Example]
    features: torch.Tensor
    errors: list[str | None]
    heading: str


@dataclass
class Predictor:
    backbone: Backbone
    head: Head
    targets: Targets
    prepared: bool
    """Whether it was trained on a user's own tensors, whose preprocessing it does not know."""
    compute: Compute

    def __post_init__(self) -> None:
        for module in (self.backbone, self.head):
            module.eval().requires_grad_(False).to(self.compute.device)

    @classmethod
    def load(
        cls, folder: Path, record: dict[str, Any], device: str, precision: str, module: nn.Module | None
    ) -> "Predictor":
        compute = Compute.choose(device, precision)
        state = libraries.read_weights(folder / store.WEIGHTS)
        backbone = loading.rebuild(record["backbone"], state, module)
        return cls(backbone, Head.from_state(state), as_targets(record["targets"]), record["prepared"], compute)

    def parts(self, contents: Contents) -> Iterator[Part]:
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
        examples, batch_size = contents.examples, self.backbone.batch_size(self.compute)
        length = max(batch_size, ROWS_PER_PART // batch_size * batch_size if contents.is_light(size) else 0)
        spans = [range(start, min(start + length, len(examples))) for start in range(0, len(examples), length)]
        for span, loaded in zip(spans, contents.ahead(lambda span: contents.try_load(span, size), spans), strict=True):
            errors = [str(each) if isinstance(each, UnreadableError) else None for each in loaded]
            readable = [position for position, error in enumerate(errors) if error is None]
            features = torch.full((len(span), self.backbone.width), torch.nan, device=self.compute.device)
            for start in range(0, len(readable), batch_size):
                positions = readable[start : start + batch_size]
                batch = contents.stack([loaded[position] for position in positions])
                batch = torch.from_numpy(batch).to(self.compute.device) if isinstance(batch, np.ndarray) else batch
                with self.compute.frozen():
                    features[positions] = self.backbone(batch)
            yield Part(examples[span.start : span.stop], features, errors, contents.heading)

    def scores(self, part: Part, allowed: np.ndarray | None = None) -> dict[str, np.ndarray]:
        with torch.no_grad():
            outputs = self.head(part.features).cpu().numpy()
        return scores_of(self.targets, outputs if allowed is None else np.where(allowed, outputs, -np.inf))

    def predictions(
        self, part: Part, decisions: Mapping[str, Decision], top_k: int, columns: list[str], allowed: np.ndarray | None
    ) -> Any:
        ids, metadata = [str(example.id) for example in part.examples], columns_of(part.examples, columns)
        rows: dict[str, Any] = {"errors": part.errors, "metadata": metadata, "heading": part.heading}
        return together(
            {
                name: Predictions(ids, self.targets[name].names, scores, top_k, decisions[name], **rows)
                for name, scores in self.scores(part, allowed).items()
            }
        )
