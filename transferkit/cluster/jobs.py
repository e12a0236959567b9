"""What was submitted, kept beside the runs, and how each job is doing."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transferkit import store
from transferkit.cluster import slurm
from transferkit.errors import TransferkitError, excerpt
from transferkit.results import Result, grid

FOLDER = ".slurm"
FINISHED, FAILED, PLANNED = "finished", "failed", "planned"


@dataclass(frozen=True)
class Job:
    name: str
    home: Path
    """Holds the record of it, and its log."""
    result: str
    """From there, the file that it ends by writing."""
    stale: int | None = None
    """When that file was written, if the job is to replace it."""
    id: str | None = None
    state: str = PLANNED
    """Or finished, failed, or one of Slurm's own, such as pending and running."""

    @property
    def log(self) -> Path | None:
        return self.home / FOLDER / f"{self.id}.log" if self.id else None

    @property
    def written(self) -> int | None:
        return file.stat().st_mtime_ns if (file := self.home / self.result).is_file() else None

    @property
    def last_words(self) -> str:
        with suppress(OSError, IndexError):
            lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines() if self.log else []
            return [line for line in lines if line.strip() and not line.startswith("srun:")][-1]
        return ""

    def record(self) -> None:
        store.write_json(
            self.home / FOLDER / f"{self.name}.json", {"result": self.result, "stale": self.stale, "id": self.id}
        )

    def earlier(self) -> "Job | None":
        """The last job that was submitted under this name."""
        return _read(file) if (file := self.home / FOLDER / f"{self.name}.json").is_file() else None

    def judged(self, queue: Mapping[str, str]) -> "Job":
        ended = FAILED if self.written in (None, self.stale) else FINISHED
        return replace(self, state=queue.get(str(self.id), ended))


@dataclass(frozen=True, repr=False)
class Jobs(Result):
    jobs: Sequence[Job]
    scripts: Sequence[str] = ()
    """Those that were submitted just now, or in a dry run would have been."""

    def __iter__(self) -> Iterator[Job]:
        return iter(self.jobs)

    @property
    def finished(self) -> bool:
        return all(job.state == FINISHED for job in self)

    def to_dict(self) -> dict[str, Any]:
        return {
            "jobs": [
                {"name": job.name, "id": job.id, "state": job.state, "log": job.log and str(job.log)} for job in self
            ]
        }

    def __repr__(self) -> str:
        rows = [
            [job.name, job.id or "", job.state, "" if job.state == FINISHED else excerpt(job.last_words, 70)]
            for job in self
        ]
        logs = dict.fromkeys(f"Logs: {job.home / FOLDER}/ID.log" for job in self if job.id and job.state != FINISHED)
        return "\n".join([*grid([["job", "id", "state", ""], *rows], "<<<<", ""), *logs])


def jobs(folder: str | os.PathLike[str] = "runs") -> Jobs:
    """The jobs that were submitted for a run, or for the runs in a folder."""
    path = Path(folder).expanduser()
    records = [
        path.parent / FOLDER / f"{path.name}.json",
        *(file for above in ("", "*/", "*/*/") for file in sorted(path.glob(f"{above}{FOLDER}/*.json"))),
    ]
    if not (found := [_read(file) for file in records if file.is_file()]):
        raise TransferkitError(f"No job has been submitted for {path}. Give the folder of the runs.")
    queue = slurm.queue()
    return Jobs([job.judged(queue) for job in found])


def _read(file: Path) -> Job:
    return Job(file.stem, file.parent.parent, **json.loads(file.read_bytes()))
