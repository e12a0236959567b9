"""The GPU's tests and benchmarks, offline.

`pack DATA TASKS KIT` writes under 55 MB of weights and data on a machine with a network. `run KIT` needs nothing else.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import header, row

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 55_000_000
DIGITS = {
    "backbone": "convnext_tiny.fb_in22k",
    "size": 32,
    "depth": 7,
    "pooling": "grid4",
    "head": "kernel",
    "views": 0,
}
# Those of its layers that DIGITS keeps, and a few more.
EARLY_LAYERS = ("stem.", "stages.0.", "stages.1.", "stages.2.downsample.", "stages.2.blocks.0.")


def pack(data: Path, tasks: Path, kit: Path, wheels: list[str], python: str) -> None:
    import timm
    from PIL import Image
    from safetensors.torch import save_file

    shutil.copytree(data / "mnist", kit / "mnist", ignore=shutil.ignore_patterns("*.csv"))
    for name, kept in (("resnet18.a1_in1k", ("conv", "bn", "layer")), (DIGITS["backbone"], EARLY_LAYERS)):
        state = timm.create_model(name, pretrained=True).state_dict()
        halved = {key: value.half() if value.is_floating_point() else value for key, value in state.items()}
        save_file({key: value for key, value in halved.items() if key.startswith(kept)}, kit / f"{name}.safetensors")
    for path in sorted((tasks / "flowers-500/train").glob("*/*.jpg"))[::3]:
        (folder := kit / "photos" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).convert("RGB").resize((224, 224)).save(folder / path.name, quality=70)
    if wheels:
        options = (
            "--quiet",
            "--only-binary=:all:",
            f"--python-version={python}",
            f"--target={kit / 'packages'}",
            "--no-compile",
            "--no-deps",
        )
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels], check=True)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    print(f"{kit}: {size / 1e6:.1f} MB")
    if size > MOST_BYTES:
        raise SystemExit(f"That is over {MOST_BYTES / 1e6:.0f} MB.")


def whole_weights(kit: Path, name: str, scratch: Path) -> Path:
    """The layers that were not packed are never used, and stay random."""
    import timm
    from safetensors.torch import load_file, save_file

    network = timm.create_model(name)
    network.load_state_dict(load_file(kit / f"{name}.safetensors"), strict=False)
    save_file(network.state_dict(), file := scratch / f"{name}.safetensors")
    return file


def examples_per_second(
    ours: bool, items: list, labels: list[int], size: int, weights: Path, device: str, steps: int
) -> float:
    """resnet18 with every layer trained on freshly distorted pictures, after some steps to warm up."""
    import lightning
    import timm
    import torch
    from PIL import Image
    from torchvision.transforms import v2

    import transferkit as tk

    batch, marks = 128 if size < 100 else 64, {}

    class Plain(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = timm.create_model("resnet18", checkpoint_path=str(weights))
            self.network.reset_classifier(len(set(labels)))

        def training_step(self, pair: list, _: int) -> torch.Tensor:
            self.log("train_loss", loss := torch.nn.functional.cross_entropy(self.network(pair[0]), pair[1]))
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), 1e-3)

    class Pictures(torch.utils.data.Dataset):
        changes = v2.Resize((size, size)), v2.RandomAffine(10, (0.05, 0.05), (0.92, 1.08), 8), v2.ToImage()
        transform = v2.Compose([*changes, v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45] * 3, [0.225] * 3)])

        def __len__(self) -> int:
            return len(items)

        def __getitem__(self, at: int) -> tuple:
            picture = Image.open(io.BytesIO(items[at])) if isinstance(items[at], bytes) else Image.fromarray(items[at])
            return self.transform(picture.convert("RGB")), labels[at]

    def mark(trainer: lightning.Trainer, *_: object) -> None:
        if trainer.global_step in (steps // 4, steps):
            torch.cuda.synchronize() if device == "cuda" else None
            marks[trainer.global_step] = time.perf_counter()

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    timing = lightning.pytorch.callbacks.LambdaCallback(on_train_batch_end=mark)
    trainer = lightning.Trainer(accelerator=device, devices=1, max_steps=steps, callbacks=[timing], **quiet)
    if ours:
        backbone = tk.backbone("resnet18", weights=weights, size=size)
        data = tk.DataModule((items, labels), backbone, views="fresh", batch_size=batch, dev_fraction=0)
        trainer.fit(tk.TransferModel(backbone, data.targets, "all"), data)
    else:
        workers = {
            "num_workers": min(os.cpu_count() or 1, 4),
            "persistent_workers": True,
            "multiprocessing_context": "fork",  # The dataset is a local class, which cannot be pickled.
            "pin_memory": device == "cuda",
        }
        trainer.fit(Plain(), torch.utils.data.DataLoader(Pictures(), batch, shuffle=True, drop_last=True, **workers))
    return batch * (steps - steps // 4) / (marks[steps] - marks[steps // 4])


def measure(kit: Path, device: str, scratch: Path) -> None:
    import pools
    import torch

    import transferkit as tk

    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", "with torch", torch.__version__)
    resnet, convnext = (whole_weights(kit, name, scratch) for name in ("resnet18.a1_in1k", DIGITS["backbone"]))
    digits, paths = pools.load(kit, "digits"), sorted((kit / "photos").glob("*/*.jpg"))
    classes = sorted({path.parent.name for path in paths})
    photos = [path.read_bytes() for path in paths] * 24, [classes.index(path.parent.name) for path in paths] * 24
    header("Examples a second", "Plain module", "transferkit", "Times as fast")
    for name, data, size, steps in (
        ("digits at 32 pixels", (list(digits.train[0]), digits.train[1].tolist()), 32, 300 if device == "cuda" else 24),
        ("photos at 224 pixels", photos, 224, 120 if device == "cuda" else 8),
    ):
        plain, ours = (examples_per_second(each, *data, size, resnet, device, steps) for each in (False, True))
        row(name, f"{plain:,.0f}", f"{ours:,.0f}", f"{ours / plain:.1f}")

    def fitted(*data: object, **settings: object) -> tk.Run:
        os.environ["TRANSFERKIT_CACHE"] = tempfile.mkdtemp(dir=scratch)
        return tk.fit(*data, weights=convnext, out=tempfile.mkdtemp(dir=scratch), progress=False, **DIGITS | settings)

    started = time.perf_counter()
    score = fitted(kit / "mnist", device=device, tune_last=1).metrics["test"]
    print(f"MNIST: {score.with_interval()} in {time.perf_counter() - started:.1f} s after imports")
    few, test = pools.draw(digits.train, 500, 0), tuple(side[::4] for side in digits.test)
    for each in dict.fromkeys((device, "cpu")):
        run = fitted(*few, device=each, tune_last=3, head="linear", views="fresh")
        print(f"500 digits, three layers tuned on {each}: {run.evaluate(*test).with_interval()}")


def run(kit: Path, device: str) -> None:
    places = [str(ROOT), str(kit.absolute() / "packages")]
    sys.path += places
    os.environ |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(places), "PYTHONWARNINGS": "ignore"}
    files = [str(path) for path in sorted(ROOT.glob("tests/test_*.py")) if "cuda.is_available" in path.read_text()]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", *files], check=False)
    with tempfile.TemporaryDirectory() as scratch:
        measure(kit, device, Path(scratch))
    raise SystemExit(tests.returncode)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    packing, running = commands.add_parser("pack"), commands.add_parser("run")
    for name in ("data", "tasks", "kit"):
        packing.add_argument(name, type=Path)
    packing.add_argument("--wheels", nargs="+", default=[], help="packages that the GPU's machine lacks, with theirs")
    packing.add_argument("--python", default="3.12", help="that machine's version")
    running.add_argument("kit", type=Path)
    running.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses it")
    packing.set_defaults(command=pack), running.set_defaults(command=run)
    options = vars(parser.parse_args())
    options.pop("command")(**options)
