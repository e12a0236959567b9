"""Default settings against the usual probe, on sound and text."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from harness import TRANSFERKIT, header, row, script, timed
from probes import PEERS, location

FIT = "import sys, transferkit; transferkit.fit(sys.argv[1], out=sys.argv[2], progress=False)"
PREDICT = """
import sys, time, transferkit
run, started = transferkit.load(sys.argv[1]), time.perf_counter()
run.predict(sys.argv[2])
print(time.perf_counter() - started)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
parser.add_argument("names", nargs="*", default=list(PEERS))
arguments = parser.parse_args()

predicting = []
header("Task", "Score", "Peer", "Its score", "Command line", "Python", "Peer's time", "Ratio")
for name in arguments.names:
    task, metric = arguments.tasks / name, "macro_f1" if name.startswith("spam") else "accuracy"
    train, test = location(task, "train"), location(task, "test")
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        ours = timed(*TRANSFERKIT, "fit", train, "--out", run, "--quiet")
        in_python = timed(sys.executable, "-c", FIT, train, Path(scratch, "other"))
        theirs = timed(sys.executable, script("probes.py"), task)
        peer, own = json.loads(theirs.output), json.loads(timed(*TRANSFERKIT, "evaluate", run, test, "--json").output)
        times = (f"{each.seconds:.1f} s" for each in (ours, in_python, theirs))
        scores = f"{own[metric]:.1%}", PEERS[name].__name__, f"{peer[metric]:.1%}"
        row(name, *scores, *times, f"1/{theirs.seconds / ours.seconds:.1f}")
        loaded = float(timed(sys.executable, "-c", PREDICT, run, test).output)
        whole = timed(*TRANSFERKIT, "predict", run, test, "--quiet").seconds
        seconds = (f"{each:.1f} s" for each in (loaded, whole, peer["seconds"]))
        predicting.append((name, own["count"], *seconds, f"1/{peer['seconds'] / loaded:.1f}"))

print()
header("Task", "Inputs", "Python, once loaded", "Whole command", "Peer, once loaded", "Ratio")
for cells in predicting:
    row(*cells)
