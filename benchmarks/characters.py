"""Default settings and the OCR recipes, as the mean of several draws of the tasks."""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

from harness import TRANSFERKIT, accuracy, header, row, timed

RECIPES = {"digits-50": "digits-few-labels", "digits-500": "digits-few-labels", "letters-520": "letters"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("draws", type=Path, nargs="+", help="folders of tasks, each with other training examples")
parser.add_argument("--only", nargs="+", default=[*RECIPES, "digits-60000", "fonts", "chain"])
parser.add_argument("--fonts", help="a folder of more fonts to try")
arguments = parser.parse_args()


def measured(test: Path, *fitting: object) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        seconds = timed(*TRANSFERKIT, "fit", *fitting, "--out", Path(scratch, "run"), "--quiet").seconds
        return accuracy(Path(scratch, "run"), test), seconds


def cells(results: list[tuple[float, float]]) -> tuple[str, str]:
    scores, seconds = zip(*results, strict=True)
    each = f" ({', '.join(f'{100 * score:.1f}' for score in scores)})" * (len(scores) > 1)
    return f"{mean(scores):.2%}{each}", f"{mean(seconds):.0f} s"


header("Task", "Way", "Accuracy", "Time")
for name in arguments.only:
    if name in RECIPES:
        tasks = [draw / name for draw in arguments.draws]
        for way, recipe in (("default settings", ()), (RECIPES[name], (f"{RECIPES[name]}.yaml", "--data"))):
            row(name, way, *cells([measured(task / "test", *recipe, task / "train") for task in tasks]))
mnist = arguments.draws[0] / "digits-60000"
if "digits-60000" in arguments.only:
    row("digits-60000", "default settings", *cells([measured(mnist, mnist)]))
    row("digits-60000", "mnist", *cells([measured(mnist, "mnist.yaml", "--data", mnist)]))
if "chain" in arguments.only:
    letters, digits = (arguments.draws[0] / name for name in ("letters-520", "digits-5000"))
    with tempfile.TemporaryDirectory() as runs:
        timed(*TRANSFERKIT, "fit", "digits-from-fonts.yaml", "--out", f"{runs}/fonts", "--quiet")
        on_fonts = "--backbone", f"{runs}/fonts", "--depth", "all", "--data", digits / "train"
        timed(*TRANSFERKIT, "fit", "mnist.yaml", *on_fonts, "--out", f"{runs}/digits", "--quiet")
        untrained = "convnext_tiny.fb_in22k", "--no-pretrained", "--size", 32, "--depth", 12, "--pooling", "grid2"
        for way, backbone in (("fonts, then digits, then letters", [f"{runs}/digits"]), ("random weights", untrained)):
            found = measured(
                letters / "test", "digits-to-letters.yaml", "--data", letters / "train", "--backbone", *backbone
            )
            row("letters-520", way, *cells([found]))
    row(
        "letters-520",
        "fonts alone",
        *cells([measured(letters / "test", "letters-from-fonts.yaml", "--data", "fonts:a-z")]),
    )
if "fonts" in arguments.only:
    row("no handwriting", "digits-from-fonts", *cells([measured(mnist, "digits-from-fonts.yaml")]))
    if arguments.fonts:
        found = measured(mnist, "digits-from-fonts.yaml", "--fonts", arguments.fonts)
        row("no handwriting", "the same with more fonts", *cells([found]))
    for style in ("handwriting", "photo"):
        with tempfile.TemporaryDirectory() as scratch:
            options = "--alphabet", "0-9", "--count", 2_000, "--style", style, "--quiet"
            seconds = timed(*TRANSFERKIT, "synthesize", "--out", scratch, *options).seconds
        print(f"synthesize, {style}: {20_000 / seconds:,.0f} files a second", flush=True)
