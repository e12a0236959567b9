"""The ladder, from plain numbers and from anyone's predictions."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import transferkit as tk
from transferkit.analysis.intervals import Rate
from transferkit.analysis.ladder import Ladder
from transferkit.analysis.likeness import compare_features

TEXTBOOK = [
    ({"baseline_error": 0.0, "train": 0.01, "train_dev": 0.09, "dev": 0.10}, "variance"),
    ({"baseline_error": 0.0, "train": 0.01, "train_dev": 0.015, "dev": 0.10}, "data_mismatch"),
    ({"baseline_error": 0.106, "train": 0.108, "dev": 0.148}, "variance"),
    ({"baseline_error": 0.106, "train": 0.15, "dev": 0.155}, "avoidable_bias"),
]


@pytest.mark.parametrize(("rates", "verdict"), TEXTBOOK)
def test_textbook_cases_and_the_same_from_too_few_examples(rates, verdict):
    assert tk.diagnose(**rates).verdict == tk.diagnose(**rates, counts=100_000).verdict == verdict
    assert tk.diagnose(**rates, counts=20).verdict == "inconclusive"


def test_dev_overfit_and_on_target():
    rates = {"baseline_error": 0.05, "train": 0.0, "dev": 0.05}
    overfit = tk.diagnose(**rates, test=0.12, counts=1_000)
    assert (overfit.verdict, overfit.advice[0].action) == ("dev_overfit", "larger_dev")
    assert tk.diagnose(**rates, test=0.055, counts=1_000).verdict == "on_target"


def test_only_what_lies_above_the_baseline_counts():
    diagnosis = tk.diagnose(baseline_error=0.10, train=0.0, train_dev=0.11, dev=0.15)
    assert diagnosis.gaps == pytest.approx({"avoidable_bias": 0, "variance": 0.01, "data_mismatch": 0.04})
    assert diagnosis.findings == ["data_mismatch", "variance"]


def test_what_cannot_be_checked_says_how_to_enable_it():
    diagnosis = tk.diagnose(train=0.01, dev=0.1, counts=500)
    assert list(diagnosis.gaps) == ["variance"]
    assert "baseline_error" in diagnosis.not_checked["avoidable_bias"]
    assert "train_dev" in diagnosis.not_checked["data_mismatch"]
    assert diagnosis.dev_resolution == pytest.approx(0.038, abs=0.002)


def test_advice_takes_one_gap_at_a_time_and_bias_never_asks_for_data():
    advice = tk.diagnose(baseline_error=0, train=0.15, dev=0.2).advice
    assert [each.gap for each in advice] == ["avoidable_bias"] * 3 + ["variance"] * 2
    assert [each.action == "more_data" for each in advice] == [False] * 3 + [True, False]


@given(
    st.lists(st.none() | st.floats(0, 1), min_size=5, max_size=5).filter(lambda rates: rates.count(None) <= 3),
    st.none() | st.integers(1, 10**6),
)
def test_any_rates_give_a_consistent_diagnosis(rates, counts):
    names = ("baseline_error", "train", "train_dev", "dev", "test")
    diagnosis = tk.diagnose(**dict(zip(names, rates, strict=True)), counts=counts)
    for name, value in (diagnosis.errors | diagnosis.gaps).items():
        low, high = diagnosis.intervals[name]
        assert low - 1e-9 <= value <= high + 1e-9
    assert all(diagnosis.intervals[name][0] > 0 for name in diagnosis.findings)
    assert diagnosis.verdict in (diagnosis.findings[:1] or ["on_target", "inconclusive"])
    assert tk.Diagnosis.from_dict(json.loads(json.dumps(diagnosis.to_dict(), allow_nan=False))) == diagnosis
    assert repr(diagnosis).startswith("Verdict")


def test_noise_is_rarely_a_finding():
    generator = np.random.default_rng(0)
    draws = generator.binomial([300, 200], 0.1, (400, 2)) / [300, 200]
    counts = {"train_dev": 300, "dev": 200}
    verdicts = [tk.diagnose(train_dev=inner, dev=dev, counts=counts).verdict for inner, dev in draws]
    assert verdicts.count("data_mismatch") <= 20


@pytest.mark.parametrize(
    ("tuned_dev", "frozen_dev", "found"), [(0.033, 0.04, True), (0.033, 0.012, False), (0.019, 0.06, False)]
)
def test_the_frozen_head_settles_a_mismatch_that_tuning_has_not_closed(tuned_dev, frozen_dev, found):
    ladder = Ladder.of({"train_dev": Rate(0.0175, 400, 400), "dev": Rate(tuned_dev, 1_000, 1_000)})
    assert ladder.findings == []
    frozen = Rate(0.01, 2_000, 2_000), Rate(frozen_dev, 1_000, 1_000)
    assert (replace(ladder, frozen_errors=frozen).verdict == "data_mismatch") == found


@pytest.mark.parametrize(
    ("model", "shift", "verdict"),
    [
        (DecisionTreeClassifier(random_state=0), 0, "variance"),
        (DecisionTreeClassifier(max_depth=2, random_state=0), 0, "avoidable_bias"),
        (LogisticRegression(max_iter=300), 1, "data_mismatch"),
        (LogisticRegression(max_iter=300), 0, "on_target"),
    ],
)
def test_planted_faults_in_scikit_learn_models(model, shift, verdict):
    pictures, labels = load_digits(return_X_y=True)
    train, inner, dev = np.split(np.random.default_rng(0).permutation(len(labels)), [1_000, 1_400])
    names = np.array(list("jihgfedcba"))[labels]
    model.fit(pictures[train] / 16, names[train])
    inputs = {"train": pictures[train], "train_dev": pictures[inner], "dev": np.roll(pictures[dev], shift, 1)}
    for predict in (model.predict, model.predict_proba):
        pairs = {
            split: (names[rows], predict(inputs[split] / 16))
            for split, rows in zip(inputs, (train, inner, dev), strict=True)
        }
        assert tk.diagnose(baseline_error=0.03, **pairs).verdict == verdict


def test_copies_in_a_group_add_no_certainty():
    labels, predicted = np.zeros(200, int), np.repeat(np.arange(20) < 2, 10).astype(int)
    assert tk.diagnose(train=(labels, labels), dev=(labels, predicted)).intervals["dev"][1] < 0.16
    grouped = tk.diagnose(train=(labels, labels), dev=(labels, predicted, np.arange(200) // 10))
    assert grouped.intervals["dev"][1] > 0.29


def test_a_table_as_a_spreadsheet_saves_it():
    rows = ["Train;007;007"] * 200 + ["Validation;007;007"] * 80 + ["Validation;007;7"] * 20
    Path("scores.csv").write_text("\r\n".join(["Split;Label;Predicted", *rows]), encoding="utf-8-sig")
    assert tk.diagnose("scores.csv").errors == {"train": 0, "dev": 0.2}


def test_sets_are_told_apart_only_when_they_differ():
    generator = np.random.default_rng(0)

    def differ(shift):
        return compare_features(generator.normal(size=(80, 200)), generator.normal(shift, size=(60, 200))).different

    assert sum(differ(0) for _ in range(40)) <= 1
    assert differ(0.3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"train": 1, "dev": 10}, "dev=10 is not allowed"),
        ({"train": float("nan"), "dev": 0.1}, "fraction"),
        ({"dev": 0.1}, "at least two"),
        ({"train": 0, "dev": 0.1, "counts": {"valid": 5}}, "valid"),
        ({"train": 0, "dev": ([1, 2], [1])}, "2 labels and 1 predictions"),
        ({"train": 0, "dev": (["a", "b"], [0, 1])}, "matched by name"),
        ({"train": 0, "dev": 0.1, "metric": "auc"}, "macro_f1"),
    ],
)
def test_mistakes_name_their_cause(arguments, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        tk.diagnose(**arguments)


def test_numbers_and_saved_runs_need_no_torch(run):
    script = (
        "import sys, pathlib, transferkit as tk; tk.diagnose(train=0, dev=0.1); "
        "tk.Curve([1, 2, 4], [0.4, 0.3, 0.2]).error_at(8); tk.Run(pathlib.Path(sys.argv[1])).diagnose(); "
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, run.path], text=True) == "False\n"


class Frame:
    """As much of a DataFrame as scores need."""

    def __init__(self, **columns):
        self.columns, self.values = list(columns), np.array(list(columns.values()), object).T

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    ("labels", "predicted"),
    [
        ([0, 0, 1, 1], ["0.1", "0,7", "1", "0.6"]),
        (["0", "0", "1", "1"], ["0.0", "1.0", "1.0", "1.0"]),
        ([0, 0, 1, 1], [False, True, True, True]),
        (["ok", "ok", "defect", "defect"], Frame(ok=[0.9, 0.3, 0, 0.4], defect=[0.1, 0.7, 1, 0.6])),
        (["1.5", "1.5", "2.5", "2.5"], ["1.5", "3.5", "2.5", "2.5"]),
    ],
)
def test_predictions_mean_the_same_however_they_are_written(labels, predicted):
    assert tk.diagnose(train=0, dev=(labels, predicted)).errors["dev"] == 0.25


def test_a_split_may_lack_a_class():
    train = list("abc"), np.eye(3).tolist()
    assert tk.diagnose(train=train, dev=(["c"], [[0.1, 0.1, 0.8]])).errors["dev"] == 0


def test_without_a_training_error_that_is_what_is_asked_for():
    assert tk.diagnose(baseline_error=0.01, dev=0.2, counts=1_000).advice[0].action == "give_training_error"
