"""Small data sets, and a way to run the command line."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image, ImageDraw

SHAPES = ("bar", "cross", "ring")
TINY = {"backbone": "test_resnet", "pretrained": False, "size": 32, "device": "cpu"}
TINY_OPTIONS = ["--backbone", "test_resnet", "--no-pretrained", "--size", "32", "--device", "cpu"]


def draw(shape, generator):
    picture = Image.fromarray(generator.integers(0, 50, (32, 32, 3), np.uint8))
    pen = ImageDraw.Draw(picture)
    x, y = generator.integers(14, 19, 2).tolist()
    if shape in ("bar", "cross"):
        pen.line([x, y - 10, x, y + 10], "white", 4)
    if shape == "cross":
        pen.line([x - 10, y, x + 10, y], "white", 4)
    if shape == "ring":
        pen.ellipse([x - 10, y - 10, x + 10, y + 10], None, "white", 3)
    return picture


def arrays(per_class, seed=0):
    generator = np.random.default_rng(seed)
    labels = list(SHAPES) * per_class
    return np.stack([np.asarray(draw(shape, generator)) for shape in labels]), labels


def noisy(counts, seed):
    """Bars and crosses under so much noise that mistakes are common."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(SHAPES[: len(counts)], counts).tolist()
    pictures = np.stack([np.asarray(draw(shape, generator)) for shape in labels])
    return (pictures * 0.1 + generator.uniform(0, 229, (len(labels), 32, 32, 1))).astype(np.uint8), labels


def write_arrays(folder, pictures, labels):
    paths = [Path(folder, str(label), f"{row}.png") for row, label in enumerate(labels)]
    for path, picture in zip(paths, pictures, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return paths


def trainer(epochs, **options):
    usual = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    return lightning.Trainer(max_epochs=epochs, enable_model_summary=False, **{**usual, **options})


def write_folder(folder, counts, seed=0, names=SHAPES):
    generator = np.random.default_rng(seed)
    for position, name in enumerate(names):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(counts if isinstance(counts, int) else counts[position]):
            draw(SHAPES[position % 3], generator).save(Path(folder, name, f"{seed}-{number}.png"))
    return Path(folder)


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "transferkit", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
        check=False,
    )


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_backbone(path):
    """A folder with fixed random weights, and with no BatchNorm, whose statistics would depend on the processes."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        timm.models._hub.save_for_hf(timm.create_model("test_convnext"), path, safe_serialization=True)
    return str(path)


def weights_of(run):
    tensors = safetensors.torch.load_file(Path(run, "weights.safetensors"))
    return hashlib.sha256(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))).hexdigest()
