"""What a column of labels is taken to hold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transferkit as tk
from transferkit.data import labels

PRICES = [str(7 * at * at + 120) for at in range(40)]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (list("0123456789") * 3, "class"),
        (list(range(100)), "class"),
        ([float(at % 10) for at in range(30)], "class"),
        ([f"{at * 7:03}" for at in range(30)], "class"),
        (["1.5", "2.5"] * 9, "class"),
        (["Smith, John", "Smith, Jane", "Doe, Jane"], "class"),
        (["sea waves", "sea", "waves"], "class"),
        (["a|b", "c|d"], "class"),
        ([[1, 0, 0], [0, 1, 0]], "class"),
        (["cat", "dog", "cat;dog"], "labels"),
        (["cat", "dog", "cat, dog"], "labels"),
        (["a|b", "b|c", "a|c"], "labels"),
        (["['cat', 'dog']", "[]", "['cat']"], "labels"),
        ([["cat"], ["cat", "dog"], []], "labels"),
        ([[1, 1, 0], [0, 1, 0]], "labels"),
        ([f"{at / 2:g}" for at in range(2, 11)], "number"),
        ([f"{at},25" for at in range(9)], "number"),
        ([*np.linspace(-1, 1, 9), None, "NA"], "number"),
        (PRICES, "number"),
        ([f"{at}.0" for at in range(10)] + [""], "class"),
        (["(0, 5)", "(5, 10)"], "class"),
        (["{'a', 'b'}", "set()"], "labels"),
        (["a;b", "b;c", "a", "c"] * 9 + [f"a;rare{at}" for at in range(6)], "labels"),
        ([f"{at * 977.5:,.2f}" for at in range(9)], "number"),
    ],
)
def test_the_kind_is_recognised(cells, kind):
    assert labels.recognise(cells, "label") == kind


def test_whole_numbers_that_may_be_amounts_stay_classes_with_a_warning():
    with pytest.warns(tk.DataWarning, match='target_kind to "number"'):
        assert labels.recognise(list(range(18, 80)) * 3, "age") == "class"


@pytest.mark.parametrize(
    ("cells", "kind", "cause"),
    [
        (["1", "2", "3", "5", "1,5", "2,5", "3,5"], None, "a number or two labels"),
        (["1,200", "3,400", "950"], "number", "thousands or decimals"),
        ([*PRICES, "about 5"], "number", "also 'about 5'"),
        (["1", "inf"], "number", "also 'inf'"),
        ([["a", "b"]], "class", "one example has: a, b"),
        ([[3, -45], [7, 12]], None, "rows of numbers"),
        ([[0.5, 1.5], [2.5, 0.1]], None, "rows of numbers"),
    ],
)
def test_what_is_ambiguous_names_its_cause(cells, kind, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        labels.parse(cells, kind or labels.recognise(cells, "label"), "label")


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["7.0", "", "10.0"], "class", ["7", None, "10"]),
        (["1.0", "1.5"], "class", ["1.0", "1.5"]),
        (["[1, 0, 1]", "[0. 1. 0.]", "[False, False, True]"], "labels", [("0", "2"), ("1",), ("2",)]),
        (["$12,340.50", "1,200", "45%", "\N{MINUS SIGN}3.2"], "number", [12_340.5, 1_200, 45, -3.2]),
        (["1.234,5 €", "7,25"], "number", [1_234.5, 7.25]),
    ],
)
def test_cells_as_programs_write_them(cells, kind, expected):
    assert labels.parse(cells, kind, "label") == expected


def test_missing_values_of_any_library_are_unknown():
    pd = pytest.importorskip("pandas")
    assert labels.parse([None, float("nan"), pd.NA, "", " a "], "class", "label") == [None] * 4 + ["a"]


@given(
    sets=st.lists(st.sets(st.sampled_from(["cat", "big dog", "007", "é"]), min_size=1), min_size=1, max_size=8),
    spelling=st.sampled_from(
        [";".join, " | ".join, ", ".join, repr, list, lambda each: repr(tuple(map(np.str_, each)))]
    ),
)
def test_sets_of_labels_survive_any_spelling(sets, spelling):
    cells = [spelling(sorted(each)) for each in [*sets, {"cat", "é"}]]
    assert [set(each) for each in labels.parse(cells, "labels", "tags")[:-1]] == sets
