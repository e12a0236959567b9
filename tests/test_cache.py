import os

import numpy as np
import pytest
import safetensors.torch
import torch
from making import TINY, arrays, draw, write_folder

import transferkit as tk
from transferkit import cache_folder
from transferkit.training import cache


class Squares:
    def __init__(self):
        self.computed = []

    def fetch(self, numbers):
        numbers = np.array(numbers)

        def produce(positions):
            for start in range(0, len(positions), 4):
                part = numbers[positions[start : start + 4]]
                self.computed += part.tolist()
                yield [torch.tensor(part**2).repeat(100, 1).T]

        rows = cache.fetch(["squares"], np.stack([numbers, numbers], 1).view(np.uint8), produce)
        return rows and rows[0][torch.arange(len(numbers))][:, 0].tolist()


def test_only_new_rows_are_computed():
    squares = Squares()
    assert squares.fetch([1, 2, 3]) == [1, 4, 9]
    assert squares.fetch([4, 3, 1, 1]) == [16, 9, 1, 1]
    assert squares.computed == [1, 2, 3, 4]


def test_rows_past_the_memory_limit_are_read_from_disk(monkeypatch):
    monkeypatch.setattr(cache, "MOST_MEMORY_BYTES", 1000)
    monkeypatch.setattr(cache, "SHARD_BYTES", 5000)
    assert Squares().fetch(range(30)) == [number**2 for number in range(30)]
    assert len(cache_folder.shards()) == 4


def test_the_folder_stays_bounded_and_keeps_what_is_not_its_own(monkeypatch):
    monkeypatch.setenv("TRANSFERKIT_CACHE_GB", "0.00002")
    own = cache_folder.location() / "squares" / "mine.shard.txt"
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    for start in range(0, 100, 10):
        Squares().fetch(range(start, start + 10))
        assert 0 < sum(status.st_size for status in cache_folder.shards().values()) <= 20_000
    cache_folder.trim(0)
    assert list(own.parent.iterdir()) == [own]


def test_a_damaged_shard_or_a_full_disk_costs_only_time(monkeypatch):
    Squares().fetch([1, 2])
    (shard,) = cache_folder.shards()
    shard.write_bytes(shard.read_bytes()[:-10])

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", full)
    assert Squares().fetch([1, 2]) == [1, 4]


@pytest.mark.parametrize("settings", [{"views": 2}, {"views": 2, "tune_last": 2, "epochs": 2}])
def test_results_are_the_same_cold_warm_and_with_no_cache(settings, monkeypatch):
    pictures, labels = arrays(10)

    def scores():
        place = {"depth": 4, "pooling": "grid2", "precision": "float32"}
        return tk.fit(pictures, labels, **TINY, **place, **settings).predict(pictures).scores

    cold, shards = scores(), set(cache_folder.shards())
    np.testing.assert_array_equal(scores(), cold)
    assert set(cache_folder.shards()) == shards
    monkeypatch.setenv("TRANSFERKIT_CACHE_GB", "0")
    monkeypatch.setattr(cache, "MOST_MEMORY_BYTES", 0)
    np.testing.assert_allclose(scores(), cold, atol=2e-3)


def test_a_file_edited_after_caching_is_read_again():
    folder = write_folder("data", 12)
    tk.fit(folder, **TINY)
    draw("ring", np.random.default_rng(5)).save(folder / "bar/0-0.png")
    stored = [row for row in tk.fit(folder, **TINY).predictions() if row["path"] == "data/bar/0-0.png"]
    assert [row["label"] for row in stored if row["split"] == "cross_validation"] == ["ring"]


def test_a_folder_that_another_job_removes_is_passed_over(monkeypatch):
    assert Squares().fetch([1]) == [1]
    scan = os.scandir

    def vanishing(path):
        if str(path).endswith("squares"):
            raise FileNotFoundError(path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", vanishing)
    assert Squares().fetch([1, 2]) == [1, 4]
