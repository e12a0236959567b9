"""Tests make their own pictures and use small networks with random weights, unless they say otherwise."""

import functools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from making import TINY, write_folder
from sound_and_text import write_model

import transferkit as tk

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    os.environ["TRANSFERKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRANSFERKIT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """train and test folders of three shapes."""
    root = tmp_path_factory.mktemp("shapes")
    write_folder(root / "train", 20, seed=0)
    write_folder(root / "test", 10, seed=1)
    return root


@pytest.fixture(scope="session")
def run(shapes, tmp_path_factory):
    return tk.fit(shapes / "train", out=tmp_path_factory.mktemp("runs") / "shapes", **TINY)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Gives the folder of a small Transformers model with random weights."""
    home = tmp_path_factory.mktemp("models")
    return functools.cache(lambda family: str(write_model(home / family, family)))


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return folder
