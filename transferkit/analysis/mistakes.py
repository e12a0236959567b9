"""`tk.ErrorAnalysis`: a model's mistakes as a ranked list of what to fix."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from transferkit.analysis import themes
from transferkit.analysis.cases import WORST_SHARE, Cases
from transferkit.analysis.themes import Theme
from transferkit.corrections import Correction, as_corrections
from transferkit.errors import counted, note
from transferkit.results import Result, amount, grid, percent, span, wrap

MOST_SHOWN, MOST_PAIRS, MOST_PRINTED = 100, 10, 5
LEAST_ADVISED = 0.25


@dataclass(frozen=True)
class Pair:
    label: str
    predicted: str
    count: int
    share: float
    """Of the mistakes."""
    remaining_error: float


class ErrorAnalysis(Result):
    """From labels and predictions, which may be labels or scores. Each other argument has one entry per example.

    `tags` is a file of corrections, or maps each tag to the ids that have it.
    """

    def __init__(
        self,
        labels: Any,
        predicted: Any = None,
        *,
        classes: Sequence[Any] | None = None,
        groups: Any = None,
        ids: Any = None,
        metadata: Any = None,
        embeddings: Any = None,
        tags: Any = (),
    ) -> None:
        self.cases = cases = Cases.of(labels, predicted, classes, groups, ids, metadata, embeddings)
        self.count, self.error, wrong = len(cases), float(cases.losses.mean()), np.flatnonzero(cases.wrong)
        self.mistake_count = len(wrong)
        self.sample = np.sort(np.random.default_rng(0).permutation(wrong)[:MOST_SHOWN])
        """The positions of the mistakes to look at."""
        pairs = [] if cases.is_number else cases.confusions(wrong)
        self.pairs = [
            Pair(label, answer, count, count / len(wrong), (len(wrong) - count) / len(cases))
            for (label, answer), count in pairs[:MOST_PAIRS]
        ]
        self.findings = sorted(themes.found_in_slices(cases), key=lambda each: -each.share)
        self.themes = [*self.findings, *themes.found_by_look(cases, self.findings)]
        """The findings by their share of the error, and then groups of mistakes that look alike."""
        corrections: list[Correction] = as_corrections(tags, [cases.target])
        self.tagged = themes.tags_by_position(cases, corrections)
        self.tags = themes.found_by_tags(cases, self.tagged, self.sample)
        if not self.tags and any(each.tags for each in corrections):
            note("None of the tagged examples is among these mistakes.")

    @property
    def mistakes(self) -> list[dict[str, Any]]:
        """All of them, or a random 100."""
        cases, graded = self.cases, self.cases.graded
        has_confidence = graded.scores is not None and not cases.is_number
        confidences = graded.decision.confidences(graded.probabilities[self.sample]) if has_confidence else None
        members = {each.name: set(each.members.tolist()) for each in self.themes}
        return [
            {
                **cases.roster.identify(cases.rows[at]),
                "label": cases.label(at),
                "predicted": cases.answer(at),
                "confidence": None if confidences is None else round(float(confidences[place]), 4),
                "themes": [name for name, own in members.items() if at in own],
                "tags": self.tagged.get(at, []),
            }
            for place, at in enumerate(self.sample.tolist())
        ]

    @property
    def headline(self) -> str:
        examples = counted(self.count, f"{self.cases.source} example".strip())
        if self.cases.is_number:
            return f"Mean absolute error {amount(self.error)} on {examples}. Its worst {WORST_SHARE:.0%} are mistakes."
        return f"{counted(self.mistake_count, 'mistake')} in {examples}: error {percent(self.error)}."

    @property
    def advice(self) -> list[str]:
        return [
            f"Mend the examples marked {each.name}, or train on more like them. "
            f"They hold {percent(each.share)} of the error, which would fall to {self.show(each.remaining_error)}."
            for each in self.findings
            if each.share >= LEAST_ADVISED
        ]

    def show(self, error: float | None) -> str:
        return amount(error) if self.cases.is_number else percent(error)

    def explain(self, theme: Theme) -> str:
        if theme.finding:
            inside, elsewhere = self.show(theme.error), self.show(theme.error_elsewhere)
            return f"error {inside} on these {theme.examples:,}, and {elsewhere} elsewhere"
        return f"share {span(theme.share_interval)}, from the sample" if theme.share_interval else theme.remark

    def to_dict(self) -> dict[str, Any]:
        def plain(theme: Theme) -> dict[str, Any]:
            return {name: value for name, value in vars(theme).items() if name != "members"}

        return {
            "split": self.cases.source,
            **{name: getattr(self, name) for name in ("count", "error", "mistake_count", "mistakes")},
            **{name: [*map(plain, getattr(self, name))] for name in ("findings", "themes", "tags")},
            "pairs": [*map(asdict, self.pairs)],
        }

    def __repr__(self) -> str:
        def table(title: str, rows: Sequence[tuple[str, int, Theme | Pair, str]]) -> list[str]:
            cells = [
                [name, f"{count:,}", percent(each.share), self.show(each.remaining_error), remark]
                for name, count, each, remark in rows
            ]
            return (
                ["", *grid([[title, "mistakes", "share", "error if fixed", ""], *cells], "<>>><", "")] if rows else []
            )

        def rows(found: Sequence[Theme]) -> list[tuple[str, int, Theme | Pair, str]]:
            return [(each.name, each.mistakes, each, self.explain(each)) for each in found]

        lines = [wrap(self.headline)]
        if self.mistake_count and not self.findings:
            lines.append("No slice of the data is clearly worse than the rest.")
        lines += table("Clearly worse", rows(self.findings)) + table("Your tags", rows(self.tags))
        lines += table("Look alike", rows(self.themes[len(self.findings) :]))
        lines += table(
            "Most confused",
            [(f"{each.label} taken for {each.predicted}", each.count, each, "") for each in self.pairs[:MOST_PRINTED]],
        )
        listed = [
            [self.cases.roster.name(self.cases.rows[at]), self.cases.label(at), self.cases.answer(at)]
            for at in self.sample[:: len(self.sample) // MOST_PRINTED + 1].tolist()
        ]
        return "\n".join(
            lines + (["", *grid([["Some mistakes", "label", "predicted"], *listed], "<<<", "")] if listed else [])
        )
