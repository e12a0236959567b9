"""Matrix products in float32 through oneDNN.

On x86, torch sends them to MKL, which reaches under half of oneDNN's speed on AMD's processors.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.nn import functional

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
# Below this many multiply-adds, oneDNN's set-up costs more than it saves.
_FEWEST_OPERATIONS = 2**22

Prepared = dict[Any, Any]
"""Weights as oneDNN takes them. It may be kept from batch to batch for as long as nothing trains."""
FUSING: ContextVar[tuple[torch.dtype, Prepared] | None] = ContextVar("fusing", default=None)


def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`input @ weight.T + bias`, under the argument names of torch's own function."""
    if (
        HAS_ONEDNN
        and input.is_cpu
        and not torch.compiler.is_exporting()
        and input.dtype == weight.dtype == torch.float32
        and input.ndim >= weight.ndim == 2
        and input.numel() * len(weight) >= _FEWEST_OPERATIONS
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    ):
        return torch.ops.mkldnn._linear_pointwise(input, weight.contiguous(), bias, "none", [], "")
    return functional.linear(input, weight, bias)


@contextmanager
def fusing(dtype: torch.dtype, prepared: Prepared) -> Iterator[None]:
    """Within this context, the blocks of `fused.py` take their short way."""
    token = FUSING.set((dtype, prepared))
    try:
        yield
    finally:
        FUSING.reset(token)


class FastLinear(torch.overrides.TorchFunctionMode):
    """Within this context, every linear layer of any network uses `linear`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear if function is functional.linear else function)(*args, **(kwargs or {}))
