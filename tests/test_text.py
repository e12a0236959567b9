import csv
import io
import shutil
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from making import command, trainer
from sound_and_text import FILLER, TOPICS, sentences, write_rows

import transferkit as tk
from transferkit.data.labelled import Labelled
from transferkit.inputs import text


@pytest.fixture(scope="module")
def read(small, tmp_path_factory):
    home, (texts, labels) = tmp_path_factory.mktemp("topics"), sentences(20)
    model = shutil.copytree(small("bert"), home / "model")
    run = tk.fit(write_rows(home / "train.csv", text=texts, label=labels), backbone=model, out=home / "run")
    shutil.rmtree(model)
    return tk.load(run.path)


def test_a_run_reads_text_with_no_model_folder(read):
    assert read.evaluate(*sentences(10, seed=1)).accuracy > 0.95
    assert read.predict("rain and frost today")[0]["text"] == "rain and frost today"
    assert len(read.learning_curve(3, 1).points) == 3


def test_held_out_loss_decides_whether_the_head_sees_ngrams(small):
    generator = np.random.default_rng(0)
    labels = ["price", "plain"] * 30
    # To this tokenizer every digit and sign is unknown, so only the characters tell these apart.
    texts = [f"{generator.choice(FILLER)} {'$' if name == 'price' else '#'} {at}" for at, name in enumerate(labels)]
    run = tk.fit(texts, labels, backbone=small("bert"))
    assert (run.recipe.pooling, run.metrics["cross_validation"].accuracy) == ("mean+ngrams", 1)
    assert {"mean", "mean+ngrams"} <= {trial["pooling"] for trial in run.trials}


def test_the_end_of_a_long_text_is_read(small):
    backbone, opening = tk.backbone(small("bert")), "the " * 1_000
    first, second = backbone([opening + "rain", opening + "soup"])
    assert not torch.allclose(first, second)


def test_a_text_scores_the_same_in_any_batch(read):
    texts = [*sentences(4, seed=2)[0], "rain " * 300, "x"]
    alone = np.concatenate([read.predict([each]).scores for each in texts])
    np.testing.assert_allclose(read.predict(texts).scores, alone, atol=1e-5)


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ";"), ("cp1252", ","), ("utf-16", "\t")])
def test_a_table_from_a_spreadsheet_is_the_clean_one(encoding, delimiter):
    texts, labels = ['café, "crème"; naïve', "two\nlines", "=1+1", "x " * 100_000], ["a", "b", "a", "b"]
    saved = [each.replace("\n", "\r\n") for each in texts]
    table = write_rows("t.csv", encoding, delimiter, Message=saved, Label=labels)
    assert Labelled(tk.Recipe(), table).contents.keys == Labelled(tk.Recipe(), (texts, labels)).contents.keys


def test_a_text_is_never_taken_for_the_header(read):
    texts = ["rain", "soup", "Questions; comment; concerns", "goal", "frost"]
    assert read.predict(write_rows("t.csv", text=texts)).ids == texts


def test_quotation_marks_in_a_plain_tsv_are_text(read):
    texts = ['"Rain she said', "soup", 'a goal of 5"', '"Frost" today']
    Path("t.tsv").write_text("id\ttext\n" + "".join(f"{at}\t{each}\n" for at, each in enumerate(texts)))
    assert read.predict("t.tsv").ids == texts


def test_texts_that_differ_only_in_case_are_held_out_together():
    texts, labels = sentences(3)
    assert len(set(Labelled(tk.Recipe(), (texts + [each.upper() for each in texts], labels * 2)).units)) == 9


@pytest.mark.parametrize("inputs", [{"text": ["rain"]}, [{"text": "rain"}], ["a.wav"], "new messages.csv"])
def test_what_is_not_text_is_not_scored_as_text(read, inputs):
    Path("a.wav").touch()
    with pytest.raises(tk.TransferkitError, match=r"not (a list|text)|There is no"):
        read.predict(inputs)


