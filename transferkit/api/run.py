"""`tk.Run` and `tk.load`."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from transferkit import store
from transferkit.analysis.abstention import Abstention
from transferkit.analysis.calibration import Calibration
from transferkit.analysis.cases import Roster
from transferkit.analysis.detection import PrecisionRecall
from transferkit.analysis.graded import Graded
from transferkit.analysis.metrics import Scores
from transferkit.analysis.other_metrics import scores_type
from transferkit.analysis.picking import Suggestions
from transferkit.api import curves, inspecting, suggesting, summary
from transferkit.api.allocation import fewer_collections, keep_freed_memory
from transferkit.api.findings import (
    Findings,
    errors_by_target,
    findings_of,
    grade,
    positive_of,
    read_predictions,
    rules_by_target,
)
from transferkit.api.model import Export, Model
from transferkit.api.reopening import Kept
from transferkit.api.studies import Studies
from transferkit.data.contents import Step
from transferkit.decision import Decision
from transferkit.errors import TransferkitError, some
from transferkit.inputs.kinds import TEXT
from transferkit.inputs.text import kinship
from transferkit.predictions import Predictions
from transferkit.recipe import DECISION_SETTINGS, THRESHOLD_RULES, Recipe
from transferkit.results import ByTarget
from transferkit.split_names import TRAIN
from transferkit.tables import read_table
from transferkit.targets import Number, as_targets, folded, label_headings, pick, spans, unfolded
from transferkit.workspace import digest

if TYPE_CHECKING:
    from transferkit.inference.predictor import Predictor
    from transferkit.models.backbone import Backbone
    from transferkit.report.page import Report


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "float32",
    module: Any = None,
    preprocess: Step | None = None,
) -> Any:
    """Open a saved run, or an export of one.

    In float32, scores agree across machines and batch sizes. `precision="auto"` uses bfloat16, or an export's int8,
    where that is faster. `module` is needed by a run whose backbone was your own `nn.Module`; its weights are unused.
    `preprocess` is needed by a run that was fitted with one.
    """
    keep_freed_memory()
    if store.is_export(Path(path).expanduser()):
        (opened := Export(Path(path).expanduser(), precision=precision)).predictor  # noqa: B018
        return opened
    run = Run(Path(path).expanduser(), device=device, precision=precision, module=module, preprocess=preprocess)
    run.step, run.predictor  # noqa: B018 - A run that cannot predict should fail here, not at its first use.
    return run


class Run(Model):
    """A trained model, with the record of how it was chosen. It comes from `tk.fit`, `tk.load` or `tk.save_run`.

    With several targets, scores, diagnoses and curves come as a mapping from each target's name to its own.
    """

    def __init__(
        self,
        path: Path,
        predictor: "Predictor | None" = None,
        *,
        device: str = "auto",
        precision: str = "float32",
        module: Any = None,
        preprocess: Step | None = None,
    ) -> None:
        self.record = store.read_record(path)
        self.name, self.path = str(path), path.absolute()
        self.recipe = Recipe.read(path / store.RECIPE)
        """The settings, with what was chosen in place of each "auto"."""
        self.targets = as_targets(self.record["targets"])
        self.trials: list[dict[str, Any]] = self.record["trials"]
        """Every candidate that the automatic choices scored."""
        self.notes: list[str] = self.record["notes"]
        self.examples = read_table(path / store.EXAMPLES, ()).columns
        self.reference = self._read_reference()
        self._predictor, self._loading, self._step = predictor, (device, precision, module), preprocess
        self.device, self.kept, self.studies = device, Kept(), Studies(self.path, self.targets)

    @property
    def metrics(self) -> dict[str, Any]:
        """By split: train, then those of train_dev, cross_validation, held_out, dev and test that there were."""
        found = {name: self.scores_of(name) for name in self.targets}
        return {
            split: ByTarget.or_only({name: own[split] for name, own in found.items() if split in own}, self.targets)
            for split in dict.fromkeys(split for own in found.values() for split in own)
        }

    def scores_of(self, target: str) -> dict[str, Scores]:
        stored = unfolded(self.record["metrics"], self.targets)[target]
        return {split: scores_type(self.targets[target]).from_dict(values) for split, values in stored.items()}

    @property
    def given(self) -> Recipe:
        """The settings as they were given, with "auto" where a choice was left to the fit."""
        return self.recipe.replace(**dict.fromkeys(self.record["automatic"], "auto"))

    @cached_property
    def roster(self) -> Roster:
        self.check_current()
        return inspecting.roster_of(self)

    def tables(self, target: str) -> Mapping[str, Graded]:
        """The stored predictions, by split."""
        return self._findings[target].tables

    @cached_property
    def identifier(self) -> str:
        with (self.path / store.WEIGHTS).open("rb") as file:
            weights = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
        return f"{self.path.resolve().name}@{digest([weights, self.record['decision']])[:8]}"

    def trained_on(self) -> tuple[frozenset[str], set[str]]:
        training = [split == TRAIN for split in self.examples["split"]]
        groups = set(compress(self.examples["group"], training)) - {None}
        texts = compress(self.examples["id"], training) if self.record["input"] == TEXT else ()
        return self.backbone.tuned_on.union(compress(self.examples["digest"], training), map(kinship, texts)), groups

    @property
    def step(self) -> Step | None:
        """The user's own, without which the backbone would get other inputs than it did in training."""
        if (name := self.record.get("preprocess")) and not callable(self._step):
            raise TransferkitError(
                f"This run was trained with your own function {name} before its backbone, and a run holds no code. "
                f"Load it in Python with tk.load(path, preprocess={name if name.isidentifier() else '...'})."
            )
        if self._step and not name:
            raise TransferkitError("This run was trained with no preprocess. Leave it out, or fit again with it.")
        return self._step

    @property
    def predictor(self) -> "Predictor":
        if self._predictor is None:
            with fewer_collections():
                from transferkit.inference.predictor import Predictor

                self._predictor = Predictor.load(self.path, self.record, *self._loading)
        return self._predictor

    @property
    def backbone(self) -> "Backbone":
        return self.predictor.backbone

    def errors(self, data: Any = None, *, split: str | None = None, tags: Any = None) -> Any:
        """What the mistakes on held-out examples, or on other labelled `data`, have in common, as `tk.ErrorAnalysis`.

        `tags` is a file such as the report's, or maps each tag to the paths or texts that have it.
        """
        return ByTarget.or_only(inspecting.errors(self, data, split, tags), self.targets)

    def check_labels(self, data: Any = None, *, split: str | None = None, refit: bool = True) -> Any:
        """Likely wrong labels, duplicates and outliers, in every split or in other `data`, as `tk.LabelCheck`.

        `refit=False` uses only the scores that the run holds, and so needs neither its data nor torch.
        """
        return ByTarget.or_only(inspecting.label_checks(self, data, split, refit), self.targets)

    def audit(
        self,
        data: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        max_gap: float | Mapping[str, float] | None = None,
        positive_class: Any = None,
        split: str | None = None,
    ) -> Any:
        """Scores by group, on held-out examples or on other labelled `data`, as `tk.Audit`."""
        found = inspecting.audits(self, data, split, by=by, max_gap=max_gap, positive_class=positive_class)
        return ByTarget.or_only(found, self.targets)

    def suggest(
        self, pool: Any, count: int = 100, *, like: Any = None, tags: Any = None, sample_rate: int | None = None
    ) -> Suggestions:
        """The examples in `pool` most worth labelling: overall, or `like` a class, a theme of `errors` or a tag."""
        return suggesting.suggest(self, pool, count, like, tags, sample_rate=sample_rate)

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        baseline_error: float | Mapping[str, float] | None = None,
        split: str | None = None,
        tags: Any = None,
        data: Any = None,
    ) -> "Report":
        """Write one HTML page, by default report.html in the run. It trains nothing. `data` is the run's, if moved."""
        from transferkit.api import reporting

        return reporting.report(self, out, baseline_error, split, tags, data)

    def export(
        self, out: str | os.PathLike[str], *, int8: bool = True, overwrite: bool = False, data: Any = None
    ) -> Export:
        """Write the model as ONNX, once it agrees with this one on the run's examples. `data` is those, if moved."""
        from transferkit.api import exporting

        return exporting.export(self, out, int8, overwrite, data)

    def diagnose(
        self,
        baseline_error: float | Mapping[str, float] | None = None,
        *,
        measure: bool = False,
        data: Any = None,
        dev: Any = None,
        backbone: Any = None,
    ) -> Any:
        """What holds the model back, and what to try. It quotes any curves that have been measured for this run.

        `measure=True` first measures those that are missing, which trains models. The rest are as for a curve.
        """
        given = self.recipe.baseline_error if baseline_error is None else baseline_error
        baselines = errors_by_target("baseline_error", given, self.targets)
        if measure:
            curves.measure_missing(self, data=data, dev=dev, backbone=backbone)
        self.check_current()
        found = {
            name: own.diagnose(baselines[name], self.studies.learning_curve(name), self.studies.validation_curves(name))
            for name, own in self._findings.items()
        }
        return ByTarget.or_only(found, self.targets)

    def learning_curve(
        self,
        sizes: int | Sequence[float] = 5,
        repeats: int = 3,
        *,
        target_error: float | Mapping[str, float] | None = None,
        data: Any = None,
        dev: Any = None,
        backbone: Any = None,
    ) -> Any:
        """Error against the number of training examples, with a forecast.

        `sizes` is how many, or lists numbers of examples or fractions. `data`, `dev` and `backbone` are what the run
        was trained on, if that has moved.
        """
        return curves.learning_curve(self, sizes, repeats, target_error, data=data, dev=dev, backbone=backbone)

    def validation_curve(
        self,
        setting: str = "regularization",
        values: Sequence[Any] | None = None,
        *,
        data: Any = None,
        dev: Any = None,
        backbone: Any = None,
    ) -> Any:
        """Error against regularization (weight_decay after gradient steps), tune_last or backbone."""
        return curves.validation_curve(self, setting, values, data=data, dev=dev, backbone=backbone)

    def precision_recall(
        self,
        positive_class: Any = None,
        *,
        split: str | None = None,
        frequency: float | None = None,
        target: str | None = None,
    ) -> PrecisionRecall:
        """On the held-out examples that made the choices, unless another `split` is named."""
        held_out, own = self._held_out(split, target), self._findings[pick(self.targets, target)]
        wanted = own.recipe.positive_class if positive_class is None else positive_class
        position = positive_of(wanted, own.target, own.training_labels)
        name = None if position is None else own.target.names[position]
        return PrecisionRecall(held_out, positive_class=name, frequency=frequency)

    def abstention(self, *, split: str | None = None, target: str | None = None) -> Abstention:
        stand_in = None if split else self._findings[pick(self.targets, target)].stand_in
        return Abstention(self._held_out(split, target), stand_in=stand_in)

    def calibration(self, *, split: str | None = None, target: str | None = None) -> Calibration:
        return Calibration(self._held_out(split, target))

    def rules(self, target: str | None = None) -> Recipe:
        """The recipe with one target's thresholds."""
        return self._findings[pick(self.targets, target)].recipe

    def set_threshold(self, *, target: str | None = None, **settings: Any) -> Decision:
        """Choose thresholds again, on the stored held-out predictions, and keep them in the run.

        The keywords are positive_class; one of threshold, min_recall and min_precision; target_error; and for a number,
        coverage. One that is left out stays as it was, and None removes it.
        """
        if strange := settings.keys() - set(DECISION_SETTINGS):
            raise TransferkitError(f"set_threshold takes {', '.join(DECISION_SETTINGS)}, and not {some(strange)}.")
        self.check_current()
        own = self._findings[name := pick(self.targets, target)]
        cleared = dict.fromkeys(THRESHOLD_RULES) if settings.keys() & set(THRESHOLD_RULES) else {}
        usual = {"coverage": Recipe().coverage} if settings.get("coverage", 0) is None else {}
        recipe = own.recipe.replace(**{**cleared, **settings, **usual})
        recipe.check_together()
        rules_by_target(recipe, {name: own.target})
        record = dict(self.record)
        for part, value in replace(own, recipe=recipe).decide().items():
            record[part] = folded(unfolded(record[part], self.targets) | {name: value})
        if len(self.targets) > 1:
            rules = recipe.model_dump(include=set(DECISION_SETTINGS))
            record["rules"], recipe = record.get("rules", {}) | {name: rules}, self.recipe
        store.write_record(self.path, record)
        store.write_text(self.path / store.RECIPE, recipe.to_yaml())
        self.record, self.recipe = store.read_record(self.path), recipe
        del self._findings
        vars(self).pop("identifier", None)
        return self.decisions[name]

    def _stored_record(self) -> dict[str, Any]:
        return store.read_record(self.path)

    @cached_property
    def _findings(self) -> dict[str, Findings]:
        self.check_current()
        tables = grade(read_predictions(self.path / store.PREDICTIONS), self.examples, self.targets, self.recipe)
        return findings_of(tables, self.examples, self.recipe, self.record)

    def _held_out(self, split: str | None, target: str | None) -> Graded:
        if isinstance(self.targets[name := pick(self.targets, target)], Number):
            raise TransferkitError(f"This needs classes or labels, and {name} is a number.")
        return inspecting.stored(self, name, split, self.record["chosen_on"])[1]

    def predictions(self, target: str | None = None) -> Predictions:
        """What was predicted during the fit. Its metadata says each row's split and given label, and which model."""
        self.check_current()
        position = list(self.targets).index(name := pick(self.targets, target))
        stored, headings = read_table(self.path / store.PREDICTIONS, ()).columns, label_headings(self.targets)
        scores, labels = np.array(stored["scores"])[:, spans(self.targets)[name]], headings[position]
        kept = [at for at, row in enumerate(stored["row"]) if self.examples[labels][row] is not None]
        kept = [at for at in kept if not np.isnan(scores[at, 0])]
        known = {
            "label" if heading == labels else heading: [values[stored["row"][at]] for at in kept]
            for heading, values in self.examples.items()
        }
        return Predictions(
            known.pop("id"),
            self.targets[name].names,
            scores[kept].astype(float if isinstance(self.targets[name], Number) else np.float32),
            decision=self.decisions[name],
            errors=[None] * len(kept),
            metadata=known | {column: [stored[column][at] for at in kept] for column in ("split", "model")},
            heading="text" if self.record["input"] == TEXT else "path",
        )

    def summary(self) -> str:
        return summary.describe(self)

    def to_dict(self) -> dict[str, Any]:
        shown = ("automatic", "counts", "decision", "diagnosis", "metrics", "notes", "targets", "trials", "versions")
        diagnoses = unfolded(self.record["diagnosis"], self.targets)
        return {
            "path": str(self.path),
            "recipe": self.recipe.to_dict(),
            "classes": folded({name: list(target.names) for name, target in self.targets.items()}),
            "verdict": folded({name: diagnosis["verdict"] for name, diagnosis in diagnoses.items()}),
            **{name: self.record[name] for name in shown},
        }

    def __repr__(self) -> str:
        return self.summary()
