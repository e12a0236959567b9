"""What other settings scored, from a fit's own search and from validation curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from transferkit.analysis.intervals import USUAL_VARIATION, Z_ONE_SIDED_95
from transferkit.results import ABSOLUTE_ERROR, formatter

SEARCH = "in the search"

Trial = Mapping[str, Any]


@dataclass(frozen=True)
class Alternative:
    """Another value of one setting against the run's own, on the same held-out examples."""

    setting: str
    value: Any
    error: float
    own_value: Any
    own_error: float
    count: int
    source: str
    metric: str = "error"

    @property
    def sure_gain(self) -> float:
        """The gain less its noise, taking it that the two models share half of their mistakes."""
        noise = math.sqrt(max(self.error + self.own_error, 1 / self.count) / 2 / self.count)
        if self.metric == ABSOLUTE_ERROR:
            noise = USUAL_VARIATION * (self.error + self.own_error) / 2 / math.sqrt(self.count)
        return self.own_error - self.error - Z_ONE_SIDED_95 * noise

    def __str__(self) -> str:
        show, source = formatter(self.metric), self.source
        if source == SEARCH and self.error < self.own_error:
            source += ", which goes by a clear lead in loss"
        return (
            f"{assignment(self.setting, self.value)} gave {show(self.error)}, against {show(self.own_error)} "
            f"for {value_text(self.own_value)} ({source}, {self.count:,} examples)"
        )


def assignment(setting: str, value: Any) -> str:
    return f"{setting}={value_text(value)}"


def from_trials(trials: Sequence[Trial], chosen: Mapping[str, Any], metric: str) -> list[Alternative]:
    def at(*stages: str, **same: Any) -> list[Trial]:
        return [each for each in trials if each["stage"] in stages and all(each[key] == same[key] for key in same)]

    pools: dict[str, tuple[list[Trial], tuple[str, ...]]] = {
        "backbone": (at("search"), ()),
        **{
            name: (at("search", backbone=chosen["backbone"]), ())
            for name in ("size", "pad_to")
            if chosen[name] != "auto"
        },
        "tune_last": (at("tuning"), ()),
    }
    if not chosen["epochs"]:
        weighting = "none" if chosen["class_weights"] == "auto" else chosen["class_weights"]
        heads = at("head", "probe", head=chosen["head"], class_weights=weighting)
        pools |= {"regularization": (heads, ("views", "stage")), "views": (at("head"), ())}
    found = (each for name, (pool, alike) in pools.items() for each in _compare(name, chosen[name], pool, alike))
    return [replace(each, metric=metric) for each in found]


def _compare(setting: str, own: Any, trials: list[Trial], alike: tuple[str, ...]) -> Iterator[Alternative]:
    """Each other value at its best against the run's own at its best, on the most examples that both had."""
    best: dict[tuple[Any, ...], dict[Any, Trial]] = {}
    for trial in sorted(trials, key=lambda trial: -trial["loss"]):
        best.setdefault(tuple(trial[key] for key in ("trained_on", "judged_on", *alike)), {})[trial.get(setting)] = (
            trial
        )
    pairs = {
        value: (trial, group[own])
        for _, group in sorted(best.items())
        for value, trial in group.items()
        if own in group and value != own
    }
    for value, (other, mine) in pairs.items():
        yield Alternative(setting, value, other["error"], own, mine["error"], other["judged_on"], SEARCH)


def value_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
