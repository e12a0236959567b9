import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from transferkit.analysis.graded import Graded
from transferkit.analysis.metrics import measure


def scored(truth, chosen, units=None):
    units = np.arange(len(truth)) if units is None else units
    return measure(Graded.of(np.eye(4)[list(chosen)], "0123", [str(label) for label in truth], units))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=40))
def test_rates_agree_with_scikit_learn_and_lie_in_their_intervals(pairs):
    truth, chosen = zip(*pairs, strict=True)
    metrics = scored(truth, chosen)
    assert metrics.accuracy == pytest.approx(sklearn.metrics.accuracy_score(truth, chosen))
    assert metrics.macro_f1 == pytest.approx(sklearn.metrics.f1_score(truth, chosen, average="macro"))
    assert metrics.balanced_accuracy == pytest.approx(sklearn.metrics.balanced_accuracy_score(truth, chosen))
    for name, (low, high) in metrics.intervals.items():
        assert 0 <= low <= metrics[name] + 1e-9 <= high + 2e-9 <= 1 + 2e-9
        assert high > low


@pytest.mark.parametrize("copies", [1, 10])
def test_the_interval_holds_the_true_accuracy_whatever_the_copies(copies):
    generator, units = np.random.default_rng(0), np.arange(60).repeat(copies)
    intervals = [
        scored(units * 0, (generator.random(60) > 0.85).astype(int)[units], units).intervals["accuracy"]
        for _ in range(150)
    ]
    assert np.mean([low <= 0.85 <= high for low, high in intervals]) >= 0.9
    assert np.mean([high - low for low, high in intervals]) < 0.2
