"""How much each class counts in training."""

from collections.abc import Mapping

import numpy as np

from transferkit.errors import TransferkitError, some
from transferkit.targets import Classes, Targets


def class_weights(
    wanted: str | Mapping[str, float] | None, targets: Targets, truths: Mapping[str, np.ndarray] | None
) -> dict[str, np.ndarray]:
    """For each target, a weight per output, averaging 1 over `truths`. Only classes are ever weighted."""
    named = {str(name): weight for name, weight in wanted.items()} if isinstance(wanted, Mapping) else {}
    classes = [name for target in targets.values() if isinstance(target, Classes) for name in target.names]
    if not classes and (named or wanted == "balanced"):
        raise TransferkitError("class_weights needs one class per example. Leave it out.")
    if unknown := sorted(named.keys() - set(classes)):
        raise TransferkitError(f"class_weights names {some(unknown)}, but the classes are {some(classes, 12)}.")
    found = {}
    for name, target in targets.items():
        weights = np.ones(len(target))
        if isinstance(target, Classes):
            counts = weights if truths is None else np.bincount(truths[name][truths[name] >= 0], minlength=len(target))
            weights = np.array([named.get(each, 1.0) for each in target.names])
            weights = 1 / np.maximum(counts, 1) if wanted == "balanced" else weights
            weights = weights * counts.sum() / (weights @ counts) if counts.any() else weights
        found[name] = weights
    return found
