"""`tk.save_run`: from a user's own training script to a run."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from transferkit import store
from transferkit.analysis.answer_key import AnswerKey
from transferkit.api import saving
from transferkit.api.run import Run
from transferkit.data.memory import AsLoaded, class_names
from transferkit.errors import TransferkitError
from transferkit.inference.predictor import Predictor
from transferkit.models.devices import Compute
from transferkit.models.head import Head
from transferkit.models.libraries import read_weights
from transferkit.split_names import DEV
from transferkit.studies.selection import Outcome, Scored
from transferkit.targets import as_targets
from transferkit.training import team
from transferkit.training.datamodule import DataModule
from transferkit.training.features import Extractor
from transferkit.training.held_out import HeldOut
from transferkit.training.module import TransferModel


def save_run(
    model: TransferModel,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    dev: Any = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Run:
    """Save a copy of `model` as a run, scored and calibrated on the dev split.

    `data` is the `tk.DataModule` that trained it; or its training Dataset or DataLoader, with that for validation
    as `dev`. Of several processes, the first writes, and any others that make this call wait for it.
    """
    if not isinstance(model, TransferModel):
        raise TransferkitError(f"save_run takes a tk.TransferModel, not a {type(model).__name__}.")
    saved: list[Run] = []

    def save() -> str:
        saved.append(_save(model, data, out, dev, overwrite, device))
        return str(saved[0].path)

    if not (path := team.announced(save)):
        raise TransferkitError("The first process could not save the run.")
    if saved:
        return saved[0]
    step = data.labelled.contents.step if isinstance(data, DataModule) else None
    return Run(Path(path), _predictor(model, Path(path), device), device=device, preprocess=step)


def _predictor(model: TransferModel, path: Path, device: str) -> Predictor:
    """With the model's own backbone, which may be a user's module, under the head that was calibrated and saved."""
    head = Head.from_state(read_weights(path / store.WEIGHTS))
    backbone, prepared = copy.deepcopy(model.backbone).float(), store.read_record(path)["prepared"]
    return Predictor(backbone, head, model.targets, prepared, Compute.choose(device, "float32"))


def _save(
    model: TransferModel, data: Any, out: str | os.PathLike[str] | None, dev: Any, overwrite: bool, device: str
) -> Run:
    folder = Path(out).expanduser() if out else None
    store.check_destination(folder, overwrite)
    if not isinstance(data, DataModule):
        data = _as_data_module(model, data, dev)
    elif dev is not None:
        raise TransferkitError("A tk.DataModule has its own dev split. Leave dev out.")
    labelled, targets = data.labelled, model.adopt(data.labelled.targets)
    compute = Compute.choose(device, model.settings.precision)
    backbone = copy.deepcopy(model.backbone).to(compute.device, torch.float32)
    head = copy.deepcopy(model.head).to(compute.device, torch.float32)
    extractor = Extractor(labelled.contents, compute, data.settings.seed)
    scored = None
    if len(rows := labelled.choosing_dev()):
        key = AnswerKey(targets, labelled.encoded(rows, targets), labelled.units[rows])
        held_out = HeldOut.of(key, extractor.logits(backbone, head, rows), model.weights_by_target)
        head.sharpen(held_out.factors, held_out.shifts)
        scored = Scored(DEV, "final", rows, held_out.logits)
    recipe = model.as_recipe(data.settings.replace(batch_size=data.batch_size))
    # A model trains a copy of its backbone, so the DataModule's is still as pre-trained.
    pretrained = backbone if model.tune_last == 1 else None
    if pretrained is None and data.backbone is not model.backbone and data.backbone.digest() == model.starting_digest:
        pretrained = copy.deepcopy(data.backbone).to(compute.device)
    outcome = Outcome(backbone, head, recipe, scored, pretrained)
    return saving.save(outcome, model.targets, labelled, extractor, saving.History(notes=data.notes), folder, overwrite)


def _as_data_module(model: TransferModel, train: Any, dev: Any) -> DataModule:
    """The model learnt the loaders' own numbers, so its order of names is the one that reads them."""
    loaded = AsLoaded.of(train)
    names = [str(name) for name in class_names(loaded.source)]
    (name, target), *others = model.targets.items()
    if names and not others and target == as_targets(len(names))["label"]:
        model.rename({name: as_targets(names)["label"]})
    known = () if others else model.targets[name].names
    if not isinstance(dev, str | os.PathLike | None):
        dev = replace(AsLoaded.of(dev), names=known)
    # Nothing may be held out now: the model has seen all of it.
    return DataModule(
        replace(loaded, names=known),
        model.backbone,
        dev=dev,
        dev_fraction=0,
        label_column=list(model.targets) if others else None,
        target_kind={name: target.kind for name, target in model.targets.items()} if others else target.kind,
        sample_rate=getattr(model.backbone, "rate", None),
    )
