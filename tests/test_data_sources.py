import gzip
import io
import shutil
import struct
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import arrays, write_folder

import transferkit as tk
from transferkit import tables
from transferkit.data.labelled import Labelled
from transferkit.data.listed import Reading
from transferkit.data.sources import read_labelled


def labelled(data, **settings):
    return Labelled(tk.Recipe(**settings), data)


def content(data):
    found = labelled(data)
    return sorted(zip(found.contents.keys, found.answers.columns["label"], found.splits, strict=True))


def test_clutter_links_and_nesting_change_nothing():
    clean, messy = write_folder("clean", 3), write_folder("my données", 3)
    for name in (".DS_Store", "bar/Thumbs.db", "bar/._0-0.png", "__MACOSX/bar/a.png", "ring/.ipynb_checkpoints/a.png"):
        (messy / name).parent.mkdir(parents=True, exist_ok=True)
        (messy / name).write_bytes(b"clutter")
    (messy / "bar/2020 é").mkdir()
    (messy / "bar/0-0.png").rename(messy / "bar/2020 é/A B.PNG")
    (messy / "cross").rename("elsewhere")
    (messy / "cross").symlink_to(Path("elsewhere").absolute())
    (messy / "ring/loop").symlink_to(messy.absolute())
    assert content(messy) == content(clean)


@pytest.mark.parametrize("dev", ["dev", "val", "Valid", "validation"])
@pytest.mark.parametrize("wrapper", ["", "unzipped/"])
def test_split_folders(dev, wrapper):
    for seed, split in enumerate(("train", dev, "test")):
        write_folder(f"data/{wrapper}{split}", 3 - seed, seed)
    found = labelled("data")
    assert [len(found.rows(split)) for split in ("train", "dev", "test")] == [9, 6, 3]


def test_a_class_may_be_called_train():
    assert labelled(write_folder("data", 2, names=["car", "train"])).targets["label"].names == ("car", "train")


def test_a_folder_that_could_be_a_split_or_a_class_is_not_guessed():
    write_folder("data/train", 2)
    write_folder("data", 2, seed=1, names=["unsorted"])
    with pytest.raises(tk.TransferkitError, match="split or a class"):
        labelled("data")


@pytest.mark.parametrize("stray", ["loose.png", "bar/notes.txt"])
def test_nothing_is_left_out_in_silence(stray):
    folder = write_folder("data", 2)
    shutil.copy(folder / "bar/0-0.png", folder / stray)
    with pytest.warns(tk.DataWarning, match=stray):
        assert len(labelled(folder).examples) == 6


def test_every_unreadable_file_is_named_before_training():
    folder = write_folder("data", 3)
    bad = {f"bar/cut{number}.png": (folder / "bar/0-0.png").read_bytes()[:200] for number in range(12)}
    bad |= {"ring/empty.jpg": b"", "ring/phone.heic": b"ftypheic"}
    for name, data in bad.items():
        (folder / name).write_bytes(data)
    with pytest.raises(tk.TransferkitError, match="skip-unreadable") as refusal:
        labelled(folder)
    assert all(name in str(refusal.value) for name in bad)
    with pytest.warns(tk.DataWarning, match="14 files"):
        assert len(labelled(folder, skip_unreadable=True).rows("train")) == 9


def test_one_class_is_refused():
    with pytest.raises(tk.TransferkitError, match="one class only"):
        labelled(write_folder("one", 3, names=["bar"]))


def test_a_copy_of_a_training_picture_is_reported_and_never_scored():
    write_folder("data/train", 3)
    write_folder("data/test", 2, seed=1)
    shutil.copy("data/train/bar/0-0.png", "data/test/bar/copy.png")
    with pytest.warns(tk.DataWarning, match=r"copy.png = data/train/bar/0-0.png"):
        found = labelled("data")
    assert (len(found.rows("train")), len(found.rows("test"))) == (9, 6)


def test_a_copy_under_two_labels_is_reported_and_is_one_unit():
    folder = write_folder("data", 3)
    shutil.copy(folder / "bar/0-0.png", folder / "ring/copy.png")
    with pytest.warns(tk.DataWarning, match="another label"):
        assert len(set(labelled(folder).units)) == 9


