"""`transferkit serve` on loopback: its speed beside a plain handler, drift, and switches under load."""

import argparse
import contextlib
import io
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import pools
from harness import TRANSFERKIT, header, row, script, timed
from PIL import Image

from transferkit.serving.operating import switch

CALLERS, CHECK_EVERY = 16, 10
PARTS = ("speed", "drift", "switches")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("tasks", type=Path)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--keep", type=Path, help="A folder for the runs and exports, so that they are made once.")
arguments = parser.parse_args()


def model(task: str) -> tuple[Path, Path]:
    """A default fit and its export."""
    run, export = home / task, home / f"{task}-export"
    if not export.exists():
        timed(*TRANSFERKIT, "fit", arguments.tasks / task / "train", "--out", run, "--quiet")
        print(timed(*TRANSFERKIT, "export", run, "--out", export, "--quiet").output, file=sys.stderr)
    return run, export


@contextlib.contextmanager
def server(*command: object) -> Iterator[tuple[int, int]]:
    """Its port and process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*map(str, command), "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    ask(HTTPConnection("127.0.0.1", port), "/health")
                    break
                time.sleep(0.2)
            yield port, process.pid
        finally:
            process.terminate()


def ours(export: Path, precision: str = "auto") -> tuple[object, ...]:
    return *TRANSFERKIT, "serve", export, "--precision", precision


def ask(connection: HTTPConnection, route: str, file: bytes | None = None) -> Any:
    """Any status but 200 ends the benchmark, so a result means that no request was lost."""
    start = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="picture"\r\n\r\n'
    body = file and start + file + b"\r\n--edge--\r\n"
    connection.request("POST" if file else "GET", route, body, {"Content-Type": "multipart/form-data; boundary=edge"})
    if (response := connection.getresponse()).status != 200:
        raise SystemExit(f"{response.status}: {response.read()!r}")
    return json.load(response)


def load(port: int, files: list[bytes], callers: int = CALLERS) -> tuple[list[Any], np.ndarray, float]:
    """The answers, their latencies, and requests a second. Each caller waits for an answer before it sends again."""
    answers, latencies = [None] * len(files), np.zeros(len(files))

    def call(first: int) -> None:
        with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
            for at in range(first, len(files), callers):
                sent = time.perf_counter()
                answers[at] = ask(connection, "/predict", files[at])
                latencies[at] = time.perf_counter() - sent

    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call, range(callers)))
    return answers, latencies, len(files) / (time.perf_counter() - started)


def encoded(pictures: np.ndarray) -> list[bytes]:
    files = [io.BytesIO() for _ in pictures]
    for picture, file in zip(pictures, files, strict=True):
        Image.fromarray(picture).save(file, "png")
    return [file.getvalue() for file in files]


def speed() -> None:
    header("Task", "Server", "Requests a second", "Times as many", "99th percentile", "One caller", "Accuracy")
    for task in ("digits-500", "flowers-500"):
        (run, export), paths = model(task), sorted((arguments.tasks / task).glob("test/*/*"))
        files, rates = [path.read_bytes() for path in paths], []
        ways = {
            "plain handler": (sys.executable, script("plain_server.py"), run),
            "the run": ours(run, "float32"),
            "its export": ours(export, "float32"),
            "its export, `--precision auto`": ours(export),
        }
        for way, command in ways.items():
            with server(*command) as (port, _):
                alone = np.median(load(port, files[:50], 1)[1])
                answers, latencies, rate = load(port, files)
            rates.append(rate)
            labels = np.array([each["predictions"][0]["label"] for each in answers])
            right = np.mean(labels == [path.parent.name for path in paths])
            times = (f"{each * 1e3:.0f} ms" for each in (np.quantile(latencies, 0.99), alone))
            row(task, way, f"{rate:.0f}", f"{rate / rates[0]:.1f}", *times, f"{right:.2%}")


def alarms(port: int, files: list[bytes]) -> list[bool]:
    found = []
    for start in range(0, len(files), CHECK_EVERY):
        load(port, files[start:][:CHECK_EVERY], CHECK_EVERY)
        found.append(ask(HTTPConnection("127.0.0.1", port), "/drift")["drifted"])
    return found


def drift() -> None:
    generator = np.random.default_rng(0)
    digits, usps = (generator.permutation(pools.load(arguments.data, name).test[0]) for name in ("digits", "usps"))
    with server(*ours(model("digits-500")[1])) as (port, _):
        print(f"Alarms over {len(digits):,} MNIST test digits: {sum(alarms(port, encoded(digits)))}")
        for name, changed in (("USPS", usps), ("inverted", 255 - digits)):
            waits = []
            for start in range(0, 1_500, 300):
                load(port, encoded(digits[-start - 201 :][:200]))
                found = alarms(port, encoded(changed[start:][:300]))
                waits.append((found.index(True) + 1) * CHECK_EVERY if any(found) else "not in 300")
            print(f"Requests until drift is reported, for five changes to {name} digits: {waits}", flush=True)


def switches() -> None:
    files, exports = (
        encoded(pools.load(arguments.data, "digits").test[0]),
        [model("digits-500")[1], model("digits-50")[1]],
    )
    with server(*ours(exports[0])) as (port, process), ThreadPoolExecutor(1) as pool:
        names, sizes = set(), []
        for turn in range(10):
            calls = pool.submit(load, port, files[turn % 2 :: 2])
            time.sleep(1)
            switch(None if turn % 3 == 2 else exports[(turn + 1) % 2], port)
            names |= {each["model"] for each in calls.result()[0]}
            sizes.append(int(Path(f"/proc/{process}/statm").read_text().split()[1]) * 4_096 // 10**6)
    print(f"{5 * len(files):,} requests, all answered, by {len(names)} models over 10 switches. Megabytes: {sizes}")


with tempfile.TemporaryDirectory() as scratch:
    home = arguments.keep or Path(scratch)
    for part in (speed, drift, switches):
        if part.__name__ in arguments.only:
            part()
