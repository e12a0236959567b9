"""Several labels per example, numbers, and several tasks on one backbone."""

import csv
import io
import json

import numpy as np
import pytest
import torch
from making import TINY, arrays, command, noisy, trainer, write_arrays
from sklearn import metrics as reference
from sound_and_text import SPECTROGRAM, TOPICS, sentence, tone, write_rows

import transferkit as tk
from transferkit.analysis.intervals import Amount
from transferkit.models import catalog
from transferkit.training import systems

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def tagged(count, seed, mistakes=0.0):
    generator = np.random.default_rng(seed)
    sets = [[name for name in TOPICS if generator.random() < 0.4] for _ in range(count)]
    shown = [[name for name in TOPICS if (name in own) != (generator.random() < mistakes)] for own in sets]
    return [f"{sentence(own, generator)} {seed} {at}" for at, own in enumerate(shown)], sets


def pitched(count, seed, noise=0.0):
    generator = np.random.default_rng(seed)
    pitches = generator.uniform(500, 1_500, count)
    clips = [(tone(pitch, 0.3, 8_000, generator), 8_000) for pitch in pitches]
    return clips, (pitches + generator.normal(0, noise, count)).tolist()


def tinted(per_class, seed, missing=0.0):
    """Shapes with a colour and a brightness, some of whose labels are not known."""
    generator, (pictures, shapes) = np.random.default_rng(seed), arrays(per_class, seed)
    colours, levels = generator.integers(0, 2, len(shapes)), generator.uniform(0.5, 1, len(shapes))
    pictures = (pictures * np.eye(3)[colours][:, None, None] * levels[:, None, None, None]).astype(np.uint8)
    columns = {"shape": shapes, "colour": np.array(["red", "green"])[colours].tolist(), "level": levels.tolist()}
    return pictures, {
        name: [None if generator.random() < missing else each for each in own] for name, own in columns.items()
    }


@pytest.fixture(scope="module")
def tagger(small, tmp_path_factory):
    home, (texts, sets) = tmp_path_factory.mktemp("tags"), tagged(300, 0, mistakes=0.05)
    table = write_rows(home / "train.csv", text=texts, Tags=["; ".join(each) for each in sets])
    return tk.fit(table, backbone=small("bert"), tune_last=1, out=home / "run")


@pytest.fixture(scope="module")
def meter(tmp_path_factory):
    return tk.fit(*pitched(150, 0, noise=40), tune_last=1, out=tmp_path_factory.mktemp("pitch") / "run", **SPECTROGRAM)


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    home, (pictures, columns) = tmp_path_factory.mktemp("tasks"), tinted(40, 0, missing=0.3)
    table = write_rows(home / "train.csv", path=write_arrays(home, pictures, ["all"] * 120), **columns)
    return tk.fit(table, label_column="shape,colour,level", tune_last=1, out=home / "run", **TINY)


def test_scores_of_several_labels_agree_with_scikit_learn(tagger):
    texts, sets = tagged(200, 1, mistakes=0.05)
    found, predictions = tk.load(tagger.path).evaluate(texts, sets), tagger.predict(texts)
    truth, chosen = (
        np.array([[name in own for name in TOPICS] for own in side]) for side in (sets, predictions.labels)
    )
    assert found.accuracy == pytest.approx(reference.accuracy_score(truth, chosen))
    assert found.macro_f1 == pytest.approx(reference.f1_score(truth, chosen, average="macro"))
    assert found.micro_f1 == pytest.approx(reference.f1_score(truth, chosen, average="micro"))
    assert found.hamming_loss == pytest.approx(reference.hamming_loss(truth, chosen))
    assert found.mean_average_precision == pytest.approx(reference.average_precision_score(truth, predictions.scores))
    assert found.macro_f1 > 0.88
    assert abs(predictions.scores.mean() - truth.mean()) < 0.03
    assert tk.diagnose(train=0, dev=(truth, chosen)).errors["dev"] == pytest.approx(found.error)


def test_predicted_labels_can_be_read_back(tagger):
    texts, _ = tagged(30, 2)
    predictions = tagger.predict(texts)
    assert [] in predictions.labels
    predictions.save("predicted.csv")
    assert tagger.evaluate("predicted.csv").accuracy == 1


