"""Finding a run's data and pre-trained weights again, to train on them once more."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from transferkit.api.allocation import fewer_collections
from transferkit.data.augmentation import Augmentation
from transferkit.data.labelled import Labelled
from transferkit.errors import TransferkitError, counted, some, without_notes
from transferkit.recipe import FONTS, Recipe
from transferkit.split_names import DEV, TRAIN, TRAIN_DEV
from transferkit.targets import folded

if TYPE_CHECKING:
    from transferkit.api.run import Run
    from transferkit.models.backbone import Backbone
    from transferkit.studies.refitting import Refitter


@dataclass(frozen=True)
class Kept:
    """What a run that was made in this process could not find again on disk."""

    labelled: Labelled | None = None
    pretrained: "Backbone | None" = None


@contextmanager
def refitting(run: "Run", data: Any = None, dev: Any = None, backbone: Any = None) -> Iterator["Refitter"]:
    recipe, kinds = run.recipe, folded({name: target.kind for name, target in run.targets.items()})
    with without_notes(), fewer_collections():
        labelled = run.kept.labelled if data is None and dev is None else None
        labelled = labelled or _find_data(run, recipe.replace(target_kind=kinds), data, dev)
        labelled.drawn = tuple(run.record["drawn"])

        from transferkit.models.devices import Compute
        from transferkit.studies.judge import Judge
        from transferkit.studies.refitting import Refitter
        from transferkit.training.features import Extractor

        compute = Compute.choose(run.device, recipe.precision)
        with compute.seeded(recipe.seed):
            judge = Judge(
                recipe, labelled, Extractor(labelled.contents, compute, recipe.seed, Augmentation.of(recipe, labelled))
            )
            pretrained = judge.ready(_find_weights(run, backbone))
            labelled.mark_seen(pretrained.tuned_on)
            yield Refitter(judge, pretrained, run.given)


def _find_data(run: "Run", recipe: Recipe, data: Any, dev: Any) -> Labelled:
    how = "Give the same examples as data (--data), and dev (--dev) if that came apart."
    if data is None and recipe.data is None:
        raise TransferkitError(f"This run was trained on data held in memory, which a run does not store. {how}")
    data, dev = recipe.data if data is None else data, recipe.dev if dev is None else dev
    step = run.step
    try:
        labelled = Labelled(recipe.replace(skip_unreadable=True), data, dev, step=step, corrections=run.corrections)
    except TransferkitError as error:
        raise TransferkitError(f"The run's data cannot be read again. {error} {how}") from error
    if missing := labelled.restore(run.examples, (TRAIN, TRAIN_DEV, DEV)):
        if missing[0].startswith(FONTS):
            raise TransferkitError("The fonts are not those of the fit. Fit again; fonts=FOLDER keeps them the same.")
        raise TransferkitError(
            f"Since the fit, {counted(len(missing), 'example')} changed, went missing or got another label: "
            f"{some(missing, 3)}. {how} Or fit again."
        )
    return labelled


def _find_weights(run: "Run", given: Any) -> "Backbone":
    from transferkit.models.loading import Origin

    recipe, own = run.recipe, run.record["backbone"]
    if recipe.tune_last == 1:
        return run.backbone
    if given is None and run.kept.pretrained is not None:
        return run.kept.pretrained
    how = "Tuned layers start again from the pre-trained weights, so give those as backbone (--backbone)."
    try:
        rate = own["architecture"].get("rate")
        stored = {"weights": recipe.weights, "pretrained": recipe.pretrained} if given is None else {}
        named = Origin(recipe.backbone if given is None else given, rate=rate, **stored)  # type: ignore[arg-type]
        found = named.load(own["size"]).truncated(own["depth"], own["pooling"])
    except TransferkitError as error:
        raise TransferkitError(f"{error} {how}") from error
    # A run saved from a script may not know its start, and then takes the user's word for it.
    known = run.record["pretrained_digest"]
    if recipe.pretrained and (found.digest() != known if known else given is None):
        raise TransferkitError(f"{found.name} is not known to have the weights that this run started from. {how}")
    return found
