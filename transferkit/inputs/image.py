"""From a file, a PIL image or an array to the upright 8-bit RGB picture that a viewer shows."""

import io
import math
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from transferkit.errors import UnreadableError, first_line
from transferkit.inputs.kinds import open_file

MOST_PIXELS = 170_000_000
# Every input size up to this one is made from the same reduced picture, so that a search decodes each file once.
REDUCED_SIDE = 256
# Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")

# MOST_PIXELS is the limit here; Pillow would warn at half of it, on ordinary 108-megapixel photos.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(source: Any, size: int | None = REDUCED_SIDE) -> np.ndarray:
    """The picture as height x width x 3 bytes, with each side reduced to what an input of `size` needs, if any."""
    side = MOST_PIXELS if size is None else max(size, REDUCED_SIDE)
    try:
        if isinstance(source, Image.Image):
            return _reduce(source.copy(), side)
        if isinstance(source, np.ndarray | list):
            array = np.asarray(source)
            if array.ndim == 2 and array.size and max(array.shape) <= side:
                return to_bytes(array)[..., None].repeat(3, 2)  # Pillow takes six times as long.
            return _reduce(_from_array(array), side)
        with io.BytesIO(source) if isinstance(source, bytes) else open_file(source) as file:
            picture = Image.open(file, formats=FORMATS)
            if picture.width * picture.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            picture.draft(None, (side, side))
            return _reduce(picture, side)
    except UnreadableError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableError(f"larger than the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableError("not a JPEG, PNG, TIFF, WebP, BMP, GIF or AVIF picture, or a damaged one") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise UnreadableError(getattr(error, "strerror", None) or first_line(error)) from None


def pixel_count(content: bytes) -> int:
    """From the header alone. `decode` says what is wrong with one that has none."""
    try:
        return math.prod(Image.open(io.BytesIO(content), formats=FORMATS).size)
    except Image.DecompressionBombError:
        return MOST_PIXELS + 1
    except Exception:
        return 0


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """Squash to a square. A crop could cut away the part that matters."""
    return np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC))


def to_bytes(array: np.ndarray) -> np.ndarray:
    """Pixel values as 0 to 255, from booleans, 16 bits, fractions of 1, or other numbers up to 255."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf" or not array.size:
        raise UnreadableError(f"an array of {array.dtype} with shape {array.shape} holds no pixels")
    low, high = float(array.min()), float(array.max())
    # Resizing and added noise overshoot a little, at both ends; normalising goes far below zero.
    if not -0.12 * high <= low <= high <= 65535:
        advice = "replace the NaN" if math.isnan(low) else "pass tensors that are already normalised as a torch Dataset"
        raise UnreadableError(f"pixel values run from {low:g} to {high:g}, not from 0 to 1 or to 255; {advice}")
    sixteen_bits = (array.dtype.kind == "u" and array.itemsize == 2) or high > 2 * 255
    factor = 1 / 257 if sixteen_bits else 255 if high < 2 else 1
    return np.rint(array * np.float32(factor)).clip(0, 255).astype(np.uint8)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4) and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (3, 4)):
        raise UnreadableError(f"an array of shape {array.shape} is not a picture; use (height, width[, channels])")
    return Image.fromarray(to_bytes(array))


def _reduce(picture: Image.Image, side: int) -> np.ndarray:
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode[0] in "IF":
        picture = _from_deep_grey(picture)
    if picture.has_transparency_data:
        picture = _on_plain_ground(picture.convert("RGBA"))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("L" if picture.mode == "1" else "RGB")
    reduced = (min(picture.width, side), min(picture.height, side))
    if reduced != picture.size:
        picture = picture.resize(reduced, Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(picture.convert("RGB"))


def _from_deep_grey(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit values at 255, which turns the picture white."""
    values = np.asarray(picture)
    grey = Image.fromarray(to_bytes(values))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey


def _on_plain_ground(picture: Image.Image) -> Image.Image:
    def on(colour: str) -> Image.Image:
        ground = Image.new("RGB", picture.size, colour)
        ground.paste(picture, mask=picture)
        return ground

    on_white = on("white")
    # White strokes on a clear ground would vanish on white.
    vanished = on_white.getextrema() == ((255, 255),) * 3 and picture.getchannel("A").getbbox() is not None
    return on("black") if vanished else on_white
