"""Skewed classes, thresholds and abstaining."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, command, noisy, write_arrays

import transferkit as tk
from transferkit.analysis.graded import Graded
from transferkit.analysis.metrics import measure


def detector(generator, count, share=0.2, distance=2):
    """Labels, and calibrated probabilities of the label 1."""
    labels = (generator.random(count) < share).astype(int)
    return labels, 1 / (
        1 + (1 - share) / share * np.exp(distance * (distance / 2 - generator.normal(distance * labels)))
    )


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 9)), min_size=2).filter(lambda rows: len(dict(rows)) == 2))
def test_precision_and_recall_agree_with_scikit_learn(rows):
    labels, scores = np.array(rows).T * [[1], [0.1]]
    curve = tk.PrecisionRecall(labels, scores, 1)
    assert curve.average_precision == pytest.approx(sklearn.metrics.average_precision_score(labels, scores))
    best = curve.best_f1()
    assert best.f1 == pytest.approx(sklearn.metrics.f1_score(labels, scores >= best.threshold))
    assert best.f1 == pytest.approx(max(sklearn.metrics.f1_score(labels, scores >= cut) for cut in set(scores)))


def test_promises_hold_on_new_examples():
    generator = np.random.default_rng(0)
    labels, scores = detector(generator, 200_000)
    confidences, wrong, kept = np.maximum(scores, 1 - scores), (scores > 0.5) != labels, []
    for _ in range(60):
        held_out = detector(generator, 1_000)
        curve = tk.PrecisionRecall(*held_out)
        recall = (scores[labels == 1] >= curve.for_recall(0.9).threshold).mean()
        precision = labels[scores >= curve.for_precision(0.7).threshold].mean()
        answered = confidences >= tk.Abstention(*held_out).for_error(0.05).threshold
        kept.append([recall >= 0.9, precision >= 0.7, wrong[answered].mean() <= 0.05, answered.mean() > 0.5])
    assert np.mean(kept, 0).min() >= 0.8


def test_precision_is_restated_for_the_frequency_in_use():
    generator = np.random.default_rng(0)
    labels, scores = detector(generator, 50_000, 0.5)
    rare = (labels == 0) | (generator.random(len(labels)) < 1 / 19)
    actual = labels[rare][scores[rare] >= 0.5].mean()
    assert tk.PrecisionRecall(labels, scores, 1, frequency=0.05).at(0.5).precision == pytest.approx(actual, abs=0.02)
    metrics = measure(Graded.of(np.stack([1 - scores, scores], 1), "01", list(map(str, labels))), {1: 0.05})
    assert metrics.per_class["1"]["precision_in_use"] == pytest.approx(actual, abs=0.02)


def test_calibration_shows_overconfidence():
    labels, scores = detector(np.random.default_rng(0), 20_000)
    assert tk.Calibration(labels, scores).error < 0.01
    assert tk.Calibration(labels, 4 * np.log(scores / (1 - scores))).error > 0.06


def test_always_guessing_the_commonest_class():
    labels = ["a"] * 9 + ["b"]
    metrics = measure(Graded.of(np.tile([1.0, 0], (10, 1)), "ab", labels))
    assert metrics.commonest_class == pytest.approx(
        {"name": "a", "accuracy": 0.9, "balanced_accuracy": 0.5, "macro_f1": metrics.macro_f1}
    )


SKEWED = {**TINY, "depth": 2, "pooling": "grid2", "tune_last": 1, "views": 0, "head": "linear"}


@pytest.fixture(scope="module")
def skewed():
    return noisy((500, 60), 0), noisy((1_500, 180), 1)


def test_the_metric_drives_the_choices(skewed):
    train, test = skewed
    usual, balanced = (tk.fit(train, metric=metric, **SKEWED) for metric in ("accuracy", "balanced_accuracy"))
    assert (usual.recipe.class_weights, balanced.recipe.class_weights) == ("auto", "balanced")
    assert balanced.evaluate(test).balanced_accuracy > usual.evaluate(test).balanced_accuracy + 0.03
    assert balanced.diagnose().errors["dev"] == pytest.approx(
        1 - balanced.metrics["cross_validation"].balanced_accuracy
    )


def test_an_error_weighted_by_example(skewed):
    for name, (pictures, labels) in zip(("train", "test"), skewed, strict=True):
        paths = write_arrays(name, pictures, labels)
        rows = [f"{path},{label},{20 if label == 'cross' else ''}" for path, label in zip(paths, labels, strict=True)]
        Path(f"{name}.csv").write_text("\n".join(["path,label,Cost", *rows]))
    weighted, plain = tk.fit("train.csv", weight_column="cost", **SKEWED), tk.fit("train.csv", **SKEWED)
    labels = np.array(skewed[1][1])
    costs = [
        np.average(run.predict("test.csv").labels != labels, weights=np.where(labels == "cross", 20, 1))
        for run in (weighted, plain)
    ]
    assert weighted.evaluate("test.csv").weighted_error == pytest.approx(costs[0])
    assert costs[0] < costs[1] - 0.05
    assert weighted.learning_curve(3, 1).points[-1].dev_error == pytest.approx(
        weighted.diagnose().errors["dev"], abs=0.01
    )


def test_a_threshold_is_stored_used_and_changed(skewed):
    train, (pictures, labels) = skewed
    tk.fit(train, min_recall=0.9, out="run", **SKEWED)
    run, rare = tk.load("run"), np.array(labels) == "cross"
    predictions = run.predict(pictures, top_k=2)
    assert [label == "cross" for label in predictions.labels] == list(
        predictions.scores[:, 1] >= run.decision.threshold
    )
    assert predictions.columns()["label"] == predictions.labels
    recall = run.evaluate(pictures, labels).per_class["cross"]["recall"]
    assert recall == np.mean(np.array(predictions.labels)[rare] == "cross") >= 0.85
    run.set_threshold(threshold=0.5)
    assert (tk.load("run").recipe.min_recall, tk.load("run").decision.threshold) == (None, 0.5)
    assert run.evaluate(pictures, labels).per_class["cross"]["recall"] < 0.8


def test_abstaining_from_the_command_line(skewed):
    tk.fit(skewed[0], out="run", **SKEWED)
    write_arrays("test", *skewed[1])
    assert "Abstains below" in command("threshold", "run", "--target-error", "0.05").stdout
    assert Path("run/studies/thresholds.png").exists()
    rows = list(csv.DictReader(command("predict", "run", "test").stdout.splitlines()))
    answered = [row for row in rows if row["label"]]
    assert all(row["guess"] and (row["abstained"] == "True") == (not row["label"]) for row in rows)
    metrics = json.loads(command("evaluate", "run", "test", "--json", "--frequency", "cross=0.01").stdout)
    assert 0 < metrics["answered"] == len(answered) / len(rows) < 1
    assert metrics["answered_error"] <= 0.05 < metrics["error"]
    assert metrics["per_class"]["bar"]["precision_in_use"] > metrics["per_class"]["bar"]["precision"]
    command("threshold", "run", "--clear", "--json")
    assert None not in tk.load("run").predict("test").labels


def test_a_weaker_stand_in_lets_few_examples_back_a_promise():
    generator = np.random.default_rng(0)

    def graded(count, first_unit, distance=2):
        labels, scores = detector(generator, count, 0.5, distance)
        return Graded.of(np.stack([1 - scores, scores], 1), "01", list(map(str, labels)), first_unit + np.arange(count))

    own, new = graded(20, 0), tk.Abstention(graded(50_000, 0))
    assert not tk.Abstention(own).for_error(0.05).assured
    found = [tk.Abstention(graded(100, 0), stand_in=graded(900, 100, 1.85)).for_error(0.05) for _ in range(20)]
    assert np.mean([each.assured and new.at(each.threshold).error <= 0.05 for each in found]) >= 0.8


@pytest.mark.parametrize("learning_rate", [1e-3, 3])
def test_the_frozen_head_stands_in_only_for_tuned_layers_that_beat_it(learning_rate):
    run = tk.fit(noisy((150, 150), 0), **{**SKEWED, "tune_last": 2, "epochs": 1, "learning_rate": learning_rate})
    frozen, tuned = (trial["loss"] for trial in run.trials if trial["stage"] == "tuning")
    assert (len(run.abstention().thresholds) > run.metrics["held_out"].count) == (tuned <= frozen)


def test_a_target_that_nothing_meets_is_not_claimed(skewed):
    pictures, labels = skewed[0]
    run = tk.fit(pictures, np.arange(len(labels)) % 3, target_error=0.01, **SKEWED)
    assert set(run.predict(pictures).labels) == {None}
    assert "abstains on everything" in run.notes[-1]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"min_recall": 0.9}, "positive_class"),
        ({"min_recall": 0.9, "positive_class": "disc"}, "no class 'disc'"),
        ({"min_recall": 0.9, "min_precision": 0.9}, "Give one"),
        ({"metric": "weighted_error"}, "needs weights"),
        ({"weight_column": "cost"}, "weight_column"),
    ],
)
def test_mistakes_are_refused_before_training(shapes, settings, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        tk.fit(shapes, backbone="no such backbone", **settings)


def test_one_column_of_scores_is_the_named_classs_and_any_threshold_can_be_asked_about():
    curve = tk.PrecisionRecall(["ok", "ok", "ok", "defect", "defect"], [0.01, 0.02, 0.03, 0.95, 0.99], "defect")
    assert curve.average_precision == 1
    assert [curve.at(threshold).recall for threshold in (0.9, 0.96, 1)] == [1, 0.5, 0]


def test_few_negatives_leave_precision_in_use_uncertain():
    metrics = measure(Graded.of(np.eye(2).repeat(80, 0), "ab", "a" * 80 + "b" * 80), {"b": 0.01})
    assert metrics.per_class["b"]["precision_in_use"] == 1
    assert metrics.per_class["b"]["precision_in_use_interval"] == pytest.approx([0.17, 1], abs=0.02)
