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
arguments = parser.parse_args()

header("Data", "Draw", "Layers trained", "Dev error", "Forecast", "Interval", "Same settings", "Default settings")
for name in arguments.sets:
    pool, count, results = load(arguments.data, name), 520 if name == "letters" else 500, []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            shared = {"dev": draw(pool.dev, 2_000, seed), "progress": False}
            small = tk.fit(draw(pool.train, count, seed), out=Path(scratch, "small"), **shared)
            forecast, truths = small.learning_curve().error_at(4 * count), []
            for recipe in (small.recipe, tk.Recipe()):
                large = tk.fit(
                    recipe, data=draw(pool.train, 4 * count, seed), out=tempfile.mkdtemp(dir=scratch), **shared
                )
                truths.append(
                    tk.load(large.path, precision="auto")
                    .evaluate(draw(pool.test, 8_000 if name == "digits" else 2_080, 0))
                    .error
                )
        results.append([(forecast.low <= truth <= forecast.high, abs(forecast.value / truth - 1)) for truth in truths])
        errors = (f"{each:.2%}" for each in (small.metrics["dev"].error, forecast.value))
        interval = f"{forecast.low:.2%} to {forecast.high:.2%}"
        row(name, seed, small.recipe.tune_last, *errors, interval, *(f"{truth:.2%}" for truth in truths))
    for settings, outcomes in zip(("same", "default"), zip(*results, strict=True), strict=True):
        held, misses = zip(*outcomes, strict=True)
        print(f"{name}, {settings}: {sum(held)} of {len(held)} inside; median miss {statistics.median(misses):.0%}")
