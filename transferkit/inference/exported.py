"""An export's graphs under ONNX Runtime. Nothing here needs torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.data.contents import THREADS, Contents
from transferkit.errors import TransferkitError, first_line, needing
from transferkit.inference.engine import Engine
from transferkit.inputs import text, windows
from transferkit.inputs.kinds import IMAGE, TEXT
from transferkit.targets import as_targets

BACKBONE, INT8, SPECTRUM, HEAD, TOKENIZER = (
    "backbone.onnx",
    "backbone.int8.onnx",
    "spectrum.onnx",
    "head.onnx",
    "tokenizer.json",
)
PIXELS_AT_ONCE, FRAMES_AT_ONCE = 2**17, 2_048


def session(file: Path) -> Any:
    with needing("all", "An export"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    # Spinning between steps would take the cores from the decoding of the next inputs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its own types share no base.
        raise TransferkitError(f"{file} cannot be loaded: {first_line(error)}. Copy the whole export again.") from None


class Exported(Engine):
    def __init__(self, folder: Path, record: Mapping[str, Any], int8: bool) -> None:
        self.targets, self.kind, plan = as_targets(record["targets"]), record["input"], record["preprocessing"]
        self.size, self.width, self.plan, self.int8 = plan["size"], plan["width"], plan, int8
        self.batch_size = max(PIXELS_AT_ONCE // self.size**2, 1) if self.kind == IMAGE else 64
        self.backbone, self.head = session(folder / (INT8 if int8 else BACKBONE)), session(folder / HEAD)
        self.spectrum = session(folder / SPECTRUM) if "spectrum" in plan else None
        self.windows: Any = None
        if self.kind == TEXT:
            self.windows = windows.OfText((folder / TOKENIZER).read_text(encoding="utf-8"), **plan["windows"])
        elif self.kind != IMAGE:
            self.windows = windows.OfSound(**plan["windows"])

    def check(self, contents: Contents) -> None:
        if contents.prepared:
            raise TransferkitError("An export prepares its own inputs. Give files or 8-bit pictures, not tensors.")

    def features(self, batch: Any) -> np.ndarray:
        if self.kind == IMAGE:
            return np.asarray(self.backbone.run(None, {"pixels": np.ascontiguousarray(batch.transpose(0, 2, 3, 1))})[0])
        # int8 takes its scale from all that runs together, which would let one example change another's answer.
        parts = [
            _pooled(self.backbone, self.windows, batch, 1 if self.int8 else FRAMES_AT_ONCE)[:, : self.plan["pooled"]]
        ]
        if self.spectrum:
            pooled = _pooled(self.spectrum, windows.OfSound(**self.plan["spectrum"]), batch, FRAMES_AT_ONCE)
            parts.append(windows.spectrum_summary(pooled, np))
        elif self.plan["pooled"] < self.width:
            parts.append(np.stack([*map(text.ngrams, batch)]))
        return np.hstack(parts)

    def finish(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs, standardized = self.head.run(None, {"features": np.nan_to_num(features)})
        unread = np.isnan(features[:, :1])
        return np.where(unread, np.nan, outputs), np.where(unread, np.nan, standardized)


def _pooled(
    graph: Any, plan: windows.OfSound | windows.OfText, examples: Sequence[Any], most_frames: int
) -> np.ndarray:
    """Each example's mean over all its real frames, beside their maximum."""
    sums, peaks = [0.0] * len(examples), [-np.inf] * len(examples)
    for owners, own in windows.alike(plan.divide(examples), most_frames):
        shares = np.array([window.share for window in own], np.float32)
        for owner, total, peak in zip(
            owners, *graph.run(None, {"windows": plan.stack(own), "shares": shares}), strict=True
        ):
            sums[owner], peaks[owner] = sums[owner] + total, np.maximum(peaks[owner], peak)
    totals = np.array(sums)
    return np.hstack([totals[:, :-1] / totals[:, -1:], np.array(peaks)])
