"""The automatic choices, and the honesty of what a fit reports."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from making import SHAPES, TINY, arrays, write_folder
from PIL import Image
from torch import nn

import transferkit as tk
from transferkit.data import splits
from transferkit.training import systems


def test_a_fit_learns_and_resolves_every_choice(run, shapes):
    assert run.evaluate(shapes / "test").accuracy > 0.9
    assert [name for name, value in run.recipe if value == "auto"] == [
        "input",
        "target_kind",
        "pad_to",
        "class_weights",
        "batch_size",
        "metric",
        "devices",
        "precision",
    ]
    assert run.metrics["cross_validation"].count == 60
    assert "95% interval" in run.summary()


def test_a_seed_repeats_the_result_and_leaves_the_callers_random_numbers():
    pictures, labels = arrays(8)
    state = torch.get_rng_state()
    first, again, other = (
        tk.fit(pictures, labels, **TINY, tune_last=2, epochs=2, seed=seed).predict(pictures).scores
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert torch.get_rng_state().equal(state)


def test_the_resolved_recipe_repeats_the_run(run, shapes):
    again = tk.fit(run.path / "recipe.yaml")
    np.testing.assert_allclose(again.predict(shapes / "test").scores, run.predict(shapes / "test").scores, atol=0.02)


def test_settings_given_by_hand_are_kept():
    settings = {"depth": 3, "pooling": "mean", "regularization": 5.0, "views": 1, "tune_last": 3, "epochs": 1}
    run = tk.fit(arrays(10), **TINY, **settings)
    assert run.recipe.model_dump(include=set(settings)) == settings
    stored = run.predictions().metadata
    assert set(zip(stored["split"], stored["model"], strict=True)) == {
        ("train", "final"),
        ("held_out", "trial"),
        ("frozen", "left_out"),
    }


@pytest.mark.parametrize("tune_last", [1, 2])
def test_random_labels_are_not_reported_as_learnt(tune_last):
    pictures, _ = arrays(40)
    labels = np.random.default_rng(0).integers(0, 2, 120)
    run = tk.fit(np.concatenate([pictures] * 2), np.tile(labels, 2), **TINY, views=4, tune_last=tune_last)
    assert run.metrics["cross_validation" if tune_last == 1 else "held_out"].accuracy < 0.72


def test_groups_are_left_out_whole():
    generator = np.random.default_rng(0)
    rows = ["path,label,group"]
    for group in range(40):
        texture = generator.integers(0, 250, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        for copy in range(4):
            Image.fromarray(texture + np.uint8(copy)).save(f"{group}-{copy}.png")
            rows.append(f"{group}-{copy}.png,{group % 2},{group}")
    Path("grouped.csv").write_text("\n".join(rows))
    Path("ungrouped.csv").write_text("\n".join(rows).replace("group", "remark"))
    grouped, leaky = (tk.fit(name, **TINY).metrics["cross_validation"] for name in ("grouped.csv", "ungrouped.csv"))
    assert grouped.accuracy < 0.75 < 0.95 < leaky.accuracy


def test_the_test_split_influences_nothing(shapes):
    noise = np.random.default_rng(0).integers(0, 256, (90, 100, 100, 3), np.uint8), list(SHAPES) * 30
    settings = {**TINY, "size": "auto"}
    alone, beside = (tk.fit(shapes / "train", **settings, test=test) for test in (None, noise))
    assert alone.trials == beside.trials
    assert (alone.path / "weights.safetensors").read_bytes() == (beside.path / "weights.safetensors").read_bytes()


def test_dev_does_the_choosing_and_its_labels_are_matched_by_name(shapes):
    write_folder("dev", 12, seed=3)
    shutil.rmtree("dev/bar")
    write_folder("dev", 2, seed=4, names=["star"])
    with pytest.warns(tk.DataWarning, match="training lacks.*star"):
        run = tk.fit(shapes / "train", dev="dev", **TINY)
    assert {trial["judged_on"] for trial in run.trials} == {24}
    assert run.metrics["dev"].accuracy == pytest.approx(24 / 26)
    assert run.metrics["dev"].unknown_classes == ["star"]


def test_a_tiny_dev_set_is_scored_but_chooses_nothing(shapes):
    run = tk.fit(shapes / "train", dev=write_folder("dev", 1, seed=3), **TINY)
    assert (run.metrics["cross_validation"].count, run.metrics["dev"].count) == (60, 3)


def test_pictures_that_an_earlier_run_was_tuned_on_never_count_as_held_out():
    pictures, labels = arrays(20)
    earlier = tk.fit(pictures[:30], labels[:30], **TINY, tune_last=2, epochs=1)
    later = tk.fit(pictures, labels, backbone=earlier.path, tune_last=1)
    assert later.metrics["cross_validation"].count == 30
    with pytest.warns(tk.DataWarning, match="30 of these 30 pictures were also in training"):
        tk.fit(arrays(5, seed=9), backbone=earlier.path).evaluate(pictures[:30], labels[:30])


@pytest.mark.parametrize("counts", [(90, 8, 2), (6, 2, 1), (1, 1, 1)])
@pytest.mark.parametrize("tune_last", ["auto", 2])
def test_rare_classes_train(counts, tune_last):
    run = tk.fit(write_folder("data", counts), **TINY, tune_last=tune_last, class_weights="balanced")
    assert run.classes == SHAPES
    assert np.isfinite(run.predict("data").scores).all()
    assert any("does not check" in note for note in run.notes) == (1 in counts)
    assert ("not checked" in run.summary()) == (max(counts) == 1)


def test_a_large_set_gives_up_a_dev_and_a_test_set(monkeypatch):
    monkeypatch.setattr(splits, "MOST_CROSS_VALIDATED", 500)
    monkeypatch.setattr(systems, "MOST_EXACT_ROWS", 700)
    run = tk.fit(arrays(300), **TINY, effort="quick")
    assert set(run.metrics) == {"train", "dev", "test"}
    assert 40 < run.metrics["dev"].count < 70
    assert run.metrics["test"].accuracy > 0.95


def test_a_few_photos_skip_a_size_that_is_near_the_largest():
    pictures = np.random.default_rng(0).integers(256, size=(24, 200, 200, 3), dtype=np.uint8)
    run = tk.fit(pictures, np.arange(24) % 2, **{**TINY, "size": "auto"}, views=0, tune_last=1)
    assert {trial["size"] for trial in run.trials} - {32} == {64, 160}


def test_the_size_rises_when_only_fine_detail_tells_classes_apart():
    generator = np.random.default_rng(0)
    stripes = np.tile([0, 100], (128, 64))
    pictures = [(stripes.T if row % 2 else stripes) + generator.integers(0, 150, (128, 128)) for row in range(60)]
    run = tk.fit(np.array(pictures, np.uint8), np.arange(60) % 2, **{**TINY, "size": "auto"}, views=0)
    assert run.recipe.size == 128


def test_poor_candidates_are_dropped_on_a_part_of_the_sample():
    run = tk.fit(arrays(100), **{**TINY, "size": "auto"}, views=0)
    assert {trial["trained_on"] for trial in run.trials if trial["size"] > run.recipe.size} <= {120, 300}
    assert 120 in {trial["trained_on"] for trial in run.trials}


def test_layers_are_tuned_when_the_frozen_ones_lose_the_cue_and_not_otherwise():
    generator = np.random.default_rng(0)
    labels = np.arange(600) % 2
    pictures = generator.integers(0, 200, (600, 8, 8, 3), np.uint8)
    pictures[..., 2] += (50 * labels).astype(np.uint8)[:, None, None]

    def fit(blind):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1))
        if blind:
            network[0].weight.data[:, 2] = 0
        return tk.fit(pictures, labels, backbone=network, size=8, views=0, learning_rate=0.01)

    blind, seeing = fit(True), fit(False)
    assert (blind.recipe.tune_last, seeing.recipe.tune_last) == (blind.recipe.depth + 1, 1)
    assert blind.metrics["held_out"].accuracy > 0.9


def test_a_cue_at_one_end_and_a_mirror_image_survive():
    generator = np.random.default_rng(0)
    pictures = generator.integers(0, 60, (40, 20, 300), np.uint8)
    pictures[::2, :, :12] = pictures[1::2, :, -12:] = 255
    labels = ["b", "d"] * 20
    assert tk.fit(pictures[:24], labels[:24], **TINY).evaluate(pictures[24:], labels[24:]).accuracy == 1


def test_a_logger_and_callbacks_follow_the_gradient_steps():
    epochs = []
    callback = LambdaCallback(on_validation_end=lambda trainer, _: epochs.append(trainer.current_epoch))
    tk.fit(arrays(10), **TINY, tune_last=2, epochs=3, logger=CSVLogger("logs"), callbacks=[callback])
    assert epochs == [0, 1, 2]
    assert "val_loss" in Path("logs/lightning_logs/version_0/metrics.csv").read_text()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("settings", [{}, {"tune_last": 2, "views": 2}, {"tune_last": "all", "views": "fresh"}])
def test_a_fit_on_cuda_predicts_the_same_on_a_cpu(shapes, settings):
    run = tk.fit(shapes / "train", **{**TINY, "device": "cuda"}, **settings)
    assert run.evaluate(shapes / "test").accuracy > 0.8
    on_cpu = tk.load(run.path, device="cpu").predict(shapes / "test")
    np.testing.assert_allclose(on_cpu.scores, run.predict(shapes / "test").scores, atol=0.02)
