"""What a fit chose and how well it does, in a few lines."""

from operator import itemgetter
from typing import TYPE_CHECKING

from transferkit.analysis import wording
from transferkit.analysis.diagnosis import Diagnosis
from transferkit.analysis.objective import ERROR_NAMES, metric_for
from transferkit.decision import Decision, LabelsDecision, NumberDecision
from transferkit.errors import counted, some
from transferkit.inputs.kinds import IMAGE, NOUNS
from transferkit.recipe import FONTS
from transferkit.results import amount, formatter, percent, spoken, wrap
from transferkit.targets import Labels, Number, in_words, unfolded

if TYPE_CHECKING:
    from transferkit.api.run import Run

_SPLITS = {
    "train_dev": ("Train-dev", "held out of the training data"),
    "cross_validation": ("Cross-validated", "each scored by a head that had not seen it"),
    "held_out": ("Held-out", "before a last fit on everything"),
    "dev": ("Dev", "held out"),
    "test": ("Test", "which influenced no choice"),
}


def choices(run: "Run") -> list[tuple[str, str, str]]:
    """Each setting, its value with a star if that was chosen automatically, and its meaning."""
    recipe, record = run.recipe, run.record
    automatic, licence = record["automatic"], record["backbone"]["architecture"]["licence"]
    meanings = {
        "backbone": f"licence {licence}" if licence else "",
        "size": "pixels a side",
        "pad_to": "seconds, for shorter clips",
        "depth": "layers kept",
        "pooling": "",
        "head": "",
        "regularization": "",
        "views": "augmented copies of each example" if recipe.views != "fresh" else "new ones every epoch",
        "augment": "",
        "class_weights": "",
        "tune_last": "the head alone trains" if recipe.tune_last == 1 else "layers train, the head included",
        "epochs": "of gradient steps" if recipe.epochs else "solved directly",
    }
    shown = {
        name: f"{getattr(recipe, name)}{'*' if name in automatic else ''}"
        for name in meanings
        if getattr(recipe, name) not in ("auto", "none")
        and (name != "augment" or recipe.views)
        and (name != "views" or recipe.views or record["input"] == IMAGE)
    }
    return [(name, value, meanings[name]) for name, value in shown.items()]


def subject(run: "Run") -> str:
    record = run.record
    count = counted(record["counts"]["train"], f"training {NOUNS[record['input']]}")
    count += f" and {made:,} synthetic ones" if (made := record["counts"].get("synthetic")) else ""
    return f"{count}, {in_words(run.targets)}"


def describe(run: "Run") -> str:
    recipe, record, lines = run.recipe, run.record, [f"{run.name}: {subject(run)}", ""]
    lines += [f"  {name:16}{value:8}  {meaning}".rstrip() for name, value, meaning in choices(run)]
    lines += ["  * chosen automatically; each can be set by hand"] if record["automatic"] else []
    if str(recipe.data).startswith(FONTS):
        lines.append("  Only a dev or test set of yours says how well real characters are read.")
    if step := record.get("preprocess"):
        lines.append(f"  Inputs first go through your own function {step}.")
    for name in run.targets:
        lines += ["", *([name, "-" * len(name)] if len(run.targets) > 1 else []), *_results(run, name)]
    return "\n".join(lines)


def _results(run: "Run", name: str) -> list[str]:
    record, metrics, target = run.record, run.scores_of(name), run.targets[name]
    metric, noun = metric_for(target, run.recipe.aim), NOUNS[record["input"]]
    headline = next(iter(metrics.values())).headline
    what = spoken(headline) + " (every label right)" * isinstance(target, Labels)
    lines = [f"Training {what} {formatter(headline)(metrics['train'][headline])}"] if "train" in metrics else []
    for split, (title, remark) in _SPLITS.items():
        if split in metrics:
            lines.append(f"{title} {spoken(headline)} {metrics[split].with_interval()}")
            lines.append(f"  on {counted(metrics[split].count, noun)}, {remark}")
            # The best of many candidates on the same examples owes something to luck.
            if record["automatic"] and split == record["chosen_on"]:
                lines.append("  and optimistic, since they also chose the settings")
    trials = [each for each in record["trials"] if each["stage"] == "tuning"]
    if run.recipe.epochs and trials and (error := unfolded(trials[0]["error"], run.targets)[name]) is not None:
        shows, tuned = formatter(metric), unfolded(min(trials[1:], key=itemgetter("loss"))["error"], run.targets)[name]
        lines.append(
            f"Gradient steps took the {ERROR_NAMES[metric]} in their trial from {shows(error)} to {shows(tuned)}"
        )
    also = metric if metric in ("balanced_accuracy", "macro_f1", "weighted_error") else None
    also = also or ("macro_f1" if isinstance(target, Labels) else None)
    if len(metrics) == 1:
        lines.append(
            f"Held-out {spoken(headline)} not checked. It needs a dev split, or two new {noun}s or groups of a class."
        )
    elif also and record["chosen_on"] in metrics:
        lines.append(f"Held-out {spoken(also)} {metrics[record['chosen_on']].with_interval(also)}")
    if isinstance(target, Number) and (held_out := metrics.get(record["chosen_on"])):
        lines.append(f"Always guessing the median gives {amount(held_out['median_guess_error'])}")
        if held_out["median_guess_error"] <= held_out[headline]:
            lines.append("  which is as good. If a few values are extreme, mend them or predict the logarithm")
    diagnosis = Diagnosis.from_dict(unfolded(record["diagnosis"], run.targets)[name])
    if "baseline" in diagnosis.errors and "baseline" not in diagnosis.sources:
        lines.append(f"Baseline {ERROR_NAMES[metric]} {formatter(metric)(diagnosis.errors['baseline'])}, as given")
    advice = [wrap(diagnosis.advice[0].text, "Next: ")] if diagnosis.advice else []
    return [*lines, *thresholds(run, name), "", wording.headline(diagnosis), *advice]


def thresholds(run: "Run", name: str) -> list[str]:
    decision: Decision = run.decisions[name]
    held_out, names, lines = run.scores_of(name).get(run.record["chosen_on"]), run.targets[name].names, []
    if isinstance(decision, NumberDecision) and decision.margin is not None:
        lines.append(
            f"The truth is within {amount(decision.margin)} of the answer {percent(decision.coverage)} of the time"
        )
    if isinstance(decision, LabelsDecision) and decision.thresholds:
        pairs = zip(names, decision.thresholds, strict=True)
        listed = some((f"{label} {f'{least:.3g}' if least <= 1 else 'never'}" for label, least in pairs), 12)
        lines.append(wrap(f"Gives each label from a probability of: {listed}"))
    if rule := decision.rule(names):
        lines.append(rule[0].upper() + rule[1:])
        if own := held_out and held_out["per_class"].get(names[decision.positive or 0]):
            counting = ", counting its guesses where it abstains" * (decision.least_confidence is not None)
            lines.append(f"  held-out precision {percent(own['precision'])}, recall {percent(own['recall'])}{counting}")
        if asked := [each for each in run.rules(name).threshold_rules if each != "threshold"]:
            lines.append(f"  with a margin, so that {asked[0]} also holds on new examples; `threshold` sets it by hand")
    if (least := decision.least_confidence) is not None:
        lines.append(f"Abstains below a confidence of {least:.4g}" if least <= 1 else "Abstains on everything")
        if held_out and held_out["answered_error"] is not None:
            lines.append(
                f"  answers {percent(held_out['answered'])} of held-out {NOUNS[run.record['input']]}s, "
                f"with error {held_out.with_interval('answered_error')}"
            )
    return lines
