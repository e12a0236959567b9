import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import TINY, arrays, command, contents, noisy, write_arrays, write_folder
from sound_and_text import SPECTROGRAM, sentences, tone, tones, write_clips, write_rows

import transferkit as tk
from transferkit.api import exporting

FIXED = {"depth": "all", "tune_last": 1, "views": 0, "device": "cpu"}


@pytest.fixture(scope="module")
def export(run, tmp_path_factory):
    return run.export(tmp_path_factory.mktemp("exports") / "shapes")


def assert_same_answers(run, export, inputs, **options):
    ours, theirs = (list(each.predict(inputs, top_k=3, **options)) for each in (export, run))
    assert len(ours) == len(theirs) > 0
    for own, other in zip(ours, theirs, strict=True):
        assert own == pytest.approx(other, abs=2e-3)


def test_an_export_answers_as_its_run_does(run, export, shapes):
    assert_same_answers(run, tk.load(export.path), shapes / "test")
    assert export.evaluate(shapes / "test").accuracy == run.evaluate(shapes / "test").accuracy
    assert "needs 100 held-out examples" in repr(export)


def test_predicting_from_an_export_imports_no_torch(run, export, shapes):
    arguments = ["predict", str(export.path), str(shapes / "test"), "--out", "answers.csv"]
    script = f"import runpy, sys; sys.modules['torch'] = None; sys.argv[1:] = {arguments}; "
    script += "runpy.run_module('transferkit', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(Path("answers.csv").read_text().splitlines()) == 31


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "spectrogram"])
def test_sound_of_any_length_and_rate_is_heard_as_the_run_hears_it(small, family):
    write_clips("clips", *tones(5))
    backbone = SPECTROGRAM if family == "spectrogram" else {"backbone": small(family), "pooling": "mean+spectrum"}
    run, generator = tk.fit("clips", out="run", **FIXED | backbone), np.random.default_rng(0)
    clips = [
        (tone(900, seconds, rate, generator), rate) for seconds, rate in ((0.02, 8_000), (3, 44_100), (35, 16_000))
    ]
    assert_same_answers(run, run.export("export"), clips)


def test_text_of_any_length_is_read_as_the_run_reads_it_with_its_rules(small):
    texts, labels = sentences(10)
    write_rows("texts.csv", text=texts, label=labels, site=["north", "south"] * 15)
    run = tk.fit("texts.csv", out="run", backbone=small("bert"), audit_by="site", max_gap=0.5, **FIXED)
    export = run.export("export")
    assert export.evaluate("texts.csv").audit.passed
    assert_same_answers(run, export, ["a", texts[0], " ".join(texts)])
    assert repr(export.decision) == repr(run.decision)


@pytest.mark.parametrize("harmful", [False, True])
def test_int8_is_kept_only_if_held_out_accuracy_holds(monkeypatch, harmful):
    write_folder("pictures", 40)
    run, quantize = tk.fit("pictures", out="run", **TINY | FIXED), exporting.quantize
    monkeypatch.setattr(exporting, "LEAST_SPEED", 0)
    if harmful:
        # Scales that are set on black pictures clip everything else.
        monkeypatch.setattr(exporting, "quantize", lambda folder, batches: quantize(folder, [batches[0] * 0]))
    else:
        monkeypatch.setattr(exporting, "MOST_LOSS", 0.03)
    export = run.export("export")
    assert export.record["int8"]["kept"] is Path("export/backbone.int8.onnx").exists() is not harmful
    assert tk.load("export", precision="auto").identifier.endswith("onnx" if harmful else "int8")
    if harmful:
        with pytest.raises(tk.TransferkitError, match="has no int8 variant: it adds"):
            tk.load("export", precision="int8")
    else:
        assert tk.load("export", precision="int8").evaluate(*arrays(20, seed=5)).accuracy > 0.9


def test_an_export_that_differs_from_its_run_is_not_written(monkeypatch):
    write_arrays("pictures", *noisy([15, 15], seed=0))
    run, write = tk.fit("pictures", out="run", **TINY | FIXED), exporting.graphs.write

    def write_another(folder, backbone, head):
        for weights in head.parameters():
            weights.data += 1 - 3 * weights.data
        return write(folder, backbone, head)

    monkeypatch.setattr(exporting.graphs, "write", write_another)
    with pytest.raises(tk.TransferkitError, match="nothing was written"):
        run.export("export")
    assert {path.name for path in Path().iterdir()} <= {"pictures", "run", "cache"}


def test_an_export_replaces_nothing_unasked(run, export):
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    for folder, overwrite in (("notes", True), (run.path, True), (export.path, False)):
        before = contents(folder)
        with pytest.raises(tk.TransferkitError, match="Choose another folder"):
            run.export(folder, overwrite=overwrite)
        assert contents(folder) == before


def test_what_needs_a_run_says_so_of_an_export(export):
    finished = command("diagnose", export.path)
    assert finished.returncode == 2
    assert "is an export" in finished.stderr
    assert json.loads((export.path / "export.json").read_text())["check"]["largest_difference"] < 1e-4
