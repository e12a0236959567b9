"""What a run and its export can both do: answer for new inputs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from transferkit import store
from transferkit.analysis.monitoring import Drift, Reference
from transferkit.api import applying
from transferkit.corrections import Correction
from transferkit.data.contents import Step
from transferkit.decision import Decision, decision_for
from transferkit.errors import TransferkitError, counted
from transferkit.inference.engine import Engine
from transferkit.inputs.ground import Ground
from transferkit.inputs.kinds import NOUNS
from transferkit.predictions import Rows
from transferkit.recipe import Recipe
from transferkit.results import Result, percent
from transferkit.targets import Targets, as_targets, folded, in_words, unfolded


class Model(Result):
    name: str
    path: Path
    record: dict[str, Any]
    recipe: Recipe
    targets: Targets
    reference: Reference | None

    @property
    def predictor(self) -> Engine:
        raise NotImplementedError

    @property
    def identifier(self) -> str:
        """Its name, and a digest that changes with its weights or thresholds."""
        raise NotImplementedError

    @property
    def classes(self) -> Any:
        return folded({name: target.names for name, target in self.targets.items()})

    @property
    def step(self) -> Step | None:
        return None

    @property
    def corrections(self) -> list[Correction]:
        """As they were at the fit, whatever has become of their files."""
        return [Correction(**each) for each in self.record.get("corrections", ())]

    def _read_reference(self) -> Reference | None:
        """With the rest, since the folder may hold another model by the time that it is needed."""
        return Reference.read(file) if (file := self.path / store.REFERENCE).is_file() else None

    def check_current(self) -> None:
        """Refuse to go on if the folder has been overwritten since it was opened."""
        if self._stored_record() != self.record:
            raise TransferkitError(f"{self.path} has been overwritten since it was opened. Load it again.")

    def _stored_record(self) -> dict[str, Any]:
        return store.read_versioned(self.path, store.EXPORT)

    def trained_on(self) -> tuple[frozenset[str], set[str]]:
        """The digests of the examples that it is known to have trained on, and their groups."""
        return frozenset(), set()

    def rules(self, target: str | None = None) -> Recipe:
        return self.recipe

    @property
    def ground(self) -> Ground | None:
        return Ground(**stored) if (stored := self.record.get("ground")) else None

    @property
    def decisions(self) -> dict[str, Decision]:
        stored = unfolded(self.record["decision"], self.targets)
        return {name: decision_for(target, **stored[name]) for name, target in self.targets.items()}

    @property
    def decision(self) -> Any:
        return folded(self.decisions)

    def predict(
        self,
        inputs: Any,
        *,
        top_k: int = 1,
        classes: Any = None,
        max_novelty: float | None = None,
        window: float | None = None,
        hop: float | None = None,
        sample_rate: int | None = None,
    ) -> Any:
        """Answer for files, folders, a table's rows, PIL images, texts, arrays or a Dataset, as `tk.Predictions`.

        `classes` holds the answers to some of the classes, among which the probabilities are then shared. Above
        `max_novelty`, an answer is withheld.
        For sound, `window` gives an answer for each so many seconds, and `hop` is the time from one start to the next.
        """
        return Rows.join(
            list(
                self.predict_batches(
                    inputs,
                    top_k=top_k,
                    classes=classes,
                    max_novelty=max_novelty,
                    window=window,
                    hop=hop,
                    sample_rate=sample_rate,
                )
            )
        )

    def predict_batches(
        self,
        inputs: Any,
        *,
        top_k: int = 1,
        classes: Any = None,
        max_novelty: float | None = None,
        window: float | None = None,
        hop: float | None = None,
        sample_rate: int | None = None,
    ) -> Iterator[Any]:
        """`predict`, a few hundred inputs at a time."""
        return applying.predictions(
            self, inputs, top_k, classes, max_novelty, window=window, hop=hop, sample_rate=sample_rate
        )

    def embed(
        self, inputs: Any, *, window: float | None = None, hop: float | None = None, sample_rate: int | None = None
    ) -> np.ndarray:
        """The features that the head sees, one row per input in `predict`'s order; NaN where it cannot be read."""
        parts = self.embed_batches(inputs, window=window, hop=hop, sample_rate=sample_rate)
        return np.concatenate([part["embedding"] for part in parts])

    def embed_batches(
        self, inputs: Any, *, window: float | None = None, hop: float | None = None, sample_rate: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """Columns of path or text, embedding, error and a table's own, a few hundred inputs at a time."""
        return applying.embeddings(self, inputs, window=window, hop=hop, sample_rate=sample_rate)

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        split: str | None = None,
        skip_unreadable: bool = False,
        frequencies: Mapping[Any, float] | None = None,
        sample_rate: int | None = None,
        corrections: Any = None,
        audit_by: str | Sequence[str] | None = None,
        max_gap: float | Mapping[str, float] | None = None,
    ) -> Any:
        """Score labelled data. Of data that is divided into splits, the default is test, or failing that dev.

        `frequencies` gives classes' expected shares in use, for which precision is then restated. The last three
        are as in a recipe, and by default the run's; the result's `audit.passed` says whether `max_gap` is kept.
        """
        data = data if labels is None else (data, labels)
        options = {"skip_unreadable": skip_unreadable, "sample_rate": sample_rate, "corrections": corrections}
        return applying.evaluate(self, data, split, frequencies, {"by": audit_by, "max_gap": max_gap}, **options)

    def drift(self, inputs: Any, *, sample_rate: int | None = None) -> Drift:
        """Whether these inputs, taken together, have shifted from those that the model was made with."""
        return applying.drift(self, inputs, sample_rate)


class Export(Model):
    """It comes from `Run.export` or `tk.load`, and needs no torch. `precision="auto"` takes any int8 variant."""

    def __init__(self, path: Path, *, precision: str = "float32") -> None:
        if precision not in ("auto", "float32", "int8"):
            raise TransferkitError(f'precision={precision!r} is not for an export. Use "float32", "int8" or "auto".')
        self.name, self.path, self.record = str(path), path.absolute(), store.read_versioned(path, store.EXPORT)
        self.recipe, self.targets = Recipe(**self.record["settings"]), as_targets(self.record["targets"])
        if precision == "int8" and not self.record["int8"]["kept"]:
            raise TransferkitError(f"{path} has no int8 variant: {self.record['int8']['why']}.")
        self.reference = self._read_reference()
        self.is_int8 = precision != "float32" and self.record["int8"]["kept"]

    @cached_property
    def predictor(self) -> Engine:
        from transferkit.inference.exported import Exported

        return Exported(self.path, self.record, self.is_int8)

    @property
    def identifier(self) -> str:
        return f"{self.record['name']}/{'int8' if self.is_int8 else 'onnx'}"

    def to_dict(self) -> dict[str, Any]:
        return {"path": str(self.path), **self.record}

    def __repr__(self) -> str:
        check, int8, noun = self.record["check"], self.record["int8"], NOUNS[self.record["input"]]
        lines = [
            f"{self.name}: {self.record['name']} as ONNX, for {noun}s, {in_words(self.targets)}",
            f"Scores are within {check['largest_difference']:.1g} of the run's on {counted(check['examples'], noun)}.",
        ]
        if not int8["kept"]:
            return "\n".join([*lines, f"There is no int8 variant: {int8['why']}."])
        added = f"adds {percent(int8['added_error'])} to the error" if int8["added_error"] > 0 else "adds no error"
        speed = f"int8 is {int8['times_as_fast']:.1f} times as fast here"
        return "\n".join(
            [*lines, f"{speed}, and {added} on {int8['examples']:,} held-out {noun}s. --precision auto uses it."]
        )
