"""Labelled data that has been read, checked and split."""

import copy
import json
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from transferkit.corrections import Correction, read_corrections
from transferkit.data import reduced, splits
from transferkit.data.answers import Answers
from transferkit.data.class_weights import class_weights
from transferkit.data.contents import Contents, Sounds, Step, report_unreadable
from transferkit.data.correcting import corrected
from transferkit.data.examples import Example, metadata_names, weights_of
from transferkit.data.folders import table_hint
from transferkit.data.pictures import Pictures
from transferkit.data.recognition import contents_of
from transferkit.data.sources import gather
from transferkit.data.synthesis import mixing
from transferkit.data.synthesis.drawing import Synthesis
from transferkit.errors import TransferkitError, counted, excerpt, note, some
from transferkit.recipe import FONTS, Recipe
from transferkit.split_names import DEV, LEFT_OUT, SPLITS, SYNTHETIC, TEST, TRAIN, TRAIN_DEV
from transferkit.targets import Classes, Number, Targets, known, label_headings

FEWEST_TO_CHOOSE = 20


class Labelled:
    """Rows are positions in `examples`. `dev` and `test` may be empty."""

    def __init__(
        self,
        recipe: Recipe,
        data: Any,
        dev: Any = None,
        test: Any = None,
        *,
        step: Step | None = None,
        accept: Callable[["Labelled"], object] | None = None,
        corrections: Sequence[Correction] | None = None,
    ) -> None:
        """`accept` sees the type of input and the targets before anything is decoded, and may refuse them.

        `corrections` take the place of the recipe's file of them.
        """
        names, checked = recipe.label_columns or ["label"], corrections is not None
        self.corrections = read_corrections(recipe.corrections or (), names) if corrections is None else corrections
        examples, kind = gather(recipe, {TRAIN: data, DEV: dev, TEST: test})
        examples = corrected(examples, self.corrections, names, strictly=not checked)
        training = [example.split in (None, TRAIN) for example in examples]
        answers = Answers.read(examples, recipe.kinds_of(names), training)
        self.examples, self.answers = answers.only_labelled(examples)
        self.in_memory = not all(isinstance(source, str | os.PathLike | None) for source in (data, dev))
        self.splits = np.array([example.split or TRAIN for example in self.examples], object)
        self._learn_targets(data)
        self.contents: Contents = contents_of(
            self.examples, kind, deterministic=recipe.deterministic, step=step, sample_rate=recipe.sample_rate
        )
        if isinstance(self.contents, Pictures):
            self.contents.keeps_reduced = reduced.have_room(len(self.examples))
        self.weights = weights_of(self.examples, recipe.weight_column)
        if recipe.weight_column and self.weights is None:
            others = some(metadata_names(self.examples), 12) or "none"
            raise TransferkitError(
                f"weight_column={recipe.weight_column!r}, but the data's spare columns are: {others}."
            )
        if accept:
            accept(self)
        if failures := self.contents.check():
            report_unreadable(self.contents, failures, recipe.skip_unreadable)
            self.splits[list(failures)] = LEFT_OUT
            self._learn_targets(data)
        real = len(self.examples)
        if recipe.synthetic and not str(recipe.data).startswith(FONTS):
            self._add(mixing.like(self.contents, self.rows(TRAIN), self.targets, Synthesis.of(recipe)))
        self.synthetic = np.arange(len(self.examples)) >= real
        """They are among the training rows, and never judge or are counted."""
        # The share of ink may be just what a number measures.
        if isinstance(self.contents, Pictures) and not any(isinstance(each, Number) for each in self.targets.values()):
            self.contents.learn_ground(self.rows(TRAIN), self.strata[self.rows(TRAIN)])
        # Units are found split by split, so that what the test set holds cannot change how training is divided.
        self.units, self.lots = np.zeros(len(self.examples), int), np.zeros(len(self.examples))
        for split in SPLITS:
            rows = self.rows(split)
            keys, groups = [self.contents.kinship(row) for row in rows], [self.examples[row].group for row in rows]
            units, self.lots[rows] = splits.find_units(keys, groups, recipe.seed)
            self.units[rows] = units + self.units.max() + 1
        self.unseen = ~self.synthetic & [not example.trains_only for example in self.examples]
        """Which examples may judge a model."""
        self.stored_rows = np.arange(len(self.examples))
        """Where each example stands in its run's files."""
        self.drawn: tuple[str, ...] = ()
        """The splits that were taken out of the training data here, and so are known to be like it."""
        self._handle_copies()
        # Only training examples may guide the choice of input size and rate.
        self.extents = np.array(self.contents.extents)[self.rows(TRAIN)]
        rates = np.array(self.contents.rates)[self.rows(TRAIN)] if isinstance(self.contents, Sounds) else None
        self.rate = None if rates is None else int(np.sort(rates)[len(rates) // 2])
        self._report_strangers()

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def real(self, rows: np.ndarray) -> np.ndarray:
        return rows[~self.synthetic[rows]]

    @property
    def stored_splits(self) -> list[str]:
        return np.where(self.synthetic, SYNTHETIC, self.splits).tolist()

    @property
    def outputs(self) -> int:
        return sum(map(len, self.targets.values()))

    def choosing_dev(self) -> np.ndarray:
        """The dev rows, if they are enough to choose and calibrate by."""
        dev = self.rows(DEV)
        return dev[:0] if self.scarce_in_dev() else dev

    def scarce_in_dev(self) -> dict[str, int]:
        fewest = min(FEWEST_TO_CHOOSE, len(self.rows(TRAIN)))
        return {name: count for name, count in self.counts(DEV).items() if count < fewest}

    def counts(self, split: str) -> dict[str, int]:
        """How many labels each target has."""
        return {name: int(known(truth[self.real(self.rows(split))]).sum()) for name, truth in self.truths.items()}

    @property
    def wants_train_dev(self) -> bool:
        """A user's dev set may be unlike the training data, which only new examples of the latter can show."""
        return len(self.rows(DEV)) > 0 and DEV not in self.drawn and not len(self.rows(TRAIN_DEV))

    def digests(self, rows: np.ndarray) -> frozenset[str]:
        return frozenset(key for row in rows for key in (self.contents.keys[row], self.contents.kinship(row)))

    def mark_seen(self, digests: frozenset[str]) -> None:
        """Layers that were tuned on an example know its label, so it may train again but never judge."""
        if not digests:
            return
        seen = [key in digests or self.contents.kinship(row) in digests for row, key in enumerate(self.contents.keys)]
        learnt = np.isin(self.units, self.units[seen])
        self.unseen = self.unseen & ~learnt
        self.splits[~self.unseen & (self.splits != TRAIN)] = LEFT_OUT
        if count := int((learnt & ~self.synthetic).sum()):
            note(f"The backbone was tuned on {counted(count, 'example')} here, which no held-out score includes.")

    def pick(self, rows: np.ndarray, share: float, from_the_top: bool = False) -> np.ndarray:
        """A share of the rows that can be held out of them."""
        # A unit is held out whole, so one that has a member which cannot judge stays in training.
        rows = rows[~np.isin(self.units[rows], self.units[rows[~self.unseen[rows]]])]
        lots = 1 - self.lots[rows] if from_the_top else self.lots[rows]
        return rows[splits.hold_out(self.strata[rows], lots, share)] if len(rows) else rows

    def hold_out(self, split: str, share: float, most_share: float = 1) -> None:
        """Move a share of the training rows to another split, if that is empty."""
        train = self.rows(TRAIN)
        if share and not len(self.rows(split)):
            # Test takes from the other end of the lots, so that neither split depends on the other.
            picked = self.pick(train, share, from_the_top=split == TEST)
            if len(picked) <= most_share * len(train):
                self.splits[picked], self.drawn = split, (*self.drawn, split)

    def hold_out_if_large(self) -> None:
        count = len(self.real(self.rows(TRAIN)))
        if count > splits.MOST_CROSS_VALIDATED:
            share = splits.held_out_share(count, self.outputs, 1 / 16)
            # With a few large groups, or very small classes, even the least that can be held out is too much to lose.
            for split in (TRAIN_DEV,) if len(self.rows(DEV)) else (DEV, TEST):
                self.hold_out(split, share, most_share=1 / 8)

    def sample(self, rows: np.ndarray, count: int, fewest_per_class: int = 3) -> np.ndarray:
        return rows[splits.sample(self.strata[rows], self.lots[rows], count, fewest_per_class)] if len(rows) else rows

    def sample_positions(self, rows: np.ndarray, count: int) -> np.ndarray:
        return np.searchsorted(rows, self.sample(rows, count))

    def encoded(self, rows: np.ndarray, targets: Targets) -> dict[str, np.ndarray]:
        """The rows' labels as a model with these targets numbers them."""
        pairs = zip(targets.items(), self.answers.part(rows).columns.values(), strict=True)
        return {name: target.encode(column) for (name, target), column in pairs}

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
        for row, key in enumerate(self.contents.keys):
            waiting[key, self.answers.of(row)].append(row)
        self.splits[~self.synthetic], missing = LEFT_OUT, []
        self.units[self.synthetic] += max(stored["unit"])
        columns = (stored[column] for column in ("id", "digest", "split", "unit", *label_headings(self.targets)))
        for position, (name, key, split, unit, *labels) in enumerate(zip(*columns, strict=True)):
            own = waiting[key, tuple(tuple(label) if isinstance(label, list) else label for label in labels)]
            if split in wanted and own:
                row = own.popleft()
                self.splits[row], self.units[row], self.stored_rows[row] = split, unit, position
            elif split in wanted:
                missing.append(excerpt(name, 200))
        if not missing:
            self._learn_targets(None)
        return missing

    def classes_in_one_unit(self) -> list[str]:
        train, names = self.rows(TRAIN), []
        for name, target in self.targets.items():
            truth = self.truths[name][train]
            if isinstance(target, Classes):
                unchecked = known(truth) & ~splits.checkable(truth, self.units[train])
                names += [target.names[label] for label in np.unique(truth[unchecked])]
        return names

    def class_weights(self, wanted: str | Mapping[str, float] | None) -> dict[str, np.ndarray]:
        train = self.rows(TRAIN)
        return class_weights(wanted, self.targets, {name: truth[train] for name, truth in self.truths.items()})

    def fingerprint(self) -> str:
        """The same for the same inputs, labels, splits, groups and metadata, wherever the files lie."""
        rows = (
            [key, *self.answers.of(row), split, example.group, example.metadata, example.trains_only]
            for row, (key, example, split) in enumerate(
                zip(self.contents.keys, self.examples, self.splits, strict=True)
            )
        )
        return xxhash.xxh3_128_hexdigest(json.dumps(list(rows), default=str).encode())

    def _add(self, examples: list[Example]) -> None:
        self.examples = self.contents.examples = self.examples + examples
        self.splits = np.append(self.splits, [TRAIN] * len(examples))
        self.weights = None if self.weights is None else np.append(self.weights, np.ones(len(examples)))
        for column in self.answers.columns.values():
            column += [str(example.labels[0]) for example in examples]
        self.contents.check()
        self._learn_targets(None)

    def _learn_targets(self, data: Any) -> None:
        is_folder = isinstance(data, str | os.PathLike) and os.path.isdir(data)
        hint = f", each in a folder directly under the one you name.{table_hint(Path(data))}" if is_folder else ""
        self.targets = self.answers.part(train := self.rows(TRAIN)).targets(hint)
        self.truths = {name: target.encode(self.answers.columns[name]) for name, target in self.targets.items()}
        self.strata = np.zeros(len(self.examples), int)
        for rows in (train, *map(self.rows, SPLITS[1:])):
            self.strata[rows] = splits.strata([truth[rows] for truth in self.truths.values()])

    def _handle_copies(self) -> None:
        copies: dict[str, list[int]] = defaultdict(list)
        for row in self.real(np.flatnonzero(self.splits != LEFT_OUT)).tolist():
            copies[self.contents.kinship(row)].append(row)
        repeated, conflicting, leaked, joining = [], [], [], []
        for rows in (rows for rows in copies.values() if len(rows) > 1):
            first = min(rows, key=lambda row: SPLITS.index(self.splits[row]))
            for row in (row for row in rows if row != first):
                pair = " = ".join(dict.fromkeys(str(self.examples[each]) for each in (row, first)))
                pairs = zip(self.answers.of(row), self.answers.of(first), strict=True)
                if conflict := any(None not in each and each[0] != each[1] for each in pairs):
                    conflicting.append(pair)
                if self.splits[row] != self.splits[first]:
                    leaked.append(pair)
                    self.splits[row] = LEFT_OUT
                elif self.examples[row].group != self.examples[first].group:
                    joining.append(pair)
                elif not conflict:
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
            self.answers.part(rows).report_unknown(self.targets, f"The {split} split")
            if shared := sorted(trained & {self.examples[row].group for row in rows}, key=str):
                note(f"The {split} split shares groups with training, so its score may flatter: {some(shared)}.")
