"""`tk.Run` and `tk.load`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit import store
from transferkit.analysis.abstention import Abstention
from transferkit.analysis.calibration import Calibration
from transferkit.analysis.curve import Curve
from transferkit.analysis.detection import PrecisionRecall
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.graded import Graded
from transferkit.analysis.metrics import Metrics, measure
from transferkit.analysis.objective import error_weights
from transferkit.analysis.validation import ValidationCurve
from transferkit.api import curves, summary
from transferkit.api.findings import Findings, grade, read_predictions
from transferkit.api.reopening import Kept
from transferkit.api.startup import fewer_collections
from transferkit.api.studies import Studies
from transferkit.data import splits
from transferkit.data.examples import Example, columns_of, metadata_names, weights_of
from transferkit.data.labelled import report_unknown_classes, report_unreadable
from transferkit.data.pictures import Pictures
from transferkit.data.sources import read_labelled, read_unlabelled
from transferkit.decision import Decision
from transferkit.errors import TransferkitError, counted, fraction, note, some
from transferkit.predictions import Predictions, with_metadata
from transferkit.progress import say
from transferkit.recipe import DECISION_SETTINGS, THRESHOLD_RULES, Recipe
from transferkit.results import Result
from transferkit.split_names import DEV, SPLIT_NAMES, TEST, TRAIN
from transferkit.tables import read_table
from transferkit.targets import as_targets, only

if TYPE_CHECKING:
    from transferkit.inference.predictor import Predictor
    from transferkit.models.backbone import Backbone


def load(
    path: str | os.PathLike[str], *, device: str = "auto", precision: str = "float32", module: Any = None
) -> "Run":
    """Open a saved run.

    In float32, scores agree across machines and batch sizes. `precision="auto"` uses bfloat16
    where that is faster. `module` is needed by a run whose backbone was your own `nn.Module`; its weights are unused.
    """
    run = Run(Path(path).expanduser(), device=device, precision=precision, module=module)
    run.predictor  # noqa: B018 - A run that cannot predict should fail here, not at its first use.
    return run


class Run(Result):
    """A trained model, with the record of how it was chosen. It comes from `tk.fit`, `tk.load` or `tk.save_run`."""

    def __init__(
        self,
        path: Path,
        predictor: "Predictor | None" = None,
        *,
        device: str = "auto",
        precision: str = "float32",
        module: Any = None,
    ) -> None:
        self.record = store.read_record(path)
        self._shown_path, self.path = path, path.absolute()
        self.recipe = Recipe.read(path / store.RECIPE)
        """The settings, with what was chosen in place of each "auto"."""
        self.targets = as_targets(self.record["targets"])
        self.classes = only(self.targets).names
        self.trials: list[dict[str, Any]] = self.record["trials"]
        """Every candidate that the automatic choices scored."""
        self.notes: list[str] = self.record["notes"]
        self.examples = read_table(path / store.EXAMPLES, ()).columns
        self._predictor, self._loading = predictor, (device, precision, module)
        self.device, self.kept, self.studies = device, Kept(), Studies(self.path)

    @property
    def metrics(self) -> dict[str, Metrics]:
        """By split: train, then those of train_dev, cross_validation, held_out, dev and test that there were."""
        return {split: Metrics.from_dict(values) for split, values in self.record["metrics"].items()}

    @property
    def given(self) -> Recipe:
        """The settings as they were given, with "auto" where a choice was left to the fit."""
        return self.recipe.replace(**dict.fromkeys(self.record["automatic"], "auto"))

    @property
    def decision(self) -> Decision:
        return Decision(**self.record["decision"])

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

    def predict(self, inputs: Any, *, top_k: int = 1) -> Predictions:
        """Classify files, folders, a table's rows, PIL images, arrays or a Dataset."""
        return Predictions.join(list(self.predict_batches(inputs, top_k=top_k)))

    def predict_batches(self, inputs: Any, *, top_k: int = 1) -> Iterator[Predictions]:
        """`predict`, a few hundred inputs at a time."""
        examples, failures = read_unlabelled(inputs), []
        for part in self.predictor.predict(examples, self.decision, top_k):
            failures += [f"{name}: {error}" for name, error in zip(part.ids, part.errors, strict=True) if error]
            yield part
        _report(failures)

    def embed(self, inputs: Any) -> np.ndarray:
        """The features that the head sees, one row per input in `predict`'s order; NaN where it cannot be read."""
        return np.concatenate([part["embedding"] for part in self.embed_batches(inputs)])

    def embed_batches(self, inputs: Any) -> Iterator[dict[str, Any]]:
        """Columns of path, embedding, error and a table's own, a few hundred inputs at a time."""
        examples, failures = read_unlabelled(inputs), []
        names = metadata_names(examples)
        for part in self.predictor.parts(examples):
            ids = [example.id for example in part.examples]
            failures += [f"{name}: {error}" for name, error in zip(ids, part.errors, strict=True) if error]
            own = {"path": ids, "embedding": part.features.cpu().numpy(), "error": part.errors}
            yield with_metadata(own, columns_of(part.examples, names))
        _report(failures)

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        split: str | None = None,
        skip_unreadable: bool = False,
        frequencies: Mapping[Any, float] | None = None,
    ) -> Metrics:
        """Score labelled data. Of data that is divided into splits, the default is test, or failing that dev.

        `frequencies` gives classes' expected shares in use, for which precision is then restated.
        """
        examples = read_labelled(
            data if labels is None else (data, labels),
            label_column=self.recipe.label_column,
            group_column=self.recipe.group_column,
            group_required=False,
        )
        examples = _choose_split(examples, split)
        report_unknown_classes(examples, only(self.targets), "The data")
        pictures = Pictures(examples)
        if failures := pictures.check():
            report_unreadable(examples, failures, skip_unreadable)
        rows = [row for row in range(len(examples)) if row not in failures]
        keys = [pictures.keys[row] for row in rows]
        trained = {
            key for key, split in zip(self.examples["digest"], self.examples["split"], strict=True) if split == TRAIN
        }
        if seen := sum(key in trained or key in self.backbone.tuned_on for key in keys):
            note(f"{seen:,} of these {counted(len(keys), 'picture')} were also in training, which flatters the score.")
        scores = np.concatenate(
            [part.scores for part in self.predictor.predict(examples, self.decision, pictures=pictures)]
        )[rows]
        units, _ = splits.find_units(keys, [examples[row].group for row in rows], 0)
        names, recipe = [str(examples[row].label) for row in rows], self.recipe
        own = weights_of([examples[row] for row in rows], recipe.weight_column)
        weights = own if recipe.weight_column else error_weights(recipe.aim, names, None, recipe.class_weights)
        return measure(Graded.of(scores, self.classes, names, units, weights).decided(self.decision), frequencies)

    def diagnose(
        self,
        baseline_error: float | None = None,
        *,
        measure: bool = False,
        data: Any = None,
        dev: Any = None,
        backbone: Any = None,
    ) -> Diagnosis:
        """What holds the model back, and what to try. It quotes any curves that have been measured for this run.

        `measure=True` first measures those that are missing, which trains models. The rest are as for a curve.
        """
        baseline = self.recipe.baseline_error if baseline_error is None else fraction("baseline_error", baseline_error)
        if measure:
            curves.measure_missing(self, data=data, dev=dev, backbone=backbone)
        self.check_current()
        return self._findings.diagnose(baseline, self.studies.learning_curve(), self.studies.validation_curves())

    def learning_curve(
        self,
        sizes: int | Sequence[float] = 5,
        repeats: int = 3,
        *,
        target_error: float | None = None,
        data: Any = None,
        dev: Any = None,
        backbone: Any = None,
    ) -> Curve:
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
    ) -> ValidationCurve:
        """Error against regularization (weight_decay after gradient steps), tune_last or backbone."""
        return curves.validation_curve(self, setting, values, data=data, dev=dev, backbone=backbone)

    def precision_recall(
        self, positive_class: Any = None, *, split: str | None = None, frequency: float | None = None
    ) -> PrecisionRecall:
        """On the held-out examples that made the choices, unless another `split` is named."""
        wanted = self.recipe.positive_class if positive_class is None else positive_class
        name = self.classes[self._findings.positive(self.examples, wanted)]
        return PrecisionRecall(self._held_out(split), positive_class=name, frequency=frequency)

    def abstention(self, *, split: str | None = None) -> Abstention:
        return Abstention(self._held_out(split), stand_in=None if split else self._findings.stand_in)

    def calibration(self, *, split: str | None = None) -> Calibration:
        return Calibration(self._held_out(split))

    def set_threshold(self, **settings: Any) -> Decision:
        """Choose thresholds again, on the stored held-out predictions, and keep them in the run.

        The keywords are positive_class; one of threshold, min_recall and min_precision; and target_error. One that is
        left out stays as it was, and None removes it.
        """
        if strange := settings.keys() - set(DECISION_SETTINGS):
            raise TransferkitError(f"set_threshold takes {', '.join(DECISION_SETTINGS)}, and not {some(strange)}.")
        self.check_current()
        cleared = dict.fromkeys(THRESHOLD_RULES) if settings.keys() & set(THRESHOLD_RULES) else {}
        recipe = self.recipe.replace(**{**cleared, **settings})
        recipe.check_together()
        found = replace(self._findings, recipe=recipe)
        record = self.record | found.decide(self.examples)
        store.write_record(self.path, record)
        store.write_text(self.path / store.RECIPE, recipe.to_yaml())
        self.record, self.recipe = store.read_record(self.path), recipe
        return self.decision

    def check_current(self) -> None:
        if store.read_record(self.path) != self.record:
            raise TransferkitError(f"{self.path} has been overwritten since this run was opened. Load it again.")

    @cached_property
    def _findings(self) -> Findings:
        self.check_current()
        return Findings(
            grade(read_predictions(self.path), self.examples, self.classes, self.recipe), self.recipe, self.record
        )

    def _held_out(self, split: str | None) -> Graded:
        tables, wanted = self._findings.tables, SPLIT_NAMES.get(split, split) if split else self.record["chosen_on"]
        if wanted not in tables:
            cause = f"split={split!r}" if split else "This needs held-out examples"
            raise TransferkitError(f"{cause}, but the run has predictions only for {some(tables)}.")
        return tables[wanted].decided(self.decision)

    def predictions(self) -> Predictions:
        """What was predicted during the fit. Its metadata says each row's split and given label, and which model."""
        self.check_current()
        stored = read_table(self.path / store.PREDICTIONS, ()).columns
        known = {name: [values[row] for row in stored["row"]] for name, values in self.examples.items()}
        ids = known.pop("id")
        metadata = {**known, "split": stored["split"], "model": stored["model"]}
        return Predictions(
            ids,
            self.classes,
            np.array(stored["scores"], np.float32),
            [None] * len(ids),
            metadata,
            decision=self.decision,
        )

    def summary(self) -> str:
        return summary.describe(self._shown_path, self.recipe, self.record, self.metrics)

    def to_dict(self) -> dict[str, Any]:
        shown = ("automatic", "counts", "decision", "diagnosis", "metrics", "notes", "trials", "versions")
        own = {"path": str(self.path), "recipe": self.recipe.to_dict(), "classes": list(self.classes)}
        return {**own, "verdict": self.record["diagnosis"]["verdict"], **{name: self.record[name] for name in shown}}

    def __repr__(self) -> str:
        return self.summary()


def _report(failures: list[str]) -> None:
    if failures:
        note(f"{counted(len(failures), 'input')} cannot be read, and marked as such: {some(failures, 3)}.")


def _choose_split(examples: list[Example], split: str | None) -> list[Example]:
    present = {example.split or TRAIN for example in examples}
    if split is None and len(present) == 1:
        return examples
    chosen = SPLIT_NAMES.get(split.lower()) if split else TEST if TEST in present else DEV
    if chosen not in present:
        raise TransferkitError(f"split={split!r}, but the data has only {some(sorted(present))}.")
    say(f"Scoring the {chosen} split.")
    return [example for example in examples if (example.split or TRAIN) == chosen]
