"""`tk.LabelCheck`: labels that are likely wrong, duplicates and outliers."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.analysis import slices
from transferkit.analysis.cases import Cases
from transferkit.analysis.oddities import Oddities
from transferkit.errors import counted, some
from transferkit.results import Result, grid, percent, wrap
from transferkit.split_names import LEFT_OUT
from transferkit.tables import write_table

ODDS = 10
"""A label is suspect where another is this many times as likely."""
# A number is, where it is this many robust deviations off.
DEVIATIONS = 5
FEWEST_FOR_PATTERN = 8
MOST_PRINTED, MOST_PATTERNS = 10, 4


def doubts(cases: Cases) -> tuple[np.ndarray, np.ndarray]:
    """How unlikely each label is, from 0 to 1, and which are suspect."""
    graded = cases.graded
    if cases.is_number:
        deviations = cases.losses / max(1.4826 * float(np.median(cases.losses)), 1e-6 * cases.losses.max(), 1e-30)
        return deviations / (deviations + DEVIATIONS), deviations > DEVIATIONS
    own = graded.likelihoods.reshape(len(graded), -1).min(1).astype(float)
    return 1 - own, own * ODDS < (graded.probabilities.max(1) if cases.has_classes else 1 - own)


class LabelCheck(Result):
    """From labels and scores that a model gave without training on them. The rest have one entry per example."""

    def __init__(
        self,
        labels: Any,
        scores: Any = None,
        *,
        classes: Sequence[Any] | None = None,
        groups: Any = None,
        ids: Any = None,
        metadata: Any = None,
        embeddings: Any = None,
        not_checked: Sequence[str] = (),
    ) -> None:
        self.cases = cases = Cases.of(labels, scores, classes, groups, ids, metadata, embeddings)
        self.count, (self.scores, self.is_suspect) = len(cases), doubts(cases)
        self.order = np.argsort(-self.scores, kind="stable")
        """The positions of the examples, the likeliest to be wrong first."""
        self.suspect_order = self.order[self.is_suspect[self.order]]
        self.suspect_count = len(self.suspect_order)
        self.concentrations = list(self._concentrations())
        few = self.suspect_count < FEWEST_FOR_PATTERN
        self.pattern = "concentrated" if self.concentrations else "too_few" if few else "random"
        self.oddities, self.not_checked = Oddities.of(cases.roster), list(not_checked)
        if cases.source and cases.roster.splits:
            self.oddities = self.oddities.involving(np.array(cases.roster.splits) == cases.source)
        if not self.oddities.compared:
            self.not_checked.append("Near-duplicates and outliers. They need the embeddings of 20 examples.")

    def row(self, position: int) -> dict[str, Any]:
        cases, row = self.cases, self.cases.rows[position]
        return {
            **cases.roster.identify(row),
            "label": cases.label(position),
            "suggested": cases.answer(position),
            "score": round(float(self.scores[position]), 9),
            "suspect": bool(self.is_suspect[position]),
            **({"split": cases.roster.splits[row]} if cases.roster.splits else {}),
        }

    @property
    def suspects(self) -> list[dict[str, Any]]:
        return [self.row(at) for at in self.suspect_order.tolist()]

    @cached_property
    def duplicates(self) -> list[dict[str, Any]]:
        """Those that reach across splits, or differ in their labels, come first."""
        roster, found = self.cases.roster, []
        for each in self.oddities.twins:
            rows = each.first, each.second
            splits, labels = (
                [column[row] for row in rows] if column else [] for column in (roster.splits, roster.labels)
            )
            found.append(
                {
                    "rows": list(rows),
                    "examples": [roster.name(row) for row in rows],
                    "splits": splits,
                    "labels": labels,
                    "exact": each.exact,
                    "distance": round(each.distance, 4),
                    "across_splits": bool(splits) and splits[0] != splits[1],
                    "conflicting": bool(labels) and None not in labels and labels[0] != labels[1],
                }
            )
        return sorted(found, key=lambda each: (not each["across_splits"], not each["conflicting"]))

    @property
    def outliers(self) -> list[dict[str, Any]]:
        roster = self.cases.roster
        return [{**roster.identify(row), "distance": round(far, 3)} for row, far in self.oddities.outliers.items()]

    @property
    def headline(self) -> str:
        if not self.suspect_count:
            return f"None of {counted(self.count, 'label')} looks wrong."
        text = f"{self.suspect_count:,} of {counted(self.count, 'label')} ({percent(self.suspect_count / self.count)}) "
        text += "looks wrong" if self.suspect_count == 1 else "look wrong"
        if (splits := self.cases.roster.splits) and len({splits[row] for row in self.cases.rows}) > 1:
            counts = Counter(splits[row] for row in self.cases.rows[self.is_suspect])
            text += ": " + ", ".join(f"{count:,} in {split}" for split, count in counts.most_common())
        if self.suspect_count < self.cases.wrong.sum() / 2 and not self.cases.is_number:
            text += ", though with so many other mistakes, some of these will be the model's own"
        patterns = {
            "concentrated": f"They are concentrated: {'; '.join(self.concentrations)}. "
            "Look for a common cause; a part that is hard for the model shows this way too.",
            "random": "They look random: no class or slice has clearly more than its share.",
            "too_few": "That is too few to show a pattern.",
        }
        return f"{text}. {patterns[self.pattern]}"

    @property
    def advice(self) -> str | None:
        """Where the suspects are too many to be the model's own confident mistakes, which are a minority of those."""
        if self.suspect_count < max(FEWEST_FOR_PATTERN, self.cases.wrong.sum() / 2) or self.cases.is_number:
            return None
        return f"Review the {self.suspect_count:,} suspect labels. They account for most of the held-out mistakes."

    @property
    def duplicates_headline(self) -> str:
        if not (pairs := self.duplicates):
            return "No duplicates." if self.oddities.compared else "No exact duplicates."
        exact, across, conflicting = (
            sum(each[key] for each in pairs) for key in ("exact", "across_splits", "conflicting")
        )
        text = f"{counted(exact, 'duplicate')} and {counted(len(pairs) - exact, 'near-duplicate')}"
        text += f"; {across:,} across splits" * bool(across) + f"; {conflicting:,} under another label" * bool(
            conflicting
        )
        leaking = any(each["across_splits"] and LEFT_OUT not in each["splits"] for each in pairs)
        return text + "." + " Those across splits flatter the score: drop one of each." * leaking

    @property
    def outliers_headline(self) -> str:
        return f"{counted(len(self.oddities.outliers), 'outlier')}, far from all other examples"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every checked example, the likeliest to be wrong first, as CSV, TSV or Parquet."""
        roster, twins = self.cases.roster, dict[int, int]()
        for each in self.oddities.twins:
            twins |= {each.first: each.second, each.second: each.first}
        rows, positions = self.cases.rows[self.order].tolist(), self.order.tolist()
        records = [self.row(at) for at in positions]
        columns = {name: [each[name] for each in records] for name in records[0]}
        columns["duplicate_of"] = [roster.ids[twins[row]] if row in twins else None for row in rows]
        write_table(Path(path), [columns | {"outlier": [row in self.oddities.outliers for row in rows]}])

    def to_dict(self) -> dict[str, Any]:
        shown = (
            "count",
            "suspect_count",
            "pattern",
            "concentrations",
            "suspects",
            "duplicates",
            "outliers",
            "not_checked",
        )
        return {name: getattr(self, name) for name in shown}

    def __repr__(self) -> str:
        cases, lines = self.cases, [wrap(self.headline)]
        worst = [
            [cases.roster.name(cases.rows[at]), cases.label(at), cases.answer(at), f"{self.scores[at]:.4f}"]
            for at in self.suspect_order[:MOST_PRINTED]
        ]
        lines += grid([["", "label", "suggested", "score"], *worst], "<<<>") if worst else []
        lines += ["", wrap(self.duplicates_headline)]
        lines += [f"  {(' = ' if each['exact'] else ' ~ ').join(each['examples'])}" for each in self.duplicates[:5]]
        if outliers := [cases.roster.name(row) for row in self.oddities.outliers]:
            lines += ["", wrap(f"{self.outliers_headline}: {some(outliers)}.")]
        return "\n".join(
            lines
            + (["", "Not checked"] if self.not_checked else [])
            + [wrap(each, "  - ") for each in self.not_checked]
        )

    def _concentrations(self) -> Iterator[str]:
        cases, graded = self.cases, self.cases.graded
        partitions = slices.by_metadata(cases)
        if cases.has_classes:
            # A class whose examples often get other labels shows among the suggestions, not among the labels.
            partitions += [slices.Partition("label", graded.names, graded.truth)]
            partitions += [slices.Partition("suggested", graded.names, graded.chosen)]
        if splits := cases.roster.splits:
            partitions += [slices.Partition.of("split", [splits[row] for row in cases.rows])]
        test = slices.Test(self.is_suspect, graded.units, np.zeros(len(cases), int), least_ratio=2)
        for each in test.distinct(partitions, MOST_PATTERNS):
            found = np.flatnonzero(self.is_suspect & each.inside)
            text = f"{each.title} has {percent(each.inside.mean())} of the examples and {len(found):,} of them"
            ((label, answer), count), *_ = cases.confusions(found)
            yield text + f", mostly {answer} labelled as {label}" * (2 * count > len(found))
