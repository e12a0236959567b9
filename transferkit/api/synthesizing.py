"""`tk.synthesize`."""

import os
import shutil
from itertools import chain, islice
from pathlib import Path

from PIL import Image

from transferkit.data.synthesis.drawing import USUAL_COUNT, Synthesis, alphabet_of
from transferkit.errors import TransferkitError
from transferkit.files import temporary_name
from transferkit.progress import track
from transferkit.recipe import Recipe
from transferkit.tables import write_table

TABLE = "labels.csv"
SIZES = range(8, 257)


def synthesize(
    alphabet: str = "0-9",
    *,
    out: str | os.PathLike[str],
    count: int = USUAL_COUNT,
    style: str = "handwriting",
    fonts: str | os.PathLike[str] | None = None,
    size: int | None = None,
    seed: int = 0,
) -> Path:
    """Draw `count` pictures of each character into the new folder `out`. Return the table that lists them."""
    recipe, folder = Recipe(synthetic=count, style=style, fonts=fonts, seed=seed), Path(out).expanduser()
    if not recipe.synthetic or size not in (None, *SIZES):
        raise TransferkitError(f"count is from 1, and size from {SIZES[0]} to {SIZES[-1]} pixels.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TransferkitError(f"{folder} is not an empty folder. Choose another.")
    characters = alphabet_of(alphabet)
    # Some file systems take a and A for one name, and none allows every sign in one.
    plain = all(map(str.isalnum, characters)) and len({each.casefold() for each in characters}) == len(characters)
    synthesis = Synthesis(recipe.synthetic, recipe.style, recipe.fonts, recipe.seed, (size, size) if size else None)
    examples = synthesis.examples(characters)
    examples = chain(list(islice(examples, 1)), examples)  # A missing glyph is refused before anything is made.
    staging, columns = folder / temporary_name(), {name: list[str]() for name in ("path", "label", "group")}
    try:
        with track("Drawing", len(characters) * recipe.synthetic) as advance:
            for position, example in enumerate(examples):
                (character,), number = example.labels, position % recipe.synthetic
                name = character if plain else f"U+{ord(character):04X}"
                if not number:
                    (staging / name).mkdir(parents=True)
                Image.fromarray(example.item).save(staging / name / f"{number}.png", compress_level=1)
                for cells, cell in zip(
                    columns.values(), (f"{name}/{number}.png", character, example.group), strict=True
                ):
                    cells.append(str(cell))
                advance(1)
        for each in list(staging.iterdir()):
            each.rename(folder / each.name)
        write_table(folder / TABLE, [columns])
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return folder / TABLE
