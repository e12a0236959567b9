"""`tk.Run` and `tk.load`."""

import html
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit import store
from transferkit.analysis.metrics import Metrics, measure
from transferkit.api import summary
from transferkit.api.startup import fewer_collections
from transferkit.data import splits
from transferkit.data.examples import DEV, SPLIT_NAMES, TEST, TRAIN, Example, columns_of, metadata_names
from transferkit.data.labelled import report_unknown_classes, report_unreadable
from transferkit.data.pictures import Pictures
from transferkit.data.sources import read_labelled, read_unlabelled
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.predictions import Predictions, with_metadata
from transferkit.progress import say
from transferkit.recipe import Recipe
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


class Run:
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
        self._record = store.read_record(path)
        self._shown_path, self.path = path, path.absolute()
        self.recipe = Recipe.read(path / store.RECIPE)
        """The settings, with what was chosen in place of each "auto"."""
        self.targets = as_targets(self._record["targets"])
        self.classes = only(self.targets).names
        self.metrics = {split: Metrics.from_dict(values) for split, values in self._record["metrics"].items()}
        """By split: train; one of cross_validation, dev and held_out; and test if there was one."""
        self.trials: list[dict[str, Any]] = self._record["trials"]
        """Every candidate that the automatic choices scored."""
        self.notes: list[str] = self._record["notes"]
        self._examples = read_table(path / store.EXAMPLES, ()).columns
        self._predictor, self._loading = predictor, (device, precision, module)

    @property
    def predictor(self) -> "Predictor":
        if self._predictor is None:
            with fewer_collections():
                from transferkit.inference.predictor import Predictor

                self._predictor = Predictor.load(self.path, self._record, *self._loading)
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
        for part in self.predictor.predict(examples, top_k):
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
        self, data: Any, labels: Any = None, *, split: str | None = None, skip_unreadable: bool = False
    ) -> Metrics:
        """Score labelled data. Of data that is divided into splits, the default is test, or failing that dev."""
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
            key for key, split in zip(self._examples["digest"], self._examples["split"], strict=True) if split == TRAIN
        }
        if seen := sum(key in trained or key in self.backbone.tuned_on for key in keys):
            note(f"{seen:,} of these {counted(len(keys), 'picture')} were also in training, which flatters the score.")
        scores = np.concatenate([part.scores for part in self.predictor.predict(examples, pictures=pictures)])[rows]
        units, _ = splits.find_units(keys, [examples[row].group for row in rows], 0)
        return measure(scores, self.classes, [str(examples[row].label) for row in rows], units)

    def predictions(self) -> Predictions:
        """What was predicted during the fit. Its metadata says each row's split and given label, and which model."""
        if store.read_record(self.path) != self._record:
            raise TransferkitError(f"{self.path} has been overwritten since this run was opened. Load it again.")
        stored = read_table(self.path / store.PREDICTIONS, ()).columns
        known = {name: [values[row] for row in stored["row"]] for name, values in self._examples.items()}
        ids = known.pop("id")
        metadata = {**known, "split": stored["split"], "model": stored["model"]}
        return Predictions(ids, self.classes, np.array(stored["scores"], np.float32), [None] * len(ids), metadata)

    def summary(self) -> str:
        return summary.describe(self._shown_path, self.recipe, self._record, self.metrics)

    def to_dict(self) -> dict[str, Any]:
        shown = ("automatic", "counts", "metrics", "notes", "trials", "versions")
        own = {"path": str(self.path), "recipe": self.recipe.to_dict(), "classes": list(self.classes)}
        return {**own, **{name: self._record[name] for name in shown}}

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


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
