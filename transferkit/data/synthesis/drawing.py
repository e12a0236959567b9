"""Any number of examples of an alphabet."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from transferkit.data.examples import Example
from transferkit.data.labels import MOST_CLASSES, ClassFolder
from transferkit.errors import TransferkitError
from transferkit.recipe import FONTS, Recipe

USUAL_COUNT = 400
MOST_EXAMPLES = 2_000_000
SHAPES = {"handwriting": (28, 28), "photo": (32, 32)}
# As in MNIST.
USUAL_FILL = 20 / 28


def alphabet_of(written: str) -> list[str]:
    """Single characters, and ranges of letters or digits such as A-Z."""

    def spread(found: re.Match[str]) -> str:
        first, last = ord(found[1]), ord(found[2])
        if not 0 < last - first < MOST_CLASSES:
            raise TransferkitError(f"{found[0]} is not a range of up to {MOST_CLASSES:,} characters. Put a - last.")
        return "".join(map(chr, range(first, last + 1)))

    spelt = re.sub(r"([^\W_])-([^\W_])", spread, unicodedata.normalize("NFC", written))
    alphabet = [each for each in dict.fromkeys(spelt) if not each.isspace()]
    if not 0 < len(alphabet) <= MOST_CLASSES:
        raise TransferkitError(f"An alphabet has 1 to {MOST_CLASSES:,} characters, such as 0-9 or A-Za-z.")
    return alphabet


@dataclass(frozen=True)
class Synthesis:
    count: int = USUAL_COUNT
    """For each character."""
    style: str = "handwriting"
    fonts: str | None = None
    seed: int = 0
    shape: tuple[int, int] | None = None
    fill: float = USUAL_FILL
    dark_ground: bool = True

    @classmethod
    def of(cls, recipe: Recipe) -> "Synthesis":
        return cls(recipe.synthetic or USUAL_COUNT, recipe.style, recipe.fonts, recipe.seed)

    def examples(self, alphabet: Sequence[str]) -> Iterator[Example]:
        """Each has its font's family as its group. A larger count begins with the examples of a smaller one."""
        from transferkit.data.synthesis import fonts, handwriting, patches

        if self.count * len(alphabet) > MOST_EXAMPLES:
            raise TransferkitError(f"That is {self.count * len(alphabet):,} pictures; the limit is {MOST_EXAMPLES:,}.")
        found, shape = fonts.find(self.fonts, alphabet), self.shape or SHAPES[self.style]
        neighbours = {font.path: list(font.glyphs.values()) for font in found}
        for character in alphabet:
            # A family with twenty weights is still one shape.
            by_family = defaultdict(list)
            for font in (font for font in found if character in font.glyphs):
                by_family[font.family].append(font)
            families, generator = list(by_family.values()), np.random.default_rng([self.seed, ord(character)])
            strokes = cache(lambda font, character=character: handwriting.Strokes.of(font.glyphs[character].ink))
            for number in range(self.count):
                family = families[number % len(families)]
                font = family[generator.integers(len(family))]
                if self.style == "photo":
                    picture = patches.draw(font.glyphs[character], neighbours[font.path], shape, generator)
                else:
                    picture = handwriting.draw(strokes(font), shape, self.fill, generator)
                    picture = picture if self.dark_ground else 255 - picture
                yield Example(f"{FONTS}{character}:{number}", picture, (ClassFolder(character),), group=font.family)
