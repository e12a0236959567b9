"""Themes, tags, label checks and audits, on planted faults and clean controls."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, arrays
from PIL import Image, ImageFilter
from sound_and_text import SPECTROGRAM, tones, write_clips, write_rows

import transferkit as tk
from transferkit.analysis import neighbours

FIXED = {**TINY, "depth": 3, "pooling": "grid4", "tune_last": 1, "views": 0}


def answers(error_rates, seed=0, classes=4):
    """Labels, and predictions that are wrong at each example's own rate."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(classes, size=len(error_rates))
    shifts = generator.integers(1, classes, len(labels)) * (generator.random(len(labels)) < error_rates)
    return labels, (labels + shifts) % classes


def confident(truth, classes=4):
    return np.eye(classes)[truth] * 0.96 + 0.04 / classes


def test_a_slice_with_more_mistakes_is_the_first_theme_with_its_share():
    site = np.arange(1_000) % 5
    labels, predicted = answers(np.where(site == 3, 0.4, 0.03))
    analysis = tk.ErrorAnalysis(labels, predicted, metadata={"site": site, "day": np.arange(1_000) % 7})
    (theme,) = analysis.findings
    wrong = labels != predicted
    assert (theme.name, theme.mistakes) == ("site=3", wrong[site == 3].sum())
    assert theme.remaining_error == pytest.approx(wrong[site != 3].sum() / 1_000)
    assert len(analysis.mistakes) == 100 < analysis.mistake_count
    assert analysis.pairs[0].count == max(np.unique((labels * 4 + predicted)[wrong], return_counts=True)[1])


def test_clean_controls_have_no_finding():
    metadata = {"site": np.arange(600) % 5, "writer": np.arange(600) % 40, "age": np.arange(600) % 61}
    pairs = [answers(np.full(600, 0.08), seed) for seed in range(60)]
    assert sum(bool(tk.ErrorAnalysis(*pair, metadata=metadata).findings) for pair in pairs) <= 1
    assert sum(bool(tk.Audit(*pair, metadata).findings) for pair in pairs[:20]) <= 1


def test_a_hard_class_does_not_pass_for_a_hard_slice():
    labels = np.arange(1_000) % 4
    predicted = np.where((labels == 0) & (np.arange(1_000) % 12 == 0), 1, labels)
    assert not tk.ErrorAnalysis(labels, predicted, metadata={"shelf": labels == 0}).findings


def test_mistakes_that_look_alike_are_grouped():
    generator = np.random.default_rng(0)
    labels, embeddings = np.arange(400) % 4, generator.normal(size=(400, 200))
    embeddings[:20] += generator.normal(size=200)
    look, *_ = tk.ErrorAnalysis(labels, (labels + (np.arange(400) < 30)) % 4, embeddings=embeddings).themes
    assert (look.kind, look.members.tolist(), look.finding) == ("look", list(range(20)), False)


def test_tags_overlap_and_those_on_the_sample_stand_for_all():
    labels, predicted = np.zeros(1_000, int), (np.arange(1_000) < 400).astype(int)
    sample = [each["path"] for each in tk.ErrorAnalysis(labels, predicted).mistakes]
    smudged, torn = tk.ErrorAnalysis(labels, predicted, tags={"torn": sample[40:60], "smudged": sample[:50]}).tags
    assert (smudged.share, torn.share, smudged.remaining_error) == pytest.approx((0.5, 0.2, 0.2))
    assert smudged.share_interval[0] < 0.5 < smudged.share_interval[1]
    (whole,) = tk.ErrorAnalysis(labels, predicted, tags={"early": range(300)}).tags
    assert (whole.share, whole.share_interval) == (0.75, None)


def test_blurred_dev_pictures_come_first():
    pictures, labels = arrays(70, 1)
    blur = ImageFilter.GaussianBlur(6)
    blurred = [
        np.asarray(Image.fromarray(each).filter(blur)) if at % 10 == 0 else each for at, each in enumerate(pictures)
    ]
    run = tk.fit(*arrays(15), dev=(blurred, labels), **FIXED)
    assert run.errors().themes[0].name == "blurred"
    assert not run.errors((pictures, labels)).findings


def test_the_audit_names_a_degraded_speaker():
    (clips, labels), generator = tones(32), np.random.default_rng(0)
    speakers = [f"s{at % 4}" for at in range(len(clips))]
    hissing = [(generator.normal(0, 0.1, len(samples)), rate) for samples, rate in clips]
    degraded = [bad if speaker == "s2" else good for good, bad, speaker in zip(clips, hissing, speakers, strict=True)]
    tables = [
        write_rows(f"{name}.csv", path=write_clips(name, own, labels), label=labels, speaker=speakers)
        for name, own in (("degraded", degraded), ("clean", clips))
    ]
    run = tk.fit(tables[0], effort="quick", **SPECTROGRAM)
    assert [(each.column, each.group) for each in run.audit().findings] == [("speaker", "s2")]
    assert not run.audit(tables[1]).findings


