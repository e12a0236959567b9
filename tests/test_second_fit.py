"""A second fit finds the first one's work."""

import numpy as np
import pytest
from making import TINY, arrays
from PIL import Image

import transferkit as tk
from transferkit import cache_folder
from transferkit.inputs import image
from transferkit.training.features import Extractor

FIXED = TINY | {"depth": "all", "pooling": "mean", "views": 2, "augment": "characters"}


@pytest.fixture
def passed(monkeypatch):
    """How many examples and views the frozen layers were run on."""
    counts, run = [], Extractor.run

    def counting(self, backbone, views, work):
        counts.append(len(views))
        return run(self, backbone, views, work)

    monkeypatch.setattr(Extractor, "run", counting)
    return counts


def test_another_penalty_or_more_examples_run_only_what_is_new(passed):
    pictures, labels = arrays(21)
    kept = np.arange(63) % 21 > 0
    tk.fit(pictures[kept], np.array(labels)[kept], **FIXED, tune_last=1)
    assert sum(passed) == 3 * 60
    tk.fit(pictures[kept], np.array(labels)[kept], **FIXED, tune_last=1, regularization=7)
    assert sum(passed) == 3 * 60
    tk.fit(pictures, labels, **FIXED, tune_last=1)
    assert sum(passed) == 3 * 63


@pytest.mark.parametrize("tune_last", [2, 3])
def test_tuned_layers_start_from_what_a_frozen_fit_kept(monkeypatch, passed, tune_last):
    data, settings = arrays(10), FIXED | {"tune_last": tune_last, "epochs": 2, "precision": "float32"}
    with monkeypatch.context() as uncached:
        uncached.setenv("TRANSFERKIT_CACHE_GB", "0")
        expected = tk.fit(*data, **settings).predict(data[0]).scores
    tk.fit(*data, **FIXED, tune_last=1, precision="float32")
    passed.clear()
    np.testing.assert_allclose(tk.fit(*data, **settings).predict(data[0]).scores, expected, atol=2e-3)
    assert passed == []


def test_the_search_keeps_what_tuning_its_deepest_layer_needs(passed):
    data, settings = arrays(10), FIXED | {"views": 0, "augment": "none"}
    tk.fit(*data, **settings | {"depth": "auto"}, tune_last=1)
    passed.clear()
    tk.fit(*data, **settings, tune_last=2, epochs=1)
    assert passed == []


def test_a_large_file_is_decoded_once_unless_it_changes(tmp_path, monkeypatch):
    generator, decoded, decode = np.random.default_rng(0), [], image.decode

    def write(number):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(400, 500, 3), dtype=np.uint8)).save(folder / f"{number}.bmp")

    def digests():
        return tk.fit("photos", **FIXED, tune_last=1).examples["digest"]

    for number in range(6):
        write(number)
    monkeypatch.setattr(image, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    first = digests()
    assert (digests(), len(decoded)) == (first, 6)
    write(0)
    next(file for file in cache_folder.shards() if file.parent.name == "pictures").write_bytes(b"cut")
    assert len(set(digests()) - set(first)) == 1
    cache_folder.trim(0)
    assert not list(cache_folder.location().glob("*/*"))
