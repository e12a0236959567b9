"""Each server is a real one, on a port of the loopback interface that the system chooses."""

import contextlib
import csv
import io
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import soundfile
from making import TINY, arrays, command, noisy
from PIL import Image, ImageOps
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from sound_and_text import SPECTROGRAM, sentences, tones, write_clips, write_rows

import transferkit as tk

FIXED = {"depth": "all", "tune_last": 1, "views": 0, "device": "cpu"}


def serving(run, *options, **environment):
    return started("-m", "transferkit", "serve", run, "--port", 0, *options, **environment)


@contextlib.contextmanager
def started(*words, **environment):
    arguments = [sys.executable, *map(str, words)]
    environment = {**os.environ, "XDG_STATE_HOME": str(Path("state").absolute()), **environment}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    state = str(tmp_path_factory.mktemp("state"))
    with serving(run.path, "--max-megabytes", 1, XDG_STATE_HOME=state, TRANSFERKIT_ADMIN_TOKEN="operator") as client:
        client.state = state
        yield client


def encoded(picture):
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def send(client, *files, **options):
    named = [each if isinstance(each, tuple) else ("picture.png", each) for each in files]
    return client.post("/predict", files=[("file", each) for each in named], **options)


BAR = encoded(arrays(1, seed=3)[0][0])


def test_it_answers_as_the_run_does_and_names_the_model(run, server):
    pictures = arrays(3, seed=3)[0]
    answer = send(server, *map(encoded, pictures), params={"top_k": 2}).json()
    assert server.base_url.host == "127.0.0.1"
    assert answer["model"] == run.identifier == server.get("/health").json()["model"]
    for served, own in zip(answer["predictions"], run.predict(pictures, top_k=2), strict=True):
        names = own.keys() & served.keys()
        assert names >= {"label", "confidence", "novelty"}
        assert {name: served[name] for name in names} == pytest.approx({name: own[name] for name in names}, abs=1e-4)


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"files": {"file": ("a.png", b"not a picture")}}, 422, "a.png cannot be read"),
        ({"files": {"file": ("a.png", BAR[:200])}}, 422, "a.png cannot be read"),
        ({"files": {"file": ("a.png", b"")}}, 422, "a.png cannot be read"),
        ({"files": {"file": ("a.wav", b"RIFF")}}, 415, "This model takes"),
        ({"files": {"file": ("a.png", bytes(1_100_000))}}, 413, "1,000,000 bytes"),
        ({"files": {"file": ("a.png", encoded(Image.new("1", (9_000, 9_000))))}}, 413, "pixels"),
        ({"files": [("file", ("a.png", b"a"))] * 257}, 413, "256"),
        ({"files": {"picture": ("a.png", BAR)}}, 422, "field called `file`"),
        ({"files": {"file": ("a.png", BAR)}, "params": {"top_k": "0"}}, 422, "top_k"),
        ({"files": {"file": ("a.png", BAR)}, "params": {"window": "2"}}, 422, "no parameter 'window'"),
        ({"json": {"text": "hello"}}, 415, "multipart"),
        ({"content": b"--", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"files": {"file": ("a.png", BAR)}, "headers": {"Origin": "http://site.invalid"}}, 403, "other sites"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, request_, status, cause):
    response = server.post("/predict", **request_)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_bad_inputs_do_not_fail_the_others(server):
    good, bad = send(server, BAR, b"broken").json()["predictions"]
    assert (good["label"], good["error"], bad["label"], bool(bad["error"])) == ("bar", None, None, True)
    with ThreadPoolExecutor(8) as pool:
        statuses = [each.status_code for each in pool.map(lambda file: send(server, file), [BAR, b"broken"] * 30)]
    assert statuses == [200, 422] * 30


def test_drift_is_reported_when_the_inputs_change_and_not_before(server):
    send(server, *map(encoded, arrays(70, seed=4)[0]))
    before = server.get("/drift").json()
    send(server, *map(encoded, noisy([30] * 3, seed=4)[0]))
    assert (before["checked"], before["drifted"], server.get("/drift").json()["drifted"]) == (True, False, True)
    families = {each.name: each.samples for each in text_string_to_metric_families(server.get("/metrics").text)}
    assert families["transferkit_drifted"][0].value == 1
    assert "/predict" in server.get("/openapi.json").json()["paths"]


def test_switches_under_load_lose_no_request_and_a_broken_run_leaves_the_old_one(run, shapes, server):
    other = tk.fit(shapes / "test", out="other", **TINY | FIXED)
    shutil.copytree("other", "broken")
    max(Path("broken").glob("*.safetensors"), key=os.path.getsize).write_bytes(b"cut")
    stop, operator = threading.Event(), {"Authorization": "Bearer operator"}

    def switch(*arguments):
        return command("switch", *arguments, "--port", server.base_url.port, XDG_STATE_HOME=server.state)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(lambda: [send(server, BAR) for _ in iter(stop.is_set, True)]) for _ in range(3)]
        try:
            assert other.identifier in switch("other").stdout
            assert run.identifier in switch("other").stdout
            assert "goes on serving" in switch("broken").stderr
            assert send(server, BAR).json()["model"] == other.identifier
            for _ in range(8):
                server.post("/admin/rollback", headers=operator).raise_for_status()
                time.sleep(0.05)
            assert switch("--back").returncode == 0
        finally:
            stop.set()
    answers = [response.raise_for_status().json() for each in callers for response in each.result()]
    assert {each["model"] for each in answers} == {run.identifier, other.identifier}
    assert send(server, BAR).json()["model"] == run.identifier
    assert server.post("/admin/rollback").status_code == 403


