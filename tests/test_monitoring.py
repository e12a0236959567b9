import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, arrays, command, noisy, write_arrays

import transferkit as tk
from transferkit.analysis.monitoring import Reference, Sightings


def draw(generator, count, centres, shares=None):
    classes = generator.choice(len(centres), count, p=shares)
    return centres[classes] + generator.normal(size=(count, centres.shape[1])), np.eye(len(centres))[classes]


def reference_of(generator, count, centres):
    embeddings, answers = draw(generator, count, centres)
    return Reference.of(embeddings, *[np.arange(count)] * 3, answers)


def drift_of(reference, embeddings, answers):
    return reference.drift(Sightings(embeddings, answers, reference.novelty(embeddings), np.zeros(len(answers), bool)))


@given(st.integers(0, 10**6), st.integers(20, 400), st.integers(30, 400), st.integers(2, 10))
def test_inputs_from_the_same_source_raise_no_alarm_however_few_the_examples(seed, taught, seen, classes):
    generator = np.random.default_rng(seed)
    centres = generator.normal(size=(classes, 16)) * 2
    assert not drift_of(reference_of(generator, taught, centres), *draw(generator, seen, centres)).drifted


@pytest.mark.parametrize("fault", ["inputs", "predictions", "novel"])
def test_a_planted_shift_is_named(fault):
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(4, 16)) * 2
    reference = reference_of(generator, 400, centres)
    embeddings, answers = draw(generator, 200, centres, [0.7, 0.1, 0.1, 0.1] if fault == "predictions" else None)
    embeddings += 2 * (fault == "inputs")
    embeddings[:80] += generator.normal(size=(80, 16)) * 3 * (fault == "novel")
    assert fault in drift_of(reference, embeddings, answers).reasons


def test_something_unlike_any_training_example_can_be_turned_away(run):
    usual, strange = (run.predict(pictures, max_novelty=1.5) for pictures, _ in (arrays(10, 7), noisy([10], 7)))
    assert all(row["label"] for row in usual)
    assert not any(row["label"] for row in strange)
    assert min(row["novelty"] for row in strange) > max(row["novelty"] for row in usual)


def test_the_command_checks_a_folder(run):
    write_arrays("usual", *arrays(15, 7))
    write_arrays("strange", *noisy([15] * 3, 7))
    usual, strange = (command("drift", run.path, folder, "--json") for folder in ("usual", "strange"))
    assert (usual.returncode, json.loads(usual.stdout)["drifted"]) == (0, False)
    assert (strange.returncode, json.loads(strange.stdout)["drifted"]) == (1, True)


def test_too_few_inputs_are_not_called_free_of_drift(run):
    assert run.drift(arrays(2)[0]).explanation.startswith("Not checked")


def test_a_run_without_a_reference_still_predicts(run):
    shutil.copytree(run.path, "run")
    Path("run/reference.safetensors").unlink()
    assert len(tk.load("run").predict(arrays(1)[0])) == 3
    with pytest.raises(tk.TransferkitError, match="reference"):
        tk.load("run").drift(arrays(15)[0])


def test_a_loaded_run_keeps_its_reference_when_its_folder_is_overwritten(run, shapes):
    shutil.copytree(run.path, "run")
    old, pictures = tk.load("run"), arrays(2)[0]
    tk.fit(shapes / "test", out="run", overwrite=True, **TINY | {"depth": 2, "tune_last": 1, "views": 0})
    assert list(old.predict(pictures)) == list(run.predict(pictures))
    with pytest.raises(tk.TransferkitError, match="overwritten"):
        old.export("export")
