import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transferkit as tk
from transferkit.analysis.answer_key import AnswerKey
from transferkit.studies.subsets import Schedule

SIZES = np.repeat([32, 64, 128, 256, 512], 3)


def law(size, floor=0.02, exponent=-0.5):
    return floor + 0.08 * (size / 512) ** exponent


def test_the_interval_holds_the_error_of_a_noisy_power_law():
    generator, held, misses = np.random.default_rng(0), 0, []
    for _ in range(30):
        shape = generator.uniform(0, 0.04), generator.uniform(-0.75, -0.35)
        errors = generator.binomial(2_000, law(SIZES, *shape)) / 2_000
        forecast, truth = tk.Curve(SIZES, errors, dev_count=2_000).error_at(2_048), law(2_048, *shape)
        held += forecast.low <= truth <= forecast.high
        misses.append(abs(forecast.value / truth - 1))
    assert held >= 27
    assert np.median(misses) < 0.15


def test_a_level_curve_says_that_data_will_not_help_and_a_falling_one_how_much():
    level = tk.Curve(SIZES, 0.2 + 1 / SIZES, dev_count=5_000, target_error=0.05)
    assert not level.still_falling
    assert not level.examples_for(0.05).reachable
    assert "More data alone" in repr(level)
    need = tk.Curve(SIZES, law(SIZES), dev_count=5_000).examples_for(law(1_500))
    assert need.low < 1_500
    assert need.value == pytest.approx(1_500, rel=0.5)
    assert not need.guess


def test_past_four_times_is_a_guess():
    curve = tk.Curve(sizes=[25, 25, 50, 100], dev_errors=[0.41, 0.39, 0.30, 0.22])
    assert [each.size for each in curve.forecast] == [200, 400]
    assert 0.1 < curve.error_at(400).value < 0.18
    assert (curve.error_at(400).guess, curve.error_at(401).guess) == (False, True)


def test_a_forecast_starts_from_the_error_measured_on_all_the_data():
    curve = tk.Curve([10, 15, 22, 33, 50], [0.26, 0.25, 0.22, 0.11, 0.08], dev_count=50)
    assert curve.error_at(100).value < 0.08


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.integers(1, 10**6), st.floats(0, 1)), min_size=3, max_size=8, unique_by=lambda fit: fit[0])
)
def test_any_curve_gives_falling_ordered_forecasts_and_survives_json(fits):
    curve = tk.Curve(*zip(*fits, strict=True), dev_count=100)
    double, fourfold = curve.forecast
    assert 0 <= fourfold.low <= fourfold.value <= fourfold.high <= 1
    assert fourfold.value <= double.value * 1.01
    stored = json.loads(json.dumps(curve.to_dict(), allow_nan=False))
    assert tk.Curve.from_dict(stored).to_dict() == stored


def test_too_few_sizes_give_points_but_no_forecast():
    curve = tk.Curve([10, 20], [([0, 1], [0, 0]), ([0, 1], [0, 1])])
    assert [point.dev_error for point in curve.points] == [0.5, 0]
    with pytest.raises(tk.TransferkitError, match="3 different sizes"):
        curve.error_at(40)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.integers(1, 4), st.integers(0, 9))
def test_subsets_are_nested_stratified_and_of_whole_units(counts, copies, seed):
    labels, units = np.repeat(np.arange(len(counts)), counts).repeat(copies), np.arange(sum(counts)).repeat(copies)
    subsets = Schedule(5, 1, seed).subsets(AnswerKey({}, {"label": labels}, units))
    assert len(subsets[-1][1]) == len(labels)
    for (size, positions), (_, larger) in zip(subsets, subsets[1:] + subsets[-1:], strict=True):
        assert set(positions) <= set(larger)
        assert set(np.bincount(units[positions])) <= {0, copies}
        taken = np.bincount(labels[positions], minlength=len(counts))
        assert taken.min() >= 1
        assert np.abs(taken - np.bincount(labels) * size / len(labels)).max() <= len(counts) * copies


@pytest.mark.parametrize(
    ("dev", "train"),
    [
        ([0.5, 0.3, 0.2, 0.2, 0.2], None),
        ([0.1, 0.02, 0, 0, 0], None),
        ([0.5, 0.35, 0.26, 0.22, 0.205], [0.1, 0.15, 0.18, 0.195, 0.2]),
    ],
)
def test_more_data_is_not_promised_on_a_plateau_at_zero_or_under_bias(dev, train):
    curve = tk.Curve([50, 100, 200, 400, 800], dev, train, dev_count=300)
    assert "will pay" not in repr(curve)
    assert curve.error_at(3_200).value >= (train or [0])[-1] * 0.99


def test_a_curve_far_short_of_the_data_forecasts_from_its_own_end():
    assert tk.Curve([12, 15, 20], [0.4, 0.3, 0.24], examples=200).forecast[0].size == 40
