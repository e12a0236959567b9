"""The pre-trained weights that a recipe needs."""

from pathlib import Path
from typing import Any

from transferkit.errors import TransferkitError
from transferkit.models import catalog
from transferkit.models.loading import Origin
from transferkit.recipe import Recipe


def find_origins(recipe: Recipe, backbone: Any, strict: bool = False) -> list[Origin]:
    """The backbones to choose among. Unless `strict`, those on disk stand in for any that cannot be downloaded."""
    if backbone != "auto":
        return [Origin(backbone, weights=recipe.weights, pretrained=recipe.pretrained)]
    if recipe.weights or not recipe.pretrained:
        raise TransferkitError(
            'weights and pretrained=false need an architecture. Name a backbone, such as "resnet18".'
        )
    count = 1 if recipe.effort == "quick" else len(catalog.DEFAULTS)
    return [Origin(name) for name in (catalog.DEFAULTS[:count] if strict else catalog.available(count))]


def fetch(recipe: Any = None, **settings: Any) -> dict[str, Path | None]:
    """Download the weights that a recipe may use, by default those of `backbone: auto`. Return where each lies."""
    recipe = Recipe() if recipe is None else recipe if isinstance(recipe, Recipe) else Recipe.read(recipe)
    recipe = recipe.replace(**settings)
    origins = find_origins(recipe, recipe.backbone, strict=True)
    return {origin.architecture.name: origin.source.weights for origin in origins}
