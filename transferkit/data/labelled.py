"""Labelled data that has been read, checked and split."""

import copy
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from transferkit.data import splits
from transferkit.data.examples import Example, metadata_names, weights_of
from transferkit.data.folders import table_hint
from transferkit.data.pictures import Pictures
from transferkit.data.sources import read_labelled
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.recipe import Recipe
from transferkit.split_names import DEV, SPLITS, TEST, TRAIN, TRAIN_DEV
from transferkit.targets import Classes, Targets, in_natural_order

MOST_CLASSES = 5_000
FEWEST_TO_CHOOSE = 20
LEFT_OUT = "left_out"


class Labelled:
    """Rows are positions in `examples`. `dev` and `test` may be empty."""

    def __init__(self, recipe: Recipe, data: Any, dev: Any = None, test: Any = None) -> None:
        self.examples = _gather(recipe, {TRAIN: data, DEV: dev, TEST: test})
        self.in_memory = not all(isinstance(source, str | os.PathLike | None) for source in (data, dev))
        self.splits = np.array([example.split or TRAIN for example in self.examples], object)
        self._name_classes(data)
        self.pictures = Pictures(self.examples, deterministic=recipe.deterministic)
        if failures := self.pictures.check():
            report_unreadable(self.examples, failures, recipe.skip_unreadable)
            self.splits[list(failures)] = LEFT_OUT
            self._name_classes(data)
        self.targets: Targets = {recipe.label_column or "label": self.classes}
        self.labels = self.encoded(np.arange(len(self.examples)), self.classes)
        # Units are found split by split, so that what the test set holds cannot change how training is divided.
        self.units, self.lots = np.zeros(len(self.labels), int), np.zeros(len(self.labels))
        for split in SPLITS:
            rows = self.rows(split)
            keys, groups = [self.pictures.keys[row] for row in rows], [self.examples[row].group for row in rows]
            units, self.lots[rows] = splits.find_units(keys, groups, recipe.seed)
            self.units[rows] = units + self.units.max() + 1
        self.unseen = np.ones(len(self.labels), bool)
        self.drawn: tuple[str, ...] = ()
        """The splits that were taken out of the training data here, and so are known to be like it."""
        self.weights = weights_of(self.examples, recipe.weight_column)
        if recipe.weight_column and self.weights is None:
            others = some(metadata_names(self.examples), 12) or "none"
            raise TransferkitError(
                f"weight_column={recipe.weight_column!r}, but the data's spare columns are: {others}."
            )
        self._handle_copies()
        # Only training pictures may guide the choice of input size.
        self.typical_side = int(np.median(np.array(self.pictures.sides)[self.rows(TRAIN)]))
        self._report_strangers()

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def choosing_dev(self) -> np.ndarray:
        """The dev rows, if they are enough to choose and calibrate by."""
        dev = self.rows(DEV)
        return dev if len(dev) >= min(FEWEST_TO_CHOOSE, len(self.rows(TRAIN))) else dev[:0]

    @property
    def wants_train_dev(self) -> bool:
        """A user's dev set may be unlike the training data, which only new examples of the latter can show."""
        return len(self.rows(DEV)) > 0 and DEV not in self.drawn and not len(self.rows(TRAIN_DEV))

    def names(self, rows: np.ndarray) -> list[str]:
        return [str(self.examples[row].label) for row in rows]

    def digests(self, rows: np.ndarray) -> frozenset[str]:
        return frozenset(self.pictures.keys[row] for row in rows)

    def mark_seen(self, digests: frozenset[str]) -> None:
        """Layers that were tuned on a picture know its label, so it may train again but never judge."""
        if not digests:
            return
        seen = [key in digests for key in self.pictures.keys]
        self.unseen = ~np.isin(self.units, self.units[seen])
        self.splits[~self.unseen & (self.splits != TRAIN)] = LEFT_OUT
        if count := int((~self.unseen).sum()):
            note(f"The backbone was tuned on {counted(count, 'picture')} here, which no held-out score includes.")

    def pick(self, rows: np.ndarray, share: float, from_the_top: bool = False) -> np.ndarray:
        """A share of the rows that can be held out of them."""
        rows = rows[self.unseen[rows]]
        lots = 1 - self.lots[rows] if from_the_top else self.lots[rows]
        return rows[splits.hold_out(self.labels[rows], lots, share)] if len(rows) else rows

    def hold_out(self, split: str, share: float, most_share: float = 1) -> None:
        """Move a share of the training rows to another split, if that is empty."""
        train = self.rows(TRAIN)
        if share and not len(self.rows(split)):
            # Test takes from the other end of the lots, so that neither split depends on the other.
            picked = self.pick(train, share, from_the_top=split == TEST)
            if len(picked) <= most_share * len(train):
                self.splits[picked], self.drawn = split, (*self.drawn, split)

    def hold_out_if_large(self) -> None:
        count = len(self.rows(TRAIN))
        if count > splits.MOST_CROSS_VALIDATED:
            share = splits.held_out_share(count, len(self.classes), 1 / 16)
            # With a few large groups, or very small classes, even the least that can be held out is too much to lose.
            for split in (TRAIN_DEV,) if len(self.rows(DEV)) else (DEV, TEST):
                self.hold_out(split, share, most_share=1 / 8)

    def sample(self, rows: np.ndarray, count: int, fewest_per_class: int = 3) -> np.ndarray:
        return rows[splits.sample(self.labels[rows], self.lots[rows], count, fewest_per_class)] if len(rows) else rows

    def sample_positions(self, rows: np.ndarray, count: int) -> np.ndarray:
        return np.searchsorted(rows, self.sample(rows, count))

    def encoded(self, rows: np.ndarray, classes: Classes) -> np.ndarray:
        """The rows' labels as a model with these classes numbers them."""
        return np.array(classes.encode(self.examples[row].label for row in rows), int)

    def divided(self, train: np.ndarray, dev: np.ndarray, train_dev: np.ndarray | None = None) -> "Labelled":
        """The same examples with only these rows in use."""
        other = copy.copy(self)
        other.splits = np.full(len(self.splits), LEFT_OUT, object)
        other.splits[train], other.splits[dev] = TRAIN, DEV
        other.drawn = (DEV,) if (self.splits[dev] == TRAIN).any() else self.drawn
        if train_dev is not None:
            other.splits[train_dev] = TRAIN_DEV
        return other

    def restore(self, stored: Mapping[str, Sequence[Any]], wanted: Collection[str]) -> list[str]:
        """Use only a run's examples of the wanted splits, divided as they were. Return the ids of any not found."""
        waiting: dict[Any, deque[int]] = defaultdict(deque)
        for row, (key, example) in enumerate(zip(self.pictures.keys, self.examples, strict=True)):
            waiting[key, example.label].append(row)
        self.splits[:], missing = LEFT_OUT, []
        for name, key, label, split, unit in zip(
            *(stored[column] for column in ("id", "digest", "label", "split", "unit")), strict=True
        ):
            if split in wanted and waiting[key, label]:
                row = waiting[key, label].popleft()
                self.splits[row], self.units[row] = split, unit
            elif split in wanted:
                missing.append(name)
        if not missing:
            self._name_classes(None)
            self.targets = dict.fromkeys(self.targets, self.classes)
            self.labels = self.encoded(np.arange(len(self.examples)), self.classes)
        return missing

    def classes_in_one_unit(self) -> list[str]:
        train = self.rows(TRAIN)
        unchecked = train[~splits.checkable(self.labels[train], self.units[train])]
        return [self.classes.names[label] for label in np.unique(self.labels[unchecked])]

    def class_weights(self, wanted: str | Mapping[str, float] | None) -> np.ndarray:
        """One weight per class, averaging 1 over the training examples."""
        counts = np.bincount(self.labels[self.rows(TRAIN)], minlength=len(self.classes))
        weights = 1 / np.maximum(counts, 1) if wanted == "balanced" else named_weights(wanted, self.classes)
        return weights * counts.sum() / (weights @ counts)

    def fingerprint(self) -> str:
        """The same for the same pictures, labels, splits, groups and metadata, wherever the files lie."""
        rows = (
            [key, example.label, split, example.group, example.metadata]
            for key, example, split in zip(self.pictures.keys, self.examples, self.splits, strict=True)
        )
        return xxhash.xxh3_128_hexdigest(json.dumps(list(rows), default=str).encode())

    def _name_classes(self, data: Any) -> None:
        names = in_natural_order(str(self.examples[row].label) for row in self.rows(TRAIN))
        if len(names) < 2:
            is_folder = isinstance(data, str | os.PathLike) and os.path.isdir(data)
            raise TransferkitError(
                (f"The training data has one class only, {names[0]!r}." if names else "There is no training data.")
                + " Give at least two classes"
                + (f", each in a folder directly under the one you name.{table_hint(Path(data))}" if is_folder else ".")
            )
        if len(names) > MOST_CLASSES:
            raise TransferkitError(
                f"The labels name {len(names):,} classes; the limit is {MOST_CLASSES:,}. Check them."
            )
        if sum(bool(re.fullmatch(r"-?\d+\.\d+", name)) for name in names) > max(20, len(self.rows(TRAIN)) / 2):
            raise TransferkitError(
                f"The labels look like measurements, not classes: {some(names)}. Group them into classes."
            )
        self.classes = Classes(names)

    def _handle_copies(self) -> None:
        copies: dict[str, list[int]] = defaultdict(list)
        for row in np.flatnonzero(self.splits != LEFT_OUT).tolist():
            copies[self.pictures.keys[row]].append(row)
        repeated, conflicting, leaked, joining = [], [], [], []
        for rows in (rows for rows in copies.values() if len(rows) > 1):
            first = min(rows, key=lambda row: SPLITS.index(self.splits[row]))
            for row in (row for row in rows if row != first):
                pair = f"{self.examples[row].id} = {self.examples[first].id}"
                if self.examples[row].label != self.examples[first].label:
                    conflicting.append(pair)
                if self.splits[row] != self.splits[first]:
                    leaked.append(pair)
                    self.splits[row] = LEFT_OUT
                elif self.examples[row].group != self.examples[first].group:
                    joining.append(pair)
                elif self.examples[row].label == self.examples[first].label:
                    repeated.append(pair)
        if leaked:
            note(
                f"Left out {counted(len(leaked), 'dev or test example')} that an earlier split also holds, "
                f"since duplicates would flatter the score: {some(leaked, 3)}."
            )
        if conflicting:
            note(f"Found {counted(len(conflicting), 'duplicate')} under another label: {some(conflicting, 3)}.")
        if joining:
            note(f"Duplicates join different groups, which are then held out together: {some(joining, 3)}.")
        if repeated:
            note(f"Found {counted(len(repeated), 'duplicate')}; copies are never split apart: {some(repeated, 3)}.")

    def _report_strangers(self) -> None:
        trained = {self.examples[row].group for row in self.rows(TRAIN)} - {None}
        for split in (TRAIN_DEV, DEV, TEST):
            rows = self.rows(split)
            report_unknown_classes([self.examples[row] for row in rows], self.classes, f"The {split} split")
            if shared := sorted(trained & {self.examples[row].group for row in rows}, key=str):
                note(f"The {split} split shares groups with training, so its score may flatter: {some(shared)}.")


