"""The labels of a list of examples, column by column, and what is worth saying about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from transferkit.data import labels
from transferkit.data.examples import Example
from transferkit.data.labels import Label
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.targets import Classes, Labels, Number, Target, Targets, in_natural_order


@dataclass(frozen=True)
class Answers:
    kinds: dict[str, str]
    columns: dict[str, list[Label]]

    @classmethod
    def read(
        cls, examples: Sequence[Example], wanted: Mapping[str, str | Target], training: Sequence[bool]
    ) -> "Answers":
        """`wanted` gives each target, its kind, or "auto" to recognise that from the training examples."""
        kinds, columns = {}, {}
        for position, (name, target) in enumerate(wanted.items()):
            cells = [example.labels[position] for example in examples]
            kind = target if isinstance(target, str) else target.kind
            if kind == "auto":
                kind = labels.recognise([cell for cell, own in zip(cells, training, strict=True) if own], name)
            kinds[name], columns[name] = kind, labels.parse(cells, kind, name, getattr(target, "names", ()))
        ((name, column), *others) = columns.items()
        # A model that never saw an example with no label would find one in everything.
        if not others and kinds[name] == Labels.kind and (empty := column.count(None)) and empty < len(column):
            note(f"{counted(empty, 'example')} with an empty {name} are taken to have none of the labels.")
            columns[name] = [label or () for label in column]
        return cls(kinds, columns)

    def of(self, row: int) -> tuple[Label, ...]:
        return tuple(column[row] for column in self.columns.values())

    def only_labelled(self, examples: Sequence[Example]) -> tuple[list[Example], "Answers"]:
        """Leave out the examples of which nothing is known."""
        has = [any(label is not None for label in row) for row in zip(*self.columns.values(), strict=True)]
        if not any(has):
            raise TransferkitError("The data has no labelled rows.")
        if empty := [example for example, own in zip(examples, has, strict=True) if not own]:
            note(f"Left out {counted(len(empty), 'row')} with no label: {some(empty, 3)}.")
        rows = np.flatnonzero(has)
        return [examples[row] for row in rows.tolist()], self.part(rows)

    def part(self, rows: np.ndarray) -> "Answers":
        return Answers(
            self.kinds, {name: [column[row] for row in rows.tolist()] for name, column in self.columns.items()}
        )

    def targets(self, hint: str = "") -> Targets:
        return {name: labels.learn(column, self.kinds[name], name, hint) for name, column in self.columns.items()}

    def report_unknown(self, targets: Targets, holder: str) -> None:
        for name, target in targets.items():
            given = {label for label in self.columns[name] if label is not None}
            names = {part for label in given for part in (label if isinstance(label, tuple) else [str(label)])}
            if isinstance(target, Number) or not (unknown := in_natural_order(names - set(target.names))):
                continue
            # New speakers are no reason not to score what they say.
            if len(unknown) == len(names) and len(targets) == 1:
                raise TransferkitError(
                    f"{holder} has the classes {some(unknown)}, and training has none of them: it has "
                    f"{some(target.names)}. Labels are matched by name, so give them the same names."
                )
            effect = "whose examples count as mistakes" if isinstance(target, Classes) else "which are not scored"
            where = f" of {name}" * (len(targets) > 1)
            note(f"{holder} has classes{where} that training lacks, {effect}: {some(unknown, 20)}.")
