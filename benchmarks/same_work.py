"""The same training both ways: resnet18 at 224 px, 20 epochs, no augmentation, under a plain Trainer.

Times run from reading the folder to the end of `Trainer.fit`, after both sides' imports.
"""

import argparse
import json
import logging
import sys
import time
from pathlib import Path

from harness import TRAINED, header, row, script, timed

BACKBONE, SIZE, EPOCHS, BATCH_SIZE = "resnet18.a1_in1k", 224, 20, 32
WAYS = {"plain": "plain module", "auto": "transferkit", "float32": "transferkit in float32"}


def train(task: Path, way: str, tune_last: int) -> dict[str, float]:
    import lightning
    import timm
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    import transferkit as tk

    class Plain(lightning.LightningModule):
        def __init__(self, classes: int) -> None:
            super().__init__()
            self.network = timm.create_model(BACKBONE, pretrained=True, num_classes=classes).requires_grad_(False)
            for layer in [self.network.layer4[-1], self.network.fc][-tune_last:]:
                layer.requires_grad_(True)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

        def test_step(self, batch: list[torch.Tensor]) -> None:
            self.log("test_accuracy", (self.network(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW([each for each in self.parameters() if each.requires_grad], 3e-3)

    def loader(split: str) -> torch.utils.data.DataLoader:
        steps = [v2.Resize((SIZE, SIZE)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        normalize = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        pictures = datasets.ImageFolder(task / split, v2.Compose([*steps, normalize]))
        return torch.utils.data.DataLoader(pictures, BATCH_SIZE, shuffle=split == "train")

    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=EPOCHS, devices=1, **quiet)
    started = time.perf_counter()
    if way == "plain":
        data = loader("train")
        model = Plain(len(data.dataset.classes))
    else:
        backbone = tk.backbone(BACKBONE, size=SIZE)
        data = tk.DataModule(task / "train", backbone, dev_fraction=0, batch_size=BATCH_SIZE)
        model = tk.TransferModel(backbone, data.targets, tune_last, precision=way)
    trainer.fit(model, data)
    seconds = time.perf_counter() - started
    print(TRAINED, flush=True)
    return {"seconds": seconds, "accuracy": trainer.test(model, loader("test"), verbose=False)[0]["test_accuracy"]}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
parser.add_argument("--only", nargs=2, metavar=("WAY", "TUNE_LAST"), help="one measurement, in this process")
arguments = parser.parse_args()
if arguments.only:
    print(json.dumps(train(arguments.tasks / "flowers-500", arguments.only[0], int(arguments.only[1]))))
else:
    header("T", "Way", "Accuracy", "Training", "Times as fast", "Whole process", "Times as fast")
    for tune_last in (1, 2):
        times = {}
        for way, title in WAYS.items():
            whole = timed(sys.executable, script("same_work.py"), arguments.tasks, "--only", way, tune_last)
            result = json.loads(whole.output)
            times[way] = result["seconds"], whole.seconds
            pairs = zip(times[way], times["plain"], strict=True)
            cells = [cell for own, plain in pairs for cell in (f"{own:.1f} s", f"{plain / own:.1f}")]
            row(tune_last, title, f"{result['accuracy']:.1%}", *cells)
