"""Timing whole processes, each with an empty feature cache unless one is named."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TRAINED = "trained"
"""A script prints this line when training ends, so that scoring is not counted."""
TRANSFERKIT = (sys.executable, "-m", "transferkit")


@dataclass
class Timing:
    seconds: float
    gigabytes: float
    output: str


def timed(*command: object, cache: Path | None = None, statuses: tuple[int, ...] = (0,)) -> Timing:
    """From launch until the process prints TRAINED or, failing that, exits."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {
            **os.environ,
            "TRANSFERKIT_CACHE": str(cache or empty),
            "HF_HUB_OFFLINE": "1",
            "PYTHONWARNINGS": "ignore",
        }
        started, finished, lines = time.perf_counter(), None, []
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment) as process:
            for line in process.stdout:
                if line.strip() == TRAINED:
                    finished, lines = time.perf_counter(), []
                else:
                    lines.append(line)
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in statuses:
            raise SystemExit(f"{command} failed")
        return Timing((finished or time.perf_counter()) - started, usage.ru_maxrss * 1024 / 1e9, "".join(lines))


def accuracy(run: Path, data: Path) -> float:
    return json.loads(timed(*TRANSFERKIT, "evaluate", run, data, "--json", "--quiet").output)["accuracy"]


def script(name: str) -> Path:
    return Path(__file__).with_name(name)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))
