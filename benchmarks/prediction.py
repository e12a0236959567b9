"""Predicting one photo and a folder of 10,000, against a timm loop on the same backbone and size."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from harness import TRANSFERKIT, header, row, timed

BACKBONE, SIZE = "convnext_tiny.fb_in22k", 128
LOOP = f"""
import sys, timm, torch
from pathlib import Path
from PIL import Image
network = timm.create_model("{BACKBONE}", pretrained=True, num_classes=5).eval()
prepare = timm.data.create_transform({SIZE}, crop_pct=1)
source = Path(sys.argv[1])
files = sorted(source.glob("*")) or [source]
collate = lambda paths: torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])
with torch.inference_mode():
    for batch in torch.utils.data.DataLoader(files, 32, collate_fn=collate):
        print(network(batch).argmax(1).tolist())
"""
CALL = "import sys, transferkit; transferkit.load(sys.argv[1]).predict(sys.argv[2])"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
parser.add_argument("--count", type=int, default=10_000)
arguments = parser.parse_args()
task = arguments.tasks / "flowers-500"

header("Input", "Way", "Time", "Times as fast")
with tempfile.TemporaryDirectory() as scratch:
    run, export, folder = (Path(scratch, name) for name in ("run", "export", "photos"))
    settings = "--backbone", BACKBONE, "--size", SIZE, "--depth", "all"
    timed(*TRANSFERKIT, "fit", task / "train", "--out", run, *settings, "--quiet")
    timed(*TRANSFERKIT, "export", run, "--out", export, "--quiet")
    photos = sorted((task / "test").glob("*/*"))
    folder.mkdir()
    for number, photo in zip(range(arguments.count), itertools.cycle(photos)):
        (folder / f"{number}.jpg").write_bytes(photo.read_bytes() + str(number).encode())
    for title, source in (("1 photo", photos[0]), (f"{arguments.count:,} photos", folder)):
        ways = {
            "timm loop": (sys.executable, "-c", LOOP, source),
            "a run": (*TRANSFERKIT, "predict", run, source, "--quiet"),
            "a run, from Python": (sys.executable, "-c", CALL, run, source),
            "an export, `--precision auto`": (*TRANSFERKIT, "predict", export, source, "--precision", "auto"),
        }
        seconds = {way: timed(*command).seconds for way, command in ways.items()}
        for way, own in seconds.items():
            row(title, way, f"{own:.1f} s", f"{seconds['timm loop'] / own:.1f}")
