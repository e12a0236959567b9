"""Time and peak memory of every command, and the time of every Python call, on small and large inputs of each type."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import workloads
from harness import TRANSFERKIT, header, row, timed

CALLS = """
import json, sys, time, transferkit as tk
train, new, home = sys.argv[1:]
for name, call in {
    "fit": "run = tk.fit(train, out=home + '/run', progress=False)",
    "fit again": "other = tk.fit(train, out=home + '/other', regularization=2 * run.recipe.regularization)",
    "predict": "run.predict(new)",
    "evaluate": "run.evaluate(new)",
    "embed": "run.embed(new)",
    "drift": "run.drift(new)",
    "suggest": "run.suggest(new, 10)",
    "diagnose": "run.diagnose()",
    "curve": "run.learning_curve(repeats=1)",
    "errors": "run.errors()",
    "labels": "run.check_labels()",
    "compare": "tk.compare(run, other)",
    "report": "run.report()",
    "export": "export = run.export(home + '/export')",
    "predict, export": "tk.load(export.path, precision='auto').predict(new)",
}.items():
    started = time.perf_counter()
    exec(call)
    print(json.dumps([name, time.perf_counter() - started]))
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("tasks", type=Path)
parser.add_argument("--only", nargs="+", help="Some of the inputs, by name.")
parser.add_argument("--python", action="store_true", help="Time the calls, in one process, in place of the commands.")
parser.add_argument("--keep", type=Path, help="A folder for the inputs, so that they are made once.")
arguments = parser.parse_args()
data, tasks = arguments.data, arguments.tasks

# How to write them, how many train, and how many are new.
INPUTS = {
    "small pictures": (workloads.numbers(data, 1), 100, 100),
    "12-megapixel photos": (workloads.large_photos(tasks), 200, 100),
    "1,000 classes": (workloads.numbers(data, 3), 10_000, 1_000),
    "100,000 files": (workloads.numbers(data, 2), 100_000, 10_000),
    "short clips": (workloads.recordings(tasks, 2), 100, 100),
    "long recordings": (workloads.recordings(tasks, 90), 40, 10),
    "few texts": (workloads.messages(tasks), 200, 100),
    "many texts": (workloads.messages(tasks), 20_000, 2_000),
}


def commands(train: Path, new: Path, home: Path) -> Iterator[tuple[str, str]]:
    run, other, export, table = (home / name for name in ("run", "other", "export", "table.csv"))

    def measured(name: str, *command: object) -> tuple[str, str]:
        timing = timed(*TRANSFERKIT, *command, cache=home / "cache", statuses=(0, 1))
        return name, f"{timing.seconds:.1f} ({timing.gigabytes:.1f})"

    yield measured("fit", "fit", train, "--out", run, "-q")
    penalty = next(line for line in (run / "recipe.yaml").read_text().splitlines() if "regularization" in line)
    yield measured("fit again", "fit", train, "--out", other, "--regularization", 2 * float(penalty.split()[1]), "-q")
    yield measured("predict", "predict", run, new, "-q")
    yield measured("evaluate", "evaluate", run, new, "-q")
    yield measured("embed", "embed", run, new, "--out", home / "features.npy", "-q")
    yield measured("drift", "drift", run, new, "-q")
    yield measured("suggest", "suggest", run, new, "--count", 10, "-q")
    yield measured("diagnose", "diagnose", run, "-q")
    yield measured("curve", "curve", run, "--repeats", 1, "-q")
    yield measured("errors", "errors", run, "-q")
    yield measured("labels", "labels", run, "--out", table, "-q")
    yield measured("compare", "compare", run, other, "-q")
    yield measured("report", "report", run, "-q")
    yield measured("export", "export", run, "--out", export, "-q")
    yield measured("predict, export", "predict", export, new, "--precision", "auto", "-q")


def calls(train: Path, new: Path, home: Path) -> Iterator[tuple[str, str]]:
    for line in timed(sys.executable, "-c", CALLS, train, new, home).output.splitlines():
        name, seconds = json.loads(line)
        yield name, f"{seconds:.1f}"


columns = {}
with tempfile.TemporaryDirectory() as scratch:
    for title in arguments.only or INPUTS:
        (write, *counts), places = INPUTS[title], []
        for seed, count in enumerate(counts):
            if not (folder := (arguments.keep or Path(scratch)) / title / str(seed)).exists():
                write(folder, count, seed)
            places.append(next(folder.glob("*.csv"), folder))
        with tempfile.TemporaryDirectory() as home:
            columns[title] = dict((calls if arguments.python else commands)(*places, Path(home)))
        print(title, columns[title], file=sys.stderr)
header("", *columns)
for name in next(iter(columns.values())):
    row(name, *(column[name] for column in columns.values()))
