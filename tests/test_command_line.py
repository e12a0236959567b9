import csv
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from making import TINY, TINY_OPTIONS, command, write_folder

import transferkit as tk


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_fit_evaluate_predict(shapes, tmp_path):
    fitted = command("fit", shapes / "train", "--out", "run", "--tune-last", "2", "--epochs", "10", *TINY_OPTIONS)
    assert fitted.returncode == 0, fitted.stderr
    assert re.search(r"tune_last +2 ", fitted.stdout)
    assert fitted.stderr == "Training on 60 pictures, to predict 3 classes.\n"

    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    metrics = json.loads(command("evaluate", "run", shapes / "test", "--json", **offline).stdout)
    command("predict", "run", shapes / "test", "--out", "out.csv", "--top-k", "2")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert len(rows) == metrics["count"] == 30
    assert metrics["accuracy"] == np.mean([Path(row["path"]).parent.name == row["label"] for row in rows]) > 0.6


@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv"])
def test_embed(run, suffix):
    folder = write_folder("many", 90)
    assert command("embed", run.path, folder, "--out", f"out.{suffix}").returncode == 0
    read = {
        "npy": np.load,
        "parquet": lambda name: pyarrow.parquet.read_table(name)["embedding"].to_pylist(),
        "csv": lambda name: np.loadtxt(name, delimiter=",", skiprows=1, usecols=range(2, 2 + run.backbone.width)),
    }[suffix]
    np.testing.assert_allclose(read(f"out.{suffix}"), run.embed(folder), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "nowhere"], "There is no nowhere"),
        (["fit"], "There is no data"),
        (["fit", "digits", "--effort", "huge"], '"quick", "standard" or "thorough"'),
        (["fit", "digits", "--device", "cuda:99"], "not on this machine"),
        (["fit", "digits", "--head", "kernel", "--tune-last", "2"], "no gradient steps"),
        (["evaluate", "nowhere", "digits"], "not a run"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(arguments, cause):
    result = command(*arguments)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert cause in result.stderr


def test_predictions_are_not_written_over_an_input_or_the_training_table(shapes):
    table = "path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in shapes.glob("train/*/*"))
    for name in ("train.csv", "new.csv"):
        Path(name).write_text(table)
    tk.fit("train.csv", out="run", **TINY)
    for name in ("train.csv", "new.csv"):
        result = command("predict", "run", "new.csv", "--out", name)
        assert (result.returncode, "also an input" in result.stderr, Path(name).read_text()) == (2, True, table)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_fit_and_leaves_no_run(shapes, sent, status):
    arguments = ["fit", shapes / "train", "--tune-last", "2", "--epochs", "100000", *TINY_OPTIONS]
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from transferkit import cli, progress; progress.SECONDS_BETWEEN_LINES = 0.5; cli.main()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Steps of"))
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == status
    assert not list(Path("runs").glob("[!.]*"))


def test_the_cache_is_shown_and_cleared(shapes):
    tk.fit(shapes / "train", backbone="test_resnet", pretrained=False, size=32)
    assert json.loads(command("cache", "--json").stdout)["bytes"] > 0
    assert json.loads(command("cache", "--clear", "--json").stdout)["bytes"] == 0


def test_help_loads_no_torch_and_prediction_no_lightning(run, shapes):
    assert "torch" not in modules_after("import transferkit.cli as cli; cli.commands(['-h'], standalone_mode=False)")
    assert "lightning" not in modules_after(f"import transferkit; transferkit.load('{run.path}').predict('{shapes}')")


def test_the_shipped_recipe_with_real_weights():
    """Downloads the first default backbone, unless it is on disk."""
    assert "convnext_tiny" in command("fetch", "recipes/digits.yaml").stdout
    result = command("fit", "recipes/digits.yaml", "--json", HF_HUB_OFFLINE="1")
    assert json.loads(result.stdout)["metrics"]["cross_validation"]["accuracy"] > 0.97
