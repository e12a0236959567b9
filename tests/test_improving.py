"""The loop after a fit: check labels, correct them, pick more to label, compare, and gate a release."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, arrays, command, contents, noisy, write_arrays, write_folder
from PIL import Image
from sound_and_text import SPECTROGRAM, sentences, tone, write_clips, write_rows

import transferkit as tk
from transferkit.analysis.picking import Shortlist
from transferkit.corrections import Correction, brief, find_rows
from transferkit.data.labelled import Labelled

FIXED = {**TINY, "depth": 3, "pooling": "grid4", "tune_last": 1, "views": 0, "head": "linear"}


def rows_of(table):
    with open(table, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def mislabelled():
    write_folder("scans/train", 25)
    write_folder("scans/test", 8, seed=1)
    for split, seed in (("train", 0), ("test", 1)):
        Path(f"scans/{split}/ring/{seed}-0.png").rename(f"scans/{split}/bar/stray.png")
    Image.open("scans/train/cross/0-1.png").save("scans/test/cross/again.jpg", quality=95, subsampling=0)
    return tk.fit("scans", out="run", **FIXED)


def test_wrong_labels_are_found_in_every_split_and_mended_without_touching_a_file(mislabelled):
    before = contents("scans")
    result = command("labels", "run", "--out", "labels.csv")
    rows = rows_of("labels.csv")
    assert {(row["path"], row["suggested"]) for row in rows[:2]} == {
        (f"scans/{split}/bar/stray.png", "ring") for split in ("train", "test")
    }
    assert "scans/test/cross/again.jpg ~ scans/train/cross/0-1.png" in result.stdout
    assert command("labels", "run", "--out", "labels.csv").returncode == 2
    write_rows(
        "mended.csv", "utf-16", ";", Path=[row["path"].replace("/", "\\") for row in rows[:2]], Label=["ring"] * 2
    )
    write_rows("dropped.csv", path=["again.jpg"], drop=["Yes"])
    run = tk.fit(Path("scans").absolute(), corrections="mended.csv,dropped.csv,labels.csv", **FIXED)
    Path("mended.csv").unlink()
    assert (run.metrics["test"].count, run.metrics["test"].error, run.evaluate("scans/test").error) == (24, 0, 0)
    assert not run.check_labels().suspects
    assert run.learning_curve(2, 1).points
    assert contents("scans") == before
    shutil.copytree("scans", "other/scans")
    assert run.evaluate("other/scans").error > 0
    assert "1 in test" not in mislabelled.check_labels(split="train").headline


def test_labels_are_checked_by_stored_scores_once_the_data_is_gone(mislabelled):
    shutil.rmtree("scans")
    with pytest.warns(tk.DataWarning, match="scores of the fit"):
        assert mislabelled.check_labels().row(mislabelled.check_labels().order[0])["suggested"] == "ring"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"path": ["0-1.png"], "label": ["bar"]}, "could mean"),
        ({"path": ["elsewhere/bar/0-1.png"], "label": ["ring"]}, "No correction names an example"),
        ({"path": ["bar/0-1.png"], "label": ["rign"]}, "Mend its spelling"),
        ({"path": ["bar/0-1.png", "bar/0-2.png"], "label": ["Ring", "Ring"]}, "Write 'ring'"),
        ({"path": ["bar/0-1.png"], "drop": ["perhaps"]}, "line 2"),
        ({"path": ["bar/0-1.png"], "new": ["ring"]}, "needs path or text, and label"),
    ],
)
def test_doubtful_corrections_are_refused(shapes, columns, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        Labelled(tk.Recipe(corrections=write_rows("c.csv", **columns)), shapes / "train")


def test_an_unedited_table_of_labels_corrects_no_number():
    (pictures, _), levels = arrays(6), np.random.default_rng(0).uniform(100, 200, 18).tolist()
    tk.fit(pictures, levels, **FIXED).check_labels(refit=False).save("labels.csv")
    assert tk.fit(pictures, levels, corrections="labels.csv", **FIXED).examples["label"] == levels


def test_texts_and_stretches_are_corrected():
    texts, labels = sentences(3)
    texts[0] = "soup\n" * 300
    found = Labelled(
        tk.Recipe(corrections=write_rows("c.csv", text=[brief(texts[0])], label=["sport"])), (texts, labels)
    )
    assert found.answers.columns["label"] == ["sport", *labels[1:]]
    (path,) = write_clips(".", [(tone(300, 4, 8_000, np.random.default_rng(0)), 8_000)], ["long"])
    table = write_rows("t.csv", path=[path] * 4, start=range(4), end=range(1, 5), label=list("aabb"))
    corrections = write_rows("c.csv", path=[path], start=[1], label=["b"])
    assert tk.fit(table, corrections=corrections, effort="quick", **SPECTROGRAM).examples["label"] == list("abbb")


def test_extra_stretches_share_the_group_of_their_recording():
    (path,) = write_clips(".", [(tone(300, 6, 8_000, np.random.default_rng(0)), 8_000)], ["long"])
    write_rows("t.csv", path=[path] * 4, start=range(4), end=range(1, 5), label=list("aabb"))
    extra = write_rows("long/more.csv", path=[path.name], start=[5], end=[6], label=["a"])
    assert len(set(Labelled(tk.Recipe(extra=extra), "t.csv").units)) == 1
    with pytest.raises(tk.TransferkitError, match="Write 'a'"):
        Labelled(tk.Recipe(extra=write_rows("typo.csv", path=[path], label=["A"])), "t.csv")


@given(st.lists(st.lists(st.sampled_from("abé"), min_size=1, max_size=3).map("/".join), min_size=1, unique=True))
def test_a_whole_path_finds_itself_alone(ids):
    assert find_rows([*map(Correction, ids)], ids, [None] * len(ids), False) == [[row] for row in range(len(ids))]


def test_suggested_examples_are_new_and_only_train():
    write_arrays("start", *noisy((12, 12), 0))
    pictures, labels = noisy((60, 60), 1)
    paths = write_arrays("pool", pictures, labels)
    shutil.copytree("start", "pool/known")
    shutil.copytree("pool/bar", "pool/copies")
    Path("pool/bar/broken.png").write_text("no")
    tk.fit("start", out="run", **FIXED)
    assert command("suggest", "run", "pool", "--count", 30, "--out", "next/next.csv").returncode == 0
    rows = rows_of("next/next.csv")
    names = [Path(row["path"]).name for row in rows]
    assert len(set(names)) == 30
    assert not any(row["label"] or "known" in row["path"] for row in rows)
    truth = {path.name: label for path, label in zip(paths, labels, strict=True)}
    write_rows(
        "next/next.csv",
        **{key: [row[key] for row in rows] for key in rows[0]} | {"label": [truth[each] for each in names]},
    )
    for steps in ({}, {"tune_last": 2, "epochs": 1}):
        run = tk.fit("start", extra="next/next.csv", **FIXED | steps)
        judged = [row["path"] for row in run.predictions() if row["split"] != "train"]
        assert (run.record["counts"], {each.split("/")[0] for each in judged}) == ({"train": 54}, {"start"})
    assert not Labelled(tk.Recipe(), "next/next.csv").unseen.any()


def test_suggestions_can_be_like_a_class_or_a_tag():
    (pictures, labels), (pool, truth) = arrays(20), arrays(40, seed=5)
    pictures[:12, :6], pool[:30, :6] = 255, 255
    run = tk.fit(pictures, labels, **FIXED)
    assert {truth[int(each)] for each in run.suggest(pool, 8, like="ring").ids} == {"ring"}
    assert all(int(each) < 30 for each in run.suggest(pool, 8, like="glare", tags={"glare": range(12)}).ids)
    with pytest.raises(tk.TransferkitError, match="no class"):
        run.suggest(pool, like="dusk")


def test_a_shortlist_stays_small_and_covers_every_doubtful_kind():
    generator = np.random.default_rng(0)
    centres, known = generator.normal(0, 2, (8, 16)), generator.normal(size=(50, 16))
    shortlist, longest = Shortlist(4, known, known), 0
    for kinds in generator.integers(8, size=(40, 250)):
        shortlist.offer(kinds, np.where(kinds < 4, 0.9, 0.05), centres[kinds] + generator.normal(0, 0.4, (250, 16)))
        longest = max(longest, len(shortlist.items))
    assert (sorted(shortlist.picks()), longest < 700) == ([0, 1, 2, 3], True)


def test_compare_picks_the_best_that_meets_the_limits_and_tests_its_lead():
    data, dev = arrays(15), arrays(20, 1)
    good = tk.fit(*data, dev=dev, out="runs/good", **FIXED)
    tk.fit(*(side[::-1] for side in data), dev=dev, out="runs/twin", **FIXED)
    tk.fit(
        data[0][:6],
        sorted(data[1][:6]),
        dev=tuple(side[30:] for side in dev),
        out="runs/small",
        **FIXED | {"depth": 1, "pooling": "mean"},
    )
    result = json.loads(command("compare", "runs/small", "runs/good", "--json").stdout)
    assert (result["winner"], result["really_better"], result["count"]) == ("runs/good", True, 30)
    assert tk.compare(good, "runs/twin").really_better is False
    assert tk.compare(good, "runs/small", optimize="worst_recall").really_better
    size = result["runs"][1]["scores"]["size"]
    assert tk.compare("runs", satisfy={"size": size}).winner == "runs/small"
    timed = tk.compare(good, "runs/small", satisfy=["latency<=10s", "worst_recall>=1%"])
    assert all(0 < each.scores["latency"] < 10_000 for each in timed.runs)
    assert command("compare", "runs", "--satisfy", "size=1kB").returncode == 1
    with pytest.raises(tk.TransferkitError, match="trained on all"):
        tk.compare(good, "runs/twin", data=data)
    assert tk.compare([good], ["runs/small"], split="Dev").winner == "runs/good"
    with pytest.raises(tk.TransferkitError, match="is not a run"):
        tk.compare(good, "runs/small", None)
    for limit in ("latency>5ms", "accuracy=95", "speed=3", "size=3ms"):
        with pytest.raises(tk.TransferkitError):
            tk.compare("runs", satisfy=limit)


def test_evaluate_gates_a_release(shapes):
    tk.fit(shapes / "train", out="run", audit_by="site", max_gap=0.2, **FIXED)
    paths = sorted((shapes / "test").glob("*/*"))
    labels, site = [path.parent.name for path in paths], ["north", "south"] * 15
    write_rows("fair.csv", path=paths, label=labels, site=site)
    write_rows("unfair.csv", path=paths, label=["bar" if at % 2 else each for at, each in enumerate(labels)], site=site)
    fair, unfair = (command("evaluate", "run", f"{name}.csv", "--json") for name in ("fair", "unfair"))
    assert (fair.returncode, unfair.returncode) == (0, 1)
    assert json.loads(unfair.stdout)["audit"]["gaps"][0]["worst"] == "south"
    run = tk.load("run")
    assert not run.evaluate(shapes / "test").audit.passed
    assert not run.audit("unfair.csv", by="Site").passed
    assert run.evaluate("unfair.csv", max_gap=0.9).audit.passed


def test_several_targets_of_every_kind_are_analysed():
    (pictures, shape), generator = arrays(20), np.random.default_rng(0)
    width = [{"bar": 4.0, "cross": 20.0, "ring": 21.0}[each] + generator.normal(0, 0.5) for each in shape]
    parts = [{"bar": "upright", "cross": "upright;level", "ring": "round"}[each] for each in shape]
    width[0], parts[1] = 90.0, "round"
    paths = write_arrays("scans", pictures, shape)
    table = write_rows("t.csv", path=paths, shape=shape, width=width, parts=parts, site=["a", "b"] * 30)
    run = tk.fit(table, label_column="shape,width,parts", **FIXED)
    checks = run.check_labels()
    assert [checks[name].order[0] for name in ("width", "parts")] == [0, 1]
    assert run.errors()["width"].mistake_count == 6
    assert all(json.dumps(each.to_dict()) and repr(each) for each in (checks, run.errors(), run.audit()))
    assert list(run.suggest(arrays(5, 9)[0], 3).rows[0])[:5] == ["path", "shape", "width", "parts", "shape_guess"]
    assert run.report().html.count("<article") == 3
    mended = Labelled(
        run.recipe.replace(corrections=write_rows("c.csv", path=paths[:2], width=[4, ""], parts=["", "[]"])), table
    )
    assert (mended.answers.of(0)[1], mended.answers.of(1)[2]) == (4, ())
