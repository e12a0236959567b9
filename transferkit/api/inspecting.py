"""A run's stored predictions as cases for error analysis, label checks and audits. No torch is needed."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit import store
from transferkit.analysis.audit import Audit
from transferkit.analysis.cases import Cases, Roster, with_groups
from transferkit.analysis.graded import Graded
from transferkit.analysis.label_check import LabelCheck
from transferkit.analysis.mistakes import ErrorAnalysis
from transferkit.api import applying
from transferkit.api.describing import read_descriptions
from transferkit.api.findings import grade, prediction_columns, read_predictions
from transferkit.api.reopening import refitting
from transferkit.corrections import Correction, as_corrections
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.inputs.kinds import TEXT
from transferkit.progress import say
from transferkit.split_names import CROSS_VALIDATION, DEV, FROZEN, HELD_OUT, SPLIT_NAMES, TEST, TRAIN, TRAIN_DEV
from transferkit.tables import write_table
from transferkit.targets import label_headings

if TYPE_CHECKING:
    from transferkit.api.run import Run

_SOURCES = {
    CROSS_VALIDATION: "cross-validated",
    HELD_OUT: "held-out",
    FROZEN: "cross-validated (frozen head)",
    TRAIN_DEV: "train-dev",
}


class NothingHeldOutError(TransferkitError):
    """Every prediction that the run holds is of an example that the model trained on."""


def roster_of(run: "Run") -> Roster:
    columns = run.examples
    own = {"id", "split", "group", "unit", "digest", "stretch_start", *label_headings(run.targets)}
    own |= {"weight"} if run.recipe.weight_column else set()
    metadata = {name: cells for name, cells in columns.items() if name not in own}
    return Roster(
        columns["id"],
        "text" if run.record["input"] == TEXT else "path",
        with_groups(metadata, columns["group"], run.recipe.group_column),
        *read_descriptions(run.path),
        splits=columns["split"],
        digests=columns["digest"],
        starts=columns.get("stretch_start"),
    )


def as_cases(run: "Run", name: str, graded: Graded, split: str) -> Cases:
    labels = run.examples[label_headings(run.targets)[list(run.targets).index(name)]]
    return Cases(graded, replace(run.roster, labels=labels), _SOURCES.get(split, split), name)


def held_out(run: "Run", name: str, split: str | None = None) -> Cases:
    """By default dev, or what stood in for it. Test is looked at only when it is named, since looking is choosing."""
    wanted, graded = stored(run, name, split, DEV if DEV in run.tables(name) else run.record["chosen_on"])
    return as_cases(run, name, graded, wanted)


def unseen(run: "Run", name: str) -> Graded | None:
    """Every prediction for an example that its model had not seen, but for those of test."""
    wanted = (CROSS_VALIDATION, HELD_OUT, TRAIN_DEV, DEV)
    tables = [table for split, table in run.tables(name).items() if split in wanted]
    return Graded.joined(tables).decided(run.decisions[name]) if tables else None


def stored(run: "Run", name: str, split: str | None, usual: str | None) -> tuple[str, Graded]:
    tables, wanted = run.tables(name), _split_named(split) or usual
    if wanted is None or wanted not in tables:
        cause = f"split={split!r}" if split else "This needs held-out examples"
        how = f" Fit again with --{wanted} DATA." if wanted in (DEV, TEST) else ""
        raise (TransferkitError if split else NothingHeldOutError)(
            f"{cause}, but the run has predictions only for {some(tables)}.{how}"
        )
    return wanted, tables[wanted].decided(run.decisions[name])


def _split_named(name: str | None) -> str | None:
    return name and SPLIT_NAMES.get(name.lower(), name)


def tags_of(run: "Run", tags: Any) -> list[Correction]:
    """By default, those among the corrections that the run was fitted with."""
    return run.corrections if tags is None else as_corrections(tags, list(run.targets))


def errors(run: "Run", data: Any, split: str | None, tags: Any) -> dict[str, ErrorAnalysis]:
    given = tags_of(run, tags)
    found = (
        {name: held_out(run, name, split) for name in run.targets}
        if data is None
        else applying.cases(run, data, split, describing=True)
    )
    return {name: ErrorAnalysis(cases, tags=given) for name, cases in found.items()}


def audits(run: "Run", data: Any, split: str | None, **settings: Any) -> dict[str, Audit]:
    found = (
        {name: for_audit(run, name, split) for name in run.targets}
        if data is None
        else applying.cases(run, data, split)
    )
    return {name: applying.audit(run, cases, **settings) for name, cases in found.items()}


def for_audit(run: "Run", name: str, split: str | None) -> Cases:
    """The one part that judged tuned layers holds too few of the groups to compare them."""
    is_too_few = run.record["chosen_on"] == HELD_OUT and FROZEN in run.tables(name) and any(run.examples["group"])
    return held_out(run, name, split or (FROZEN if is_too_few else None))


def label_checks(run: "Run", data: Any, split: str | None, refit: bool) -> dict[str, LabelCheck]:
    if data is not None:
        return {
            name: LabelCheck(_undecided(cases))
            for name, cases in applying.cases(run, data, split, describing=True, new=True).items()
        }
    wanted = _split_named(split)
    if wanted and wanted not in run.record["counts"]:
        raise TransferkitError(f"split={split!r}, but the run has only {some(run.record['counts'])}.")
    careful = _out_of_fold(run, refit) if wanted in (None, TRAIN) else {}
    return {name: _label_check(run, name, wanted, careful.get(name, {})) for name in run.targets}


def _undecided(cases: Cases) -> Cases:
    """A threshold says what is worth answering, and not what is likeliest."""
    return replace(cases, graded=Graded.joined([cases.graded]))


def _label_check(run: "Run", name: str, split: str | None, careful: dict[str, Graded]) -> LabelCheck:
    tables, splits = run.tables(name), np.array(run.examples["split"])
    inner = careful.get(CROSS_VALIDATION) or next(
        (tables[each] for each in (CROSS_VALIDATION, FROZEN, HELD_OUT) if each in tables), None
    )
    parts = {TRAIN: inner, **{each: tables.get(each) for each in (TRAIN_DEV, DEV, TEST)}}
    found = [graded for own, graded in parts.items() if graded and split in (None, own)]
    if not found:
        raise NothingHeldOutError(
            "No example has a score from a model that had not seen it, so no label can be checked."
        )
    cases, missing = as_cases(run, name, Graded.joined(found), ""), []
    has_label = np.array([label is not None for label in cases.roster.labels or ()])
    if split in (None, TRAIN) and (left := int(((splits == TRAIN) & has_label).sum()) - len(inner or ())):
        why = (
            "Their class has no other unit, or they may only train."
            if careful or inner
            else "`transferkit labels` scores them, given the run's data."
        )
        missing.append(f"{counted(left, 'training label')}. {why}")
    return LabelCheck(replace(cases, source=split or ""), not_checked=missing)


def _out_of_fold(run: "Run", refit: bool) -> dict[str, dict[str, Graded]]:
    """Scores made for checking labels, which are kept with the run."""
    file = run.path / store.OUT_OF_FOLD
    has_them = run.recipe.head == "kernel" and all(CROSS_VALIDATION in run.tables(name) for name in run.targets)
    if file.is_file() or has_them or not refit:
        return grade(read_predictions(file), run.examples, run.targets, run.recipe) if file.is_file() else {}
    say("Scoring each training example by heads that have not seen it.")
    try:
        with refitting(run) as refitter:
            scored, labelled = refitter.out_of_fold(), refitter.judge.labelled
    except TransferkitError as error:
        note(f"The labels are checked by the scores of the fit, which find fewer. {error}")
        return {}
    if scored is None:
        return {}
    rows, scores = labelled.stored_rows[scored.rows], scored.scores(run.targets)
    run.check_current()
    with suppress(OSError):  # A read-only run is scored again next time.
        write_table(file, [prediction_columns(scored.split, scored.model, rows, scores)])
    return grade({scored.split: (rows, scores)}, run.examples, run.targets, run.recipe)
