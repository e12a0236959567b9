"""How much of a mismatch is closed by augmentation that is aimed at it."""

import argparse
import csv
import tempfile
import warnings
from pathlib import Path

import numpy as np
import soundfile
from harness import header, row
from scipy import signal

import transferkit as tk

STEADY_NOISES = ("chainsaw", "crackling_fire", "helicopter", "rain", "sea_waves")
DECIBELS = 5
# What noise has hidden from frozen layers, no head can find.
TUNED = {"backbone": "whisper-base", "depth": "all", "tune_last": "all", "epochs": 5, "views": "fresh"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
tasks = parser.parse_args().tasks.absolute()
warnings.simplefilter("ignore", tk.DataWarning)


def noises(split: str) -> list[Path]:
    return sorted(path for name in STEADY_NOISES for path in (tasks / "sounds-160" / split / name).iterdir())


def under_noise(table: Path) -> tuple[list[tuple[np.ndarray, int]], list[str]]:
    """Mixed here, so that the test does not lean on the code that it judges."""
    generator, recordings, clips = np.random.default_rng(0), [soundfile.read(each) for each in noises("test")], []
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for each in rows:
        samples, rate = soundfile.read(table.parent / each["path"])
        noise, own_rate = recordings[generator.integers(len(recordings))]
        noise = signal.resample_poly(noise, rate, own_rate)
        noise = noise[generator.integers(len(noise) - len(samples)) :][: len(samples)]
        clips.append((samples + noise * samples.std() / max(noise.std(), 1e-6) / 10 ** (DECIBELS / 20), rate))
    return clips, [each["label"] for each in rows]


def report(name: str, matched: float, before: float, after: float) -> None:
    row(name, *(f"{each:.1%}" for each in (matched, before, after)), f"{(before - after) / (before - matched):.0%}")


header("Mismatch", "Error on data like training", "Error under the mismatch", "With aimed augmentation", "Gap closed")
with tempfile.TemporaryDirectory() as scratch:
    digits = tasks / "digits-to-usps"
    plain, aimed = (
        tk.fit(digits, augment=augment, out=Path(scratch, name), progress=False).metrics
        for name, augment in (("plain", "auto"), ("aimed", {"characters": 0.7, "zoom": 1.5, "blur": 1, "stroke": 1}))
    )
    matched = plain.get("cross_validation") or plain["held_out"]
    report("MNIST to USPS", matched.error, plain["test"].error, aimed["test"].error)

    spoken, folder = tasks / "spoken-digits", Path(scratch, "noise")
    folder.mkdir()
    for path in noises("train"):
        (folder / path.name).symlink_to(path)
    noisy = under_noise(spoken / "test.csv")
    quiet, hardened = (
        tk.fit(spoken / "train.csv", out=Path(scratch, name), progress=False, **settings)
        for name, settings in (("quiet", {}), ("hardened", {"noise": folder, "snr": (0, 10), **TUNED}))
    )
    errors = quiet.evaluate(spoken / "test.csv").error, quiet.evaluate(*noisy).error, hardened.evaluate(*noisy).error
    report(f"spoken digits, {DECIBELS} dB above noise", *errors)
