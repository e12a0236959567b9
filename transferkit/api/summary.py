"""What a fit chose and how well it does, in a few lines."""

from pathlib import Path
from typing import Any

from transferkit.analysis import wording
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.metrics import Metrics
from transferkit.analysis.objective import ERROR_NAMES
from transferkit.decision import Decision
from transferkit.errors import counted
from transferkit.recipe import Recipe
from transferkit.results import percent, spoken, wrap
from transferkit.targets import as_targets, only

_SPLITS = {
    "train_dev": ("Train-dev", "held out of the training data"),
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
        "class_weights": "",
        "tune_last": "the head alone trains" if recipe.tune_last == 1 else "layers train, the head included",
        "epochs": "of gradient steps" if recipe.epochs else "solved directly",
    }
    shown = {
        name: f"{getattr(recipe, name)}{'*' if name in automatic else ''}"
        for name in meanings
        if getattr(recipe, name) not in ("auto", "none")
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
            if automatic and split == record["chosen_on"]:
                lines.append("  and optimistic, since they also chose the settings")
    if len(metrics) == 1:
        lines.append("Held-out accuracy not checked. It needs a dev split, or two new pictures or groups of a class.")
    elif recipe.aim in ("balanced_accuracy", "macro_f1", "weighted_error") and record["chosen_on"]:
        lines.append(f"Held-out {spoken(recipe.aim)} {metrics[record['chosen_on']].with_interval(recipe.aim)}")
    if recipe.baseline_error is not None:
        lines.append(f"Baseline {ERROR_NAMES[recipe.aim]} {percent(recipe.baseline_error)}, as given")
    lines += thresholds(record, metrics)
    diagnosis = Diagnosis.from_dict(record["diagnosis"])
    advice = [wrap(diagnosis.advice[0].text, "Next: ")] if diagnosis.advice else []
    return "\n".join([*lines, "", wording.headline(diagnosis), *advice])


def thresholds(record: dict[str, Any], metrics: dict[str, Metrics]) -> list[str]:
    decision, held_out, lines = Decision(**record["decision"]), metrics.get(record["chosen_on"]), []
    if decision.positive is not None and decision.threshold is not None:
        name = only(as_targets(record["targets"])).names[decision.positive]
        lines.append(
            f"Predicts {name} from a probability of {decision.threshold:.3g}"
            if decision.threshold <= 1
            else f"Never predicts {name}"
        )
        if own := held_out and held_out.per_class.get(name):
            counting = ", counting its guesses where it abstains" * (decision.least_confidence is not None)
            lines.append(f"  held-out precision {percent(own['precision'])}, recall {percent(own['recall'])}{counting}")
    if (least := decision.least_confidence) is not None:
        lines.append(f"Abstains below a confidence of {least:.4g}" if least <= 1 else "Abstains on everything")
        if held_out and held_out.answered_error is not None:
            lines.append(
                f"  answers {percent(held_out.answered)} of held-out pictures, "
                f"with error {held_out.with_interval('answered_error')}"
            )
    return lines
