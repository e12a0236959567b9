"""The frozen pass beside this machine's arithmetic limit, and beside ONNX Runtime with int8."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from harness import header, row

import transferkit as tk
from transferkit.api.allocation import keep_freed_memory
from transferkit.export import graphs
from transferkit.export.quantizing import quantize
from transferkit.inference import exported
from transferkit.models.arithmetic import Prepared, linear
from transferkit.models.devices import Compute
from transferkit.models.head import Head

TRUNKS = (("convnext_tiny.fb_in22k", 64, 9), ("convnext_tiny.fb_in22k", 128, "all"), ("resnet18.a1_in1k", 224, "all"))
SIDE = 2_048


def seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=12))


def limit(compute: Compute) -> float:
    """Multiply-adds a second in the product of two large matrices."""
    matrix = torch.randn(SIDE, SIDE, dtype=compute.dtype)
    return SIDE**3 / seconds(lambda: linear(matrix, matrix))


def under_torch(backbone: tk.Backbone, pixels: np.ndarray, compute: Compute) -> float:
    prepared = Prepared()

    def work() -> None:
        with compute.frozen(prepared):
            backbone(torch.from_numpy(pixels))

    return seconds(work) / len(pixels)


def in_int8(backbone: tk.Backbone, pixels: np.ndarray) -> tuple[float, float]:
    """The seconds for one picture, and for the set-up."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        graphs.write(Path(folder), backbone, Head.untrained(backbone.width, 2))
        quantize(Path(folder), [pixels])
        session, set_up = exported.session(Path(folder, exported.INT8)), time.perf_counter() - started
    inputs = {"pixels": np.ascontiguousarray(pixels.transpose(0, 2, 3, 1))}
    return seconds(lambda: session.run(None, inputs)) / len(pixels), set_up


keep_freed_memory()
torch.set_grad_enabled(False)
computes = [Compute.choose("cpu", precision) for precision in ("float32", "bfloat16")]
limits = [*map(limit, computes)]
print(f"Limits: {limits[0] / 1e9:.0f} billion multiply-adds a second in float32, {limits[1] / 1e9:.0f} in bfloat16.")
header("Trunk", "float32", "Of its limit", "bfloat16", "Of its limit", "int8", "Its set-up", "Pictures that repay it")
for name, size, depth in TRUNKS:
    backbone = tk.backbone(name, size=size, depth=depth)
    pixels = np.random.default_rng(0).integers(256, size=(computes[0].batch_size(size), 3, size, size), dtype=np.uint8)
    times, (fast, set_up) = [under_torch(backbone, pixels, each) for each in computes], in_int8(backbone, pixels)
    pairs = (
        (f"{own * 1e3:.1f} ms", f"{backbone.cost() / own / most:.0%}") for own, most in zip(times, limits, strict=True)
    )
    repaid = (f"{set_up / (own - fast):,.0f}" if fast < own else "none" for own in times)
    cells = (cell for pair in pairs for cell in pair)
    row(f"{name}, {size} px, depth {depth}", *cells, f"{fast * 1e3:.1f} ms", f"{set_up:.0f} s", "; ".join(repaid))