def test_each_label_gets_its_own_threshold(tagger):
    run = tk.fit(tagger.path / "recipe.yaml", min_recall=0.97)
    assert len(set(run.decision.thresholds)) == 3
    assert all(own["recall"] >= 0.97 for own in run.metrics["cross_validation"].per_class.values())
    assert run.set_threshold(positive_class="sport", threshold=0.9).thresholds == [0.5, 0.9, 0.5]
    assert run.precision_recall("sport").in_use == 0.9
    run.set_threshold(threshold=None, positive_class=None, target_error=0.15)
    assert run.metrics["cross_validation"].answered_error <= 0.15
    assert "sport" in command("threshold", run.path, "--positive-class", "sport").stdout


def test_several_labels_have_a_ladder_and_a_curve(tagger, small):
    assert tk.diagnose(tagger.predictions()).errors == pytest.approx(tagger.diagnose().errors)
    assert tagger.diagnose(baseline_error=0.2).verdict == "on_target"
    points = tagger.learning_curve(3, 2).points
    assert points[0].dev_error > points[-1].dev_error
    starved = tk.fit(*tagged(40, 0, mistakes=0.15), backbone=small("bert"), tune_last=1, regularization=0.001)
    assert starved.diagnose(baseline_error=0).verdict == "variance"


def test_scores_of_a_number_agree_with_scikit_learn(meter):
    clips, truth = pitched(300, 1, noise=40)
    found, predictions = tk.load(meter.path).evaluate(clips, truth), meter.predict(clips)
    assert found.mean_absolute_error == pytest.approx(reference.mean_absolute_error(truth, predictions.labels))
    assert found.root_mean_squared_error == pytest.approx(reference.root_mean_squared_error(truth, predictions.labels))
    assert found.r2 == pytest.approx(reference.r2_score(truth, predictions.labels))
    assert found.mean_absolute_error < 55
    inside = [row["low"] <= value <= row["high"] for row, value in zip(predictions, truth, strict=True)]
    assert found.covered == pytest.approx(np.mean(inside)) == pytest.approx(0.9, abs=0.07)


def test_a_number_is_diagnosed_in_its_own_units(meter):
    diagnosis = meter.diagnose(baseline_error=40)
    assert (diagnosis.verdict, diagnosis.metric) == ("on_target", "mean_absolute_error")
    assert diagnosis.errors["dev"] == pytest.approx(meter.metrics["cross_validation"].mean_absolute_error)
    assert tk.diagnose(meter.predictions()).errors == pytest.approx(meter.diagnose().errors)
    curve = meter.learning_curve(target_error=5)
    assert 20 < curve.error_at(600).value < curve.points[0].dev_error
    assert not curve.examples_for(5).reachable
    assert "%" not in (repr(curve) + repr(meter.diagnose(baseline_error=1))).replace("95%", "")
    assert "%" not in "".join(label.get_text() for label in curve.plot().get_yticklabels())
    assert meter.validation_curve().points[-1].dev_error > 1.5 * diagnosis.errors["dev"]


def test_planted_faults_in_a_number_are_named():
    stiff = tk.fit(*pitched(150, 0, noise=40), regularization=1e4, **SPECTROGRAM)
    assert stiff.diagnose(baseline_error=35).verdict == "avoidable_bias"
    loose = tk.fit(*pitched(40, 0, noise=150), regularization=1e-4, depth=3, pooling="mean+spectrum", **SPECTROGRAM)
    assert loose.diagnose(baseline_error=100).verdict == "variance"
    clips, truth = pitched(80, 1, noise=40)
    for shift, verdict in ((0, "on_target"), (200, "data_mismatch")):
        dev = clips, [each + shift for each in truth]
        run = tk.fit(*pitched(150, 0, noise=40), dev=dev, tune_last=1, regularization=1, **SPECTROGRAM)
        assert run.diagnose(baseline_error=40).verdict == verdict


@pytest.mark.parametrize("settings", [{"tune_last": 1}, {"tune_last": 2, "epochs": 2}])
def test_a_large_offset_changes_nothing(settings):
    clips, truth = pitched(60, 0)
    near, far = (tk.fit(clips, np.add(truth, offset), **settings, **SPECTROGRAM) for offset in (0, 1.7e12))
    np.testing.assert_allclose(far.predict(clips).scores - 1.7e12, near.predict(clips).scores, atol=2)


