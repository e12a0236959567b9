"""Saving, loading and predicting."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from making import TINY, arrays, contents, write_folder
from PIL import Image

import transferkit as tk
from transferkit import store


def test_a_moved_run_gives_the_same_scores(run, shapes):
    shutil.copytree(run.path, "moved")
    assert sorted(path.name for path in Path("moved").iterdir()) == sorted(store.FILES)
    assert (tk.load("moved").predict(shapes / "test").scores == run.predict(shapes / "test").scores).all()
    assert json.dumps(run.to_dict())


def test_every_form_of_one_picture_gets_the_same_scores(run, shapes):
    path = shapes / "test/ring/1-0.png"
    array = np.asarray(Image.open(path))
    expected = run.predict(path.parent).scores[:1]
    tensor = torch.tensor(array).permute(2, 0, 1)
    for form in (
        path,
        str(path),
        [path],
        path.read_bytes(),
        Image.open(path),
        array,
        array[None],
        array / 255,
        tensor,
        tensor[None],
    ):
        np.testing.assert_allclose(run.predict(form).scores, expected, atol=1e-4)


def test_awkward_class_names_survive():
    names = ["2", "10", "007", "NA", "no", "a", "A", "-1", "+", "=1+1", "<b>"]
    write_folder("data", 3, names=names)
    tk.fit("data", **TINY, views=0, class_weights={"007": 2, "no": 2}, out="run")
    run = tk.load("run")
    assert sorted(run.classes) == sorted(names)
    assert run.classes.index("2") < run.classes.index("10")
    assert run.recipe.class_weights == {"007": 2, "no": 2}
    predictions = run.predict("data")
    predictions.save("predicted.csv")
    assert run.evaluate("predicted.csv").accuracy == 1
    assert "<b>" not in run.predict("data/<b>")._repr_html_()


def test_a_bad_file_marks_its_row_and_the_rest_go_on(run):
    folder = write_folder("new", 1)
    (folder / "cross/empty.png").touch()
    with pytest.warns(tk.DataWarning, match="empty.png"):
        predictions = run.predict(folder)
    assert predictions.labels == ["bar", "cross", None, "ring"]
    assert predictions[2]["error"] == "the file is empty"
    assert np.isnan(run.embed(folder)).all(1).tolist() == [False, False, True, False]
    with pytest.raises(tk.TransferkitError, match=r"empty\.png"):
        run.evaluate(folder)
    assert run.evaluate(folder, skip_unreadable=True).count == 3


def test_top_k_and_a_tables_own_columns(run):
    write_folder("new", 1)
    Path("new/list.csv").write_text("Path,Label,shelf\nring/0-0.png,old,007\n,,008\n")
    first, second = run.predict("new/list.csv", top_k=2)
    ours = ["path", "label", "confidence", "label_2", "confidence_2", "novelty", "error"]
    assert list(first) == [*ours, "given_Label", "shelf"]
    assert (first["path"], first["label"], first["shelf"]) == ("ring/0-0.png", "ring", "007")
    assert first["confidence"] > first["confidence_2"]
    assert (second["label"], second["shelf"]) == (None, "008")


def test_predictions_stream(run):
    pictures, _ = arrays(200)
    parts = list(run.predict_batches(pictures))
    assert [len(part) for part in parts] == [256, 256, 88]
    assert run.embed(pictures).shape == (600, run.backbone.width)


def test_evaluate_scores_the_test_split_and_says_when_it_has_seen_the_pictures(run, shapes):
    assert run.evaluate(shapes).count == 30
    with pytest.warns(tk.DataWarning, match="60 of these 60 pictures were also in training"):
        assert run.evaluate(shapes, split="train").count == 60
    with pytest.raises(tk.TransferkitError, match="matched by name"):
        run.evaluate(arrays(1)[0], [0, 1, 2])


def test_a_finished_run_is_kept_unless_told_otherwise(capsys):
    folder = write_folder("data", 4)
    tk.fit(folder, **TINY, out="run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    assert tk.fit(folder, **TINY, out="run").predict(folder).labels[0] == "bar"
    assert "nothing to do" in capsys.readouterr().err
    with pytest.raises(tk.TransferkitError, match="overwrite"):
        tk.fit(folder, **TINY, seed=1, out="run")
    (folder / "bar/0-0.png").rename(folder / "ring/moved.png")
    with pytest.raises(tk.TransferkitError, match="overwrite"):
        tk.fit(folder, **TINY, out="run")
    assert contents("run") == before
    tk.fit(folder, **TINY, out="run", overwrite=True)
    assert contents("run") != before
    assert Path("run/notes.txt").read_text() == "mine"


def test_a_folder_that_is_not_a_run_is_never_overwritten():
    Path("project").mkdir()
    Path("project/recipe.yaml").write_text("data: mine")
    with pytest.raises(tk.TransferkitError, match="not a run"):
        tk.fit(arrays(3), **TINY, out="project", overwrite=True)
    assert contents("project") == {Path("project/recipe.yaml"): b"data: mine"}


def test_runs_are_numbered_by_default():
    assert [tk.fit(arrays(3), **TINY).path.name for _ in range(2)] == ["001", "002"]


@pytest.mark.parametrize("fault", ["full disk", "interrupt", "divergence"])
def test_a_failed_fit_leaves_the_earlier_run_intact(fault, run, monkeypatch):
    shutil.copytree(run.path, "runs/run")
    before = contents("runs")
    expected = {"full disk": OSError, "interrupt": KeyboardInterrupt, "divergence": tk.TransferkitError}[fault]

    def fail(*_):
        raise expected

    settings = {"learning_rate": 1e30, "tune_last": "all"} if fault == "divergence" else {}
    if fault == "interrupt":
        settings["callbacks"] = [LambdaCallback(on_train_batch_end=fail)]
    if fault == "full disk":
        monkeypatch.setattr(store, "write_record", fail)
    with pytest.raises(expected):
        tk.fit(arrays(5), **TINY, **settings, out="runs/run", overwrite=True)
    assert contents("runs") == before


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("run.json", '{"format": 99}', "Upgrade"),
        ("run.json", "{", "damaged"),
        ("weights.safetensors", "cut", "weights"),
        ("examples.parquet", "cut", "Parquet"),
    ],
)
def test_a_damaged_or_newer_run_says_so(run, name, text, cause):
    shutil.copytree(run.path, "run")
    Path("run", name).write_text(text)
    with pytest.raises(tk.TransferkitError, match=cause):
        tk.load("run")
