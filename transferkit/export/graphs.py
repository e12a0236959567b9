"""Tracing a backbone and its head into ONNX files."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from transferkit.errors import TransferkitError, first_line, needing
from transferkit.inference.exported import BACKBONE, HEAD, SPECTRUM, TOKENIZER
from transferkit.inputs.windows import OfText, Window
from transferkit.models.architecture import AST
from transferkit.models.backbone import Backbone
from transferkit.models.head import Head
from transferkit.models.hearing import Hearing
from transferkit.models.image import ImageBackbone
from transferkit.models.windowed import Group, WindowedBackbone, reduced

OPSET = 18


class _Graph(nn.Module):
    def __init__(self, owner: nn.Module, work: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.work = owner, work

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.work(*inputs)


def write(folder: Path, backbone: Backbone, head: Head) -> dict[str, Any]:
    """Return what a runtime must know of how inputs are prepared."""
    if backbone.architecture.family == AST:
        raise TransferkitError("AST's filter bank cannot be exported. Serve the run itself, or use another backbone.")
    plan: dict[str, Any] = {"size": backbone.size, "width": backbone.width}
    if isinstance(backbone, ImageBackbone):
        pixels = torch.zeros(2, backbone.size, backbone.size, 3, dtype=torch.uint8)
        graph = _Graph(backbone, lambda each: backbone(backbone.normalize(each.permute(0, 3, 1, 2))))
        _trace(folder / BACKBONE, graph, {"pixels": pixels}, ["features"])
    else:
        assert isinstance(backbone, WindowedBackbone)
        plan |= _windowed(folder, backbone)
    graph = _Graph(head, lambda features: (head(features), head.standardized(features)))
    _trace(folder / HEAD, graph, {"features": torch.zeros(2, backbone.width)}, ["outputs", "standardized"])
    return plan


def _windowed(folder: Path, backbone: WindowedBackbone) -> dict[str, Any]:
    """Each graph takes windows of one length, and gives the sum of each one's real frames, and their maximum."""

    def trace(name: str, division: Any, frames: Callable[[Group], torch.Tensor]) -> dict[str, Any]:
        window: Window = next(iter(next(iter(division.divide(backbone.probe(1))))))
        values = torch.from_numpy(division.stack([window] * 3))
        inputs = {"windows": values, "shares": torch.tensor([window.share, 1, 0.5])}
        graph = _Graph(backbone, lambda values, shares: tuple(reduced(frames(Group([], [], shares, values)), shares)))
        is_fixed = not isinstance(division, OfText) and division.shortest == division.longest
        _trace(folder / name, graph, inputs, ["sums", "peaks"], () if is_fixed else ("windows",))
        return asdict(division)

    tap = backbone.depth, backbone.pooling == "native"
    plan: dict[str, Any] = {"pooled": backbone.blocks_at(backbone.place)[0]} | {
        "windows": trace(BACKBONE, backbone.division, lambda group: backbone.frames_at(group, [tap])[0])
    }
    if isinstance(backbone.division, OfText):
        (folder / TOKENIZER).write_text(plan["windows"].pop("tokenizer"), encoding="utf-8")
    elif isinstance(backbone, Hearing) and backbone.beside_name in backbone.pooling:
        plan["spectrum"] = trace(SPECTRUM, backbone.spectrum_division, backbone.levels)
    return plan


def _trace(
    file: Path, graph: _Graph, inputs: Mapping[str, torch.Tensor], outputs: list[str], any_length: Sequence[str] = ()
) -> None:
    with needing("all", "Exporting"):
        import onnxscript  # noqa: F401

    free = torch.export.Dim.DYNAMIC
    shapes = tuple({0: free} | ({1: free} if name in any_length else {}) for name in inputs)
    try:
        with quietly(), torch.no_grad():
            graph.eval()(*inputs.values())  # Tables that are made once are then made of real numbers.
            program = torch.export.export(graph, tuple(inputs.values()), dynamic_shapes=(shapes,), strict=False)
            torch.onnx.export(
                program,
                f=file,
                input_names=list(inputs),
                output_names=outputs,
                opset_version=OPSET,
                external_data=False,
                verbose=False,
            )
    except OSError:
        raise
    except Exception as error:  # Tracing runs the network's own code on stand-ins, which can fail in any way.
        raise TransferkitError(
            f"This network cannot be exported: {first_line(error)}. Serve the run itself."
        ) from error
    _without_sources(file)


def _without_sources(file: Path) -> None:
    """The exporter writes the Python source and its paths beside every step."""
    import onnx

    model = onnx.load(file)
    for each in (
        model,
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
    ):
        del each.metadata_props[:]
    onnx.save(model, file)


@contextmanager
def quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
