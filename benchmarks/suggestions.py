"""100 suggested labels against 100 random ones, from 50 labelled digits and a pool of 5,000."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pools
from harness import header, row

import transferkit as tk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--draws", type=int, default=5)
arguments = parser.parse_args()
digits = pools.load(arguments.data, "digits")
test = tuple(side[::4] for side in digits.test)


def fitted(scratch: str, *parts: pools.Pair) -> tk.Run:
    return tk.fit(*pools.joined(*parts), out=tempfile.mkdtemp(dir=scratch), progress=False)


header("Draw", "Error with 50", "With 100 random", "With 100 suggested")
errors = []
for seed in range(arguments.draws):
    start = pools.draw(digits.train, 50, seed)
    pool = [side[np.random.default_rng(seed).permutation(len(side))[:5_000]] for side in digits.dev]
    with tempfile.TemporaryDirectory() as scratch:
        first = fitted(scratch, start)
        picked = [int(each) for each in first.suggest(pool[0]).ids]
        runs = first, *(fitted(scratch, start, (pool[0][rows], pool[1][rows])) for rows in (slice(100), picked))
        errors.append([run.evaluate(*test).error for run in runs])
    row(seed, *(f"{each:.2%}" for each in errors[-1]))
means = np.mean(errors, 0)
row("mean", *(f"{each:.2%}" for each in means))
print(f"{1 - means[2] / means[1]:.0%} fewer errors than with random labels")
