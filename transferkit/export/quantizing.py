"""An int8 variant of a backbone's graph."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.export.graphs import quietly
from transferkit.inference.exported import BACKBONE, INT8


def quantize(folder: Path, pictures: Iterable[np.ndarray] | None) -> None:
    """With batches of `pictures`, the scale of each activation is fixed from them; without, it is found as it runs."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization import QuantType

    class Calibration(quantization.CalibrationDataReader):
        batches = ({"pixels": np.ascontiguousarray(each.transpose(0, 2, 3, 1))} for each in pictures or ())

        def get_next(self) -> Any:
            return next(self.batches, None)

    model = onnx.load(folder / BACKBONE)
    weights = {each.name: each for each in model.graph.initializer}
    producers = {name: node for node in model.graph.node for name in node.output}
    heavy = [
        node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in weights
    ]
    del model.graph.value_info[:]
    # Seven bits for weights, since x86 processors without VNNI overflow on eight.
    options: dict[str, Any] = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
    with quietly():
        if pictures is None:
            # The filters of a spectrogram span too many powers of ten, and come before any norm.
            norms = [at for at, node in enumerate(model.graph.node) if node.op_type == "LayerNormalization"]
            late = [node.name for node in model.graph.node[min(norms, default=0) :] if node in heavy]
            quantization.quantize_dynamic(model, folder / INT8, ["MatMul"], nodes_to_quantize=late, **options)
            return
        # Around a norm, only the products of matrices bear it. Plain convolutions stay in int8 throughout.
        has_norms = any(node.op_type == "LayerNormalization" for node in producers.values())
        options |= {"op_types_to_quantize": ["MatMul"] if has_norms else ["Conv", "Add", "Relu", "MaxPool", "Gemm"]}
        options |= {"nodes_to_quantize": [node.name for node in heavy] if has_norms else None}
        options |= {"extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]}}
        quantization.quantize_static(model, folder / INT8, Calibration(), activation_type=QuantType.QUInt8, **options)
