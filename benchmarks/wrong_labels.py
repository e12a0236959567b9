"""How many wrong labels come first: planted ones beside cleanlab, and those that people confirmed in MNIST."""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from harness import TRANSFERKIT, header, row, timed

import transferkit as tk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with mnist/test-label-errors.csv")
parser.add_argument("draws", type=Path, nargs="+", help="folders of tasks, each with other training examples")
arguments = parser.parse_args()


def column(table: Path, name: str) -> list[str]:
    with table.open(newline="", encoding="utf-8") as file:
        return [each[name] for each in csv.DictReader(file)]


def ranked(data: Path, scratch: Path, *options: str) -> tuple[list[str], float]:
    timed(*TRANSFERKIT, "fit", data, "--out", scratch / "run", "--quiet", cache=scratch)
    checking = timed(*TRANSFERKIT, "labels", scratch / "run", "--out", scratch / "l.csv", "-q", *options, cache=scratch)
    return column(scratch / "l.csv", "path"), checking.seconds


header(
    "Draw",
    "Flipped, in the top 100",
    "cleanlab's ranking",
    "cleanlab's filter",
    "Command",
    "Ranking alone",
    "cleanlab's",
)
for number, draw in enumerate(arguments.draws):
    task = (draw / "digits-noisy").absolute()
    flipped = {str(task / path) for path in column(task / "flipped.csv", "path")}
    with tempfile.TemporaryDirectory() as scratch:
        paths, seconds = ranked(task / "train", Path(scratch))
        cases = tk.load(Path(scratch, "run")).check_labels().cases
    truth, scores = cases.graded.truth, cases.graded.scores
    is_flipped = np.array([cases.roster.ids[each] in flipped for each in cases.rows])
    marks = [time.perf_counter()]
    tk.LabelCheck(truth, scores)
    marks.append(time.perf_counter())
    filtered = find_label_issues(truth, scores, return_indices_ranked_by="self_confidence", n_jobs=1)
    marks.append(time.perf_counter())
    theirs = max(
        is_flipped[np.argsort(get_label_quality_scores(truth, scores, method=method))[:100]].sum()
        for method in ("self_confidence", "normalized_margin")
    )
    found = len(flipped.intersection(paths[:100])), theirs, is_flipped[filtered[:100]].sum()
    row(number, *found, f"{seconds:.1f} s", *(f"{each * 1_000:.0f} ms" for each in np.diff(marks)))

confirmed = {f"t10k:{index}" for index in column(arguments.data / "mnist/test-label-errors.csv", "test_index")}
with tempfile.TemporaryDirectory() as scratch:
    paths, seconds = ranked(arguments.draws[0] / "digits-60000", Path(scratch), "--split", "test")
print(f"MNIST's test set: {len(confirmed.intersection(paths[:50]))} of {len(confirmed)} in the top 50, {seconds:.1f} s")