def test_audit_scores_match_scikit_learn_and_intervals_widen_with_more_groups():
    from sklearn.metrics import precision_score, recall_score

    site = np.arange(900) % 3
    for classes, options in ((2, {"pos_label": 1}), (4, {"average": "macro"})):
        labels, predicted = answers(np.full(900, 0.2), classes=classes)
        positive = options.get("pos_label")
        few = tk.Audit(labels, predicted, {"site": site}, positive_class=positive)
        for group in few.groups["site"]:
            pair = labels[site == int(group.name)], predicted[site == int(group.name)]
            assert group.scores["precision"].value == pytest.approx(precision_score(*pair, **options))
            assert group.scores["recall"].value == pytest.approx(recall_score(*pair, **options))
    many = tk.Audit(labels, predicted, {"site": site, "day": np.arange(900) % 11})
    assert many.groups["site"][0].scores["error"].high > few.groups["site"][0].scores["error"].high
    assert len(few.plot().get_yticklabels()) == 3


def test_a_gate_fails_past_its_gap_and_when_it_cannot_be_checked():
    site = np.arange(200) % 2
    pair = np.zeros(200, int), (np.arange(200) % 10 == 1).astype(int)
    assert tk.Audit(*pair, {"site": site}, max_gap=0.2).passed
    assert not tk.Audit(*pair, {"site": site}, max_gap=0.19).passed
    assert not tk.Audit(*pair, {"site": 100 + np.arange(200) % 20}, by="site", max_gap=0.9).passed
    assert not tk.Audit(*pair, {"site": site}, by="sex", max_gap=1).passed
    assert not tk.Audit(*pair, {"site": site * 0}, by="site", max_gap=1).passed


def test_wrong_labels_come_first_and_their_pattern_is_named():
    truth, generator = np.arange(1_000) % 4, np.random.default_rng(0)
    flipped = generator.permutation(1_000)[:50]
    anywhere = truth.copy()
    anywhere[flipped] = (truth[flipped] + generator.integers(1, 4, 50)) % 4
    check = tk.LabelCheck(anywhere, confident(truth))
    assert (sorted(int(each["path"]) for each in check.suspects), check.pattern) == (sorted(flipped), "random")
    assert all(each["suggested"] == str(truth[int(each["path"])]) for each in check.suspects)
    assert "1 labelled as 3" in tk.LabelCheck(np.where(np.arange(1_000) % 20 == 1, 3, truth), confident(truth)).headline
    batch = tk.LabelCheck(anywhere, confident(truth), metadata={"batch": np.isin(range(1_000), [*flipped, *range(99)])})
    assert "batch=True" in batch.concentrations[0]
    assert not tk.LabelCheck(truth, confident(truth)).suspects


def test_near_duplicates_and_outliers_are_found_and_only_those():
    generator, labels = np.random.default_rng(0), np.arange(300) % 4
    embeddings = generator.normal(size=(300, 64))
    clean = tk.LabelCheck(labels, confident(labels), embeddings=embeddings)
    assert not clean.duplicates + clean.outliers
    embeddings[201], embeddings[7] = embeddings[100] + generator.normal(0, 0.1, 64), 3 * embeddings[7]
    check = tk.LabelCheck(labels, confident(labels), embeddings=embeddings)
    assert [(each["rows"], each["conflicting"]) for each in check.duplicates] == [([100, 201], True)]
    assert [each["path"] for each in check.outliers] == ["7"]


def test_trees_find_near_copies_in_a_large_set():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(7_000, 32)).astype(np.float32)
    points[-200:] = points[:200] + generator.normal(0, 0.1, (200, 32))
    positions, _ = neighbours.nearest(points)
    assert (positions[-200:, 0] == np.arange(200)).mean() > 0.97
    assert all(len(set(each)) == neighbours.NEIGHBOURS for each in positions[::50])


@given(st.integers(200, 5_000), st.integers(0, 99))
def test_shortening_keeps_distances(width, seed):
    first, second = np.random.default_rng(seed).random((2, 1, width), np.float32)
    ratio = np.linalg.norm(neighbours.shortened(first) - neighbours.shortened(second)) / np.linalg.norm(first - second)
    assert 0.75 < ratio < 1.25


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from(["a", "", "1.5"])), min_size=1))
def test_any_predictions_can_be_analysed(rows):
    labels, guesses, site = map(np.array, zip(*rows, strict=True))
    known = {"metadata": {"site": site}, "classes": range(3)}
    analysis = tk.ErrorAnalysis(labels, confident(guesses, 3), **known)
    assert sum(each.count for each in analysis.pairs) == (labels != guesses).sum()
    assert all(0 <= each.remaining_error <= analysis.error for each in (*analysis.pairs, *analysis.themes))
    audit = tk.Audit(labels, confident(guesses, 3), by="site", **known)
    assert sum(each.count for each in audit.groups["site"]) == len(rows)
    assert all(each.low <= each.value <= each.high for group in audit.groups["site"] for each in group.scores.values())
    assert all(map(repr, (analysis, audit, tk.LabelCheck(labels, confident(guesses, 3), **known))))
