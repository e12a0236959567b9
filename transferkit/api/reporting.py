"""`Run.report`."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from transferkit import store
from transferkit.analysis.mistakes import ErrorAnalysis
from transferkit.api import applying, inspecting, summary
from transferkit.api.originals import originals
from transferkit.corrections import Correction
from transferkit.errors import TransferkitError
from transferkit.recipe import mapping_or_text
from transferkit.report.page import Report, Section, Subject, check_destination
from transferkit.targets import unfolded

if TYPE_CHECKING:
    from transferkit.api.run import Run


def report(
    run: "Run", out: str | os.PathLike[str] | None, baseline_error: Any, split: str | None, tags: Any, data: Any
) -> Report:
    path = check_destination(out or run.path / store.REPORT)
    if isinstance(data, str | os.PathLike) and not os.path.exists(os.path.expanduser(data)):
        raise TransferkitError(f"There is no {data}. Give the folder or the table that the run was fitted on.")
    diagnoses = unfolded(run.diagnose(mapping_or_text(baseline_error)), run.targets)
    corrections = run.corrections + ([] if tags is None else inspecting.tags_of(run, tags))
    checks = {}
    with suppress(inspecting.NothingHeldOutError):
        checks = inspecting.label_checks(run, None, None, refit=False)
    sections = [
        Section(
            name,
            labels=checks.get(name),
            diagnosis=diagnoses[name],
            curves=run.studies.curves(name),
            positive_class=run.rules(name).positive_class,
            **_held_out(run, name, split, corrections),
        )
        for name in run.targets
    ]
    subject = Subject(
        run.name,
        run.roster,
        sections,
        lambda rows: originals(run, rows, data),
        corrections,
        summary.subject(run),
        run.name,
        summary.choices(run),
        run.notes,
        run.recipe.data,
    )
    return Report(subject).save(path)


def _held_out(run: "Run", name: str, split: str | None, corrections: list[Correction]) -> dict[str, Any]:
    try:
        cases = inspecting.held_out(run, name, split)
    except inspecting.NothingHeldOutError:
        return {}
    return {
        "errors": ErrorAnalysis(cases, tags=corrections),
        "audit": applying.audit(run, inspecting.for_audit(run, name, split)),
    }
