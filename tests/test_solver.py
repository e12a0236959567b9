from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from transferkit.training import solver, systems
from transferkit.training.calibration import find_sharpness
from transferkit.training.problem import Problem

KINDS = pytest.mark.parametrize("kind", ["linear", "kernel"])


def solve(task, *arguments, **options):
    return solver.solve([task], *arguments, **options)


def problem(features, labels, units=None, **options):
    units = np.arange(len(labels)) if units is None else units
    options = {"class_weights": np.ones(labels.max() + 1), **options}
    return Problem(torch.tensor(features).float(), labels, units, device=torch.device("cpu"), **options)


def clusters(count, width=20, seed=0):
    labels = np.arange(count) % 3
    return np.random.default_rng(seed).normal(size=(count, width)) + 1.5 * np.eye(3, width)[labels], labels


@pytest.fixture(params=["by row", "by column"])
def _either_system(request, monkeypatch):
    if request.param == "by column":
        monkeypatch.setattr(systems, "MOST_EXACT_ROWS", 0)


@KINDS
@given(seed=st.integers(0, 1000), copies=st.integers(1, 3))
def test_leaving_a_unit_out_equals_fitting_without_it(kind, seed, copies):
    features, labels = clusters(18 * copies, seed=seed)
    labels, units = labels[:18], np.random.default_rng(seed).integers(0, 9, 18)
    weights = np.array([1.0, 2.0, 0.5])
    whole = problem(features, labels, units, class_weights=weights)
    with mock.patch.object(systems.ByRow, "_lost_share", return_value=0):
        held_out = solve(whole, kind, 0.3).held_out
    out = units == units[0]
    rest = problem(features[np.tile(~out, copies)], labels[~out], class_weights=weights)
    rest.statistics = whole.statistics
    refitted = solve(rest, kind, 0.3)
    expected = (refitted.head(torch.tensor(features[:18][out])) - refitted.held_out.shifts) / refitted.held_out.factors
    torch.testing.assert_close((held_out.logits[out] - held_out.shifts) / held_out.factors, expected, atol=5e-3, rtol=0)


@KINDS
@pytest.mark.parametrize("strength", [0.01, 3, 1e4])
def test_left_out_error_agrees_with_new_examples_at_any_penalty_and_leaks_no_label(kind, strength):
    new_features, new_labels = clusters(600, seed=99)
    errors = []
    for seed in range(30):
        features, labels = clusters(45, seed=seed)
        solution = solve(problem(features, labels), kind, strength)
        actual = (solution.head(torch.tensor(new_features)).argmax(1).numpy() != new_labels).mean()
        shuffled = solve(problem(features, np.random.default_rng(seed).permutation(labels)), kind, strength)
        errors.append([solution.held_out.error - actual, shuffled.held_out.error])
    excess, by_chance = np.mean(errors, 0)
    assert abs(excess) < 0.05
    assert by_chance > 0.63


@KINDS
def test_both_systems_find_the_same_head(kind, monkeypatch):
    features, labels = clusters(90)
    dev_features, dev_labels = clusters(60, seed=1)
    task = problem(features, labels, dev=(torch.tensor(dev_features).float(), dev_labels))
    by_row = solve(task, kind, 0.3)
    monkeypatch.setattr(systems, "MOST_EXACT_ROWS", 0)
    monkeypatch.setattr(systems, "ROWS_AT_ONCE", 32)
    for columns in (4096, 4):
        monkeypatch.setattr(systems, "MOST_COLUMNS", columns)
        head = solve(task, kind, 0.3).head
        torch.testing.assert_close(head(task.dev[0]), by_row.held_out.logits, atol=0.03, rtol=0)


@KINDS
@pytest.mark.usefixtures("_either_system")
def test_random_labels_score_at_chance_even_with_near_copies(kind):
    generator = np.random.default_rng(0)
    units = np.arange(100).repeat(4)
    features = generator.normal(size=(100, 600))[units] + generator.normal(0, 0.01, (400, 600))
    labels = generator.integers(0, 2, 100)[units]
    assert solve(problem(features, labels, units), kind, 0.001).held_out.error > 0.35
    # The control: the same copies, not marked as such, do leak.
    assert solve(problem(features, labels), kind, 0.001).held_out.error < 0.05


@pytest.mark.usefixtures("_either_system")
def test_the_kernel_head_learns_what_no_line_separates():
    features = np.random.default_rng(0).normal(size=(300, 2))
    task = problem(features, (features.prod(1) > 0).astype(int))
    assert solve(task, "kernel").held_out.error < 0.12 < 0.3 < solve(task, "linear").held_out.error


@KINDS
@pytest.mark.usefixtures("_either_system")
@pytest.mark.parametrize("with_dev", [False, True])
def test_scoring_many_rows_in_parts_gives_the_same_scores(kind, with_dev, monkeypatch):
    dev_features, dev_labels = clusters(60, seed=1)
    task = problem(*clusters(90), dev=(torch.tensor(dev_features).float(), dev_labels) if with_dev else None)
    kept = solve(task, kind).held_out.logits
    monkeypatch.setattr(systems, "MOST_KEPT_ROWS", 0)
    monkeypatch.setattr(systems, "ROWS_AT_ONCE", 7)
    torch.testing.assert_close(solve(task, kind).held_out.logits, kept, atol=0.01, rtol=0)


def test_regularisation_follows_held_out_loss():
    solution = solve(problem(*clusters(60, width=60)), start=0.001)
    assert solution.regularization >= 0.1
    assert solution.held_out.loss < solution.tried[0.001].loss


def test_class_weights_move_the_boundary():
    features, labels = clusters(300)
    shares = [
        (solve(problem(features, labels, class_weights=np.array(weights))).held_out.logits.argmax(1) == 0).sum()
        for weights in ([1.0, 1.0, 1.0], [5.0, 1.0, 1.0])
    ]
    assert shares[1] > 1.2 * shares[0]


def test_a_class_in_one_unit_is_not_checked_and_constant_features_stay_finite():
    solution = solve(problem(np.ones((7, 4)), np.array([0, 0, 0, 1, 1, 1, 2])))
    assert solution.held_out.checked.tolist() == [True] * 6 + [False]
    assert solution.head(torch.ones(1, 4)).isfinite().all()


@given(st.floats(0.001, 1000))
def test_calibration_recovers_the_scale_of_true_logits(scale):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(4000, 4, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert find_sharpness(logits / scale, labels, torch.ones(4000)) == pytest.approx(scale, rel=0.08)


def test_a_few_right_answers_do_not_give_certainty():
    scores, labels = torch.eye(2).repeat(3, 1), torch.arange(6) % 2
    assert 0.85 < (scores * find_sharpness(scores, labels, torch.ones(6))).softmax(1).max() < 0.95
