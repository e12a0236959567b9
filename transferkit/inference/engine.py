"""A model applied to a stream of inputs, whatever does its arithmetic."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from transferkit.analysis.neighbours import shortened
from transferkit.data.contents import Contents
from transferkit.data.examples import Example, columns_of
from transferkit.decision import Decision
from transferkit.errors import UnreadableError
from transferkit.predictions import Predictions, together
from transferkit.targets import Targets, scores_of

ROWS_PER_PART = 256


@dataclass
class Part:
    """What a model made of some consecutive examples. One that cannot be read has NaN throughout, and an error."""

    examples: Sequence[Example]
    features: np.ndarray
    outputs: np.ndarray
    standardized: np.ndarray
    """The features as the head scales them."""
    errors: list[str | None]
    heading: str
    inverted: np.ndarray

    @cached_property
    def embeddings(self) -> np.ndarray:
        return shortened(self.standardized)


class Engine:
    targets: Targets
    size: int
    """Of pictures."""
    width: int
    batch_size: int

    def features(self, batch: Any) -> np.ndarray:
        """From what `Contents.stack` gives."""
        raise NotImplementedError

    def finish(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The head's outputs, and the features as it scales them."""
        raise NotImplementedError

    def check(self, contents: Contents) -> None:
        """Refuse inputs that it cannot take."""

    def parts(self, contents: Contents) -> Iterator[Part]:
        self.check(contents)
        examples, size, batch_size = contents.examples, self.size, self.batch_size
        length = max(batch_size, ROWS_PER_PART // batch_size * batch_size if contents.is_light(size) else 0)
        spans = [range(start, min(start + length, len(examples))) for start in range(0, len(examples), length)]
        for span, loaded in zip(spans, contents.ahead(lambda span: contents.try_load(span, size), spans), strict=True):
            errors = [str(each) if isinstance(each, UnreadableError) else None for each in loaded]
            readable = [position for position, error in enumerate(errors) if error is None]
            features = np.full((len(span), self.width), np.nan, np.float32)
            for start in range(0, len(readable), batch_size):
                positions = readable[start : start + batch_size]
                features[positions] = self.features(contents.stack([loaded[position] for position in positions]))
            inverted = np.array([row in contents.reversed for row in span])
            yield Part(
                examples[span.start : span.stop], features, *self.finish(features), errors, contents.heading, inverted
            )

    def scores(self, part: Part, allowed: np.ndarray | None = None) -> dict[str, np.ndarray]:
        return scores_of(self.targets, part.outputs if allowed is None else np.where(allowed, part.outputs, -np.inf))

    def predictions(
        self,
        part: Part,
        decisions: Mapping[str, Decision],
        top_k: int,
        columns: list[str],
        allowed: np.ndarray | None,
        **novelty: Any,
    ) -> Any:
        ids, metadata = [str(example.id) for example in part.examples], columns_of(part.examples, columns)
        rows: dict[str, Any] = {"errors": part.errors, "metadata": metadata, "heading": part.heading, **novelty}
        return together(
            {
                name: Predictions(ids, self.targets[name].names, scores, top_k, decisions[name], **rows)
                for name, scores in self.scores(part, allowed).items()
            }
        )
