"""The types of input, and which of them a file holds, by its name."""

import io
import os

from transferkit.errors import UnreadableError

IMAGE, AUDIO, TEXT = "image", "audio", "text"
NOUNS = {IMAGE: "picture", AUDIO: "clip", TEXT: "text"}
CONTENTS = {IMAGE: "pictures", AUDIO: "sound", TEXT: "text"}

# HEIC, camera RAW, M4A and the like count too: they are reported as unreadable, not passed over as clutter.
_SUFFIXES = {
    IMAGE: "jpg jpeg jpe jfif png apng bmp dib gif tif tiff webp avif jp2 pbm pgm ppm pnm tga"
    " heic heif jxl svg psd dcm dng cr2 cr3 nef arw",
    AUDIO: "wav wave flac ogg oga opus mp3 aif aiff aifc au caf w64 rf64 m4a aac wma amr",
    TEXT: "txt text md",
}
_KINDS = {f".{suffix}": kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def kind_of(name: str) -> str | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())


def open_file(path: str) -> io.BufferedReader:
    # Opening a named pipe would wait for ever, and its size is 0 too.
    if os.stat(path).st_size == 0:
        raise UnreadableError("the file is empty")
    return open(path, "rb")
