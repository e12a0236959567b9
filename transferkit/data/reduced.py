"""Large picture files as they are once decoded and reduced, kept in the cache so that no fit decodes one twice."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL
import xxhash

from transferkit import __version__, cache_folder
from transferkit.files import replacing
from transferkit.inputs import image

BYTES_EACH = 3 * image.REDUCED_SIDE**2
FILE_BYTES = range(2 * BYTES_EACH, 200_000_000)
"""A smaller file decodes about as fast as its copy could be found."""


def have_room(count: int) -> bool:
    return count * BYTES_EACH < cache_folder.limit() / 4


def decode(path: str) -> np.ndarray:
    """`image.decode`. A copy is found by the file's content, so an edited file is read again."""
    try:
        content = Path(path).read_bytes() if Path(path).stat().st_size in FILE_BYTES else None
    except OSError:
        content = None
    if content is None:
        return image.decode(path)
    (digest := xxhash.xxh3_128(content)).update(f"{__version__} {PIL.__version__}".encode())
    file = cache_folder.location() / "pictures" / f"{digest.hexdigest()}{cache_folder.SUFFIX}"
    with suppress(OSError, ValueError, EOFError):
        pixels: np.ndarray = np.load(file)
        file.touch()  # The least recently used are the first to go.
        return pixels
    pixels = image.decode(content)
    with suppress(OSError), replacing(file) as temporary, temporary.open("wb") as opened:
        np.save(opened, pixels)
    return pixels
