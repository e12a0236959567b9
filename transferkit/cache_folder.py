"""Where the feature cache lies on disk, how large it is, and making room in it."""

import contextlib
import glob
import math
import os
import re
from pathlib import Path

import platformdirs

from transferkit.errors import TransferkitError

SUFFIX = ".shard"
DEFAULT_GIGABYTES = 10
_OURS = re.compile(rf"[0-9a-f]{{32}}{re.escape(SUFFIX)}|\.partial-[0-9a-f]{{32}}")


def location() -> Path:
    return (
        Path(os.environ.get("TRANSFERKIT_CACHE") or platformdirs.user_cache_path("transferkit")).expanduser()
        / "features"
    )


def limit() -> int:
    text = os.environ.get("TRANSFERKIT_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise TransferkitError(f"TRANSFERKIT_CACHE_GB={text!r} is not a size. Use a number of gigabytes, or 0 for no disk.")


def listed(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, this passes over a folder that another job removes meanwhile."""
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, include_hidden=True))]


def shards() -> dict[Path, os.stat_result]:
    """The cache's own files, and nothing else that may lie in its folder."""
    found = {}
    for file in listed(location(), "*/*"):
        with contextlib.suppress(OSError):
            if _OURS.fullmatch(file.name):
                found[file] = file.stat()
    return found


def trim(most_bytes: int) -> None:
    """Delete the least recently used shards until the rest fit."""
    total = 0
    for file, status in sorted(shards().items(), key=lambda pair: -pair[1].st_mtime):
        total += status.st_size
        if total > most_bytes:
            with contextlib.suppress(OSError):
                file.unlink()
                file.parent.rmdir()
