"""Where to compute, and in which arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from transferkit.errors import TransferkitError
from transferkit.models.arithmetic import FastLinear


@dataclass(frozen=True)
class Compute:
    device: torch.device
    mixed: bool
    """Whether the backbone runs in bfloat16. Heads and solvers always use float32."""

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Compute":
        if precision not in ("auto", "float32", "bfloat16"):
            raise TransferkitError(f'precision={precision!r} is not allowed. Use "auto", "float32" or "bfloat16".')
        chosen = _device(str(device))
        return cls(chosen, _has_fast_bfloat16(chosen) if precision == "auto" else precision == "bfloat16")

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.mixed else torch.float32

    @property
    def precision(self) -> str:
        return "bfloat16" if self.mixed else "float32"

    @property
    def solver_device(self) -> torch.device:
        """Apple's GPU lacks some of the linear algebra."""
        return torch.device("cpu") if self.device.type == "mps" else self.device

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The fastest way through a network that needs no gradients."""
        in_float32 = self.device.type == "cpu" and not self.mixed
        with torch.no_grad(), self.autocast(), FastLinear() if in_float32 else nullcontext():
            yield

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Random numbers from `seed`, and afterwards the caller's own again."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def batch_size(self, size: int) -> int:
        """For passes with no gradients. A CPU is fastest while a batch's activations stay in its caches."""
        pixels = 2**18 if self.device.type == "cpu" else 2**22
        return max(8, min(pixels // size**2, 1024))


def _device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kinds = [kind for kind in present if present[kind]]
    if name == "auto":
        return torch.device(kinds[0])
    kind, _, index = name.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if kind not in kinds or index not in ("", *map(str, range(count))):
        raise TransferkitError(f'device={name!r} is not on this machine. Use "auto" or one of: {", ".join(kinds)}.')
    return torch.device(name)


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
