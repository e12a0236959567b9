"""Reading sound through libsndfile, which takes a damaged file for a shorter one unless it is watched."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from transferkit.errors import UnreadableError, first_line
from transferkit.inputs.kinds import open_file

UNKNOWN_LENGTH = 2**63 - 1
# An MP3 frame may keep its bits in earlier ones, so decoding starts this many samples before what is wanted.
RUN_UP = 32 * 1_152
_UNIMPLEMENTED_FORMAT = 18


class WideSamplesError(UnreadableError):
    """A WAV file of 64-bit integers, which SciPy writes and libsndfile does not read."""


def rate_and_length(source: str | bytes) -> tuple[int, int]:
    with _opened(source) as (sound, _):
        sizes = re.search(r"(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)", sound.extra_info)
        # A program that writes to a pipe cannot know the size, and gives about 2 or 4 GB.
        if sizes and int(sizes[2]) + 64 < int(sizes[1]) and not 0x7F000000 <= int(sizes[1]) < 2**32:
            raise UnreadableError(f"it is cut short, at {int(sizes[2]):,} of {int(sizes[1]):,} bytes")
        if "lacks an end-of-stream" in sound.extra_info:
            raise UnreadableError("it is cut short")
        return sound.samplerate, sound.frames


def blocks(source: str | bytes, first: int, count: int, length: int) -> Iterator[np.ndarray]:
    """Up to `count` samples from `first`, `length` at a time, with a column per channel."""
    with _opened(source) as (sound, file):
        position = max(first - RUN_UP * (sound.format == "MP3"), 0) if sound.seekable() else 0
        if position:
            sound.seek(position)
        # soundfile would seek around every read, which also loses an MP3's earlier bits.
        vars(sound)["seekable"] = lambda: False
        while position < first + count:
            wanted = min(length, (first if position < first else first + count) - position)
            block = sound.read(wanted, "float32", always_2d=True)
            if len(block) and position >= first:
                yield block
            position += len(block)
            if len(block) < wanted:
                break
        if position < first + count or position == sound.frames:
            _check_end(sound, file, position)


def _check_end(sound: Any, file: IO[bytes], position: int) -> None:
    read, size, seconds = file.tell(), file.seek(0, io.SEEK_END), position / sound.samplerate
    if sound.format in ("MP3", "OGG") and size - read > 0.02 * size + 16_384:
        raise UnreadableError(
            f"only its first {seconds:.1f} seconds can be read, as its length is not stated or it is several files "
            "joined; save it as WAV or FLAC"
        )
    # An MP3's length counts the encoder's padding too, and is only a guess unless its first frame states it.
    is_stated = sound.frames != UNKNOWN_LENGTH and (sound.format != "MP3" or _states_length(file))
    if is_stated and position < 0.98 * sound.frames - 2_304:
        raise UnreadableError(f"it is cut short, at {seconds:.1f} of {sound.frames / sound.samplerate:.1f} seconds")


def _states_length(mp3: IO[bytes]) -> bool:
    mp3.seek(0)
    tag = mp3.read(10)
    mp3.seek(10 + sum(byte << 7 * at for at, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0)
    return bool(re.search(b"Xing|Info", mp3.read(64)))


@contextmanager
def _opened(source: str | bytes) -> Iterator[tuple[Any, IO[bytes]]]:
    import soundfile

    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open_file(source) as file:
            header = file.read(128)
            file.seek(0)
            with soundfile.SoundFile(file) as sound:
                yield sound, file
    except soundfile.LibsndfileError as error:
        if error.code == _UNIMPLEMENTED_FORMAT and re.search(rb"(?s)WAVE.*fmt .{18}\x40\x00", header):
            raise WideSamplesError from None
        raise UnreadableError("not WAV, FLAC, Ogg, MP3 or AIFF sound, or damaged") from None
    except OSError as error:
        raise UnreadableError(error.strerror or first_line(error)) from None
