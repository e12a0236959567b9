"""Parts of a set of examples, and whether one holds more than its share of some event."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transferkit.analysis.cases import Cases
from transferkit.analysis.intervals import effective_count
from transferkit.inputs.properties import EXTREMES
from transferkit.targets import class_name, in_natural_order

FEWEST_EVENTS = 3
LEVEL = 0.01
"""The chance of any finding at all, where no part is worse."""
ABOUT_AS_CLEAR = 0.8
MOST_DISTINCT_NUMBERS = 12
TAILS = (0.03, 0.06, 0.1, 0.15, 0.25)
EMPTY = "(empty)"


@dataclass(frozen=True)
class Partition:
    column: str
    names: Sequence[str]
    codes: np.ndarray
    """Each example's place among the names. A code past them marks examples that are in no part."""
    kind: str = "metadata"

    @classmethod
    def of(cls, column: str, cells: Sequence[Any], repeats: float = math.inf) -> "Partition":
        """A part for each value; or, of many numbers that are not mere names, for each quarter of them.

        Whole numbers that each come `repeats` times on average are taken for names.
        """
        read = {cell: class_name(cell) or EMPTY for cell in {each for each in cells if isinstance(each, str)}}
        texts = [read[cell] if isinstance(cell, str) else class_name(cell) or EMPTY for cell in cells]
        distinct = set(texts)
        is_name = column.lower().endswith(("id", "group", "speaker", "writer", "patient"))
        is_name |= len(texts) >= repeats * len(distinct) and all(map(str.isdecimal, distinct - {EMPTY}))
        if len(distinct) > MOST_DISTINCT_NUMBERS and not is_name and (numbers := _as_numbers(texts)) is not None:
            edges = np.unique(np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower"))
            codes = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges, right=True))
            used, codes = np.unique(codes, return_inverse=True)
            ends = [(own.min(), own.max()) for own in (numbers[codes == at] for at in range(len(used)))]
            return cls(column, [EMPTY if np.isnan(low) else f"{low:g} to {high:g}" for low, high in ends], codes)
        places = {name: at for at, name in enumerate(in_natural_order(distinct))}
        return cls(column, list(places), np.array([places[text] for text in texts]))

    def members(self) -> list[np.ndarray]:
        ends = np.bincount(self.codes, minlength=len(self.names)).cumsum()
        return np.split(np.argsort(self.codes, kind="stable"), ends)[: len(self.names)]

    def title(self, code: int) -> str:
        return self.names[code] if self.kind == "property" else f"{self.column}={self.names[code]}"


def _as_numbers(texts: Sequence[str]) -> np.ndarray | None:
    try:
        numbers = np.array(["nan" if text == EMPTY else text.replace(",", ".") for text in texts], float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).any() and not np.isinf(numbers).any() else None


def by_metadata(cases: Cases) -> list[Partition]:
    """Columns that are the same for all, or different for nearly each, divide nothing."""
    found = (Partition.of(name, cases.column(name)) for name in cases.roster.metadata)
    return [each for each in found if 1 < len(each.names) <= len(cases) / 2]


def by_properties(cases: Cases) -> Iterator[Partition]:
    for name in (name for name in EXTREMES if name in cases.roster.properties):
        values = cases.roster.properties[name][cases.rows]
        for title, signed in zip(EXTREMES[name], (values, -values), strict=True):
            if title is None or np.isnan(signed).all():
                continue
            # Equal values stay together, so a tail that would hold most of the examples is passed over.
            for edge in np.unique(np.nanquantile(signed, TAILS, method="lower")):
                if (inside := signed <= edge).mean() < 0.5:
                    yield Partition(name, [title], (~inside).astype(int), "property")


@dataclass(frozen=True)
class Excess:
    partition: Partition
    code: int
    p_value: float
    """Allowing for the number of parts that were tested."""

    @property
    def inside(self) -> np.ndarray:
        return np.asarray(self.partition.codes == self.code)

    @property
    def title(self) -> str:
        return self.partition.title(self.code)


@dataclass(frozen=True)
class Test:
    """Whether events, such as mistakes, are clearly and materially commoner in a part than elsewhere."""

    events: np.ndarray
    units: np.ndarray
    strata: np.ndarray
    """Examples are compared only within these, so that a hard class does not pass for a hard slice."""
    least_ratio: float
    level: float = LEVEL

    def excesses(self, partitions: Sequence[Partition], among: np.ndarray | None = None) -> list[Excess]:
        """The clearest first."""
        from scipy.special import betainc

        among = np.ones(len(self.events), bool) if among is None else among
        events, strata, total = self.events[among], self.strata[among], int(self.events[among].sum())
        usual = (np.bincount(strata, events) / np.maximum(np.bincount(strata), 1))[strata]
        tests, found = sum(len(each.names) for each in partitions), []

        def chance(seen: Any, expected: Any, independence: float = 1) -> Any:
            """The binomial tail, for a total that is given."""
            return tests * betainc(
                seen * independence, (total - seen) * independence + 1, np.minimum(expected / total, 1)
            )

        for partition in partitions if total >= FEWEST_EVENTS else ():
            codes, count = partition.codes[among], len(partition.names)
            seen, expected = (np.bincount(codes, each, count)[:count] for each in (events, usual))
            material = (seen >= FEWEST_EVENTS) & (seen > expected + 0.5)
            material &= seen * (total - expected) >= self.least_ratio * expected * (total - seen)
            for code in np.flatnonzero(material)[chance(seen[material], expected[material]) <= self.level].tolist():
                inside = codes == code
                p_value = chance(seen[code], expected[code], independence(events[inside], self.units[among][inside]))
                found += [Excess(partition, code, float(p_value))] * bool(p_value <= self.level)
        return sorted(found, key=lambda each: each.p_value)

    def distinct(self, partitions: Sequence[Partition], most: int) -> list[Excess]:
        """Each still stands when those before it are set aside: blurred pictures are faint too, from one fault."""
        found: list[Excess] = []
        left = np.ones(len(self.events), bool)
        while len(found) < most:
            taken = {each.title for each in found}
            if not (left_over := [each for each in self.excesses(partitions, left) if each.title not in taken]):
                break
            # Of those that are about as clear, the earlier column is the likelier cause.
            close = [each for each in left_over if each.p_value <= max(left_over[0].p_value, 1e-300) ** ABOUT_AS_CLEAR]
            columns = [each.column for each in partitions]
            found.append(best := min(close, key=lambda each: columns.index(each.partition.column)))
            left &= ~best.inside
        return found


def own_units(units: np.ndarray) -> np.ndarray:
    """What is said of one speaker alone rests on that speaker's clips, each as a draw."""
    return units if np.ptp(units) else np.arange(len(units))


def independence(events: np.ndarray, units: np.ndarray) -> float:
    return effective_count(events.astype(float), own_units(units)) / len(events)