ROWS = [("bar/0-0.png", "007"), ("bar/0-1.png", "NA"), ("ring/0-0.png", "crème brûlée"), ("ring/0-1.png", "-1")]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", "File Name,Label"),
        "Scans, March\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        "sep=;\nImage;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("/", "\\").replace("\n", ",,\n"),
    ],
)
def test_a_table_from_a_spreadsheet_reads_as_a_clean_one(text, encoding):
    Path("data").mkdir()
    Path("data/labels.csv").write_bytes(text.encode(encoding))
    assert [(each.item, *each.labels) for each in read_labelled("data/labels.csv", Reading())] == [
        (f"data/{p}", n) for p, n in ROWS
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,cat\nb.png,dog\n", "header row"),
        ("path,species\na.png,cat\n", "label_column"),
        ("path,label,Label\na.png,cat,dog\n", "two columns"),
        ("path,class,category\na.png,cat,pet\n", "could be the label"),
        ("path,label\na,b.png,cat\n", "line 2"),
        ('path,label\na.png,"cat\nb.png,dog\n', "unpaired quote"),
        ("path,label,split\na.png,cat,holdout\n", "'holdout'"),
        ("path,label\n", "no labelled rows"),
    ],
)
def test_an_ambiguous_table_names_the_cause(text, cause):
    Path("labels.csv").write_text(text)
    with pytest.raises(tk.TransferkitError, match=cause):
        Labelled(tk.Recipe(), "labels.csv")


def test_parquet_with_splits_groups_and_metadata():
    columns = {
        "path": ["a.png", "b.png"],
        "kind": [2, 10],
        "split": ["Train", "val"],
        "writer": [1, 2],
        "age": [30, 40],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "labels.parquet")
    found = read_labelled("labels.parquet", Reading(label_columns=["kind"], group_column="writer"))
    assert [(*each.labels, each.split, each.group, each.metadata) for each in found] == [
        (2, "train", "1", {"age": 30}),
        (10, "dev", "2", {"age": 40}),
    ]


def test_accents_match_however_they_are_spelt():
    folder = write_folder("data", 1, names=[unicodedata.normalize("NFD", "été"), "hiver"])
    (folder / "labels.csv").write_text("path,label\nété/0-0.png,été\nhiver/0-0.png,hiver\n", encoding="utf-8")
    assert content(folder / "labels.csv") == content(folder)


@given(st.text("=+-@'\t\r 0.1aA,\"(", max_size=6))
def test_escaping_is_undone_and_leaves_no_formula(text):
    escaped = tables.escape(text)
    assert tables.unescape(escaped) == text
    if len(escaped) > 1 and escaped[0] in "=+-@":
        assert np.isfinite(float(escaped))


def test_only_formulas_are_escaped():
    file = io.StringIO()
    tables.write_csv(file, [{"label": ["007", "-1", "+", "=1+1", "@x", "-a"]}])
    assert file.getvalue().split() == ["label", "007", "-1", "+", "'=1+1", "'@x", "'-a"]


def test_idx_files():
    pictures = arrays(2)[0][..., 0]
    Path("idx").mkdir()
    for split, rows in (("train", slice(0, 4)), ("t10k", slice(4, 6))):
        count = len(pictures[rows])
        images = struct.pack(">4I", 0x803, count, 32, 32) + pictures[rows].tobytes()
        Path(f"idx/{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        Path(f"idx/{split}-labels.idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, count) + bytes([3, 7] * (count // 2))
        )
    found = labelled("idx")
    assert found.targets["label"].names == ("3", "7")
    assert (found.contents.load(found.rows("test").tolist(), 32)[:, 0] == pictures[4:]).all()
    Path("idx/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[:-5]))
    with pytest.raises(tk.TransferkitError, match=r"t10k-images.* whole IDX"):
        labelled("idx")


def test_the_built_in_digits():
    found = labelled("digits")
    assert (len(found.examples), found.targets["label"].names) == (1797, tuple("0123456789"))


def test_split_folders_may_have_longer_names():
    write_folder("data/seg_train", 3)
    write_folder("data/seg_test", 2, seed=1)
    found = labelled("data")
    assert (len(found.rows("train")), len(found.rows("test")), found.outputs) == (9, 6, 3)


def test_fractions_that_overshoot_a_little_are_still_fractions():
    pictures, labels = arrays(2)
    overshot = np.where(pictures == 255, 1.03, np.where(pictures == 0, -0.02, pictures / 255))
    assert content((overshot, labels)) == content((pictures, labels))
