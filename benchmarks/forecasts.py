"""Forecasts from about 500 examples to four times as many, against the test error of a fit on those."""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness import header, row
from pools import draw, load

import transferkit as tk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--sets", nargs="+", default=["digits", "letters"])
parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
parser.add_argument("--tune-last", default="auto")
arguments = parser.parse_args()

header("Data", "Draw", "Layers trained", "Dev error now", "Forecast", "Interval", "True error")
for name in arguments.sets:
    pool, count, held, misses = load(arguments.data, name), 520 if name == "letters" else 500, 0, []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            settings = {"dev": draw(pool.dev, 2_000, seed), "tune_last": arguments.tune_last, "progress": False}
            small = tk.fit(draw(pool.train, count, seed), out=Path(scratch, "small"), **settings)
            forecast = small.learning_curve().error_at(4 * count)
            large = tk.fit(draw(pool.train, 4 * count, seed), out=Path(scratch, "large"), **settings)
            truth = tk.load(large.path, precision="auto").evaluate(pool.test).error
        held += forecast.low <= truth <= forecast.high
        misses.append(abs(forecast.value / truth - 1))
        errors = (
            f"{small.metrics['dev'].error:.2%}",
            f"{forecast.value:.2%}",
            f"{forecast.low:.2%} to {forecast.high:.2%}",
        )
        row(name, seed, small.recipe.tune_last, *errors, f"{truth:.2%}")
    print(f"{name}: {held} of {len(misses)} inside; median miss {statistics.median(misses):.0%} of the true error")
