"""Which fonts there are, and which of them really have a character."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from PIL import ImageFont

from transferkit.errors import TransferkitError, counted, note, some

SUFFIXES = (".ttf", ".otf", ".ttc")
EM = 48
"""Pixels. Glyphs are drawn once at this size, and scaled from there."""
# Their letters' places hold mathematical signs, ornaments or boxes, under the letters' own names.
_NOT_WRITING = re.compile(r"(?i)lastresort|cmex|cmsy|cmmi|symbol|dingbat|wingding|webding|emoji|d050000l|barcode")


@dataclass(frozen=True)
class Glyph:
    ink: np.ndarray
    """From 0 to 255."""
    top: int
    """From the baseline."""


@dataclass(frozen=True)
class Font:
    path: Path
    family: str
    characters: frozenset[str]

    @cached_property
    def glyphs(self) -> dict[str, Glyph]:
        face, found = ImageFont.truetype(self.path, EM, layout_engine=ImageFont.Layout.BASIC), {}
        small, *tall = (-face.getbbox(each, anchor="ls")[1] for each in "xXh")
        # Among small capitals, h is no taller than x, and g does not hang below the line.
        hanging = face.getbbox("g", anchor="ls")[3]
        all_capitals = any(small > 0.92 * each > 0 for each in tall) or hanging < 0.15 * small
        for character in sorted(self.characters):
            mask, (_, top) = face.getmask2(character, "L", anchor="ls")
            ink = np.frombuffer(bytes(mask), np.uint8).reshape(mask.size[::-1])
            if (
                ink.size
                and not (all_capitals and character in ascii_lowercase)
                and ink.max() > 127
                and max(ink.shape) < 3 * EM
            ):
                found[character] = Glyph(ink, top)
        return found


def find(folder: str | None, alphabet: Sequence[str]) -> list[Font]:
    """Those in a folder; or else the system's, and matplotlib's own, which every installation has."""
    import matplotlib
    from matplotlib import font_manager

    if folder is not None and not Path(folder).expanduser().is_dir():
        raise TransferkitError(f"fonts={folder!r} is not a folder. Give one that holds .ttf or .otf files.")
    home = Path(folder).expanduser() if folder else Path(matplotlib.get_data_path(), "fonts", "ttf")
    paths = [*home.rglob("*"), *map(Path, () if folder else font_manager.findSystemFonts())]
    paths = [path for path in sorted(paths) if path.suffix.lower() in SUFFIXES and path.name[0] != "."]
    # The system may have matplotlib's fonts too, but a user's families may each have a Regular.ttf.
    named = {(path.name, path if folder else home): path for path in paths}
    fonts, damaged = [], []
    for _, path in sorted(named.items()):
        try:
            if (font := _open(path, alphabet)).glyphs:
                fonts.append(font)
        except (OSError, RuntimeError, ValueError):
            damaged.append(path)
    if damaged and folder:
        note(f"Left out {counted(len(damaged), 'font')} that cannot be read: {some(damaged, 3)}.")
    if missing := [each for each in alphabet if not any(each in font.glyphs for font in fonts)]:
        where = f"in {folder}" if folder else "on this machine"
        raise TransferkitError(f"No font {where} has {some(map(repr, missing), 10)}. Give a folder of some as fonts.")
    return fonts


def _open(path: Path, alphabet: Sequence[str]) -> Font:
    from fontTools import agl
    from matplotlib.ft2font import FT2Font

    face = FT2Font(str(path))

    def has(character: str) -> bool:
        if not (index := face.get_char_index(ord(character))):
            return False
        # A font of Greek letters or signs may put them in a's place, but names them for what they are.
        named = unicodedata.normalize("NFKC", agl.toUnicode(face.get_glyph_name(index)))
        return named in ("", unicodedata.normalize("NFKC", character))

    is_writing = not _NOT_WRITING.search(f"{path.name} {face.family_name}")
    return Font(path, face.family_name, frozenset(filter(has, alphabet if is_writing else ())))