def test_a_task_with_a_handful_of_labels_does_not_steer_the_others():
    pictures, labels = noisy([60, 60], 0)
    alone = tk.fit(pictures, labels, tune_last=1, **TINY)
    columns = {"label": labels, "noise": [0.3, 9.1, -4.0] + [None] * 117}
    both = tk.fit(pictures, columns, target_kind={"noise": "number"}, tune_last=1, **TINY)
    chosen = {"depth", "pooling", "regularization"}
    assert both.recipe.model_dump(include=chosen) == alone.recipe.model_dump(include=chosen)
    assert both.learning_curve(3, 1)["noise"].points[-1].size == 3


def test_the_interval_of_a_mean_absolute_error_holds_the_truth():
    draws = np.abs(np.random.default_rng(0).standard_t(5, (400, 60))) * 1_000
    bounds = np.array([Amount.of(draw, np.arange(60)).interval for draw in draws])
    assert 0.92 < ((bounds[:, 0] < draws.mean()) & (draws.mean() < bounds[:, 1])).mean() < 0.99


def test_a_number_takes_a_coverage_and_no_threshold(meter):
    usual = meter.decision.margin
    assert meter.set_threshold(coverage=0.5).margin < usual
    assert meter.set_threshold(coverage=None).margin == usual
    for settings in ({"min_recall": 0.9}, {"target_error": 0.1}):
        with pytest.raises(tk.TransferkitError, match="set coverage"):
            meter.set_threshold(**settings)
    assert "of the answer 90.0% of the time" in command("threshold", meter.path).stdout


def test_several_tasks_learn_around_their_empty_cells(joint):
    run, (pictures, columns) = tk.load(joint.path), tinted(15, 1)
    found, predictions = run.evaluate(pictures, columns), run.predict(pictures)
    assert (found["shape"].accuracy, found["colour"].accuracy) == (1, 1)
    assert found["level"].r2 > 0.8
    assert predictions["shape"].labels == columns["shape"]
    assert list(predictions[0])[:5] == ["path", "shape", "shape_confidence", "colour", "colour_confidence"]
    assert list(run.evaluate(pictures, {"colour": columns["colour"]})) == ["colour"]
    given = tinted(40, 0, missing=0.3)[1]
    for name, scores in run.metrics["cross_validation"].items():
        assert scores.count == sum(each is not None for each in given[name])


@pytest.mark.parametrize("head", ["linear", "kernel"])
@pytest.mark.parametrize("most_exact_rows", [10, 10_000])
def test_a_task_is_solved_as_it_would_be_alone(head, most_exact_rows, monkeypatch):
    monkeypatch.setattr(systems, "MOST_EXACT_ROWS", most_exact_rows)
    pictures, columns = tinted(20, 0, missing=0.3)
    fixed = {**TINY, "depth": 3, "pooling": "grid2", "head": head, "regularization": 1, "views": 0, "tune_last": 1}
    columns["colour"] = tinted(20, 0)[1]["colour"]
    both = tk.fit(pictures, {name: columns[name] for name in ("level", "colour")}, **fixed).predict(pictures)
    alone = tk.fit(pictures, columns["colour"], **fixed).predict(pictures)
    np.testing.assert_allclose(both["colour"].scores, alone.scores, atol=1e-3)


def test_each_task_has_its_diagnosis_curve_and_thresholds(joint, monkeypatch):
    monkeypatch.setattr(catalog, "obtainable", lambda names: ["resnet18.a1_in1k"])  # The others take a minute.
    run = tk.fit(joint.path / "recipe.yaml", effort="quick")
    diagnoses = run.diagnose({"shape": 0.05, "level": 1e-4}, measure=True)
    assert diagnoses["shape"].verdict == "on_target" != diagnoses["level"].verdict
    assert "baseline" not in diagnoses["colour"].errors
    assert [curve.metric for curve in run.learning_curve(3, 1).values()][-1] == "mean_absolute_error"
    with pytest.raises(tk.TransferkitError, match="different units"):
        run.diagnose(0.05)
    with pytest.raises(tk.TransferkitError, match="Set target to one of: shape, colour, level"):
        run.set_threshold(threshold=0.9)
    run.set_threshold(target="colour", positive_class="red", threshold=0.9)
    run.set_threshold(target="level", coverage=0.5)
    decisions = tk.load(run.path).decision
    assert (decisions["shape"].threshold, decisions["colour"].threshold, decisions["level"].coverage) == (
        None,
        0.9,
        0.5,
    )


