"""The type of input that a file holds, by its name."""

import os

# HEIC, camera RAW and the like are pictures too: they are reported as unreadable, not passed over as clutter.
_SUFFIXES = {
    "image": "jpg jpeg jpe jfif png apng bmp dib gif tif tiff webp avif jp2 pbm pgm ppm pnm tga"
    " heic heif jxl svg psd dcm dng cr2 cr3 nef arw",
    "audio": "wav flac ogg oga opus mp3 m4a aac aif aiff",
}
_KINDS = {f".{suffix}": kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def kind_of(name: str) -> str | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())
