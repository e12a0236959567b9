"""Faults planted in real data: the verdict, and the test error before and after following the first advice."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from harness import header, row
from PIL import Image
from pools import draw, joined, load

import transferkit as tk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("tasks", type=Path)
parser.add_argument("--parts", nargs="+", default=["faults", "draws", "control", "copies", "abstaining"])
arguments = parser.parse_args()
digits, letters, usps = (load(arguments.data, name) for name in ("digits", "letters", "usps"))
scratch = tempfile.TemporaryDirectory()


def fit(data: Any, **settings: Any) -> tk.Run:
    run = tk.fit(data, out=tempfile.mkdtemp(dir=scratch.name), progress=False, **settings)
    return tk.load(run.path, precision="auto")


def listed(folder: Path) -> Any:
    paths = sorted(folder.glob("*/*"))
    return paths, [int(path.parent.name) for path in paths]


def fault(name: str, train: Any, test: Any, more: Any = None, **settings: Any) -> None:
    """`more` gives the training data with a number of examples added, of the kind that the advice asks for."""
    run = fit(train, **settings)
    diagnosis = run.diagnose()
    advice = diagnosis.advice[0]
    after = fit(train if advice.settings else more(advice.value), **{**settings, **advice.settings})
    action = ", ".join(f"{key}={value}" for key, value in advice.settings.items()) or f"{advice.action}: {advice.value}"
    row(name, diagnosis.verdict, action, *(f"{each.evaluate(test).error:.1%}" for each in (run, after)))


if "faults" in arguments.parts:
    header("Planted", "Verdict", "First advice", "Test error", "After following it")
    few, some = arguments.tasks / "digits-50", arguments.tasks / "digits-500"
    fault(
        "digits-50",
        few / "train",
        few / "test",
        lambda count: joined(listed(few / "train"), draw(digits.dev, count, 0)),
    )
    fault("digits-500, regularization=100000", some / "train", some / "test", regularization=1e5)
    mnist, halves = draw(digits.train, 2_000, 0), [(usps.test[0][half::2], usps.test[1][half::2]) for half in (0, 1)]
    fault(
        "MNIST, with USPS as dev",
        mnist,
        halves[1],
        lambda count: joined(mnist, draw(usps.train, count, 0)),
        dev=halves[0],
    )
    flowers = arguments.tasks / "flowers-500"
    fault("flowers-500 on resnet18", flowers / "train", flowers / "test", backbone="resnet18")

if "draws" in arguments.parts:
    for count, settings in ((50, {}), (500, {"regularization": 1e5})):
        verdicts = Counter(fit(draw(digits.train, count, seed), **settings).diagnose().verdict for seed in range(10))
        print(f"{count} digits {settings or ''}: {dict(verdicts)}")

if "control" in arguments.parts:
    found = Counter(
        "data_mismatch" in fit(draw(digits.train, 500, seed), dev=draw(digits.dev, 500, seed)).diagnose().findings
        for seed in range(20)
    )
    print(f"500 digits and 500 more as dev: a mismatch is found in {found[True]} of 20 draws.")

if "copies" in arguments.parts:
    header("Draw", "Held-out error, grouped", "95% interval", "Test error", "Held-out error, not grouped")
    for seed in range(3):
        generator, folder = np.random.default_rng(seed), Path(tempfile.mkdtemp(dir=scratch.name))
        lines = []
        for group, (picture, label) in enumerate(zip(*draw(letters.train, 208, seed), strict=True)):
            for copy in range(10):
                speckled = (picture + generator.normal(0, 8, picture.shape)).clip(0, 255).astype(np.uint8)
                Image.fromarray(speckled).save(folder / f"{group}-{copy}.png")
                lines.append(f"{group}-{copy}.png,{label},{group}")
        runs = []
        for column in ("group", "original"):
            (folder / f"{column}.csv").write_text("\n".join([f"path,label,{column}", *lines]))
            runs.append(fit(folder / f"{column}.csv"))
        grouped, leaky = (run.diagnose() for run in runs)
        pictures, labels = draw(letters.test, 2_080, seed)
        test_error = (
            runs[0]
            .evaluate((pictures + generator.normal(0, 8, pictures.shape)).clip(0, 255).astype(np.uint8), labels)
            .error
        )
        interval = "{:.1%} to {:.1%}".format(*grouped.intervals["dev"])
        row(seed, f"{grouped.errors['dev']:.1%}", interval, f"{test_error:.1%}", f"{leaky.errors['dev']:.1%}")

if "abstaining" in arguments.parts:
    header("Draw", "Layers trained", "Error on all", "Answered", "Error when answered")
    pool = tuple(np.concatenate(parts) for parts in zip(letters.train, letters.dev, strict=True))
    for seed in range(10):
        run = fit(draw(pool, 520, seed), target_error=0.05)
        metrics = run.evaluate(draw(letters.test, 2_080, seed))
        row(
            seed,
            run.recipe.tune_last,
            f"{metrics.error:.1%}",
            f"{metrics.answered:.1%}",
            f"{metrics.answered_error or 0:.1%}",
        )
