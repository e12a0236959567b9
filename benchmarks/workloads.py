"""Small and large inputs of each type, made from the tasks. No setting was chosen on them."""

import csv
import random
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pools
import soundfile
from PIL import Image

Writer = Callable[[Path, int, int], None]
"""Takes a folder, a count and a seed."""


def numbers(data: Path, digits: int) -> Writer:
    """Handwritten digits side by side; three make 1,000 classes."""

    def write(folder: Path, count: int, seed: int) -> None:
        pictures, labels = pools.load(data, "digits").train
        for position, rows in enumerate(np.random.default_rng(seed).integers(len(labels), size=(count, digits))):
            (home := folder / "".join(map(str, labels[rows]))).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.hstack(pictures[rows])).save(home / f"{position}.png", compress_level=1)

    return write


def large_photos(tasks: Path) -> Writer:
    """4,000 x 3,000 pixels, with enough grain for files of a camera's size."""

    def write(folder: Path, count: int, seed: int) -> None:
        grain = Image.fromarray(np.random.default_rng(seed).integers(256, size=(3_000, 4_000, 3), dtype=np.uint8))
        for path in _drawn(tasks / "flowers-500", count, seed):
            (home := folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            photo = Image.open(path).convert("RGB").resize(grain.size, Image.Resampling.BILINEAR)
            Image.blend(photo, grain, 0.08).save(home / path.name, quality=90)

    return write


def recordings(tasks: Path, seconds: int) -> Writer:
    """Each repeats one clip, from a random point."""

    def write(folder: Path, count: int, seed: int) -> None:
        generator = random.Random(seed)
        for position, path in enumerate(_drawn(tasks / "sounds-160", count, seed)):
            (home := folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            samples, rate = soundfile.read(path)
            repeated = np.resize(np.roll(samples, generator.randrange(len(samples))), seconds * rate)
            soundfile.write(home / f"{position}.flac", repeated.clip(-1, 1), rate)

    return write


def messages(tasks: Path) -> Writer:
    """Each gets a number of its own, so that none is a copy."""

    def write(folder: Path, count: int, seed: int) -> None:
        with (tasks / "spam-500" / "test.csv").open(newline="", encoding="utf-8") as file:
            drawn = random.Random(seed).choices(list(csv.DictReader(file)), k=count)
        rows = [(f"{each['text']} {seed}{at}", each["label"], at % 4) for at, each in enumerate(drawn)]
        folder.mkdir(parents=True)
        with (folder / "texts.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label", "site"), *rows])

    return write


def _drawn(task: Path, count: int, seed: int) -> list[Path]:
    paths = sorted(task.glob("test/*/*" if seed else "train/*/*"))
    random.Random(seed).shuffle(paths)
    return list(islice(cycle(paths), count))
