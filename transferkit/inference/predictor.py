"""A backbone and its head, applied to a stream of inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from transferkit import store
from transferkit.data.examples import Example, columns_of, metadata_names
from transferkit.data.pictures import Pictures, stack
from transferkit.decision import Decision
from transferkit.errors import TransferkitError, note
from transferkit.inputs.image import UnreadableError
from transferkit.models import libraries, loading
from transferkit.models.backbone import Backbone
from transferkit.models.devices import Compute
from transferkit.models.head import Head
from transferkit.predictions import Predictions
from transferkit.progress import track
from transferkit.targets import as_targets, only

ROWS_PER_PART = 256


@dataclass
class Part:
    """The features of some consecutive examples. One that cannot be read has NaN features and an error."""

    examples: Sequence[Example]
    features: torch.Tensor
    errors: list[str | None]


@dataclass
class Predictor:
    backbone: Backbone
    head: Head
    classes: tuple[str, ...]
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
        classes = only(as_targets(record["targets"])).names
        return cls(backbone, Head.from_state(state), classes, record["prepared"], compute)

    def parts(self, examples: Sequence[Example], pictures: Pictures | None = None) -> Iterator[Part]:
        pictures = pictures or Pictures(examples)
        if self.prepared and not pictures.prepared:
            raise TransferkitError(
                "This run was trained on tensors that your own code prepared, so it cannot prepare pictures the same "
                "way. Give it a Dataset or DataLoader that does, or train on files or 8-bit pictures."
            )
        size = self.backbone.size
        if pictures.prepared and not self.prepared:
            note(
                f"Tensors are used as they come, and this run expects them at {size} x {size} pixels with mean "
                f"{self.backbone.architecture.mean} and deviation {self.backbone.architecture.std} taken out. "
                "Give files or 8-bit pictures to have that done."
            )
        batch_size = self.compute.batch_size(size)
        length = max(batch_size, ROWS_PER_PART // batch_size * batch_size if size <= 256 else 0)
        spans = [range(start, min(start + length, len(examples))) for start in range(0, len(examples), length)]
        with track("Predicting", len(examples)) as advance:
            for span, loaded in zip(
                spans, pictures.ahead(lambda span: pictures.try_load(span, size), spans), strict=True
            ):
                errors = [str(each) if isinstance(each, UnreadableError) else None for each in loaded]
                readable = [position for position, error in enumerate(errors) if error is None]
                features = torch.full((len(span), self.backbone.width), torch.nan, device=self.compute.device)
                for start in range(0, len(readable), batch_size):
                    positions = readable[start : start + batch_size]
                    images = torch.from_numpy(stack([loaded[position] for position in positions]))
                    with self.compute.frozen():
                        features[positions] = self.backbone(images.to(self.compute.device))
                    advance(len(positions))
                advance(len(span) - len(readable))
                yield Part(examples[span.start : span.stop], features, errors)

    def predict(
        self, examples: list[Example], decision: Decision, top_k: int = 1, pictures: Pictures | None = None
    ) -> Iterator[Predictions]:
        names = metadata_names(examples)
        for part in self.parts(examples, pictures):
            with torch.no_grad():
                scores = self.head(part.features).softmax(1).cpu().numpy()
            ids = [example.id for example in part.examples]
            yield Predictions(ids, self.classes, scores, part.errors, columns_of(part.examples, names), top_k, decision)
