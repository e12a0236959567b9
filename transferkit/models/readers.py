"""Networks that were trained on text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tokenizers
import torch
from torch import nn

from transferkit.errors import TransferkitError
from transferkit.inputs import text
from transferkit.models.architecture import Architecture
from transferkit.models.stacked import Call, StackedBackbone
from transferkit.models.windowed import Group, Window, padded, real_frames

# Sentence encoders were trained on no more, and attention's cost grows with the square of it.
MOST_TOKENS = 256
CHARACTERS_PER_TOKEN = 4
TEXTS_AT_ONCE = 64


class Tokens(list[int]):
    """Stands in for a text, in checks that must not need the tokenizer."""


class Reader(StackedBackbone):
    poolings = ("mean", "mean+ngrams")
    beside_name, beside_width = "ngrams", text.NGRAM_WIDTH
    frames_per_example = 64.0

    def __init__(self, network: nn.Module, architecture: Architecture, vocabulary: torch.Tensor) -> None:
        super().__init__(network, architecture, architecture.size)
        # Among the weights, the tokenizer goes wherever they go: into runs and checkpoints.
        self.body.register_buffer("tokenizer", vocabulary)
        self._parsed: tuple[Any, list[int], list[int]] | None = None

    def examples(self, batch: Any) -> Sequence[Any]:
        if not isinstance(batch, list | tuple) or not all(isinstance(each, str | Tokens) for each in batch):
            raise TransferkitError(f"{self.name} takes a list of texts as its batch.")
        return batch

    def windows(self, examples: Sequence[Any]) -> Iterator[Iterable[Window]]:
        for start in range(0, len(examples), TEXTS_AT_ONCE):
            part = list(examples[start : start + TEXTS_AT_ONCE])
            if isinstance(part[0], Tokens):
                yield from ([_window(tokens, MOST_TOKENS)] for tokens in part)
            else:
                encodings = self._tokenizer()[0].encode_batch_fast(part, add_special_tokens=False)
                yield from (self._divided(encoding.ids) for encoding in encodings)

    def beside(self, examples: Sequence[Any]) -> torch.Tensor:
        return torch.from_numpy(np.stack([text.ngrams(str(each)) for each in examples])).to(self.device)

    def inputs(self, group: Group) -> torch.Tensor:
        padding = self.architecture.config.get("pad_token_id") or 0
        tokens = np.full((len(group.windows), group.windows[0].frames), padding)
        for row, window in zip(tokens, group.windows, strict=True):
            row[: len(window.values)] = window.values
        return torch.from_numpy(tokens).to(group.shares.device)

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

    def _divided(self, tokens: list[int]) -> Iterator[Window]:
        """Of equal length, each between the marks that the network was trained with."""
        _, opening, closing = self._tokenizer()
        # Some families number positions from 2.
        most = min(MOST_TOKENS, (self.architecture.config.get("max_position_embeddings", 512) - 2) // 8 * 8)
        count = max(math.ceil(len(tokens) / (most - len(opening) - len(closing))), 1)
        for number in range(count):
            own = tokens[len(tokens) * number // count : len(tokens) * (number + 1) // count]
            yield _window(opening + own + closing or [0], most)

    def _tokenizer(self) -> tuple[Any, list[int], list[int]]:
        if self._parsed is None:
            tokenizer = tokenizers.Tokenizer.from_buffer(self.body.get_buffer("tokenizer").cpu().numpy().tobytes())
            tokenizer.no_truncation()
            tokenizer.no_padding()
            marked = tokenizer.encode("a")
            own = [at for at, special in enumerate(marked.special_tokens_mask) if not special] or [len(marked.ids) // 2]
            self._parsed = tokenizer, marked.ids[: own[0]], marked.ids[own[-1] + 1 :]
        return self._parsed


def _window(tokens: list[int], most: int) -> Window:
    frames = min(padded(len(tokens), 8), most)
    return Window(tokens, len(tokens) / frames, frames, frames)
