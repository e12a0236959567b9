"""`tk.submit`."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from math import prod
from pathlib import Path
from typing import Any

from transferkit import store
from transferkit.api.curves import points_of
from transferkit.api.fitting import read_recipe, settings_digest
from transferkit.api.run import Run
from transferkit.api.studies import LEARNING_CURVE
from transferkit.cluster import slurm
from transferkit.cluster.jobs import FAILED, FINISHED, FOLDER, PLANNED, Job, Jobs
from transferkit.errors import TransferkitError, some
from transferkit.recipe import SLURM_SETTINGS, Recipe

MOST_JOBS = 1_000


@dataclass(frozen=True)
class Task:
    job: Job
    arguments: Sequence[str]
    recipe: Recipe

    @property
    def placement(self) -> tuple[Any, ...]:
        """The jobs of one array all have the same."""
        return str(self.job.home), *(str(getattr(self.recipe, name)) for name in ("devices", *SLURM_SETTINGS))


def submit(
    *recipes: Any,
    grid: Mapping[str, Sequence[Any]] | None = None,
    curve: str | os.PathLike[str] | None = None,
    sizes: int | Sequence[float] = 5,
    repeats: int = 3,
    dry_run: bool = False,
    overwrite: bool = False,
    sbatch: Sequence[str] = (),
    **settings: Any,
) -> Jobs:
    """Run fits as Slurm jobs: one for each recipe or data location, and for each combination in `grid`.

    `curve` is a run, whose learning curve's points are then the jobs. What is finished or queued is not submitted
    again. `settings` override those of the recipes, and `sbatch` lists more of Slurm's own options.
    """
    if curve is not None and (recipes or grid or settings.keys() - {*SLURM_SETTINGS, "device"}):
        raise TransferkitError("A curve takes its settings from its run. Give only those for Slurm, and no recipe.")
    tasks = list(
        _points(Run(Path(curve).expanduser()), sizes, repeats, settings)
        if curve is not None
        else _fits(recipes or [None], grid or {}, settings, overwrite)
    )
    earlier = [task.job.earlier() for task in tasks]
    queue = slurm.queue() if any(earlier) and not dry_run else {}
    found, waiting, scripts = [], [], []
    for task, before in zip(tasks, earlier, strict=True):
        if before and before.judged(queue).state not in (FAILED, FINISHED):
            found.append(before.judged(queue))
        elif task.job.state == FINISHED:
            found.append(task.job)
        else:
            waiting.append(task)
    if not dry_run and curve is None:
        _prepare([task.recipe for task in waiting])
    for _, group in groupby(sorted(waiting, key=lambda task: task.placement), lambda task: task.placement):
        first, *_ = own = list(group)
        logs = first.job.home.absolute() / FOLDER
        name = _plain(first.job.name if len(own) == 1 else f"transferkit-{logs.parent.name}")
        scripts.append(slurm.script(name, [task.arguments for task in own], first.recipe, logs, sbatch))
        if dry_run:
            found += [task.job for task in own]
            continue
        logs.mkdir(parents=True, exist_ok=True)
        for task, number in zip(own, slurm.submit(scripts[-1], len(own)), strict=True):
            found.append(replace(task.job, id=number, state="pending"))
            found[-1].record()
    return Jobs(found, scripts)


def _fits(sources: Sequence[Any], grid: Mapping[str, Any], settings: dict[str, Any], overwrite: bool) -> Iterator[Task]:
    grid = {
        name.replace("-", "_"): [values] if isinstance(values, str | int | float) else list(values)
        for name, values in grid.items()
    }
    if not 0 < (count := len(sources) * prod(map(len, grid.values()))) <= MOST_JOBS:
        raise TransferkitError(f"That makes {count:,} jobs. Submit 1 to {MOST_JOBS:,} at a time.")
    recipes = []
    for source, values in product(sources, product(*grid.values())):
        changes = dict(zip(grid, values, strict=True))
        recipe, objects = read_recipe(source, settings | changes)
        if objects:
            raise TransferkitError(f"A job cannot be given Python objects as {some(objects)}. Give their locations.")
        stem = Path(os.path.abspath(source if isinstance(source, str | os.PathLike) else str(recipe.data))).stem
        parts = [stem] * (len(sources) > 1 or not grid) + [f"{name}={value}" for name, value in changes.items()]
        # One fit goes where it says, and several into that folder.
        is_alone = not grid and (len(sources) == 1 or "out" not in settings)
        home = Path(recipe.out or Path("runs", _plain(stem) * bool(grid and len(sources) == 1))).expanduser()
        out = home if is_alone and recipe.out else home / _plain("+".join(parts))
        recipes.append(recipe.replace(out=out).relocated(Path.absolute))
    if repeated := [out for out, times in Counter(each.out for each in recipes).items() if times > 1]:
        raise TransferkitError(
            f"Several of these fits would be saved as {some(repeated)}. Give each recipe its own out."
        )
    for recipe in recipes:
        out = Path(os.path.abspath(str(recipe.out)))
        is_done = (
            store.is_run(out)
            and not overwrite
            and store.read_record(out)["identity"].get("settings") == settings_digest(recipe)
        )
        is_done = is_done and _same_places(recipe, Recipe.read(out / store.RECIPE))
        store.check_destination(out, overwrite or is_done)
        job = Job(out.name, out.parent, f"{out.name}/{store.RECORD}", state=FINISHED if is_done else PLANNED)
        arguments = ["fit", *recipe.to_arguments((*SLURM_SETTINGS, "devices")), *["--overwrite"] * overwrite]
        yield Task(replace(job, stale=None if is_done else job.written), arguments, recipe)


def _same_places(wanted: Recipe, stored: Recipe) -> bool:
    """Reading the data to see whether it has changed is a job's work, and not a login node's."""
    return wanted.locations == (stored.replace(backbone="auto") if wanted.backbone == "auto" else stored).locations


def _points(run: Run, sizes: int | Sequence[float], repeats: int, settings: dict[str, Any]) -> Iterator[Task]:
    from transferkit.studies.subsets import Schedule

    Schedule(sizes, repeats)
    # As a job will read them from its command line, since they name the folder in which it leaves its point.
    sizes = [float(size) for size in sizes] if isinstance(sizes, Iterable) else int(sizes)
    placement, points = Recipe(**settings), points_of(run, sizes, repeats).folder
    if slurm.processes(placement) * placement.nodes > 1:
        raise TransferkitError("Each point of a curve is one process. Ask for one node, and at most one GPU.")
    if run.recipe.data is None or run.record.get("preprocess"):
        raise TransferkitError(f"A job cannot find the data of {run.name}, which was given or prepared in Python.")
    # The whole set is fitted once.
    count = (sizes - 1) * repeats + 1 if isinstance(sizes, int) else len(sizes) * repeats
    if count == 1:
        raise TransferkitError("That curve is a single fit, which cannot be shared out. Ask for more sizes or repeats.")
    spelt = str(sizes) if isinstance(sizes, int) else "".join(f"{size}," for size in sizes)
    shared = ["curve", str(run.path), "--sizes", spelt, "--repeats", str(repeats), "--device", placement.device]
    has_curve = bool(run.studies.find(LEARNING_CURVE))
    for part in range(1, count + 1):
        job = Job(f"curve-{part}", points.parent, f"{points.name}/part-{part}-of-{count}.json")
        # Any part joins the points, so one runs again if that alone was left undone.
        is_done = job.written is not None and (has_curve or part < count)
        yield Task(replace(job, state=FINISHED) if is_done else job, [*shared, "--part", f"{part}/{count}"], placement)


def _prepare(recipes: Sequence[Recipe]) -> None:
    """What needs a network is done here, where there is one; and a mistake is met before the wait in the queue."""
    from transferkit.api.weights import fetch

    done = set()
    for recipe in recipes:
        if (needs := str((recipe.locations, recipe.effort, recipe.input, recipe.pretrained))) not in done:
            fetch(recipe, with_data=True)
            done.add(needs)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", name).strip("._")[:200] or "run"
