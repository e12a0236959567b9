"""Tables and recipes as spreadsheets and people save them."""

from pathlib import Path

import pytest

import transferkit as tk
from transferkit.analysis.foreign import grade_table
from transferkit.corrections import read_corrections
from transferkit.data import labels
from transferkit.data.correcting import check_classes, corrected
from transferkit.data.listed import Reading, read_listed
from transferkit.files import as_text
from transferkit.numerals import as_weights


def saved(text, name="table.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def listed(text):
    return read_listed(saved(text), Reading(), labelled=True)


@pytest.mark.parametrize("text", ["path,label\na.png,\N{MINUS SIGN}3.25\n", "path,label\na.png,€5\n", "€5", "猫", ""])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_signs_keep_their_encoding(text, encoding):
    assert as_text(text.encode(encoding), "it") == text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,200", "2,500.75"], [1_200, 2_500.75]),
        (["1.200", "2.500.000"], [1_200, 2_500_000]),
        (["1,200", "0,5"], [1.2, 0.5]),
        (["1.200", "3"], [1.2, 3]),
        (["1.200", "0.5", "2,5"], [1.2, 0.5, 2.5]),
        (["1,200.50", "2,5"], [1_200.5, 2.5]),
        (["1\N{NO-BREAK SPACE}200,5", "1'200.5", "1,5E-03"], [1_200.5, 1_200.5, 0.0015]),
    ],
)
def test_weights_and_labels_read_numbers_alike(cells, expected):
    assert as_weights(cells, "weight").tolist() == labels.parse(cells, "number", "label") == expected


@pytest.mark.parametrize("cells", [["1,200", "3"], ["1,200", "1.5"], ["1.200", "1,5"], ["1,200", "2,5", "1,200.5"]])
def test_a_mark_that_could_be_either_is_not_guessed(cells):
    with pytest.raises(tk.TransferkitError, match="thousands or decimals"):
        as_weights(cells, "weight")


def test_losses_in_brackets_and_failed_formulas_do_not_turn_numbers_into_classes():
    amounts = [f"{at}.5" for at in range(6)]
    assert labels.recognise([*amounts, "(3.25)", "($1,800.00)", "#DIV/0!"], "label") == "number"
    assert labels.parse(["(3.25)", "($1,800.00)"], "number", "label") == [-3.25, -1_800]
    assert labels.recognise([f"({at},{at + 1})" for at in range(9)], "label") == "class"
    with pytest.raises(tk.TransferkitError, match="#DIV/0!"):
        labels.parse([*amounts, "#DIV/0!"], "number", "label")


@pytest.mark.parametrize(
    ("times", "expected"), [("1,500;1,600.5", (1_500, 1_600.5)), ("0,5;1,250", (0.5, 1.25)), (";1:23,500", (0, 83.5))]
)
def test_times(times, expected):
    (example,) = listed(f"path;label;start;end\na.wav;yes;{times}\n")
    assert (example.item.start, example.item.end) == expected


def test_a_correction_names_a_stretch_as_its_table_does():
    assert read_corrections([saved("path,start,drop\na.wav,1:23.5,TRUE\n")], ["label"])[0].start == 83.5


def test_joined_files_and_split_names():
    examples = listed("text,label,split\nhi,a,Train Dev\n\ufefftext,label,split\nho,b,TEST\n")
    assert [(each.item, each.split) for each in examples] == [("hi", "train_dev"), ("ho", "test")]


@pytest.mark.parametrize(("name", "opening"), [("texts.tsv", ""), ("texts.csv", "sep=;\n")])
def test_one_column_may_hold_commas(name, opening):
    file = saved(f"{opening}text\nHello, you\n", name)
    assert [each.item for each in read_listed(file, Reading(), labelled=False)] == ["Hello, you"]


@pytest.mark.parametrize(("first", "second", "rewritten"), [("true", "false", "FALSE"), ("1.5", "2.5", "2,5")])
def test_corrections_that_a_spreadsheet_rewrote_found_no_class(first, second, rewritten):
    examples = listed(f"text,label\na,{first}\nb,{first}\nc,{second}\n")
    corrections = read_corrections([saved(f"text;label\na;{rewritten}\nc;{rewritten}\n")], ["label"])
    assert [each.labels[0] for each in corrected(examples, corrections, ["label"])] == [second, first, second]


def test_extra_rows_with_decimal_commas_found_no_class():
    with pytest.raises(tk.TransferkitError, match=r"Write '2\.5'"):
        check_classes(["2,5", "2,5"], ["1.5", "2.5"] * 9)


@pytest.mark.parametrize(
    "rows",
    ["1.0;1|0.0;1|0.0;0", "TRUE;True|FALSE;True|FALSE;False", "1;9E-01|0;8E-01|0;1E-01", "1,0;0,9|0,0;0,8|0,0;0,1"],
)
def test_foreign_classes(rows):
    file = saved("split;label;predicted\n" + "".join(f"Dev;{row}\n" for row in rows.split("|")))
    graded = grade_table(file, "error")["dev"]
    assert (graded.truth.tolist(), graded.chosen.tolist()) == ([1, 0, 0], [1, 1, 0])


def test_foreign_numbers():
    file = saved("split;label;predicted\ndev;1,200;1,100.5\ndev;\N{MINUS SIGN}3;2\n")
    assert grade_table(file, "mean_absolute_error")["dev"].truth.tolist() == [1_200, -3]


def test_a_recipe_typed_on_windows():
    Path("project/scans/train").mkdir(parents=True)
    text = (
        "Data: scans\\train\nBatch Size: Auto\nepochs: AUTO\nbackbone: Auto\nclass_weights: Balanced\n"
        "group_column: None\naugment: {Rotation: 2}\ntarget_kind: {Age: Number}\nstyle: Photo\nextra: A.csv, B.csv\n"
    )
    assert tk.Recipe.read(saved(text, "project/recipe.yaml")) == tk.Recipe(
        data="project/scans/train",
        class_weights="balanced",
        group_column="none",
        augment={"rotation": 2},
        target_kind={"Age": "number"},
        style="photo",
        extra=["A.csv", "B.csv"],
    )
    assert tk.Recipe(group_column="Site", backbone="Models/Own").model_dump(exclude_defaults=True) == {
        "group_column": "Site",
        "backbone": "Models/Own",
    }


def test_a_setting_in_two_spellings_is_refused():
    with pytest.raises(tk.TransferkitError, match="'tune_last' is given twice"):
        tk.Recipe.read(saved("tune_last: 2\nTune-Last: 3\n", "recipe.yaml"))