def test_the_commands_take_several_tasks(joint):
    table = joint.recipe.data
    assert set(json.loads(command("evaluate", joint.path, table, "--json").stdout)["targets"]) == set(joint.targets)
    row = next(csv.DictReader(io.StringIO(command("predict", joint.path, table).stdout)))
    assert {"shape", "given_shape", "level", "level_low", "level_high"} <= row.keys()
    assert command("diagnose", joint.path, "--baseline-error", "{shape: 0.01}").stdout.count("Verdict") == 3
    assert command("curve", joint.path, "--sizes", 3, "--repeats", 1, "--plot", "curves.png").returncode == 0


def test_an_empty_cell_adds_no_loss():
    targets = {"shape": 3, "tags": {"kind": "labels", "classes": ["a", "b"]}, "level": "number"}
    model = tk.TransferModel(tk.backbone("test_resnet", pretrained=False, size=32), targets)
    model.log = lambda *_, **__: None
    unknown = {
        "shape": torch.tensor([0, 2]),
        "tags": torch.full((2, 2), torch.nan),
        "level": torch.full((2,), torch.nan),
    }
    model.training_step((torch.randn(2, 3, 32, 32), unknown), 0).backward()
    assert (model.head.bias.grad != 0).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
def test_tuned_layers_serve_several_tasks(device):
    pictures, columns = tinted(30, 0, missing=0.3)
    columns["tags"] = [
        [shape, colour] if shape and colour else None for shape, colour, _ in zip(*columns.values(), strict=True)
    ]
    run = tk.fit(pictures, columns, tune_last=3, epochs=15, depth=4, **{**TINY, "device": device})
    found = tk.load(run.path).evaluate(*tinted(15, 1))
    assert min(found["shape"].accuracy, found["colour"].accuracy) > 0.9
    assert found["level"].r2 > 0.3
    assert run.metrics["held_out"]["tags"].micro_f1 > 0.8


@pytest.mark.parametrize("tune_last", [1, 2])
def test_the_callbacks_follow_one_of_several_targets(tune_last):
    backbone = tk.backbone("test_resnet", pretrained=False, size=32, depth=3, pooling="grid2")
    data = tk.DataModule(tinted(30, 0, missing=0.3), backbone)
    model = tk.TransferModel(backbone, data.targets, tune_last)
    shapes, levels = tk.BiasVariance(target="shape"), tk.BiasVariance(target="level")
    sizes, other_sizes = (tk.LearningCurve(3, 1, target=name) for name in ("level", "shape"))
    fitted = trainer(3, callbacks=[shapes, levels, sizes, other_sizes])
    fitted.fit(model, data)
    logged = {name: float(value) for name, value in fitted.callback_metrics.items()}
    assert shapes.history[-1].errors["dev"] == pytest.approx(1 - logged["val_accuracy/shape"], abs=1e-6)
    assert levels.history[-1].errors["dev"] == pytest.approx(logged["val_mean_absolute_error/level"], rel=0.02)
    assert (sizes.curve.metric, other_sizes.curve.metric) == ("mean_absolute_error", "error")
    assert set(tk.save_run(model, data, "run").metrics["dev"]) == set(data.targets)


def test_several_tasks_and_numbers_are_exported_with_the_same_answers(joint):
    pictures = tinted(2, seed=7)[0]
    for own, other in zip(joint.export("export").predict(pictures), joint.predict(pictures), strict=True):
        assert own == pytest.approx(other, abs=2e-3)


def test_predicted_numbers_can_be_analysed_as_anyone_s(meter):
    clips, pitches = pitched(30, 5)
    assert tk.LabelCheck([5_000, *pitches[1:]], meter.predict(clips)).order[0] == 0
