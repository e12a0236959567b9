"""`Run.export`: graphs that are checked on the run's own examples before they are kept."""

import copy
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit import __version__, store
from transferkit.analysis.graded import Graded
from transferkit.api import inspecting
from transferkit.api.model import Export
from transferkit.api.originals import as_contents, originals
from transferkit.data.contents import Contents
from transferkit.errors import TransferkitError
from transferkit.export import graphs
from transferkit.export.quantizing import quantize
from transferkit.files import temporary_name
from transferkit.inference import exported
from transferkit.inference.engine import Engine
from transferkit.inference.exported import Exported
from transferkit.inputs.kinds import IMAGE
from transferkit.progress import say
from transferkit.results import percent
from transferkit.split_names import TRAIN
from transferkit.targets import Classes, Number, spans

if TYPE_CHECKING:
    from transferkit.api.run import Run

FOR_CHECK, FOR_SCALES, FOR_INT8, FEWEST_FOR_INT8 = 48, 64, 1_000, 100
MOST_DIFFERENCE = 0.005
"""Between a score of the export and of the run; for a number, as a share of its spread."""
MOST_LOSS, LEAST_SPEED = 0.003, 1.15
_SETTINGS = {
    *("label_column", "group_column", "weight_column", "sample_rate"),
    *("metric", "class_weights", "positive_class", "audit_by", "max_gap"),
}
"""Those that say how labelled data is read and scored."""
_FILES = {
    store.EXPORT,
    store.REFERENCE,
    exported.BACKBONE,
    exported.INT8,
    exported.SPECTRUM,
    exported.HEAD,
    exported.TOKENIZER,
}


