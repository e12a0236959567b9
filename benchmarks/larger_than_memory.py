"""A default fit on 500,000 small pictures. Run it under a cap, as with `systemd-run --scope -p MemoryMax=4G`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pools
from harness import TRANSFERKIT, accuracy, timed
from PIL import Image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("tasks", type=Path)
parser.add_argument("--count", type=int, default=500_000)
arguments = parser.parse_args()
pictures, labels = pools.load(arguments.data, "digits").train

with tempfile.TemporaryDirectory() as scratch:
    for position in range(arguments.count):
        shift, at = divmod(position, len(labels))
        # Each copy of a digit is moved by its own few pixels, or it would be computed only once.
        picture = np.roll(pictures[at], np.subtract(divmod(shift, 4), 1), (0, 1))
        (folder := Path(scratch, "digits", str(labels[at]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{position}.png", compress_level=1)
    timing = timed(*TRANSFERKIT, "fit", Path(scratch, "digits"), "--out", Path(scratch, "run"))
    score = accuracy(Path(scratch, "run"), arguments.tasks / "digits-500/test")
print(f"{arguments.count:,} pictures: {timing.seconds:.0f} s, {timing.gigabytes:.1f} GB, test accuracy {score:.2%}")
