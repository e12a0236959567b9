"""Faults planted in real fits, each beside a clean control; and a run's curves."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from making import TINY, command, noisy, write_arrays
from PIL import Image
from sklearn.datasets import load_digits

import transferkit as tk
from transferkit.results import percent

FROZEN = {**TINY, "depth": 2, "pooling": "grid4", "tune_last": 1, "views": 0, "head": "linear"}
TUNED = {**FROZEN, "tune_last": 2, "epochs": 2}


@pytest.fixture(scope="module")
def digits():
    """A function from a range of shuffled rows to pictures and labels."""
    data, order = load_digits(), np.random.default_rng(0).permutation(1_797)
    return lambda start, stop: ((data.images[order[start:stop]] * 15).astype(np.uint8), data.target[order[start:stop]])


def test_few_examples_give_variance_and_more_of_them_help(digits):
    few = tk.fit(digits(0, 60), baseline_error=0.02, **FROZEN)
    diagnosis = few.diagnose()
    assert diagnosis.verdict == "variance"
    (advice,) = [each for each in diagnosis.advice if each.action == "more_data"]
    assert "Verdict: variance" in few.summary()
    doubled = tk.fit(digits(0, 60 + advice.value), **FROZEN)
    assert doubled.evaluate(digits(1_200, None)).error < few.evaluate(digits(1_200, None)).error
    assert tk.fit(digits(0, 1_200), baseline_error=0.02, **FROZEN).diagnose().verdict == "on_target"


@pytest.mark.parametrize("baseline_error", [0.02, None])
def test_a_heavy_penalty_gives_bias_and_measured_advice(digits, baseline_error):
    run = tk.fit(digits(0, 800), regularization=1e5, **FROZEN)
    diagnosis = run.diagnose(baseline_error=baseline_error)
    first = diagnosis.advice[0]
    assert (diagnosis.verdict, first.setting, first.measured) == ("avoidable_bias", "regularization", True)
    assert not any(each.action == "more_data" for each in diagnosis.advice if each.gap == "avoidable_bias")
    cured = tk.fit(run.given, data=digits(0, 800), **first.settings)
    assert cured.evaluate(digits(800, None)).error < run.evaluate(digits(800, None)).error / 2
    assert "avoidable_bias" not in cured.diagnose(baseline_error=baseline_error).findings


@pytest.mark.parametrize("settings", [FROZEN, TUNED])
@pytest.mark.parametrize("shift", [0, 2])
def test_a_dev_set_from_elsewhere_gives_mismatch(digits, settings, shift):
    pictures, labels = digits(800, 1_200)
    run = tk.fit(digits(0, 800), dev=(np.roll(pictures, shift, 2), labels), **settings)
    diagnosis = run.diagnose()
    assert list(diagnosis.errors) == ["train", "train_dev", "dev"]
    assert ("data_mismatch" in diagnosis.findings) == (diagnosis.advice[0].action == "data_like_dev") == bool(shift)
    assert run.to_dict()["counts"] == {"dev": 400, "train": 800}


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("has_dev", [False, True])
def test_a_test_set_from_elsewhere_is_noticed(digits, shift, has_dev):
    pictures, labels = digits(800, 1_100)
    dev = digits(500, 800) if has_dev else None
    diagnosis = tk.fit(digits(0, 500), dev=dev, test=(np.roll(pictures, shift, 2), labels), **FROZEN).diagnose()
    assert diagnosis.dev_and_test_alike == (not shift)
    assert (diagnosis.advice[0].action == ("redraw_dev" if has_dev else "data_like_dev")) == bool(shift)


def test_a_large_set_and_a_users_folder_give_train_dev(digits, monkeypatch):
    for split, rows in {"train": (0, 400), "train-dev": (400, 500), "val": (500, 600)}.items():
        write_arrays(f"data/{split}", *digits(*rows))
    assert tk.fit("data", **FROZEN).diagnose().counts == {"train": 400, "train_dev": 100, "dev": 100}
    monkeypatch.setattr("transferkit.data.splits.MOST_CROSS_VALIDATED", 100)
    counts = tk.fit("data/train", dev="data/val", **FROZEN).diagnose().counts
    assert counts["train"] + counts["train_dev"] == 400


def test_near_copies_in_groups_flatter_neither_the_score_nor_the_curve(digits):
    pictures, labels = digits(0, 80)
    copies = pictures.repeat(10, 0) + np.random.default_rng(0).integers(0, 8, (800, 8, 8), np.uint8)
    paths = write_arrays("copies", copies, labels.repeat(10))
    rows = [f"{path},{labels[row // 10]},{row // 10}" for row, path in enumerate(paths)]
    Path("grouped.csv").write_text("\n".join(["path,label,group", *rows]))
    run = tk.fit("grouped.csv", **FROZEN)
    low, high = run.diagnose().intervals["dev"]
    assert low < run.evaluate(digits(800, None)).error < high
    assert min(point.dev_error for point in run.learning_curve().points) > low
    assert tk.fit("copies", **FROZEN).diagnose().errors["dev"] < low


@pytest.mark.parametrize("has_dev", [False, True])
def test_a_curve_ends_at_the_run_and_feeds_the_advice(digits, has_dev):
    run = tk.fit(digits(0, 300), dev=digits(300, 700) if has_dev else None, **{**FROZEN, "views": 2})
    curve = run.learning_curve()
    assert [point.repeats for point in curve.points] == [3, 3, 3, 3, 1]
    assert curve.points[-1].size == 300
    assert curve.points[0].dev_error > 2 * curve.points[-1].dev_error
    assert curve.points[-1].dev_error == pytest.approx(run.diagnose().errors["dev"], abs=0.004)
    (advice,) = [each for each in tk.load(run.path).diagnose().advice if each.action == "more_data"]
    assert advice.measured
    assert percent(curve.forecast[0].value) in advice.text


@pytest.mark.parametrize("settings", [FROZEN, {**TUNED, "tune_last": "all", "epochs": 6}])
def test_a_curve_on_random_labels_stays_at_chance(digits, settings):
    run = tk.fit(digits(0, 400)[0], np.random.default_rng(0).integers(0, 4, 400), **settings)
    curve = run.learning_curve(3, 1)
    assert min(point.dev_error for point in curve.points) > 0.6
    assert [each.size for each in curve.forecast] == [800, 1_600]


def test_advice_never_recommends_what_a_curve_found_worse(digits, monkeypatch):
    run = tk.fit(digits(0, 100), dev=digits(100, 700), regularization=0.3, learning_rate=3, **FROZEN)
    monkeypatch.setattr("transferkit.analysis.advice.MOST_PER_GAP", 10)
    assert "tune_last" in {each.setting for each in run.diagnose().advice}
    penalties, layers = run.validation_curve("regularization", [3, 3e3]), run.validation_curve("tune_last", [2, "all"])
    assert [point.value for point in penalties.points] == [0.3, 3, 3e3]
    assert penalties.points[-1].train_error > penalties.points[0].train_error
    assert [point.value for point in layers.points] == [1, 2, 3]
    diagnosis = run.diagnose()
    assert not {"regularization", "tune_last"} & {each.setting for each in diagnosis.advice}
    assert any("tune_last" in line for line in diagnosis.tried)


def test_a_curve_finds_moved_data_and_refuses_changed_data():
    write_arrays("data", *noisy((20, 20), 0))
    run = tk.fit("data", **FROZEN)
    expected = run.learning_curve(3, 2).to_dict()
    shutil.move("data", "moved")
    with pytest.raises(tk.TransferkitError, match="--data"):
        run.learning_curve()
    write_arrays("moved/bar", *noisy((3, 0), 1))
    assert tk.load(run.path).learning_curve(3, 2, data="moved").to_dict() == expected
    Image.new("RGB", (32, 32)).save("moved/bar/0.png")
    with pytest.raises(tk.TransferkitError, match=r"1 example changed.*bar/0\.png"):
        run.learning_curve(data="moved")


def test_tuned_layers_restart_only_from_the_weights_that_they_started_from(run):
    write_arrays("data", *noisy((20, 20), 0))
    shutil.copytree(run.path, "base")
    tuned = tk.fit("data", backbone="base", depth="all", tune_last=2, epochs=1, views=0)
    assert tk.load(tuned.path).learning_curve(2, 1).to_dict() == tuned.learning_curve(2, 1).to_dict()
    with pytest.raises(tk.TransferkitError, match="started from"):
        tk.load(tuned.path).learning_curve(backbone=tuned.path)


def test_the_command_line(digits):
    write_arrays("my data; $x", *digits(0, 300))
    tk.fit("my data; $x", out="run", regularization=1e5, **FROZEN)
    curve = json.loads(command("curve", "run", "--json", "--plot", "curve.svg").stdout)
    assert {"size", "train_error", "dev_error"} <= curve["points"][0].keys()
    assert [list(each) for each in curve["forecast"]] == [["size", "error", "low", "high"]] * 2
    assert "lowest" in command("curve", "run", "--against", "regularization").stdout
    found = json.loads(command("diagnose", "run", "--baseline-error", "0.01", "--json").stdout)
    assert (found["verdict"], found["errors"]["baseline"]) == ("avoidable_bias", 0.01)
    shown = command("diagnose", "run")
    assert Image.open("run/studies/diagnosis.png").width > 1_000
    assert Path("curve.svg").exists()
    assert command(*shlex.split(shown.stdout.splitlines()[-1])[1:], "--out", "run", "--overwrite").returncode == 0
    assert tk.load("run").recipe.regularization < 100
    assert list(Path("run/studies").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["diagnose", "--baseline-error", "5"], "fraction"),
        (["diagnose", "--plot", "plot.docx"], ".png"),
        (["curve", "--sizes", "10,1000"], "only 60"),
        (["curve", "--against", "colour"], "tune_last"),
        (["threshold", "--min-recall", "0.9"], "positive_class"),
    ],
)
def test_mistakes_on_the_command_line(run, arguments, cause):
    result = command(*arguments, run.path)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