def test_folders_of_text_files_are_read(read):
    for row, (content, label) in enumerate(zip(*sentences(3, seed=1), strict=True)):
        Path("notes", label).mkdir(parents=True, exist_ok=True)
        Path("notes", label, f"{row}.txt").write_text(content, encoding="utf-16" if row % 2 else "utf-8")
    Path("notes/README.txt").write_text("About these notes.")
    assert read.evaluate("notes").count == 9
    assert read.predict("notes/food/0.txt")[0] | {"confidence": 0, "novelty": 0} == {
        "path": "notes/food/0.txt",
        "label": "food",
        "confidence": 0,
        "novelty": 0,
        "error": None,
    }


def test_a_caption_beside_pictures_is_not_the_input(shapes):
    paths = sorted(shapes.glob("train/*/*.png"))
    table = write_rows("t.csv", path=paths, text=map(str, range(60)), label=[path.parent.name for path in paths])
    assert Labelled(tk.Recipe(), table).contents.kind == "image"
    assert Labelled(tk.Recipe(input="text"), table).contents.kind == "text"


def test_texts_in_a_list_are_never_taken_for_files(read):
    Path("rain").mkdir()
    assert read.predict(["rain", ".", "see notes.txt"]).ids == ["rain", ".", "see notes.txt"]
    with pytest.raises(tk.TransferkitError, match=r"There is no missing\.csv"):
        read.predict("missing.csv")


def test_empty_and_oversized_texts_are_named(read, small):
    errors = read.predict(["rain", " ", None, float("nan"), "a" * (text.MOST_CHARACTERS + 1)]).errors
    assert errors == [None, *["the text is empty"] * 3, "longer than the limit of 1,000,000 characters"]
    with pytest.raises(tk.TransferkitError, match=r"t\.csv, line 3: the text is empty"):
        tk.fit(write_rows("t.csv", text=["rain", "", "soup"], label=["a", "b", "b"]), backbone=small("bert"))


def test_the_command_line_keeps_text_as_text(read):
    table = write_rows("new.csv", Text=["=rain() and frost", "soup, with\nrice"], id=[7, 8])
    result = command("predict", read.path, table)
    rows = [(row["text"], row["label"], row["id"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert rows == [("'=rain() and frost", "weather", "7"), ("soup, with\nrice", "food", "8")]
    assert "sport" in command("predict", read.path, "the team and a goal").stdout


def test_a_script_trains_on_its_own_loader_and_reloads_its_checkpoint(small):
    texts, labels = sentences(10)
    pairs = [(content, list(TOPICS).index(label)) for content, label in zip(texts, labels, strict=True)]
    model = tk.TransferModel(small("bert"), list(TOPICS), "all", learning_rate=0.03)
    fitted, loader = trainer(12, callbacks=[gaps := tk.BiasVariance()]), torch.utils.data.DataLoader(pairs, 10)
    lightning.seed_everything(0)
    fitted.fit(model, loader, loader)
    fitted.save_checkpoint("model.ckpt")
    loaded = tk.TransferModel.load_from_checkpoint("model.ckpt", map_location="cpu").eval()
    torch.testing.assert_close(loaded(texts), model.eval()(texts))
    assert gaps.history[-1].errors["train"] < 0.1
    assert tk.save_run(model, loader, "run").evaluate(texts, labels).accuracy > 0.9


@given(content=st.text(min_size=1, max_size=40))
def test_ngrams_ignore_case_and_spacing_and_have_unit_length(content):
    found = text.ngrams(content.lower())
    assert np.linalg.norm(found) == pytest.approx(1, abs=1e-5)
    assert (text.ngrams(f"\t{content}  ") == found).all()


def test_a_training_text_in_other_case_is_not_new_and_its_table_is_not_overwritten(small):
    texts, labels = sentences(10)
    write_rows("texts.csv", text=texts, label=labels)
    before = Path("texts.csv").read_bytes()
    run = tk.fit("texts.csv", out="run", backbone=small("bert"), tune_last=1)
    with pytest.warns(tk.DataWarning, match="30 of these 30 texts were also in training"):
        run.evaluate([text.upper().replace(" ", "  ") for text in texts], labels)
    assert command("predict", "run", "a new text", "--out", "texts.csv").returncode == 2
    assert Path("texts.csv").read_bytes() == before
