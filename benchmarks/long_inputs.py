"""Time and memory on long recordings and on many texts."""

import argparse
import csv
import random
import tempfile
from itertools import cycle
from pathlib import Path

import soundfile
from harness import TRANSFERKIT, header, row, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
tasks = parser.parse_args().tasks

header("Job", "Input", "Time", "Peak memory")
with tempfile.TemporaryDirectory() as scratch:
    run, recording, table = (Path(scratch, name) for name in ("run", "long.flac", "texts.csv"))
    timed(*TRANSFERKIT, "fit", tasks / "sounds-160" / "train", "--out", run, "--quiet")
    clips = [soundfile.read(path) for path in sorted((tasks / "sounds-160" / "test").glob("*/*"))]
    for minutes in (6, 60):
        with soundfile.SoundFile(recording, "w", clips[0][1], 1) as file:
            for (samples, _), _ in zip(cycle(clips), range(12 * minutes)):
                file.write(samples.clip(-1, 1))
        found = timed(*TRANSFERKIT, "predict", run, recording, "--window", 5, "--quiet")
        row("`predict --window 5`", f"{minutes} minutes", f"{found.seconds:.1f} s", f"{found.gigabytes:.1f} GB")

    with (tasks / "spam-500" / "test.csv").open(newline="", encoding="utf-8") as file:
        messages = list(csv.DictReader(file))
    generator = random.Random(0)
    for count in (2_000, 20_000):
        # Each message gets a number of its own, so that none is a copy. Only the cost is measured.
        rows = [(f"{each['text']} {at}", each["label"]) for at, each in enumerate(generator.choices(messages, k=count))]
        with table.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        found = timed(*TRANSFERKIT, "fit", table, "--out", run, "--overwrite", "--quiet")
        row("`fit`", f"{count:,} texts", f"{found.seconds:.1f} s", f"{found.gigabytes:.1f} GB")
