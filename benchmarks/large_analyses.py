"""The report on 100,000 predictions of 1,000 classes, and suggestions from a pool of 300,000 files."""

import argparse
import tempfile
from pathlib import Path

import workloads
from harness import TRANSFERKIT, header, row, timed

SMALL = "--backbone", "resnet18", "--size", 32, "--depth", 5, "--pooling", "grid2", "--effort", "quick", "--views", 0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
write_numbers = workloads.numbers(parser.parse_args().data, 3)


def measured(job: str, *command: object) -> None:
    timing = timed(*TRANSFERKIT, *command, "--quiet")
    row(job, f"{timing.seconds:.1f} s", f"{timing.gigabytes:.1f} GB")


with tempfile.TemporaryDirectory() as scratch:
    data, run = Path(scratch, "numbers"), Path(scratch, "run")
    for split, count in (("train", 10_000), ("dev", 100_000), ("../more/first", 30_000), ("../more/rest", 270_000)):
        write_numbers(data / split, count, count)
    header("Job", "Time", "Peak memory")
    measured("`fit`", "fit", data, "--out", run, "--head", "linear", "--regularization", 0.3, *SMALL)
    measured("`report`", "report", run)
    measured("`errors`", "errors", run)
    measured("`labels --no-refit`", "labels", run, "--no-refit", "--out", Path(scratch, "labels.csv"))
    measured("`suggest`, 30,000 files", "suggest", run, Path(scratch, "more", "first"))
    measured("`suggest`, 300,000 files", "suggest", run, Path(scratch, "more"))
    print(f"The report has {(run / 'report.html').stat().st_size / 1e6:.1f} MB.")
