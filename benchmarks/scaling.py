"""Time and peak memory as MNIST grows, and how soon the command line answers."""

import argparse
import gzip
import json
import shutil
import statistics
import struct
import tempfile
from pathlib import Path

from harness import TRANSFERKIT, header, row, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
source = parser.parse_args().tasks / "digits-60000"

header("Digits", "Time", "Against 5,000", "Peak memory", "Test accuracy")
seconds = {}
for count in (5_000, 50_000, 60_000):
    with tempfile.TemporaryDirectory() as scratch:
        data = shutil.copytree(source, Path(scratch, "data"))
        for name, start, width in (("train-images-idx3-ubyte.gz", 16, 784), ("train-labels-idx1-ubyte.gz", 8, 1)):
            whole = gzip.decompress((source / name).read_bytes())
            first = whole[:4] + struct.pack(">I", count) + whole[8 : start + count * width]
            (data / name).write_bytes(gzip.compress(first, 1))
        fit = timed(*TRANSFERKIT, "fit", data, "--out", Path(scratch, "run"), "--json", "--quiet")
    seconds[count] = fit.seconds
    accuracy = json.loads(fit.output)["metrics"]["test"]["accuracy"]
    ratio = fit.seconds / seconds[5_000]
    row(f"{count:,}", f"{fit.seconds:.0f} s", f"{ratio:.1f}", f"{fit.gigabytes:.1f} GB", f"{accuracy:.2%}")

print(f"\n`transferkit --help`: {statistics.median(timed(*TRANSFERKIT, '--help').seconds for _ in range(9)):.2f} s")
