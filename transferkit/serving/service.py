"""The queue of requests, the model that answers them, and what is remembered of them."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from transferkit import store
from transferkit.analysis.monitoring import Drift, Sightings
from transferkit.api import applying
from transferkit.api.allocation import return_freed_memory
from transferkit.api.model import Model
from transferkit.api.originals import as_contents
from transferkit.api.run import load
from transferkit.errors import TransferkitError
from transferkit.inference.engine import Part
from transferkit.inputs.audio import decode
from transferkit.inputs.kinds import AUDIO, CONTENTS, IMAGE
from transferkit.progress import say
from transferkit.serving.admission import Input, RefusalError
from transferkit.serving.input_log import InputLog
from transferkit.serving.metrics import Metrics

BATCH = 64
WINDOWS = (200, 100)
"""Drift is looked for among so many of the latest inputs. The shorter shows a sudden change sooner."""


class Served:
    """A model that has been loaded and has answered once."""

    def __init__(self, path: Path, loading: Mapping[str, Any]) -> None:
        self.model: Model = load(path.resolve(), **loading)
        self.name, self.kind, self.decisions = self.model.identifier, self.model.record["input"], self.model.decisions
        self.recent: Sightings | None = None
        self.model.check_current()
        blank = (
            np.zeros((8, 8, 3), np.uint8)
            if self.kind == IMAGE
            else decode(np.zeros(1_600), 16_000)
            if self.kind == AUDIO
            else "a"
        )
        if not np.isfinite(next(self.model.predictor.parts(as_contents(self.model, [blank]))).outputs).all():
            raise TransferkitError(f"{path} gives scores that are not numbers.")

    def parts(self, decoded: Sequence[Any]) -> list[Part]:
        contents = as_contents(self.model, decoded)
        contents.threaded, contents.step = False, self.model.step
        return list(self.model.predictor.parts(contents))

    def drift(self) -> Drift:
        reference, recent = self.model.reference, self.recent
        if reference is None or recent is None:
            return Drift(0, {})
        longest, *others = (reference.drift(recent[-count:]) for count in WINDOWS)
        return next((each for each in (longest, *others) if each.drifted), longest)


@dataclass
class Job:
    served: Served
    """The one that was serving when the request came, whatever has been switched to since."""
    inputs: list[Input]
    top_k: int
    allowed: np.ndarray | None
    answer: "asyncio.Future[list[dict[str, Any]]]" = field(default_factory=asyncio.Future)


class Service:
    def __init__(self, path: Path, loading: Mapping[str, Any], max_novelty: float | None, log: InputLog | None) -> None:
        self._loading, self.max_novelty, self.log = loading, max_novelty, log
        self.current = self._load(path)
        self.previous: Served | None = None
        self.metrics = Metrics(lambda: self.current)
        self._waiting: deque[Job] = deque()
        self._worker, self._switching = ThreadPoolExecutor(1), asyncio.Lock()
        self._draining: asyncio.Task[None] | None = None

    async def answer(self, job: Job) -> list[dict[str, Any]]:
        """Whatever arrives while one batch runs makes the next, so no request waits for company."""
        self._waiting.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await job.answer

    async def switch(self, path: Path | None) -> None:
        """With no path, back to the previous model, which is still in memory."""
        async with self._switching:
            try:
                # Loading a run traces it, which changes how every torch module in the process is called meanwhile.
                where, loop = (None if path and store.is_export(path) else self._worker), asyncio.get_running_loop()
                new = await loop.run_in_executor(where, self._load, path) if path else self.previous
            except Exception as error:
                raise RefusalError(422, f"{self.current.name} goes on serving. {error}") from None
            if new is None:
                raise RefusalError(409, "There is no previous model.")
            if new.kind != self.current.kind:
                raise RefusalError(
                    422, f"{new.name} takes {CONTENTS[new.kind]}, and callers send {CONTENTS[self.current.kind]}."
                )
            if path and new.name == self.current.name:
                return  # A repeated command must not cost the way back.
            new.recent, self.current, self.previous = None, new, self.current
            self.metrics.switches.inc()
            say(f"Serving {new.name} in place of {self.previous.name}")
            await loop.run_in_executor(self._worker, return_freed_memory)

    def _load(self, path: Path) -> Served:
        served = Served(path, self._loading)
        applying.checked_novelty(served.model, self.max_novelty)
        return served

    async def _drain(self) -> None:
        while self._waiting:
            jobs = [self._waiting.popleft()]
            while (
                self._waiting
                and self._waiting[0].served is jobs[0].served
                and sum(len(job.inputs) for job in jobs) < BATCH
            ):
                jobs.append(self._waiting.popleft())
            results = await asyncio.get_running_loop().run_in_executor(self._worker, self._apart_if_need_be, jobs)
            for job, result in zip(jobs, results, strict=True):
                if not job.answer.done():
                    job.answer.set_exception(result) if isinstance(result, Exception) else job.answer.set_result(result)

    def _apart_if_need_be(self, jobs: list[Job]) -> list[Any]:
        try:
            return self._answer(jobs)
        except Exception as error:
            return [error] if len(jobs) == 1 else [each for job in jobs for each in self._apart_if_need_be([job])]

    def _answer(self, jobs: list[Job]) -> list[list[dict[str, Any]]]:
        served, started = jobs[0].served, time.perf_counter()
        model, readable = served.model, [(job, each) for job in jobs for each in job.inputs if each.error is None]
        rows: list[dict[str, Any]] = []
        for part in served.parts([each.decoded for _, each in readable]):
            seen = applying.sightings(model, part) if model.reference else None
            novelty = {"novelty": seen.novelty if seen else None, "max_novelty": self.max_novelty}
            # Nearly always, every request in a batch asks for the same.
            tables: dict[tuple[int, int], list[dict[str, Any]]] = {}
            for position, (job, _) in enumerate(readable[len(rows) :][: len(part.errors)]):
                if (asked := (job.top_k, id(job.allowed))) not in tables:
                    tables[asked] = list(
                        model.predictor.predictions(part, served.decisions, job.top_k, [], job.allowed, **novelty)
                    )
                rows.append({name: cell for name, cell in tables[asked][position].items() if name != part.heading})
            if seen:
                served.recent = Sightings.joined([served.recent, seen] if served.recent else [seen])[-max(WINDOWS) :]
        briefs = [_in_brief(row, model) for row in rows]
        self.metrics.count_batch(briefs, time.perf_counter() - started)
        if self.log:
            self.log.add(served.kind, served.name, [each for _, each in readable], briefs)
        answers, empty = iter(rows), dict.fromkeys(rows[0])
        return [
            [
                ({} if each.sent is None else {"file": each.name})
                | (empty | {"error": each.error} if each.error else next(answers))
                for each in job.inputs
            ]
            for job in jobs
        ]


def _in_brief(row: dict[str, Any], model: Model) -> dict[str, Any]:
    """Several tasks' answers as one label, for the log and the metrics."""
    if "label" in row and len(model.targets) == 1:
        return row
    return row | {"label": ";".join(f"{name}={row.get(name, row.get(f'{name}_label'))}" for name in model.targets)}
