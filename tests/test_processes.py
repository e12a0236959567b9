"""Two processes on a CPU do the work of one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import arrays, command, noisy, write_arrays, write_backbone

import transferkit as tk

SCRIPT = """
import json, sys
import lightning, numpy as np, torch
from torch.utils.data import DataLoader, TensorDataset
import transferkit as tk
from making import noisy
from sound_and_text import sentences
from transferkit.training.features import Extractor
from transferkit.training import team

size, found, passed = int(sys.argv[1]), {}, []
usual = Extractor.run
Extractor.run = lambda self, backbone, views, work: (passed.append(len(views)), usual(self, backbone, views, work))[1]

def fit(model, callbacks, *data):
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", devices=size, strategy="ddp" if size > 1 else "auto", callbacks=callbacks,
        logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    )
    trainer.fit(model, *data)
    return trainer

def watched():
    return [tk.BiasVariance(), tk.LearningCurve(sizes=3, repeats=1)]

def measured(trainer, gaps, sizes):
    return {
        "counts": gaps.history[-1].counts, "errors": gaps.history[-1].errors,
        "curve": [point.dev_error for point in sizes.curve.points],
        "logged": float(trainer.callback_metrics["val_accuracy"]),
    }

backbone = tk.backbone("backbone", size=32)
data = tk.DataModule(noisy((32, 32), 0), backbone, dev=noisy((3, 2), 1), dev_fraction=0, batch_size=16)
model, callbacks = tk.TransferModel(backbone, data.targets, 3, unfreeze_every=1, precision="float32"), watched()
trainer = fit(model, callbacks, data)
found["fed"] = measured(trainer, *callbacks) | {"weights": model.backbone.digest(), "passed": sum(passed)}
found["scores"] = tk.save_run(model, data, f"saved-{size}").predict(noisy((4, 4), 2)[0]).scores.tolist()

def loader(counts, seed):
    pictures, labels = noisy(counts, seed)
    numbers = torch.tensor([each == "bar" for each in labels]).long()
    pairs = TensorDataset(torch.from_numpy(pictures).permute(0, 3, 1, 2), numbers)
    return DataLoader(pairs, 16 // size, shuffle=not seed)

torch.manual_seed(0)
model, callbacks = tk.TransferModel(tk.backbone("test_resnet", pretrained=False, size=32), 2, "all"), watched()
trainer = fit(model, callbacks, loader((32, 32), 0), loader((3, 2), 1))
found["own"] = measured(trainer, *callbacks) | {"weights": model.backbone.digest()}

run = tk.fit(*sentences(12), backbone=sys.argv[2], tune_last="all", epochs=2, out=f"texts-{size}", device="cpu")
found["texts"] = {"weights": run.backbone.digest(), "processes": run.record["processes"]}
if trainer.is_global_zero:
    run.learning_curve(2, 1)  # On one process alone, nothing waits for the other.
open(f"{size}-{trainer.global_rank}.json", "w").write(json.dumps(found))
"""


def test_a_script_under_torchrun_does_the_work_of_one_process(small):
    write_backbone("backbone")
    Path("script.py").write_text(SCRIPT)
    for size, launcher in ((1, []), (2, ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"])):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), "TRANSFERKIT_CACHE": f"cache-{size}"}
        subprocess.run(
            [sys.executable, *launcher, "script.py", str(size), small("bert")], env=environment, check=True, timeout=200
        )
    alone, first, second = (json.loads(Path(f"{name}.json").read_text()) for name in ("1-0", "2-0", "2-1"))
    assert first["fed"].pop("passed") + second["fed"].pop("passed") == alone["fed"]["passed"]
    assert first == second
    assert first["texts"]["processes"] == 2
    for way in ("fed", "own"):
        assert first[way]["counts"] == alone[way]["counts"] == {"train": 64, "dev": 5}
    assert first["fed"]["logged"] == pytest.approx(1 - first["fed"]["errors"]["dev"])
    assert (first["fed"]["errors"], first["fed"]["curve"]) == (alone["fed"]["errors"], alone["fed"]["curve"])
    np.testing.assert_allclose(first["scores"], alone["scores"], atol=1e-3)


def test_devices_starts_processes_that_make_the_choices_of_one(monkeypatch):
    write_arrays("scans", *noisy((40, 40), 0))
    settings = {
        "backbone": write_backbone("backbone"),
        "size": 32,
        "tune_last": 3,
        "epochs": 2,
        "precision": "float32",
        "device": "cpu",
    }
    alone = tk.fit("scans", **settings)
    monkeypatch.setenv("TRANSFERKIT_CACHE", "another")
    shared = tk.fit("scans", devices=2, **settings)
    assert (shared.record["processes"], sorted(os.listdir("runs"))) == (2, ["001", "002"])
    assert shared.recipe.replace(devices="auto") == alone.recipe
    assert [each["error"] for each in shared.trials] == [each["error"] for each in alone.trials]
    np.testing.assert_allclose(shared.predict("scans").scores, alone.predict("scans").scores, atol=1e-3)
    with pytest.raises(tk.TransferkitError, match="torchrun --nproc-per-node 2"):
        tk.fit(*arrays(3), devices=2, **settings)


def test_a_mistake_is_said_once():
    result = command("fit", "nowhere", "--devices", 2, "--device", "cpu")
    assert (result.returncode, result.stderr.count("Error"), "Traceback" in result.stderr) == (2, 1, False)
