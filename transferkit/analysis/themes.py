"""What mistakes have in common: a slice of the data, a look, or a user's tag."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from transferkit.analysis import slices
from transferkit.analysis.cases import Cases
from transferkit.analysis.intervals import Interval, wilson
from transferkit.corrections import Correction

MOST_FINDINGS, MOST_LOOKS = 6, 4
MOST_CLUSTERED = 2_000
# The mean cosine between two mistakes of one look.
LEAST_LIKENESS = 0.2
WRONG_LABEL = "wrong label"


@dataclass(frozen=True)
class Theme:
    name: str
    kind: str
    """"property", "metadata", "look" or "tag"."""
    mistakes: int
    share: float
    """Of the error. Themes may overlap."""
    remaining_error: float
    """Were all of its mistakes put right."""
    members: np.ndarray = field(repr=False, compare=False)
    """The positions of its examples."""
    finding: bool = False
    """Whether its examples are clearly more often wrong than others of their classes."""
    examples: int | None = None
    error: float | None = None
    error_elsewhere: float | None = None
    share_interval: Interval | None = None
    """For a tag that was given on a sample of the mistakes."""
    remark: str = ""

    @classmethod
    def of(cls, cases: Cases, name: str, kind: str, inside: np.ndarray, **more: object) -> "Theme":
        share = float(cases.losses[inside].sum() / cases.losses.sum())
        count, remaining = int(cases.wrong[inside].sum()), float(cases.losses.mean() * (1 - share))
        return cls(name, kind, count, share, remaining, inside, **more)  # type: ignore[arg-type]


def found_in_slices(cases: Cases) -> list[Theme]:
    # Dozens of slices are tried on every run, so each must be both very clear and at least twice as bad.
    test = slices.Test(cases.wrong, cases.graded.units, cases.strata, least_ratio=2)
    return [
        Theme.of(
            cases,
            each.title,
            each.partition.kind,
            np.flatnonzero(each.inside),
            finding=True,
            examples=int(each.inside.sum()),
            error=float(cases.losses[each.inside].mean()),
            error_elsewhere=float(cases.losses[~each.inside].mean()),
        )
        for each in test.distinct([*slices.by_properties(cases), *slices.by_metadata(cases)], MOST_FINDINGS)
    ]


def found_by_look(cases: Cases, findings: Sequence[Theme]) -> Iterator[Theme]:
    """Clusters of the mistakes that no finding explains. They are drawn around mistakes, and so cannot be tested."""
    from scipy.cluster import hierarchy

    wrong = np.setdiff1d(np.flatnonzero(cases.wrong), np.concatenate([[], *(each.members for each in findings)]))
    if cases.roster.embeddings is None or len(wrong) < 2 * slices.FEWEST_EVENTS:
        return
    points = np.nan_to_num(cases.roster.embeddings[cases.rows])
    directions = points[wrong] - points.mean(0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    sample = directions[np.sort(np.random.default_rng(0).permutation(len(wrong))[:MOST_CLUSTERED])]
    apart = (1 - sample @ sample.T)[np.triu_indices(len(sample), 1)].clip(0)
    clusters = hierarchy.fcluster(hierarchy.linkage(apart, "average"), 1 - LEAST_LIKENESS, "distance")
    fewest = max(slices.FEWEST_EVENTS, len(sample) // 25)
    large = [name for name, size in Counter(clusters.tolist()).most_common(MOST_LOOKS) if size >= fewest]
    if not large:
        return
    likeness = directions @ np.stack([sample[clusters == name].mean(0) for name in large], 1)
    members = (wrong[(likeness.argmax(1) == at) & (likeness.max(1) >= LEAST_LIKENESS)] for at in range(len(large)))
    for number, inside in enumerate(sorted(filter(len, members), key=len, reverse=True), 1):
        yield Theme.of(cases, f"look {number}", "look", inside, remark=_commonest(cases, inside))


def _commonest(cases: Cases, positions: np.ndarray) -> str:
    if cases.is_number:
        return ""
    ((label, answer), count), *_ = cases.confusions(positions)
    if 2 * count > len(positions):
        return f"mostly {label} taken for {answer}"
    return "mostly " + ", ".join(name for name, _ in Counter(map(cases.label, positions)).most_common(3))


def tags_by_position(cases: Cases, corrections: Sequence[Correction]) -> dict[int, list[str]]:
    """An example that the user has given another label has a tag that says so."""
    positions = {row: at for at, row in enumerate(cases.rows.tolist())}
    found: dict[int, list[str]] = defaultdict(list)
    for each, rows in zip(corrections, cases.roster.rows_of(corrections), strict=True):
        for at in (positions[row] for row in rows if row in positions):
            is_relabelled = each.labels.get(cases.target, cases.label(at)) != cases.label(at)
            found[at] += [*each.tags, *[WRONG_LABEL] * is_relabelled]
    return {at: list(dict.fromkeys(tags)) for at, tags in found.items() if tags}


def whole_loss(cases: Cases, sample: np.ndarray) -> float:
    """All of the error, on the scale of a sample of the mistakes."""
    return float(cases.losses.sum() * cases.losses[sample].sum() / (cases.losses[cases.wrong].sum() or 1))


def found_by_tags(cases: Cases, tags: dict[int, list[str]], sample: np.ndarray) -> list[Theme]:
    """If only the sample was tagged, each share of it stands for that share of all the mistakes."""
    tagged = {at: own for at, own in tags.items() if cases.wrong[at]}
    is_sampled = len(sample) < cases.wrong.sum() and tagged.keys() <= set(sample.tolist())
    whole = whole_loss(cases, sample) if is_sampled else cases.losses.sum()
    themes = []
    for name in dict.fromkeys(tag for own in tagged.values() for tag in own):
        inside = np.array([at for at, own in tagged.items() if name in own])
        share = float(cases.losses[inside].sum() / whole)
        interval, remaining = (
            wilson(share, len(sample)) if is_sampled else None,
            float(cases.losses.mean() * (1 - share)),
        )
        themes.append(Theme(name, "tag", len(inside), share, remaining, inside, share_interval=interval))
    return sorted(themes, key=lambda each: -each.share)
