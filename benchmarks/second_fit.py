"""A second fit on the same photos, with the first one's cache and without."""

import argparse
import shutil
import tempfile
from pathlib import Path

from harness import TRANSFERKIT, header, row, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
whole = parser.parse_args().tasks / "flowers-500" / "train"

header("Second fit", "With an empty cache", "After the first")
with tempfile.TemporaryDirectory() as scratch:
    fewer, cache = shutil.copytree(whole, Path(scratch, "fewer")), Path(scratch, "cache")
    for path in sorted(fewer.glob("*/*"))[::21]:
        path.unlink()
    fit = *TRANSFERKIT, "fit", "--out", Path(scratch, "run"), "--overwrite", "--quiet"
    timed(*fit, fewer, cache=cache)
    for title, change in {
        "`--regularization 10`": (fewer, "--regularization", 10),
        "5% more photos": (whole,),
        "`--tune-last 2`": (fewer, "--tune-last", 2),
    }.items():
        row(title, *(f"{timed(*fit, *change, cache=each).seconds:.1f} s" for each in (None, cache)))
