"""What a fit chose and how well it does, in a few lines."""

from pathlib import Path
from typing import Any

from transferkit.analysis.metrics import Metrics
from transferkit.errors import counted
from transferkit.recipe import Recipe

_SPLITS = {
    "cross_validation": ("Cross-validated", "each scored by a head that had not seen it"),
    "held_out": ("Held-out", "before a last fit on everything"),
    "dev": ("Dev", "held out"),
    "test": ("Test", "which influenced no choice"),
}


def describe(path: Path, recipe: Recipe, record: dict[str, Any], metrics: dict[str, Metrics]) -> str:
    automatic, licence = record["automatic"], record["backbone"]["architecture"]["licence"]
    meanings = {
        "backbone": f"licence {licence}" if licence else "",
        "size": "pixels a side",
        "depth": "layers kept",
        "pooling": "",
        "head": "",
        "regularization": "",
        "views": "warped copies of each picture" if recipe.views != "fresh" else "new warps every epoch",
        "tune_last": "the head alone trains" if recipe.tune_last == 1 else "layers train, the head included",
        "epochs": "of gradient steps" if recipe.epochs else "solved directly",
    }
    shown = {
        name: f"{getattr(recipe, name)}{'*' if name in automatic else ''}"
        for name in meanings
        if getattr(recipe, name) != "auto"
    }
    classes = sum(len(target["classes"]) for target in record["targets"].values())
    lines = [f"{path}: {counted(record['counts']['train'], 'training picture')}, {classes:,} classes", ""]
    lines += [f"  {name:16}{value:8}  {meanings[name]}".rstrip() for name, value in shown.items()]
    lines += ["  * chosen automatically; each can be set by hand"] if automatic else []
    lines += ["", f"Training accuracy {metrics['train'].accuracy:.1%}"]
    for split, (title, remark) in _SPLITS.items():
        if split in metrics:
            lines.append(f"{title} accuracy {metrics[split].with_interval()}")
            lines.append(f"  on {counted(metrics[split].count, 'picture')}, {remark}")
            # The best of many candidates on the same examples owes something to luck.
            if automatic and split == next((each for each in _SPLITS if each in metrics and each != "test"), None):
                lines.append("  and optimistic, since they also chose the settings")
    if len(metrics) == 1:
        lines.append("Held-out accuracy not checked. It needs a dev split, or two new pictures or groups of a class.")
    elif recipe.baseline_error is not None:
        lines.append(f"Baseline accuracy {1 - recipe.baseline_error:.1%}, as given")
    return "\n".join(lines)