def test_the_page_answers_for_a_file_and_shows_its_name_as_text(server, browser):
    page, name = browser.new_page(), "<img src=x onerror=alert(1)>.png"
    page.goto(str(server.base_url))
    page.set_input_files("input[type=file]", {"name": name, "mimeType": "image/png", "buffer": BAR})
    expect(page.locator("#answers")).to_contain_text("bar")
    expect(page.locator("#answers")).to_contain_text(name)


def test_a_token_admits_callers_but_not_to_switch_and_overload_gets_503(run):
    with serving(run.path, "--queue", 1, TRANSFERKIT_TOKEN="secret") as client:
        assert [client.get(path).status_code for path in ("/health", "/drift", "/metrics")] == [200, 401, 401]
        assert send(client, BAR, headers={"Authorization": "Bearer wrong"}).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert client.post("/admin/switch", json={"path": str(run.path)}).status_code == 403
        with ThreadPoolExecutor(8) as pool:
            assert {each.status_code for each in pool.map(lambda _: send(client, *[BAR] * 100), range(16))} == {
                200,
                503,
            }
        assert send(client, BAR).status_code == 200
    assert [path.name for path in Path().rglob("*") if path.is_file()] == []


def test_logged_sound_is_a_pool_for_suggest_and_once_labelled_data_for_fit():
    write_clips("clips", *tones(5))
    run, clips = tk.fit("clips", out="run", **FIXED | SPECTROGRAM), write_clips("new", *tones(5, seed=1))
    with serving("run", "--log-inputs", "log") as client:
        answer = send(client, *[("../../clip.wav", path.read_bytes()) for path in clips]).json()
        soundfile.write(piped := io.BytesIO(), *soundfile.read(clips[0]), format="flac")
        # A FLAC that was written to a pipe states no length.
        piped.getbuffer()[22:26] = bytes(4)
        logged = Path("log/inputs.csv").read_bytes()
        assert send(client, ("piped.flac", piped.getvalue())).json()["predictions"][0]["label"] == "low"
    Path("log/inputs.csv").write_bytes(logged)
    assert [each["label"] for each in answer["predictions"]] == [each["label"] for each in run.predict(clips)]
    assert len(run.suggest("log/inputs.csv", 4)) == 4
    with open("log/inputs.csv", newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    write_rows("log/labelled.csv", path=paths, label=[path.parent.name for path in clips])
    assert tk.fit("log/labelled.csv", out="again", **FIXED | SPECTROGRAM).classes == run.classes


def test_text_comes_as_json_and_stays_text_in_the_log(small):
    texts, labels = sentences(10)
    write_rows("texts.csv", text=texts, label=labels)
    run, sent = tk.fit("texts.csv", out="run", backbone=small("bert"), **FIXED), [texts[0], "=1+1 we saw", "we\r=saw"]
    with serving("run", "--log-inputs", "log") as client:
        answer = client.post("/predict", json={"text": sent}).json()
        for body, status in (({"text": 3}, 422), ({"text": "a" * 100_001}, 413), ({"text": " "}, 422)):
            assert client.post("/predict", json=body).status_code == status
        assert send(client, BAR).status_code == 415
        assert "a table" in send(client, ("texts.csv", Path("texts.csv").read_bytes())).json()["detail"]
        logged = Path("log/inputs.csv").read_bytes()
        Path("log/inputs.csv").write_text("text", encoding="utf-16")
        assert client.post("/predict", json={"text": "we saw"}).status_code == 200
    Path("log/inputs.csv").write_bytes(logged)
    assert [each["label"] for each in answer["predictions"]] == [each["label"] for each in run.predict(sent)]
    assert "\n=1+1" not in Path("log/inputs.csv").read_text(encoding="utf-8")
    assert [row["text"] for row in run.predict("log/inputs.csv")] == sent


def test_a_script_serves_several_tasks_through_its_own_step():
    pictures, shapes = arrays(10)
    labels = {"shape": shapes, "size": [float(each.mean()) for each in pictures]}
    run = tk.fit(pictures, labels, out="run", preprocess=ImageOps.invert, **TINY | FIXED)
    script = "import PIL.ImageOps, transferkit; "
    script += "transferkit.serve('run', port=0, preprocess=PIL.ImageOps.invert, log_inputs='log')"
    with started("-c", script) as client:
        (served,), own = send(client, encoded(pictures[0])).json()["predictions"], run.predict(pictures[:1])[0]
    assert (served["shape"], served["size"]) == (own["shape"], pytest.approx(own["size"], rel=1e-4))
    assert f"shape={own['shape']};size=" in Path("log/inputs.csv").read_text()