def export(run: "Run", out: str | os.PathLike[str], int8: bool, overwrite: bool, data: Any) -> Export:
    folder, record = Path(out).expanduser(), run.record
    _check_destination(folder, overwrite)
    run.check_current()
    if record.get("preprocess") or record["prepared"]:
        raise TransferkitError("This run's inputs are prepared by your own code, which an export cannot hold.")
    train = _sample([row for row, split in enumerate(run.examples["split"]) if split == TRAIN], FOR_SCALES)
    if not (inputs := originals(run, train, data)):
        raise TransferkitError(
            "An export is checked on the run's examples, which cannot be found. Give them as data (--data)."
        )
    staging = (folder if folder.is_dir() else folder.parent) / temporary_name()
    staging.mkdir(parents=True)
    try:
        say("Tracing the model.")
        backbone, head = copy.deepcopy(run.backbone).cpu(), copy.deepcopy(run.predictor.head).cpu()
        kept = {name: record[name] for name in ("input", "targets", "decision", "ground")}
        kept |= {"name": run.identifier, "backbone": backbone.name, "licence": backbone.architecture.licence}
        kept |= {"version": __version__, "preprocessing": graphs.write(staging, backbone, head)}
        kept |= {"settings": run.recipe.model_dump(include=_SETTINGS, mode="json")}
        engine = Exported(staging, kept, int8=False)
        kept["check"] = _check(run, engine, _for_check(list(inputs.values())))
        kept["int8"] = (
            _try_int8(run, staging, kept, engine, inputs, data)
            if int8
            else {"kept": False, "why": "it was not asked for"}
        )
        if not kept["int8"]["kept"]:
            (staging / exported.INT8).unlink(missing_ok=True)
        if (run.path / store.REFERENCE).is_file():
            shutil.copyfile(run.path / store.REFERENCE, staging / store.REFERENCE)
        store.write_json(staging / store.EXPORT, {"format": store.FORMAT, **kept})
        _move(staging, folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Export(folder)


def _check_destination(folder: Path, overwrite: bool) -> None:
    if store.is_export(folder) and not overwrite:
        raise TransferkitError(f"{folder} holds an export. Choose another folder, or replace it with --overwrite.")
    others = folder.exists() and (folder.is_file() or {path.name for path in folder.glob("[!.]*")})
    if others and not store.is_export(folder) and not (overwrite and others is not True and others <= _FILES):
        raise TransferkitError(f"{folder} is not an export and not empty. Choose another folder.")


def _move(staging: Path, folder: Path) -> None:
    if not folder.is_dir():
        staging.rename(folder)
        return
    # The record goes first and comes last, so that a mixture is never taken for an export.
    for name in (store.EXPORT, *_FILES):
        (folder / name).unlink(missing_ok=True)
    for file in sorted(staging.iterdir(), key=lambda file: file.name == store.EXPORT):
        file.replace(folder / file.name)


def _sample(rows: Sequence[int], most: int) -> list[int]:
    return sorted(np.random.default_rng(0).permutation(rows)[:most].tolist())


def _for_check(inputs: list[Any]) -> list[Any]:
    """Long recordings are checked on as much sound as short ones, not on as many."""
    seconds = np.cumsum([getattr(each, "seconds", 0) for each in inputs[:FOR_CHECK]])
    return inputs[: max(int((seconds <= 5 * FOR_CHECK).sum()), 3)]


def _outputs(engine: Engine, contents: Contents) -> tuple[np.ndarray, float]:
    """With the seconds that they took."""
    started = time.perf_counter()
    return np.concatenate([part.outputs for part in engine.parts(contents)]), time.perf_counter() - started


def _check(run: "Run", engine: Exported, inputs: list[Any]) -> dict[str, Any]:
    """The last example also runs alone, in case the trace has fixed the size of a batch."""
    from transferkit.models.devices import Compute

    exact, difference = replace(run.predictor, compute=Compute(run.predictor.compute.device, mixed=False)), 0.0
    for contents in (as_contents(run, each) for each in (inputs, inputs[-1:])):
        try:
            ours = _outputs(engine, contents)[0]
        except Exception as error:  # ONNX Runtime's types share no base.
            raise TransferkitError(f"The exported network fails, so nothing was written: {str(error)[:200]}") from error
        theirs = _outputs(exact, contents)[0]
        for name, span in spans(run.targets).items():
            target = run.targets[name]
            # The model is sure of what it trained on, where probabilities would hide any difference.
            apart = np.abs(ours[:, span] - theirs[:, span]).max() / (1 if isinstance(target, Number) else 4)
            difference = max(float(np.nan_to_num(apart, nan=np.inf)), difference)
    if difference > MOST_DIFFERENCE:
        raise TransferkitError(
            f"The export's scores could differ from the run's by {difference:.2g}, so nothing was written."
        )
    return {"examples": len(inputs), "largest_difference": difference}


def _try_int8(
    run: "Run", folder: Path, record: dict[str, Any], exact: Exported, training: dict[int, Any], data: Any
) -> dict[str, Any]:
    """What int8 changes in each example's outputs is added to that example's held-out scores."""
    tables = {name: table for name in run.targets if (table := inspecting.unseen(run, name))}
    rows = _sample(sorted({row for table in tables.values() for row in np.asarray(table.rows).tolist()}), FOR_INT8)
    if len(inputs := originals(run, rows, data) if len(rows) >= FEWEST_FOR_INT8 else {}) < FEWEST_FOR_INT8:
        return {
            "kept": False,
            "why": f"it needs {FEWEST_FOR_INT8} held-out examples to be judged, as from a larger dev set",
        }
    say("Trying int8.")
    scales, rows = as_contents(run, list(training.values())), sorted(inputs)
    parts = np.array_split(np.arange(len(training)), -(-len(training) // exact.batch_size))
    quantize(folder, [scales.load(part.tolist(), exact.size) for part in parts] if record["input"] == IMAGE else None)
    contents = as_contents(run, [inputs[row] for row in rows])
    (before, slow), (after, fast) = (_outputs(each, contents) for each in (exact, Exported(folder, record, int8=True)))
    loss = max(
        _loss(run, name, table, rows, (after - before)[:, spans(run.targets)[name]]) for name, table in tables.items()
    )
    why = (
        f"it adds {percent(loss)} to the held-out error"
        if not loss <= MOST_LOSS
        else "it is no faster here"
        if slow < LEAST_SPEED * fast
        else ""
    )
    return {"kept": not why, "why": why, "examples": len(rows), "added_error": loss, "times_as_fast": slow / fast}


def _loss(run: "Run", name: str, table: Graded, rows: list[int], changes: np.ndarray) -> float:
    """The error added, as counted or as the probabilities expect, whichever is more; for a number, as a share."""
    _, positions, places = np.intersect1d(np.asarray(table.rows), rows, return_indices=True)
    if not len(positions):
        return np.inf
    table, target, changes = table.part(positions), run.targets[name], changes[places]
    scores = table.probabilities.astype(float)
    if isinstance(target, Number):
        changed = replace(table, scores=scores + changes * target.spread).decided(table.decision)
        return changed.error().value / max(table.error().value, 1e-30) - 1
    logits = np.log(scores.clip(1e-30)) - (0 if isinstance(target, Classes) else np.log1p(-scores.clip(max=1 - 1e-9)))
    changed = replace(table, scores=target.scores(logits + changes)).decided(table.decision)
    right = [
        replace(table, truth=each.chosen).likelihoods.reshape(len(table), -1).prod(1).mean()
        for each in (table, changed)
    ]
    return float(max(changed.error().value - table.error().value, right[0] - right[1]))
