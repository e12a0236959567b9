"""`tk.Report`: one HTML page that needs no network."""

import html
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from transferkit import results, store
from transferkit.analysis import plots
from transferkit.analysis.audit import SCORES, Audit
from transferkit.analysis.cases import Cases, Roster
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.label_check import LabelCheck
from transferkit.analysis.mistakes import ErrorAnalysis
from transferkit.analysis.objective import ERROR_NAMES
from transferkit.analysis.themes import WRONG_LABEL, whole_loss
from transferkit.corrections import Correction, as_corrections, brief
from transferkit.errors import TransferkitError, UnreadableError
from transferkit.inputs import audio, image
from transferkit.inputs.kinds import AUDIO, IMAGE, kind_of
from transferkit.report import charts
from transferkit.report.media import media
from transferkit.workspace import digest

MOST_SUSPECTS, MOST_ODDITIES, MOST_GROUPS, MOST_STEPS = 40, 8, 30, 5
FRAME = "width:100%;height:46rem;border:0"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


@dataclass(frozen=True)
class Section:
    """What is known of one target. With nothing held out, that is little."""

    name: str
    errors: ErrorAnalysis | None = None
    labels: LabelCheck | None = None
    audit: Audit | None = None
    diagnosis: Diagnosis | None = None
    curves: Sequence[Any] = ()
    positive_class: str | None = None

    @property
    def steps(self) -> list[str]:
        """What to do, in order. A fault in the data comes before any change to the model, whose scores it distorts."""
        steps = [self.labels.advice] if self.labels and self.labels.advice else []
        steps += self.errors.advice if self.errors else []
        advice = self.diagnosis.advice if self.diagnosis else []
        return [*steps, *(each.text for each in advice if each.action != "none" or not steps)][:MOST_STEPS]

    def filters(self, position: int) -> str:
        """The rows of the table of themes that a mistake belongs to."""
        assert self.errors is not None
        own = self.errors.cases.label(position), self.errors.cases.answer(position)
        themes = [str(at) for at, theme in enumerate(self.errors.themes) if position in theme.members]
        return " ".join(
            themes + [f"pair{at}" for at, pair in enumerate(self.errors.pairs) if (pair.label, pair.predicted) == own]
        )

    def plot_numbers(self, ax: Any) -> Any:
        assert self.errors is not None
        return plots.numbers(ax, self.errors.cases.graded.truth, self.errors.cases.graded.chosen)

    @property
    def suspects(self) -> list[int]:
        return self.labels.suspect_order[:MOST_SUSPECTS].tolist() if self.labels else []

    @property
    def duplicates(self) -> list[dict[str, Any]]:
        return self.labels.duplicates[:MOST_ODDITIES] if self.labels else []

    @property
    def outliers(self) -> list[int]:
        return list(self.labels.oddities.outliers)[:MOST_ODDITIES] if self.labels else []

    @property
    def rows(self) -> list[int]:
        """Those of the examples that are shown."""
        rows = self.errors.cases.rows[self.errors.sample].tolist() if self.errors else []
        rows += self.labels.cases.rows[self.suspects].tolist() if self.labels else []
        return [*rows, *(row for pair in self.duplicates for row in pair["rows"]), *self.outliers]

    @property
    def script(self) -> dict[str, Any]:
        """What the page's script needs."""
        if self.errors is None:
            return {"name": self.name, "classes": [], "curves": []}
        cases = self.errors.cases
        has_curves = cases.graded.scores is not None and not cases.is_number
        return {
            "name": self.name,
            "classes": cases.graded.names,
            "kind": "number" if cases.is_number else "class" if cases.has_classes else "labels",
            "error": self.errors.error,
            "whole": whole_loss(cases, self.errors.sample),
            "curves": charts.threshold_counts(cases.graded) if has_curves else [],
            "positive": self.positive_class,
            "threshold": cases.graded.decision.threshold,
        }


@dataclass(frozen=True)
class Subject:
    """All that a page is about."""

    title: str
    roster: Roster
    sections: Sequence[Section]
    inputs: Callable[[Sequence[int]], Mapping[int, Any]]
    """Gives those of some rows that can be found, decoded."""
    corrections: Sequence[Correction] = ()
    subtitle: str = ""
    run: str | None = None
    """As a command would name it."""
    choices: Sequence[tuple[str, str, str]] = field(default_factory=list)
    notes: Sequence[str] = ()
    data: str | None = None
    """Where the examples lie. The reports of all runs on them share the changes made in a browser."""


