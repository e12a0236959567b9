"""A user's own step before the backbone."""

import numpy as np
import pytest
from making import TINY, arrays, command, write_arrays
from sound_and_text import SPECTROGRAM, sentences, tones

import transferkit as tk


def corner(picture):
    return picture.crop((0, 0, 32, 32))


def framed(per_class, seed):
    """The shape is a speck in the corner of a large, noisy picture."""
    shapes, labels = arrays(per_class, seed)
    pictures = np.random.default_rng(seed).integers(0, 255, (len(labels), 400, 400, 3), np.uint8)
    pictures[:, :32, :32] = shapes
    return pictures, labels


def test_a_crop_sees_the_picture_at_full_size_and_the_run_asks_for_it():
    write_arrays("data", *framed(8, 0))
    fitted = tk.fit("data", preprocess=corner, out="run", **TINY)
    assert fitted.evaluate(*framed(5, 1)).accuracy == 1
    assert sorted(fitted.examples["digest"]) == sorted(tk.fit(*arrays(8), **TINY).examples["digest"])
    with pytest.raises(tk.TransferkitError, match=r"tk\.load\(path, preprocess=corner\)"):
        tk.load("run")
    loaded = tk.load("run", preprocess=corner)
    np.testing.assert_allclose(loaded.predict("data").scores, fitted.predict("data").scores, atol=1e-6)
    assert loaded.learning_curve(2, 1).points[-1].dev_error == 0
    refused = command("predict", "run", "data")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "corner" in refused.stderr
    assert command("diagnose", "run", "--json").returncode == 0


def test_a_run_with_no_step_takes_none(run):
    with pytest.raises(tk.TransferkitError, match="no preprocess"):
        tk.load(run.path, preprocess=corner)


def test_sound_and_text_have_steps_too(small):
    clips, labels = tones(4)
    padded = [(np.append(samples, np.ones(999)), rate) for samples, rate in clips]
    trimmed = tk.fit(padded, labels, preprocess=lambda samples, rate: samples[:-999], **SPECTROGRAM)
    assert trimmed.examples["digest"] == tk.fit(clips, labels, **SPECTROGRAM).examples["digest"]
    texts, labels = sentences(10)
    run = tk.fit([each[::-1] for each in texts], labels, preprocess=lambda text: text[::-1], backbone=small("bert"))
    assert run.predict("rain storm frost"[::-1]).labels == ["weather"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda picture: picture.shape, "failed on 0 with AttributeError"),
        (lambda picture: None, "gave None"),
        (lambda picture: picture.rotate(np.random.default_rng().uniform(0, 360)), "another result each time"),
    ],
)
def test_a_faulty_step_is_named(step, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        tk.fit(*arrays(3), preprocess=step, **TINY)
