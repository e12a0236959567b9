import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from transferkit.data import splits

rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 60), st.none() | st.sampled_from("abcdefgh")), min_size=1)


def lots_of(count, seed=0):
    return splits.find_units([str(key) for key in range(count)], [None] * count, seed)[1]


@given(rows, st.floats(0.05, 0.6), st.integers(0, 9))
def test_copies_and_groups_stay_together_and_every_class_trains(rows, share, seed):
    labels, keys, groups = (np.array(column) for column in zip(*rows, strict=True))
    units, lots = splits.find_units(keys.astype(str), groups, seed)
    held, folds = splits.hold_out(labels, lots, share), splits.folds(labels, units, 5)
    related = (keys[:, None] == keys) | ((groups[:, None] == groups) & np.not_equal(groups, None))
    for side in (held, folds):
        assert (side[:, None] == side)[related].all()
    assert set(labels[~held]) == set(labels)


@given(st.lists(st.integers(1, 120), min_size=2, max_size=6), st.integers(0, 99))
def test_classes_keep_their_proportions(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    held = np.bincount(labels, splits.hold_out(labels, lots_of(len(labels), seed), 0.2))
    for count, out in zip(counts, held, strict=True):
        assert out == 0 if count == 1 else max(1, 0.16 * count - 0.5) <= out <= max(1, 0.24 * count + 0.5)


@given(st.integers(0, 99))
def test_examples_keep_their_side_when_data_is_added_or_corrected(seed):
    labels, lots = np.arange(6000) % 3, lots_of(6000, seed)
    before = splits.hold_out(labels[:5000], lots[:5000], 0.2)
    labels[:50] = 0
    assert (splits.hold_out(labels, lots, 0.2)[:5000] == before).all()


@given(st.lists(st.integers(1, 120), min_size=2, max_size=6), st.integers(5, 100))
def test_samples_hold_every_class_and_nest(counts, size):
    labels = np.repeat(np.arange(len(counts)), counts)
    small, large = (splits.sample(labels, lots_of(len(labels)), count) for count in (size, 2 * size))
    assert set(labels[small]) == set(labels)
    assert set(small) <= set(large)
    assert len(small) <= size + 3 * len(counts)


@given(st.integers(10_001, 5_000_000))
def test_large_sets_give_up_only_what_is_needed(count):
    assert 625 <= count * splits.held_out_share(count, 10, 1 / 16) <= 2000
