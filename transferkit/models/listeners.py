"""Networks that were trained on sound: Whisper, wav2vec2 and its relatives, and AST."""

import functools
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torchaudio import transforms
from torchaudio.compliance import kaldi

from transferkit.models.hearing import Hearing
from transferkit.models.stacked import Call, StackedBackbone
from transferkit.models.windowed import Group, real_frames

STAND_INS = 32


class Whisper(Hearing, StackedBackbone):
    """It was trained on exactly 30 seconds, and hears words worse without the silence that fills them.

    Silent frames differ only in their position, so a few stand in for all, each drawing as much attention as the
    frames that it replaces. That tells words apart as the full pass does, at the cost of the clip's own length.
    """

    trailing_frames = 15

    @property
    def limits(self) -> tuple[float, float]:
        return self.size, 30

    def inputs(self, group: Group) -> torch.Tensor:
        samples = group.values(self.division)
        with torch.autocast(samples.device.type, enabled=False):
            power = _whisper_mel(self.architecture.config.get("num_mel_bins", 80), samples.device)(samples)
        level = power[..., :-1].clamp(min=1e-10).log10()
        return (torch.maximum(level, level.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def stem(self, group: Group) -> torch.Tensor:
        network: Any = self.body.network
        mel = self.inputs(group).to(network.conv1.weight.dtype)
        hidden = functional.gelu(network.conv2(functional.gelu(network.conv1(mel)))).transpose(1, 2)
        table, length = network.embed_positions.weight, hidden.shape[1]
        edges = _stand_in_edges(length, self._positions, hidden.device)
        # The very last frames see the convolutions' own padding.
        silence = hidden[:, -3:-2] + table[((edges[1:] + edges[:-1]) / 2).long().clamp(max=self._positions - 1)]
        return torch.cat([hidden + table[torch.arange(length, device=hidden.device)], silence], 1)

    def calls(self, hidden: torch.Tensor, shares: torch.Tensor) -> list[Call]:
        count, length, _ = hidden.shape
        edges = _stand_in_edges(length - STAND_INS, self._positions, hidden.device)
        # After 30 seconds of sound, they stand for nothing.
        weights = functional.pad((edges[1:] - edges[:-1]).clamp(min=1e-30).log(), (length - STAND_INS, 0))
        return [((weights.to(hidden.dtype).expand(count, 1, length, length),), {})] * len(self.blocks)

    def in_time(self, hidden: torch.Tensor, native: bool) -> torch.Tensor:
        return hidden[:, :-STAND_INS]

    def expect(self, extents: np.ndarray) -> None:
        super().expect(extents)
        self.frames_per_example += STAND_INS

    def _study(self, group: Group) -> None:
        self.stack, self.final = "network.layers", "network.layer_norm"
        network: Any = self.body.network
        self._positions, self._channels = network.embed_positions.weight.shape


class Wav2Vec2(Hearing, StackedBackbone):
    stem_cost = 55_000_000

    @property
    def limits(self) -> tuple[float, float]:
        return 0, 15

    def inputs(self, group: Group) -> torch.Tensor:
        samples = group.values(self.division)
        if not self.architecture.preprocessing.get("do_normalize"):
            return samples
        real = real_frames(group.shares, samples.shape[1])
        centred = (samples - samples.sum(1, keepdim=True) / real.sum(1, keepdim=True)) * real
        return centred / (centred.square().sum(1, keepdim=True) / real.sum(1, keepdim=True) + 1e-7).sqrt()

    def calls(self, hidden: torch.Tensor, shares: torch.Tensor) -> list[Call]:
        attention: Any = getattr(self.blocks[0], "attention", None)
        if not hasattr(attention, "compute_bias"):
            return [((), {})] * len(self.blocks)
        # WavLM's first block makes a table of relative positions for all of them.
        bias = attention.compute_bias(hidden.shape[1], hidden.shape[1]).expand(len(hidden), -1, -1, -1)
        bias = bias if self.architecture.library == "torchaudio" else bias.flatten(0, 1)
        return [((), {"position_bias": bias})] * len(self.blocks)


class SpectrogramTransformer(Hearing, StackedBackbone):
    """AST. Its table of positions fixes the length of a window."""

    @property
    def limits(self) -> tuple[float, float]:
        seconds = self.architecture.config.get("max_length", 1_024) // 2 / 50
        return seconds, seconds

    def inputs(self, group: Group) -> torch.Tensor:
        config, known = self.architecture.config, self.architecture.preprocessing
        bands, length = config.get("num_mel_bins", 128), config.get("max_length", 1_024)
        rows = []
        with torch.autocast(group.shares.device.type, enabled=False):
            for samples, window in zip(group.values(self.division), group.windows, strict=True):
                real = samples[None, : max(round(window.share * len(samples)), 400)]
                bank = kaldi.fbank(real, sample_frequency=self.rate, window_type="hanning", num_mel_bins=bands)
                rows.append(functional.pad(bank, (0, 0, 0, length - len(bank))))
        return (torch.stack(rows) - known.get("mean", -4.2677393)) / (2 * known.get("std", 4.5689974))

    def calls(self, hidden: torch.Tensor, shares: torch.Tensor) -> list[Call]:
        return [((), {})] * len(self.blocks)

    def in_time(self, hidden: torch.Tensor, native: bool) -> torch.Tensor:
        """Two class tokens come first, and then the patches, band by band."""
        if native:
            return hidden[:, :2].mean(1, keepdim=True)
        config = self.architecture.config
        bands = (config.get("num_mel_bins", 128) - config.get("patch_size", 16)) // config.get("frequency_stride", 10)
        return hidden[:, 2:].unflatten(1, (bands + 1, -1)).mean(1)

    def expect(self, extents: np.ndarray) -> None:
        super().expect(extents)
        self.frames_per_example *= 2.4  # Patches for each frame of the others.


def _stand_in_edges(length: int, end: int, device: torch.device) -> torch.Tensor:
    """Where the frames that each replaces begin and end, closest together near the clip."""
    own, steps = torch.full((), length, dtype=torch.float32, device=device), torch.arange(STAND_INS + 1, device=device)
    return 20 * ((end - own + 20) / 20) ** (steps / STAND_INS) - 20 + own


@functools.cache
def _whisper_mel(bands: int, device: torch.device) -> transforms.MelSpectrogram:
    with torch.inference_mode(False):
        made = transforms.MelSpectrogram(16_000, 400, hop_length=160, n_mels=bands, norm="slaney", mel_scale="slaney")
        return made.to(device)
