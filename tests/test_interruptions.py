"""A fit that is stopped at any moment goes on to the weights of an unbroken one."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, TINY_OPTIONS, arrays, command, trainer, weights_of, write_folder

import transferkit as tk
from transferkit import interruptions, store
from transferkit.studies.search import Search
from transferkit.training.features import Extractor
from transferkit.training.module import TransferModel
from transferkit.training.order import Shuffled
from transferkit.workspace import Workspace

STEPS = {**TINY, "tune_last": 3, "epochs": 3, "views": "fresh", "unfreeze_every": 1, "batch_size": 16}
# Forks spare each attempt the seconds of importing, in which there is nothing to lose.
KILLING = """
import os, random, signal, sys, time, json
import lightning, timm, torch
import transferkit as tk, transferkit.api.saving, transferkit.studies.tuning
from transferkit import interruptions
interruptions.SHORTEST, interruptions.SHARE = 0.05, 0.5
settings, chance = json.loads(sys.argv[1]), random.Random(0)

def attempt(name, seconds=None):
    if not (child := os.fork()):
        os.environ["TRANSFERKIT_CACHE"] = f"cache-{name}"
        tk.fit("scans", out=name, progress=False, **settings)
        os._exit(0)
    if seconds:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    return os.waitpid(child, 0)[1]

started = time.monotonic()
assert attempt("unbroken") == 0
whole, kills, number = time.monotonic() - started, 0, 0
while kills < 20:
    for _ in range(5):
        kills += attempt(f"broken-{number}", chance.uniform(0.1, 0.7) * whole) != 0
    assert attempt(f"broken-{number}") == 0
    number += 1
"""


@pytest.fixture
def _saving_always(monkeypatch):
    monkeypatch.setattr(interruptions.Pace, "is_due", True)


def stopping(monkeypatch, owner, name, after):
    """Send this process SIGTERM at some call of a method. The list that is returned counts the calls."""
    usual, calls = getattr(owner, name), []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == after:
            os.kill(os.getpid(), signal.SIGTERM)
        return usual(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_twenty_kills_at_random_moments_change_nothing():
    write_folder("scans", 20)
    settings = json.dumps(STEPS)
    subprocess.run([sys.executable, "-c", KILLING, settings], check=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert {weights_of(each) for each in Path().glob("broken-*")} == {weights_of("unbroken")}
    assert not list(Path().glob(".*")) + list(Path().glob("broken-*/.*"))


# The trial has 3 steps an epoch, and the last fit 4.
@pytest.mark.parametrize("step", [2, 3, 5, 9, 14, 21])
@pytest.mark.usefixtures("_saving_always")
def test_a_signal_loses_no_step(shapes, monkeypatch, step):
    unbroken = tk.fit(shapes / "train", **STEPS)
    steps = stopping(monkeypatch, TransferModel, "training_step", step)
    with pytest.raises(SystemExit, match="143"):
        tk.fit(shapes / "train", out="run", **STEPS)
    assert not Path("run").exists()
    monkeypatch.setattr(Search, "_search", None)
    resumed = tk.fit(shapes / "train", out="run", **STEPS)
    assert (len(steps), weights_of("run"), resumed.trials) == (21, weights_of(unbroken.path), unbroken.trials)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_other_settings_do_not_take_up_the_work(shapes, monkeypatch):
    other = {**STEPS, "learning_rate": 0.01}
    stopping(monkeypatch, TransferModel, "training_step", 4)
    with pytest.raises(SystemExit):
        tk.fit(shapes / "train", out="run", **STEPS)
    assert weights_of(tk.fit(shapes / "train", out="run", **other).path) == weights_of(
        tk.fit(shapes / "train", **other).path
    )
    assert not list(Path().glob(".unfinished*"))


def test_the_finished_part_of_a_pass_is_kept(monkeypatch):
    settings = {**TINY, "size": 128, "depth": 2, "pooling": "mean", "views": 0, "tune_last": 1}
    batches = stopping(monkeypatch, Extractor, "batch", 4)
    with pytest.raises(SystemExit):
        tk.fit(*arrays(32), **settings)
    tk.fit(*arrays(32), **settings)
    assert len(batches) == 96 // 16 + 1


def test_the_command_stops_on_slurms_warning_and_goes_on(shapes):
    arguments = ["fit", shapes / "train", *TINY_OPTIONS, "--tune-last", "all", "--epochs", "60", "--out", "run"]
    with subprocess.Popen([sys.executable, "-m", "transferkit", *map(str, arguments)]) as process:
        while process.poll() is None and not list(Path().glob(".unfinished*/*.ckpt")):
            time.sleep(0.02)
        process.send_signal(signal.SIGUSR1)
    assert process.returncode == 138
    result = command(*arguments)
    assert (result.returncode, "Going on" in result.stderr) == (0, True)


@pytest.mark.parametrize("moved", range(len(store.FILES)))
def test_a_replacement_that_is_cut_short_is_never_seen_half_done(run, shapes, monkeypatch, moved):
    settings = {**TINY, "depth": 1, "pooling": "mean", "views": 0, "tune_last": 1}
    tk.fit(*arrays(3), out="run", **settings)

    def dying(folder):
        for name in store.FILES[:moved]:
            (folder / ".whole" / name).replace(folder / name)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store, "_move_in", dying)
        with pytest.raises(KeyboardInterrupt):
            tk.fit(*arrays(4), out="run", overwrite=True, **{**settings, "depth": 2})
    again = tk.load("run")
    assert (again.recipe.depth, again.backbone.depth, len(again.examples["id"])) == (2, 2, 12)


def test_a_script_resumes_in_mid_epoch(shapes):
    def fitted(**options):
        torch.manual_seed(0)
        backbone = tk.backbone("test_resnet", pretrained=False, size=32)
        data = tk.DataModule(shapes / "train", backbone, views="fresh", batch_size=8)
        model = tk.TransferModel(backbone, data.targets, tune_last=3)
        saving = lightning.pytorch.callbacks.ModelCheckpoint(".", "{step}", every_n_train_steps=4, save_top_k=-1)
        trainer(3, callbacks=[saving], enable_checkpointing=True).fit(model, data, **options)
        return model.backbone.digest()

    assert fitted() == fitted(ckpt_path="step=8.ckpt") == fitted(ckpt_path="step=12.ckpt")


@given(st.integers(1, 200), st.integers(1, 40), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))
def test_processes_and_pieces_divide_the_same_batches(count, batch_size, size, pieces, epoch):
    def batches(rank, size, pieces):
        sampler = Shuffled(count, batch_size, 0, rank, size, pieces)
        sampler.set_epoch(epoch)
        return list(sampler)

    whole, parts = batches(0, 1, 1), [batches(rank, size, pieces) for rank in range(size)]
    assert len(np.unique(np.concatenate(whole))) == sum(map(len, whole)) > count - batch_size / 4
    for step, batch in enumerate(whole):
        own = [piece for part in parts for piece in part[step * pieces :][:pieces]]
        assert all(own)
        assert set(np.concatenate(own)) == set(batch)


def test_a_passing_fault_costs_no_saved_work():
    workspace = Workspace.of_fit(Path("run"), "settings")
    workspace.write("stage", 1)
    with pytest.raises(tk.TransferkitError), workspace.until_finished():
        raise tk.TransferkitError("The shared disk is away.")
    assert workspace.read("stage") == 1
