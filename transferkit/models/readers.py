"""Networks that were trained on text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from transferkit.errors import TransferkitError
from transferkit.inputs import text
from transferkit.inputs.windows import OfText, Tokens
from transferkit.models.architecture import Architecture
from transferkit.models.stacked import Call, StackedBackbone
from transferkit.models.windowed import Group, real_frames

# Sentence encoders were trained on no more, and attention's cost grows with the square of it.
MOST_TOKENS = 256
CHARACTERS_PER_TOKEN = 4


class Reader(StackedBackbone):
    poolings = ("mean", "mean+ngrams")
    beside_name, beside_width = "ngrams", text.NGRAM_WIDTH
    frames_per_example = 64.0
    _division: OfText | None = None

    def __init__(self, network: nn.Module, architecture: Architecture, vocabulary: torch.Tensor) -> None:
        super().__init__(network, architecture, architecture.size)
        # Among the weights, the tokenizer goes wherever they go: into runs and checkpoints.
        self.body.register_buffer("tokenizer", vocabulary)
        self._division = None

    def examples(self, batch: Any) -> Sequence[Any]:
        if not isinstance(batch, list | tuple) or not all(isinstance(each, str | Tokens) for each in batch):
            raise TransferkitError(f"{self.name} takes a list of texts as its batch.")
        return batch

    @property
    def division(self) -> OfText:
        # The tokenizer is among the weights, which may come later.
        if self._division is None or not self._division.tokenizer:
            config = self.architecture.config
            # Some families number positions from 2.
            most = min(MOST_TOKENS, (config.get("max_position_embeddings", 512) - 2) // 8 * 8)
            vocabulary = getattr(self.body, "tokenizer", torch.empty(0)).cpu().numpy().tobytes().decode()
            self._division = OfText(vocabulary, most, config.get("pad_token_id") or 0)
        return self._division

    def beside(self, examples: Sequence[Any]) -> torch.Tensor:
        return torch.from_numpy(np.stack([text.ngrams(str(each)) for each in examples])).to(self.device)

    def inputs(self, group: Group) -> torch.Tensor:
        return group.values(self.division)

    def run(self, network: Any, inputs: torch.Tensor, shares: torch.Tensor) -> Any:
        return network(input_ids=inputs, attention_mask=real_frames(shares, inputs.shape[1]).long())

    def calls(self, hidden: torch.Tensor, shares: torch.Tensor) -> list[Call]:
        """Masks and positions take another form in every family, and depend on no token."""
        tokens = torch.full(hidden.shape[:2], 3, device=hidden.device)
        return self.record(tokens, shares, len(self.blocks))[1]

    def expect(self, extents: np.ndarray) -> None:
        self.frames_per_example = float(extents.mean()) / CHARACTERS_PER_TOKEN + 6

    def probe(self, count: int) -> list[Tokens]:
        return [Tokens(5 + (at * at + row) % 19 for at in range(7 - row % 3)) for row in range(count)]
