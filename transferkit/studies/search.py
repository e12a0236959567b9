"""Choosing the backbone, its input size, its depth and its pooling, on a sample, with a linear head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transferkit.errors import TransferkitError
from transferkit.inputs.kinds import AUDIO, IMAGE, TEXT
from transferkit.models.architecture import WHISPER
from transferkit.models.backbone import Backbone, Place
from transferkit.models.loading import Origin
from transferkit.split_names import TRAIN
from transferkit.studies.judge import Judge, Rows
from transferkit.targets import Classes
from transferkit.training import team
from transferkit.training.held_out import HeldOut
from transferkit.training.solver import USUAL_REGULARIZATION, solve

# Early layers suit strokes and textures and late ones objects; the first third is never the best.
DEPTH_SHARES = (0.37, 0.47, 0.55, 0.63, 0.75, 0.84, 1.0)
FULL_PADDING = 30
# Of clips and texts that are longer than this, in seconds and characters, the sample takes fewer.
USUAL_EXTENTS = {AUDIO: 10, TEXT: 2_000}
WIDEST = 6_144
SIZE_STEP = 32
EXAMPLES_PER_CLASS = 6
FEWEST_IN_HEAT = 120
HARD_MISTAKES = 50
# In standard errors. The best of many noisy scores flatters, so a challenger has to lead by something.
MARGIN, CLEAR_MARGIN = 1.0, 3.0


@dataclass
class Choice:
    backbone: Backbone
    place: Place
    regularization: float
    held_out: HeldOut


class Search:
    def __init__(self, judge: Judge, origins: Sequence[Origin]) -> None:
        self.judge, self.recipe, self.origins = judge, judge.recipe, list(origins)
        self.contents, extents = judge.labelled.contents, judge.labelled.extents
        self.side, self.sees = int(np.median(extents)), self.contents.kind == IMAGE
        share = min(USUAL_EXTENTS.get(self.contents.kind, math.inf) / max(extents.mean(), 1), 1)
        self.sample = self._sample(max(int(judge.effort.sample * share), FEWEST_IN_HEAT))
        self.heat = self._sample(max(len(self.sample.train) // 4, FEWEST_IN_HEAT), within=self.sample)

    def run(self) -> tuple[Backbone, float]:
        """The chosen backbone, cut to its depth, and the regularisation that suited it."""
        workspace, names = self.judge.workspace, [each.architecture.name for each in self.origins]
        if (kept := team.led(lambda: workspace.read("search") if workspace else None)) and kept["among"] == names:
            self.judge.trials += kept["trials"]
            backbone = self.judge.ready(self.origins[kept["origin"]].load(kept["size"]))
            return backbone.truncated(*kept["place"]), kept["regularization"]
        origin, backbone, regularization = self._search()
        if workspace and not team.rank():
            kept = {
                "among": names,
                "origin": self.origins.index(origin),
                "size": backbone.size,
                "place": backbone.place,
            }
            workspace.keep(
                lambda: workspace.write(
                    "search", kept | {"regularization": regularization, "trials": self.judge.trials}
                )
            )
        return backbone, regularization

    def _search(self) -> tuple[Origin, Backbone, float]:
        origin, backbone = self._first_that_fits()
        rivals = self.origins[self.origins.index(origin) + 1 :]
        fixed = self._fixed_size(origin) is not None
        if (
            fixed
            and not rivals
            and not self._affords_padding(origin, backbone)
            and len(places := self._places(backbone)) == 1
        ):
            return origin, backbone.truncated(*places[0]), USUAL_REGULARIZATION
        if self.contents.kind == AUDIO and 2 * len(self.heat) <= len(self.sample):
            origin, backbone, rivals = self._after_heats(origin, backbone, rivals)
        best = self._best_place(backbone, self._places(backbone), self.sample, USUAL_REGULARIZATION)
        if not fixed:
            best = self._climb_sizes(origin, best)
        for rival in rivals:
            if (size := self._fixed_size(rival)) is None:
                size = _rounded(rival, min(max(best.backbone.size, 64), self._largest(best)))
            # A transformer sees too few patches in a thumbnail to be worth the look.
            loaded = self._load(rival, size) if size >= 6 * rival.architecture.patch or not self.sees else None
            if loaded and (winner := self._challenge(best, loaded, self._places(loaded), MARGIN)):
                origin, best = rival, winner
        if self._affords_padding(origin, best.backbone):
            padded = self._ready(origin, FULL_PADDING)
            best = self._challenge(best, padded, self._places(padded), MARGIN) or best
        return origin, best.backbone.truncated(*best.place), best.regularization

    def _after_heats(
        self, origin: Origin, backbone: Backbone, rivals: list[Origin]
    ) -> tuple[Origin, Backbone, list[Origin]]:
        """Speech and other sounds need different backbones, and the wrong one is spared the rest of the sample."""
        leader, remaining = self._best_place(backbone, self._places(backbone), self.heat, USUAL_REGULARIZATION), []
        for rival in rivals:
            if loaded := self._load(rival, self._fixed_size(rival) or 0):
                early = self._best_place(loaded, self._places(loaded), self.heat, USUAL_REGULARIZATION)
                if self.judge.beats(early.held_out, leader.held_out, self.heat, CLEAR_MARGIN):
                    origin, leader = rival, early
                elif self.judge.beats(early.held_out, leader.held_out, self.heat, 0):
                    remaining.append(rival)
        return origin, leader.backbone, remaining

    def _first_that_fits(self) -> tuple[Origin, Backbone]:
        """With backbone "auto", settings that one cannot meet pass the turn to the next."""
        failures = []
        for origin in self.origins:
            own, fixed = origin.architecture, self._fixed_size(origin)
            start = _rounded(origin, max(32 if self.side <= 40 else 64, 6 * own.patch))
            sizes = [min(start, own.size), _rounded(origin, 128), self.side, own.size]
            for size in sizes if fixed is None else [fixed]:
                try:
                    return origin, self._ready(origin, size)
                except TransferkitError as error:
                    failure = error
            failures.append(failure)
        raise failures[0]

    def _fixed_size(self, origin: Origin) -> int | None:
        own = origin.architecture
        if own.sized_by and (given := getattr(self.recipe, own.sized_by)) != "auto":
            return int(given)
        if origin.ready:
            return origin.ready.size
        return own.size if not self.sees else self.side if self.contents.prepared else None

    def _affords_padding(self, origin: Origin, backbone: Backbone) -> bool:
        """Whether Whisper is also to be tried as it was trained, on every frame of 30 seconds."""
        if origin.architecture.family != WHISPER or origin.ready or self.recipe.pad_to != "auto":
            return False
        per_frame = sum(layer.cost for layer in backbone.layers)
        budget = self.judge.effort.largest_pass(self.judge.extractor.compute)
        return self.recipe.effort == "thorough" and per_frame * FULL_PADDING * 50 <= budget

    def _load(self, origin: Origin, size: int) -> Backbone | None:
        try:
            return self._ready(origin, size)
        except TransferkitError:
            return None

    def _ready(self, origin: Origin, size: int) -> Backbone:
        """The backbone on the device, once it is known to allow the recipe's settings."""
        backbone = origin.load(size)
        self._places(backbone)
        return self.judge.ready(backbone)

    def _climb_sizes(self, origin: Origin, best: Choice) -> Choice:
        """Double the size for as long as it pays; if the first doubling does not, try half."""
        first = best
        size = best.backbone.size
        while (larger := self._next_size(origin, size, best)) > size:
            # A larger input moves the best depth later, but not far.
            deepest = best.place[0] + math.ceil(best.backbone.depth / 4)
            size, backbone = larger, self._load(origin, larger)
            # Hard characters gain more from tuning than from enlarging, which would leave tuning unaffordable.
            mistakes = best.held_out.error * len(self.sample.judged)
            is_hard = self.contents.ground and self.side <= best.backbone.size and mistakes >= HARD_MISTAKES
            margin = 2 * CLEAR_MARGIN if is_hard else MARGIN
            winner = backbone and self._challenge(best, backbone, self._places(backbone, deepest), margin)
            best = winner or best
            # Fine detail may show only at full size, with no hint of it on the way there.
            if not winner and not (best.held_out.error > 0.2 and self.side > size):
                break
        smaller = _rounded(origin, first.backbone.size // 2)
        if (
            best is first
            and smaller >= max(32, 4 * origin.architecture.patch)
            and (backbone := self._load(origin, smaller))
        ):
            best = self._challenge(best, backbone, self._places(backbone, best.place[0]), 0) or best
        return best

    def _next_size(self, origin: Origin, size: int, best: Choice) -> int:
        last = min(origin.architecture.size, self._largest(best))
        # Where the sample is most of the data, a size just short of the last costs more to try than it could save.
        is_few = len(self.judge.labelled.rows(TRAIN)) <= 2 * len(self.sample.train)
        return _rounded(origin, last if is_few and last <= min(3 * size, self.side) else min(2 * size, last))

    def _largest(self, best: Choice) -> int:
        """The largest size that the effort affords. A backbone named by the user may reach its own."""
        if self.recipe.backbone != "auto" and self.recipe.effort != "quick":
            return best.backbone.architecture.size
        few = max(1, 300 / len(self.judge.labelled.rows(TRAIN)))
        budget = self.judge.effort.largest_pass(self.judge.extractor.compute) * few
        return int(best.backbone.size * math.sqrt(budget / max(best.backbone.cost(), 1))) // SIZE_STEP * SIZE_STEP

    def _challenge(self, best: Choice, backbone: Backbone, places: list[Place], margin: float) -> Choice | None:
        """A poor challenger is dropped after a heat on a part of the sample."""
        if 2 * len(self.heat) <= len(self.sample):
            holder = self._best_place(best.backbone, [best.place], self.heat, best.regularization)
            early = self._best_place(backbone, places, self.heat, best.regularization)
            if not self.judge.beats(early.held_out, holder.held_out, self.heat, 0):
                return None
        challenger = self._best_place(backbone, places, self.sample, best.regularization)
        return challenger if self.judge.beats(challenger.held_out, best.held_out, self.sample, margin) else None

    def _best_place(self, backbone: Backbone, places: list[Place], rows: Rows, start: float) -> Choice:
        """Rank the places at one regularisation, then give the leaders their own."""
        given = None if self.recipe.regularization == "auto" else self.recipe.regularization
        problems = dict(zip(places, self.judge.problems(backbone, places, rows), strict=True))
        solutions = {place: solve(own, "linear", given or start) for place, own in problems.items()}

        def ranked() -> list[Place]:
            return sorted(places, key=lambda place: solutions[place].held_out.loss)

        for place in () if given else ranked()[:3]:
            solutions[place] = solve(problems[place], "linear", None, start)
        for place, solution in solutions.items():
            self.judge.record(
                "search", backbone, place, rows, solution.held_out, regularization=solution.regularization
            )
        place = ranked()[0]
        # A character is its layout, and on a few examples an average over the picture can lead by luck.
        grid = next((each for each in ranked() if each[1].startswith("grid") and self.contents.ground), place)
        if not self.judge.beats(solutions[place].held_out, solutions[grid].held_out, rows, CLEAR_MARGIN):
            place = grid
        return Choice(backbone, place, solutions[place].regularization, solutions[place].held_out)

    def _places(self, backbone: Backbone, deepest: float = math.inf) -> list[Place]:
        """The places worth trying, deepest first, so that the usual one wins when nothing can be held out."""
        depth, pooling, tune_last = self.recipe.depth, self.recipe.pooling, self.recipe.tune_last
        if depth != "auto":
            depths = [backbone.check_depth(depth)]
        else:
            depths = [round(share * backbone.depth) for share in DEPTH_SHARES]
        fewest = backbone.check_tune_last(tune_last, max(depths)) - 1 if isinstance(tune_last, int) else 1
        depths = [each for each in depths if each >= fewest]
        depths = [each for each in depths if each <= deepest] or [min(depths)]
        places = [place for place in backbone.places() if place[0] in depths and pooling in ("auto", place[1])]
        if not places:
            backbone.check_place((max(depths), "mean" if pooling == "auto" else pooling))
        if pooling == "auto" and self.sees:
            # A grid finer than the feature map is the same as a coarser one.
            distinct = {
                (at, name == "native", backbone.width_at((at, name))): (at, name) for at, name in reversed(places)
            }
            places = [place for place in places if place in distinct.values()]
            places = [place for place in places if backbone.width_at(place) <= WIDEST] or places[:1]
        return sorted(places, key=lambda place: -place[0])

    def _sample(self, count: int, within: Rows | None = None) -> Rows:
        labelled = self.judge.labelled
        rows = within or Rows(labelled.real(labelled.rows(TRAIN)), labelled.choosing_dev())
        # Of very many classes, some are taken, since a few examples of each are needed to judge anything.
        candidates = np.unique(labelled.strata[rows.judged])
        target, *others = labelled.targets.values()
        plain = isinstance(target, Classes) and not others
        if plain and len(rows.train) > count and len(candidates) * EXAMPLES_PER_CLASS > max(count, 300):
            generator = np.random.default_rng(self.recipe.seed)
            classes = generator.permutation(candidates[candidates >= 0])[: max(count, 300) // EXAMPLES_PER_CLASS]
            rows = Rows(*(part[np.isin(labelled.strata[part], classes)] for part in (rows.train, rows.dev)))
        return Rows(labelled.sample(rows.train, count), labelled.sample(rows.dev, count))


def _rounded(origin: Origin, size: int) -> int:
    patch = origin.architecture.patch
    return max(size // patch, 1) * patch
