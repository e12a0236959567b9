"""Digit and speaker as two tasks of one model, against a model for each, with 30% of the label cells empty."""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

from harness import TRANSFERKIT, header, row, timed

TASKS = ("label", "speaker")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
parser.add_argument("--draws", type=int, default=3)
parser.add_argument("--first-seed", type=int, default=0)
arguments = parser.parse_args()

home, rows = (arguments.tasks / "spoken-digits").absolute(), []
for name in ("train.csv", "test.csv"):
    with (home / name).open(newline="", encoding="utf-8") as file:
        rows += [{**each, "path": home / each["path"]} for each in csv.DictReader(file)]


def write(path: Path, chosen: list[dict[str, object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["path", *TASKS])
        writer.writeheader()
        writer.writerows(chosen)
    return path


header(
    "Draw", "Digit, together", "Alone", "Speaker, together", "Alone", "Time together", "Digit alone", "Speaker alone"
)
for seed in range(arguments.first_seed, arguments.first_seed + arguments.draws):
    # A speaker must be heard in training to be named, so the clips are divided at random.
    generator = random.Random(seed)
    shuffled = generator.sample(rows, len(rows))
    gaps = [each | {name: "" for name in TASKS if generator.random() < 0.3} for each in shuffled[:600]]
    with tempfile.TemporaryDirectory() as scratch:
        train, test = write(Path(scratch, "train.csv"), gaps), write(Path(scratch, "test.csv"), shuffled[600:])
        seconds, found = [], []
        for number, columns in enumerate((",".join(TASKS), *TASKS)):
            run, settings = Path(scratch, str(number)), ("--label-column", columns, "--group-column", "none")
            seconds.append(f"{timed(*TRANSFERKIT, 'fit', train, *settings, '--out', run, '--quiet').seconds:.1f} s")
            found.append(json.loads(timed(*TRANSFERKIT, "evaluate", run, test, "--json", "--quiet").output))
    pairs = [(found[0]["targets"][name], alone) for name, alone in zip(TASKS, found[1:], strict=True)]
    row(seed, *(f"{each['accuracy']:.1%}" for pair in pairs for each in pair), *seconds)
