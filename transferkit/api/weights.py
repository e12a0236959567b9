"""The pre-trained weights that a recipe needs."""

import os
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from transferkit import store
from transferkit.data.labelled import Labelled
from transferkit.data.recognition import contents_of
from transferkit.data.sources import gather
from transferkit.errors import TransferkitError, without_notes
from transferkit.inputs.kinds import TEXT
from transferkit.models import catalog, sources
from transferkit.models.architecture import Architecture
from transferkit.models.loading import Origin, check_input
from transferkit.recipe import Recipe
from transferkit.split_names import DEV, TEST, TRAIN

# Above this share of letters outside ASCII, a multilingual backbone is tried too.
FOREIGN_LETTERS = 0.01


def check_backbone(recipe: Recipe, backbone: Any, kind: str) -> None:
    """Refuse one for another type of input, before its weights are downloaded or any data is decoded."""
    if isinstance(backbone, str | os.PathLike) and store.is_run(folder := Path(backbone).expanduser()):
        check_input(Architecture(**store.read_record(folder)["backbone"]["architecture"]), kind)
    elif isinstance(backbone, str | os.PathLike):
        check_input(sources.resolve(os.fspath(backbone), recipe.weights, pretrained=False).architecture, kind)
    else:
        check_input(Origin(backbone).architecture, kind)


def find_origins(recipe: Recipe, backbone: Any, labelled: Labelled) -> list[Origin]:
    """The backbones to choose among. Those on disk stand in for any that cannot be downloaded."""
    contents, names = labelled.contents, [backbone]
    if backbone == "auto":
        sample = labelled.sample(labelled.rows(TRAIN), 200).tolist()
        english = contents.kind != TEXT or _is_english(contents.load(sample, 0))
        names = catalog.available(contents.kind, _automatic(recipe, contents.kind, english))
    origins = [Origin(name, weights=recipe.weights, pretrained=recipe.pretrained, rate=labelled.rate) for name in names]
    for setting in ("size", "pad_to"):
        if all(origin.architecture.sized_by != setting for origin in origins):
            origins[0].size_in({"size": None, "pad_to": None, setting: getattr(recipe, setting)})
    return origins


def fetch(recipe: Any = None, *, with_data: bool = False, **settings: Any) -> dict[str, Path | None]:
    """Download the weights that a recipe may use, by default those of `backbone: auto`. Return where each lies.

    `with_data` insists that the recipe's data can be listed, which also downloads a built-in set.
    """
    recipe = Recipe() if recipe is None else recipe if isinstance(recipe, Recipe) else Recipe.read(recipe)
    recipe = recipe.replace(**settings)
    names: list[str] = []
    kinds, english = list(catalog.DEFAULTS) if recipe.input == "auto" else [recipe.input], True
    if recipe.data and (with_data or recipe.backbone == "auto"):
        with nullcontext() if with_data else suppress(TransferkitError), without_notes():
            examples, kind = gather(recipe, {TRAIN: recipe.data, DEV: recipe.dev, TEST: recipe.test})
            rows = range(0, len(examples), len(examples) // 5_000 + 1) if kind == TEXT else ()
            texts = [each for each in contents_of(examples, kind).try_load(rows, 0) if isinstance(each, str)]
            # The fit judges by a smaller sample, which may come out higher.
            kinds, english = [kind], _is_english(texts, FOREIGN_LETTERS / 4)
    for kind in kinds if recipe.backbone == "auto" else ():
        names += _automatic(recipe, kind, english)
    origins = [
        Origin(name, weights=recipe.weights, pretrained=recipe.pretrained) for name in names or [recipe.backbone]
    ]
    return {origin.architecture.name: origin.source.weights for origin in origins}


def _automatic(recipe: Recipe, kind: str, english: bool) -> tuple[str, ...]:
    if recipe.weights or not recipe.pretrained:
        raise TransferkitError(
            'weights and pretrained=false need an architecture. Name a backbone, such as "resnet18".'
        )
    return catalog.wanted(kind, recipe.effort, english)


def _is_english(texts: list[str], most: float = FOREIGN_LETTERS) -> bool:
    letters = [letter for text in texts for letter in text[:500] if letter.isalpha()]
    return sum(not letter.isascii() for letter in letters) <= most * len(letters)
