"""`tk.compare`."""

import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from transferkit import store
from transferkit.analysis.cases import Cases
from transferkit.analysis.comparison import Comparison, Entrant
from transferkit.analysis.criteria import criterion, requirements
from transferkit.analysis.objective import metric_for
from transferkit.api import applying, inspecting
from transferkit.api.originals import as_contents, originals
from transferkit.api.run import Run
from transferkit.errors import TransferkitError, counted, some
from transferkit.split_names import DEV, HELD_OUT
from transferkit.targets import pick

TIMED_INPUTS, ROUNDS = 5, 5


def compare(
    *runs: Any,
    optimize: str | None = None,
    satisfy: Any = (),
    by: str | None = None,
    positive_class: Any = None,
    data: Any = None,
    split: str | None = None,
    target: str | None = None,
    device: str = "auto",
) -> Comparison:
    """Pick the run that is best by `optimize`, among those that `satisfy` each of some limits.

    `runs` are runs, their folders, or folders of them. Limits are texts such as "latency<=20ms", or a mapping. `by` is
    the column whose groups worst_error, worst_precision and worst_recall are about. The runs are judged on the
    held-out examples that they share, unless `data` gives others.
    """
    limits, opened = list(requirements(satisfy)), _opened(runs, device)
    names = [pick(run.targets, target) for run in opened]
    if len({(run.record["input"], run.targets[name].kind) for run, name in zip(opened, names, strict=True)}) > 1:
        raise TransferkitError("The runs differ in their type of input or kind of target, and cannot be compared.")
    aims = {run.recipe.aim for run in opened} - {"log_loss"}
    usual = metric_for(opened[0].targets[names[0]], aims.pop() if len(aims) == 1 else "accuracy")
    wanted = criterion(optimize or usual)
    if data is not None:
        found = [applying.cases(run, data, split, new=True)[name] for run, name in zip(opened, names, strict=True)]
    elif split or _share_dev(opened, names):
        found = [inspecting.held_out(run, name, split or DEV) for run, name in zip(opened, names, strict=True)]
    else:
        found = [_unseen(run, name) for run, name in zip(opened, names, strict=True)]
    shared, remarks = _shared(found)
    if (
        data is None
        and shared[0].source == "held-out"
        and len({HELD_OUT in run.tables(name) for run, name in zip(opened, names, strict=True)}) > 1
    ):
        remarks.append(
            "Tuned layers are judged by their trial, which had a fifth less data than a frozen head has here."
        )
    if data is None and not split and any(run.record["automatic"] for run in opened):
        remarks.append("These examples also chose settings, which flatters a run that searched more.")
    for run, name in zip(opened, names, strict=True):
        if rule := run.decisions[name].rule(run.targets[name].names):
            remarks.append(f"{run.name} is judged as it answers: it {rule}.")
    timed = (
        _latencies(opened, shared[0] if data is None else None)
        if "latency" in (wanted, *(each.name for each in limits))
        else {}
    )
    entrants = [
        Entrant(run.name, cases, {"size": (run.path / store.WEIGHTS).stat().st_size / 1e6, **timed.get(run.name, {})})
        for run, cases in zip(opened, shared, strict=True)
    ]
    positive_class = opened[0].rules(names[0]).positive_class if positive_class is None else positive_class
    return Comparison(entrants, wanted, limits, by, positive_class, remarks)


def _opened(given: Sequence[Any], device: str) -> list[Run]:
    runs = list({run.path.resolve(): run for run in _runs_in(given, device)}.values())
    if len(runs) < 2:
        raise TransferkitError(
            f"A comparison needs two runs, and there is only: {some(run.name for run in runs) or 'none'}."
        )
    return runs


def _runs_in(given: Any, device: str) -> list[Run]:
    if isinstance(given, Run):
        return [given]
    if isinstance(given, list | tuple):
        return [run for each in given for run in _runs_in(each, device)]
    if not isinstance(given, str | os.PathLike):
        raise TransferkitError(f"A {type(given).__name__} is not a run. Give runs, their folders, or folders of them.")
    folder = Path(given).expanduser()
    inner = [] if store.is_run(folder) else sorted(file.parent for file in folder.glob(f"[!.]*/{store.RECORD}"))
    return [Run(path, device=device) for path in inner or [folder]]


def _share_dev(runs: Sequence[Run], names: Sequence[str]) -> bool:
    tables = [run.tables(name).get(DEV) for run, name in zip(runs, names, strict=True)]
    keys = [
        {run.examples["digest"][row] for row in np.asarray(table.rows)} if table else set()
        for run, table in zip(runs, tables, strict=True)
    ]
    return bool(set.intersection(*keys))


def _unseen(run: Run, name: str) -> Cases:
    if (graded := inspecting.unseen(run, name)) is None:
        raise TransferkitError(f"{run.name} has no held-out predictions. Give examples as data (--data).")
    return inspecting.as_cases(run, name, graded, HELD_OUT)


def _shared(found: Sequence[Cases]) -> tuple[list[Cases], list[str]]:
    """Examples are matched by their content, so their files may have moved."""
    places = [{(cases.roster.digests or ())[row]: at for at, row in enumerate(cases.rows.tolist())} for cases in found]
    keys = sorted(set(places[0]).intersection(*places), key=places[0].__getitem__)
    agreed = [
        key for key in keys if len({cases.label(own[key]) for cases, own in zip(found, places, strict=True)}) == 1
    ]
    if not agreed:
        raise TransferkitError(
            "The runs share no held-out example. Give some that none of them trained on as data (--data)."
        )
    remark = f"{counted(len(keys) - len(agreed), 'example')} whose label differs between the runs are left out."
    parts = [
        replace(cases, graded=cases.graded.part(np.array([own[key] for key in agreed])))
        for cases, own in zip(found, places, strict=True)
    ]
    copies = min(len(cases) - len(own) for cases, own in zip(found, places, strict=True))
    remarks = [remark] * (len(agreed) < len(keys))
    return parts, remarks + [f"Copies count once, which leaves out {counted(copies, 'example')}."] * bool(copies)


def _latencies(runs: Sequence[Run], cases: Cases | None) -> dict[str, dict[str, float]]:
    """Milliseconds for one decoded input. The runs take turns, so that a busy moment slows them alike."""
    rows = np.asarray(cases.rows if cases else np.flatnonzero([bool(key) for key in runs[0].examples["digest"]]))
    inputs = list(originals(runs[0], rows[:: len(rows) // TIMED_INPUTS + 1].tolist()).values())
    if not inputs or any(run.record["prepared"] for run in runs):
        raise TransferkitError(f"Latency is timed on the files of {runs[0].name}, which cannot be found. Leave it out.")
    seconds = {run.name: list[float]() for run in runs}
    for _ in range(ROUNDS):
        for run in runs:
            for each in inputs:
                predictor, contents = run.predictor, as_contents(run, [each])
                started = time.perf_counter()
                predictor.scores(next(predictor.parts(contents)))
                seconds[run.name].append(time.perf_counter() - started)
    return {name: {"latency": 1_000 * statistics.median(own[len(inputs) :])} for name, own in seconds.items()}
