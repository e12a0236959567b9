import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import command
from sound_and_text import sentences, tones, write_clips, write_rows

import transferkit as tk


def read(text, encoding="utf-8"):
    Path("recipe.yaml").write_bytes(text.encode(encoding))
    return tk.Recipe.read("recipe.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_as_people_write_it(encoding):
    text = "data: données  # scans\r\nTune-Last: 2\r\nlearning_rate: 1e-4\r\ndev:\r\nclass_weights: {007: 2, no: 3}\r\n"
    expected = tk.Recipe(data="données", tune_last=2, learning_rate=1e-4, class_weights={"007": 2, "no": 3})
    assert read(text, encoding).to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tune_lats: 2", "Did you mean 'tune_last'"),
        ("tune_last: 0", 'Use a number from 1, "all" or "auto"'),
        ("baseline_error: -5", "fraction"),
        ("seed: 1\nseed: 2", "given twice"),
        ("data: a\n  seed: [", "line 2"),
        ("- data", "not a recipe"),
        ("data: " + "[" * 5000, "limit of 8"),
        ("data: &a [x]\ndev: *a", "alias"),
        ("#" * 1_000_001, "limit is 1,000,000"),
        ("data: !!python/object/apply:os.getcwd []", "not allowed"),
    ],
    ids=range(10),
)
def test_mistakes_name_their_cause(text, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        read(text)


def test_data_is_found_beside_the_recipe():
    Path("project/scans").mkdir(parents=True)
    Path("project/recipe.yaml").write_text("data: scans")
    assert Path(tk.Recipe.read("project/recipe.yaml").data) == Path("project/scans")


def test_shipped_recipes_are_found_from_any_folder():
    assert tk.Recipe.read("recipes/digits.yaml").data == tk.Recipe.read("digits.yaml").data == "digits"


@given(
    tune_last=st.integers(1, 99) | st.sampled_from(["auto", "all"]),
    regularization=st.floats(1e-9, 1e9),
    class_weights=st.dictionaries(st.text("0an:# ~'é", min_size=1, max_size=4), st.floats(0.1, 9), max_size=3),
    pretrained=st.booleans(),
)
def test_a_recipe_survives_yaml(tmp_path_factory, **settings):
    recipe, file = tk.Recipe(**settings), tmp_path_factory.getbasetemp() / "round-trip.yaml"
    file.write_text(recipe.to_yaml(), encoding="utf-8")
    assert tk.Recipe.read(file).to_dict() == recipe.to_dict()


@pytest.mark.parametrize("name", ["spoken-digits", "spam"])
def test_the_recipes_for_sound_and_text_run_on_a_stand_in(name, small):
    if name == "spam":
        texts, topics = sentences(15)
        columns = {"text": texts, "label": ["spam" if topic == "sport" else "ham" for topic in topics]}
    else:
        clips, labels = tones(8)
        columns = {"path": write_clips("clips", clips, labels), "label": labels, "speaker": ["a", "b", "c", "d"] * 6}
    options = "--data", write_rows("data.csv", **columns), "--backbone", small("bert" if name == "spam" else "whisper")
    result = command("fit", f"recipes/{name}.yaml", *options, "--json")
    assert json.loads(result.stdout)["metrics"]["cross_validation"]["accuracy"] > 0.9
