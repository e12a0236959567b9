"""Pictures, clips and texts, small enough that a few hundred fit in one page."""

import base64
import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from transferkit.errors import excerpt
from transferkit.inputs.audio import Clip

SIDE, PIXELATED = 176, 64
MOST_CHARACTERS = 400
LONGEST, SECONDS_IN_ALL = 10, 600
# MP3 plays in every browser, and has only some rates.
RATES = (8_000, 16_000, 32_000)


@dataclass(frozen=True)
class Medium:
    kind: str
    """"picture", "pixels" (a picture to enlarge without smoothing), "clip" or "text"."""
    content: str
    remark: str = ""


def media(inputs: Mapping[int, Any]) -> dict[int, Medium]:
    """From decoded inputs."""
    seconds = min(LONGEST, SECONDS_IN_ALL / max(len(inputs), 1))

    def encoded(each: Any) -> Medium:
        if isinstance(each, str):
            return Medium("text", excerpt(each, MOST_CHARACTERS))
        return _clip(each, seconds) if isinstance(each, Clip) else _picture(each)

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(inputs, pool.map(encoded, inputs.values()), strict=True))


def address(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _picture(pixels: np.ndarray) -> Medium:
    if pixels.dtype != np.uint8:  # A user's own tensor, whose normalising is unknown.
        pixels = ((pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255).astype(np.uint8)
        pixels = pixels[0] if len(pixels) == 1 else pixels[:3].transpose(1, 2, 0)
    picture, file = Image.fromarray(pixels), io.BytesIO()
    if max(picture.size) <= PIXELATED:
        picture.save(file, "PNG")
        return Medium("pixels", address("image/png", file))
    picture.thumbnail((SIDE, SIDE))
    picture.save(file, "JPEG", quality=80)
    return Medium("picture", address("image/jpeg", file))


def _clip(clip: Clip, seconds: float) -> Medium:
    import soundfile
    from scipy import fft

    samples, file = next(clip.blocks(max(round(seconds * clip.rate), 1))), io.BytesIO()
    rate = max(each for each in RATES if each <= max(clip.rate, RATES[0]))
    length = max(round(len(samples) * rate / clip.rate), 2)
    resampled = fft.irfft(fft.rfft(samples), length) * length / len(samples)
    soundfile.write(file, resampled.clip(-1, 1), rate, format="MP3", compression_level=0.8, bitrate_mode="VARIABLE")
    remark = f"the first {seconds:.2g} of {clip.seconds:,.0f} s" * (clip.seconds > seconds + 0.5)
    return Medium("clip", address("audio/mpeg", file), remark)