class Report:
    """For any model's labels and predictions; a run has `Run.report`. The arguments are those of `tk.ErrorAnalysis`.

    Examples whose ids are paths of pictures or clips are shown. `diagnosis` comes from `tk.diagnose`.
    """

    path: Path | None = None
    """Where it was last saved."""

    def __init__(
        self,
        labels: Any,
        predicted: Any = None,
        *,
        title: str = "Report",
        diagnosis: Diagnosis | None = None,
        tags: Any = (),
        **known: Any,
    ) -> None:
        if isinstance(subject := labels, Subject):
            self.html = _render(subject)
            return
        cases, corrections = Cases.of(labels, predicted, **known), as_corrections(tags, ["label"])
        check = None if cases.graded.scores is None else LabelCheck(cases)
        section = Section("label", ErrorAnalysis(cases, tags=corrections), check, Audit(cases), diagnosis)
        self.html = _render(
            Subject(title, cases.roster, [section], lambda rows: _from_ids(cases.roster, rows), corrections)
        )

    def save(self, path: str | os.PathLike[str]) -> "Report":
        store.write_text(destination := check_destination(path), self.html)
        self.path = destination
        return self

    def __fspath__(self) -> str:
        if self.path is None:
            raise TransferkitError("This report has no file yet. Call save first.")
        return str(self.path)

    def __repr__(self) -> str:
        return str(self.path or "A report that is not yet saved")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and keys apart from the notebook's.
        return f'<iframe title="Report" srcdoc="{html.escape(self.html)}" style="{FRAME}"></iframe>'


def check_destination(given: str | os.PathLike[str]) -> Path:
    if (path := Path(given).expanduser()).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise TransferkitError(f"A report cannot be written to {path}. Name a file that ends in .html.")
    return path


def _from_ids(roster: Roster, rows: Sequence[int]) -> dict[int, Any]:
    found: dict[int, Any] = {}
    for row in rows:
        kind, name = kind_of(roster.ids[row]), roster.ids[row]
        with suppress(UnreadableError):
            if roster.heading == "text" or kind in (IMAGE, AUDIO):
                found[row] = (
                    name if roster.heading == "text" else image.decode(name) if kind == IMAGE else audio.decode(name)
                )
    return found


def _render(subject: Subject) -> str:
    roster, rows = subject.roster, sorted({row for section in subject.sections for row in section.rows})
    examples = {row: _identity(roster, row) for row in rows}
    # Earlier corrections are carried along, so that the newest download holds them all.
    earlier = [
        {
            **(
                _identity(roster, own[0])
                if len(own) == 1
                else {"id": each.id, "start": each.start, "key": digest([each.id, each.start])}
            ),
            "labels": each.labels,
            "tags": each.tags,
            "drop": each.drop,
        }
        for each, own in zip(subject.corrections, roster.rows_of(subject.corrections), strict=True)
    ]
    targets = [each.name for each in subject.sections]
    script = {
        "key": f"transferkit {digest([subject.data or roster.digests or roster.ids, targets])} ",
        "edition": digest(earlier),
        "heading": roster.heading,
        "run": subject.run and shlex.quote(subject.run),
        "wrongLabel": WRONG_LABEL,
        "examples": examples,
        "earlier": earlier,
        "targets": [each.script for each in subject.sections],
    }
    return _TEMPLATES.get_template("page.html").render(
        subject=subject,
        run=script["run"],
        media=media(subject.inputs(rows)),
        shown_rows=rows,
        script=script,
        charts=charts,
        results=results,
        error_names=ERROR_NAMES,
        audit_scores=SCORES,
        most_groups=MOST_GROUPS,
    )


def _identity(roster: Roster, row: int) -> dict[str, Any]:
    name = brief(roster.ids[row]) if roster.heading == "text" else roster.ids[row]
    # Another run may spell the same file's path differently.
    key = digest([name.rsplit("/", 1)[-1], roster.digests[row]] if roster.digests else name)
    return {"id": name, "start": roster.starts[row] if roster.starts else None, "key": key}
