"""Reading text and writing files, the same way everywhere."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transferkit.errors import TransferkitError


def read_text(path: Path, most_bytes: int) -> str:
    if path.stat().st_size > most_bytes:
        raise TransferkitError(f"{path} has {path.stat().st_size:,} bytes; the limit is {most_bytes:,}.")
    return as_text(path.read_bytes(), path)


def as_text(content: bytes, origin: object) -> str:
    import charset_normalizer

    # With no sample to judge, valid UTF-8 wins. Judged by its looks, one with a € or a minus sign loses to cp1252.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=1e9,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise TransferkitError(f"{origin} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def temporary_name() -> str:
    return f".partial-{uuid.uuid4().hex}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        # A device or a pipe must be written to, not replaced.
        yield path
        return
    path = path.resolve()
    temporary = path.with_name(temporary_name())
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
