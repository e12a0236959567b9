"""Synthesis from fonts, and what else is particular to reading characters."""

import csv
import io
import json
import shutil
import string
import struct
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import TINY, TINY_OPTIONS, arrays, command, write_arrays
from matplotlib import font_manager
from PIL import Image

import transferkit as tk
from transferkit.data.labelled import Labelled
from transferkit.data.synthesis import fonts
from transferkit.data.synthesis.drawing import Synthesis, alphabet_of

BUNDLED = Path(matplotlib.get_data_path(), "fonts", "ttf")
FIXED = {**TINY, "depth": 3, "pooling": "grid4", "tune_last": 1}


def drawn(alphabet, count, seed=1, **options):
    examples = list(Synthesis(count, seed=seed, **options).examples(alphabet))
    return np.stack([each.item for each in examples]), [str(each.labels[0]) for each in examples]


def write_idx(folder, stem, pictures, labels):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, f"{stem}-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, *pictures.shape) + pictures.tobytes()
    )
    Path(folder, f"{stem}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, len(labels)) + bytes(labels))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return tk.fit("fonts:07LO", synthetic=60, out=tmp_path_factory.mktemp("fonts") / "run", **FIXED)


def test_an_alphabet_has_characters_and_ranges():
    assert alphabet_of("A-C 0-1é+-") == list("ABC01é+-")
    assert alphabet_of("+-=") == list("+-=")
    with pytest.raises(tk.TransferkitError, match="not a range"):
        alphabet_of("z-a")


def test_a_font_is_never_used_for_a_glyph_that_it_lacks(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    found = fonts.find(None, "aж")
    assert {"DejaVu Sans", "cmr10"} <= {font.family for font in found if "a" in font.glyphs}
    assert not {"cmr10", "cmex10", "cmsy10"} & {font.family for font in found if "ж" in font.glyphs}
    assert not [font for font in found if font.path.name.startswith(("cmex", "cmsy", "LastResort"))]
    assert "cmr10" not in {font.family for font in fonts.find(None, "£")}  # It has a theta in that place.
    with pytest.raises(tk.TransferkitError, match="No font on this machine has '漢'"):
        fonts.find(None, "a漢")


def test_a_folder_of_fonts_takes_the_place_of_those_installed():
    Path("mine").mkdir()
    shutil.copy(BUNDLED / "cmtt10.ttf", "mine/typed.TTF")
    Path("mine/broken.otf").write_text("not a font")
    with pytest.warns(tk.DataWarning, match="broken.otf"):
        assert {each.group for each in Synthesis(3, fonts="mine").examples("ab")} == {"cmtt10"}


def test_fonts_in_different_folders_may_have_one_file_name():
    for family in ("cmtt10", "cmr10"):
        Path("mine", family).mkdir(parents=True)
        shutil.copy(BUNDLED / f"{family}.ttf", Path("mine", family, "Regular.ttf"))
    assert {font.family for font in fonts.find("mine", "a")} == {"cmtt10", "cmr10"}


@settings(max_examples=20)
@given(
    character=st.sampled_from("ai1.W-"),
    style=st.sampled_from(["handwriting", "photo"]),
    shape=st.tuples(st.integers(8, 50), st.integers(8, 50)),
    seed=st.integers(0, 99),
)
def test_every_picture_has_a_mark_and_a_seed_repeats_it(character, style, shape, seed):
    pictures, again = (drawn(character, count, seed, style=style, shape=shape)[0] for count in (6, 3))
    assert pictures.shape[1:3] == shape
    assert all(np.ptp(each) > 20 for each in pictures)
    assert (pictures[:3] == again).all()


def test_a_dot_stays_a_dot():
    assert max(np.ptp(each.nonzero(), axis=1).max() for each in drawn(".", 40)[0]) < 13  # A letter spans 20.


def test_the_command_writes_a_table_that_fit_reads():
    result = command(
        "synthesize", "--out", "made", "--alphabet", "aA/=", "--count", 3, "--style", "photo", "--size", 20
    )
    found = Labelled(tk.Recipe(), result.stdout.strip())
    assert (set(found.targets["label"].names), len(found.examples)) == (set("aA/="), 12)
    assert Image.open(found.examples[0].item).size == (20, 20)
    assert command("synthesize", "--out", "made").returncode == 2
    assert command("synthesize", "--out", "other", "--alphabet", "a漢").returncode == 2
    assert not Path("other").exists()


def test_fonts_alone_train_a_reader_that_is_judged_on_other_families(reader):
    assert reader.evaluate(*drawn("7L", 20)).accuracy > 0.85
    assert len(set(reader.examples["unit"])) == len(set(reader.examples["group"]))
    with pytest.raises(tk.TransferkitError, match="synthetic examples"):
        tk.fit(*drawn("7L", 3), test="fonts:7L", **FIXED)


@pytest.mark.parametrize("settings", [{}, {"tune_last": 2, "epochs": 2}])
def test_synthetic_examples_train_and_never_judge(settings):
    pictures, labels = drawn("7L0", 5, shape=(24, 16), fill=0.9, dark_ground=False)
    run = tk.fit(pictures, labels, synthetic=20, views=0, **{**FIXED, **settings})
    assert run.record["counts"] == {"train": 15, "synthetic": 60}
    assert not [name for name in run.predictions().ids if name.startswith("fonts:")]
    assert run.learning_curve(2, 1).points[-1].size <= 15
    made = run.kept.labelled.contents.decoded(20)
    assert (made.shape[:2], np.median(made)) == ((24, 16), 255)
    with pytest.raises(tk.TransferkitError, match="single characters"):
        tk.fit(*arrays(2), synthetic=5, **TINY)


def test_characters_on_the_other_ground_are_recognised(reader):
    pictures, _ = drawn("7L", 10)
    with pytest.warns(tk.DataWarning, match="Inverted 20 pictures to be light on dark"):
        reversed_scores = tk.load(reader.path).predict(255 - pictures).scores
    np.testing.assert_allclose(reversed_scores, reader.predict(pictures).scores, atol=1e-5)
    run = tk.fit(*drawn("7L", 20, 2), test=(255 - pictures, list("7" * 10 + "L" * 10)), **FIXED)
    assert run.metrics["test"].accuracy > 0.9


def test_a_few_odd_training_pictures_do_not_hide_the_ground_and_an_inverted_copy_is_a_copy():
    pictures, labels = drawn("7L", 20)
    pictures[0], pictures[1:4] = 255 - pictures[0], 0
    with pytest.warns(tk.DataWarning, match="Left out 5 dev or test examples that an earlier split also holds"):
        run = tk.fit(pictures, labels, test=(255 - pictures[-5:], labels[-5:]), **FIXED)
    assert run.record["ground"]["is_dark"]
    with pytest.warns(tk.DataWarning, match="5 of these 5 pictures were also in training"):
        run.evaluate(255 - pictures[-5:], labels[-5:])


def test_nothing_is_inverted_where_the_ground_is_the_class():
    pictures, _ = drawn("7", 20)
    pictures[10:] = 255 - pictures[10:]
    run = tk.fit(pictures, ["dark"] * 10 + ["light"] * 10, **FIXED)
    assert (run.record["ground"], run.predict(pictures[9:11]).labels) == (None, ["dark", "light"])


def test_predict_can_be_held_to_some_classes(reader):
    pictures, _ = drawn("OL", 5)
    free, held = reader.predict(pictures), reader.predict(pictures, classes="07")
    assert set(held.labels) <= {"0", "7"}
    np.testing.assert_allclose(held.scores[:, :2], free.scores[:, :2] / free.scores[:, :2].sum(1)[:, None], atol=1e-4)
    Image.fromarray(pictures[0]).save("o.png")
    assert (
        next(csv.DictReader(io.StringIO(command("predict", reader.path, "o.png", "--classes", "0,7").stdout)))["label"]
        == "0"
    )
    with pytest.raises(tk.TransferkitError, match="classes names Q"):
        reader.predict(pictures, classes=["0", "Q"])


def test_emnist_letters_are_upright_and_named(monkeypatch):
    pictures, labels = drawn(string.ascii_lowercase, 1)
    for name in ("letters-train", "letters-test", "digits-train"):
        write_idx("store/EMNIST/raw", f"emnist-{name}", pictures.transpose(0, 2, 1).copy(), range(1, 27))
    monkeypatch.setenv("TRANSFERKIT_DATA", "store")
    found = Labelled(tk.Recipe(), "emnist-letters")
    assert found.targets["label"].names == tuple(labels)
    assert (found.examples[found.rows("train")[1]].item == pictures[1]).all()


def test_a_set_that_cannot_be_downloaded_says_what_to_do(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Error downloading")

    monkeypatch.setenv("TRANSFERKIT_DATA", "store")
    monkeypatch.setattr("torchvision.datasets.MNIST", refuse)
    with pytest.raises(tk.TransferkitError, match="folder that holds its IDX files"):
        tk.fit("mnist")


@pytest.mark.parametrize(
    "name",
    ["digits-few-labels", "letters", "mnist", "emnist-letters", "digits-from-fonts", "letters-from-fonts", "photo-ocr"],
)
def test_each_recipe_runs_through_the_command_line(name, monkeypatch):
    recipe = tk.Recipe.read(f"{name}.yaml")
    options = [*TINY_OPTIONS, "--depth", 3, *(["--epochs", 1] if recipe.epochs != "auto" else [])]
    pictures, labels = drawn("abc", 10)
    if recipe.data is None:
        write_arrays("mine", pictures, labels)
        options += ["--data", "mine"]
    elif recipe.data.startswith("fonts:"):
        options += ["--synthetic", 6]
    else:
        monkeypatch.setenv("TRANSFERKIT_DATA", "store")
        folder, stems = (
            ("MNIST", ["train", "t10k"]) if name == "mnist" else ("EMNIST", [f"{name}-train", f"{name}-test"])
        )
        for seed, stem in enumerate(stems):
            write_idx(f"store/{folder}/raw", stem, drawn("abc", 10, seed)[0], [1] * 10 + [2] * 10 + [3] * 10)
    result = command("fit", f"recipes/{name}.yaml", *options, "--json")
    found = json.loads(result.stdout or "{}")
    assert found, result.stderr
    assert found["metrics"]["train"]["accuracy"] > 1.5 / len(found["classes"])


def test_fonts_then_digits_then_letters_is_a_chain():
    write_arrays("digits", *drawn("0123", 8))
    write_arrays("letters", *drawn("abc", 8))
    first = tk.fit("digits-from-fonts.yaml", synthetic=6, depth=3, epochs=1, out="runs/fonts", **TINY)
    tk.fit("mnist.yaml", data="digits", backbone="runs/fonts", depth="all", epochs=1, out="runs/digits")
    result = command(
        "fit", "recipes/digits-to-letters.yaml", "--data", "letters", "--epochs", 1, "--out", "runs/letters"
    )
    assert result.returncode == 0, result.stderr
    last = tk.load("runs/letters")
    assert last.classes == ("a", "b", "c")
    assert len(last.backbone.tuned_on - first.backbone.tuned_on) == 32 + 24
