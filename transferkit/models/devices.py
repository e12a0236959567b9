"""Where to compute, and in which arithmetic."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from transferkit.errors import TransferkitError
from transferkit.models.arithmetic import HAS_ONEDNN, FastLinear, Prepared, fusing

ROOM_IN_MEMORY = 500_000_000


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
    def frozen(self, prepared: Prepared) -> Iterator[None]:
        """The fastest way through a network that needs no gradients."""
        is_fast = HAS_ONEDNN and self.device.type == "cpu" and (not self.mixed or _has_fast_bfloat16(self.device))
        with (
            torch.no_grad(),
            self.autocast(),
            self.tensor_cores(self.mixed),
            fusing(self.dtype, prepared) if is_fast else nullcontext(),
            FastLinear() if is_fast and not self.mixed else nullcontext(),
        ):
            yield

    @contextmanager
    def tensor_cores(self, allowed: bool) -> Iterator[None]:
        """TF32 for what runs in float32 on CUDA. It suits gradient steps, and not a solver or exact predictions."""
        if self.device.type != "cuda":
            yield
            return
        before = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        torch.backends.cudnn.allow_tf32 = allowed
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(before[0])
            torch.backends.cudnn.allow_tf32 = before[1]

    def room(self) -> int:
        """Bytes that data may take up on the device, beside the work."""
        if self.device.type == "cuda":
            return int(torch.cuda.mem_get_info(self.device)[0] * 0.4)
        return ROOM_IN_MEMORY

    def free_memory(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()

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


@dataclass
class Batching:
    """For passes with no gradients: a length that is halved, for good, whenever a batch does not fit in memory."""

    length: int

    def over(self, count: int, work: Callable[[slice], Any]) -> Iterator[Any]:
        done = 0
        while done < count:
            try:
                result = work(slice(done, done + self.length))
            except torch.OutOfMemoryError:
                if (shorter := min(self.length, count - done) // 2) == 0:
                    raise TransferkitError("One example does not fit in the device's memory. Lower size.") from None
                self.length = shorter
                continue
            done += self.length
            yield result


def moved(values: Any, device: torch.device) -> torch.Tensor:
    """From an array or a tensor. A copy to CUDA makes the host wait for the GPU, unless it is from pinned memory."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kinds = [kind for kind in present if present[kind]]
    if name == "auto":
        return torch.device(kinds[0])
    kind, _, index = name.partition(":")
    if kind == "cuda" and kind not in kinds:
        cause = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        raise TransferkitError(
            f'device={name!r} is not on this machine: {cause}. Use "auto" or "cpu"; in a Slurm job, ask for gpus.'
        )
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if kind not in kinds or index not in ("", *map(str, range(count))):
        raise TransferkitError(f'device={name!r} is not on this machine. Use "auto" or one of: {", ".join(kinds)}.')
    return torch.device(name)


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
