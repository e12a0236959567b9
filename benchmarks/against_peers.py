"""Default settings against the best peer, on each task in a folder of tasks."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness import TRANSFERKIT, accuracy, header, row, script, timed
from peers import BEST

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", type=Path)
parser.add_argument("names", nargs="*", default=list(BEST))
parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has fastai")
arguments = parser.parse_args()

header("Task", "Accuracy", "Peer", "Its accuracy", "Command line", "Python", "Peer's time", "Ratio")
for name in arguments.names:
    task, (peer, _) = arguments.tasks / name, BEST[name]
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        ours = timed(*TRANSFERKIT, "fit", task / "train", "--out", run, "--quiet")
        call = "import sys, transferkit; transferkit.fit(sys.argv[1], out=sys.argv[2], progress=False)"
        in_python = timed(sys.executable, "-c", call, task / "train", Path(scratch, "other"))
        theirs = timed(arguments.peer_python, script("peers.py"), task)
        scores = f"{accuracy(run, task / 'test'):.1%}", peer.__name__, f"{float(theirs.output):.1%}"
        times = (f"{each.seconds:.1f} s" for each in (ours, in_python, theirs))
        row(name, *scores, *times, f"1/{theirs.seconds / ours.seconds:.1f}")