def named_weights(wanted: str | Mapping[str, float] | None, classes: Classes) -> np.ndarray:
    named = {str(name): weight for name, weight in wanted.items()} if isinstance(wanted, Mapping) else {}
    if unknown := sorted(named.keys() - set(classes.names)):
        raise TransferkitError(f"class_weights names {some(unknown)}, but the classes are {some(classes.names, 12)}.")
    return np.array([named.get(name, 1.0) for name in classes.names])


def report_unreadable(examples: list[Example], failures: Mapping[int, str], skip: bool) -> None:
    causes = [f"{examples[row].id}: {cause}" for row, cause in failures.items()]
    if len(failures) == len(examples):
        raise TransferkitError(f"None of the {len(examples):,} pictures can be read. {some(causes, 3)}.")
    listing = "".join(f"\n  {cause}" for cause in causes)
    if not skip:
        raise TransferkitError(
            f"{counted(len(causes), 'file')} cannot be read:{listing}\n"
            "Replace or remove them, or leave them out with --skip-unreadable (skip_unreadable=True in Python)."
        )
    note(f"Left out {counted(len(causes), 'file')} that cannot be read:{listing}")


def report_unknown_classes(examples: list[Example], classes: Classes, holder: str) -> None:
    if unknown := in_natural_order({str(example.label) for example in examples} - set(classes.names)):
        if len(unknown) == len({example.label for example in examples}):
            raise TransferkitError(
                f"{holder} has the classes {some(unknown)}, and training has none of them: it has "
                f"{some(classes.names)}. Labels are matched by name, so give them the same names."
            )
        note(f"{holder} has classes that training lacks, whose examples count as mistakes: {some(unknown, 20)}.")


def _gather(recipe: Recipe, sources: Mapping[str, Any]) -> list[Example]:
    examples: list[Example] = []
    for split, source in sources.items():
        if source is None:
            continue
        found = read_labelled(
            source, label_column=recipe.label_column, group_column=recipe.group_column, group_required=split == TRAIN
        )
        if split != TRAIN:
            if any(example.split == split for example in examples):
                raise TransferkitError(f"{split} is given, but the data has a {split} split of its own. Keep one.")
            if any(example.split for example in found):
                found = [example for example in found if example.split == split]
            if not found:
                raise TransferkitError(f"{split}={source} is divided into splits, and none is {split}. Name one.")
            for example in found:
                example.split = split
                example.id = example.id if isinstance(example.item, str) else f"{split}:{example.id}"
        examples += found
    return examples
