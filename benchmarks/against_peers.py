"""Quick and default settings against the best peer, on each task in a folder of tasks."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import peers
import probes
from harness import TRANSFERKIT, header, row, script, timed

FIT = "import sys, transferkit; transferkit.fit(sys.argv[1], out=sys.argv[2], progress=False)"
PREDICT = """
import sys, time, transferkit
run, started = transferkit.load(sys.argv[1]), time.perf_counter()
run.predict(sys.argv[2])
print(time.perf_counter() - started)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
parser.add_argument("names", nargs="*", default=[*peers.BEST, *probes.PEERS])
parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has fastai")
arguments = parser.parse_args()

imports = statistics.median(timed(sys.executable, "-c", "import torch, timm").seconds for _ in range(5))
print(f"Importing torch and timm takes {imports:.1f} s, which the ratios take off both sides.\n")
header("Task", "Way", "Score", "Time", "Ratio", "From Python")
predicting = []
for name in arguments.names:
    task, metric = arguments.tasks / name, "macro_f1" if name.startswith("spam") else "accuracy"
    train, test = probes.location(task, "train"), probes.location(task, "test")
    if name in peers.BEST:
        theirs, title = timed(arguments.peer_python, script("peers.py"), task), peers.BEST[name][0].__name__
        peer = {metric: float(theirs.output)}
        row(name, title, f"{peer[metric]:.2%}", f"{theirs.seconds:.1f} s", "", "")
    for title in probes.PEERS.get(name, ()):
        theirs = timed(sys.executable, script("probes.py"), task, title)
        peer = json.loads(theirs.output)
        row(name, title, f"{peer[metric]:.2%}", f"{theirs.seconds:.1f} s", "", "")
    with tempfile.TemporaryDirectory() as scratch:
        for effort in ("quick", "standard"):
            run = Path(scratch, effort)
            ours = timed(*TRANSFERKIT, "fit", train, "--out", run, "--effort", effort, "--quiet").seconds
            own = json.loads(timed(*TRANSFERKIT, "evaluate", run, test, "--json", "--quiet").output)
            python = "" if effort == "quick" else f"{timed(sys.executable, '-c', FIT, train, f'{run}-2').seconds:.1f} s"
            ratio = f"1/{(theirs.seconds - imports) / (ours - imports):.1f}"
            row("", effort, f"{own[metric]:.2%}", f"{ours:.1f} s", ratio, python)
        if "seconds" in peer:
            loaded = float(timed(sys.executable, "-c", PREDICT, run, test).output)
            whole = timed(*TRANSFERKIT, "predict", run, test, "--quiet").seconds
            times = (f"{each:.1f} s" for each in (loaded, whole, peer["seconds"]))
            predicting.append((name, own["count"], *times, f"1/{peer['seconds'] / loaded:.1f}"))

print()
header("Task", "Inputs", "Python, once loaded", "Whole command", "Peer, once loaded", "Ratio")
for cells in predicting:
    row(*cells)
