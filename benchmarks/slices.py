"""Whether themes and audits name a planted fault, and keep quiet without one."""

import argparse
import csv
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pools
import soundfile
from harness import header, row
from PIL import Image, ImageFilter

import transferkit as tk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("tasks", type=Path)
parser.add_argument("--draws", type=int, default=3)
arguments = parser.parse_args()
warnings.simplefilter("ignore", tk.DataWarning)


def fitted(*data: object, **settings: object) -> tk.Run:
    return tk.fit(*data, out=tempfile.mkdtemp(dir=scratch), progress=False, **settings)


def themes(name: str, train: tuple, dev: tuple, radius: float, seed: int) -> None:
    blurred = list(dev[0])
    for at in np.random.default_rng(seed).permutation(len(blurred))[: len(blurred) // 10]:
        blurred[at] = np.asarray(Image.fromarray(blurred[at]).filter(ImageFilter.GaussianBlur(radius)))
    planted, clean = (fitted(*train, dev=each).errors() for each in ((blurred, dev[1]), dev))
    first = planted.themes[0]
    row(
        name, f"{first.name}, {first.share:.0%} of the error", ", ".join(each.name for each in clean.findings) or "none"
    )


def photos(folder: Path) -> tuple[list[np.ndarray], list[str]]:
    paths = sorted(folder.glob("*/*.jpg"))
    return [np.asarray(Image.open(path).convert("RGB")) for path in paths], [path.parent.name for path in paths]


def audited(rows: list[dict[str, str]], degraded: str | None) -> str:
    table, generator = Path(scratch, f"{degraded}.csv"), np.random.default_rng(0)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for each in rows:
            path = spoken / each["path"]
            if each["speaker"] == degraded:
                samples, rate = soundfile.read(path)
                path = Path(scratch, path.name)
                soundfile.write(path, (samples + generator.normal(0, samples.std(), len(samples))).clip(-1, 1), rate)
            writer.writerow(each | {"path": path})
    return (
        ", ".join(
            f"{each.group} ({each.value:.0%} against {each.elsewhere:.0%})" for each in fitted(table).audit().findings
        )
        or "none"
    )


with tempfile.TemporaryDirectory() as scratch:
    header("Planted", "Found first", "Findings without it")
    digits = pools.load(arguments.data, "digits")
    for seed in range(arguments.draws):
        train, dev = pools.draw(digits.train, 500, seed), pools.draw(digits.dev, 2_000, seed)
        themes(f"a tenth of 2,000 dev digits blurred by 2 pixels, draw {seed}", train, dev, 2, seed)
    flowers = arguments.tasks / "flowers-500"
    themes("a tenth of 750 dev photos blurred by 5 pixels", photos(flowers / "train"), photos(flowers / "test"), 5, 0)

    spoken = (arguments.tasks / "spoken-digits").absolute()
    with (spoken / "train.csv").open(newline="", encoding="utf-8") as file:
        clips = list(csv.DictReader(file))
    control = audited(clips, None)
    for speaker in sorted({each["speaker"] for each in clips})[: arguments.draws]:
        row(f"{speaker}'s clips under white noise as loud as they are", audited(clips, speaker), control)
