"""From what a caller sent to decoded inputs, or to a refusal that names the cause."""

from dataclasses import dataclass
from typing import Any

from transferkit.api.model import Model
from transferkit.errors import TransferkitError
from transferkit.files import as_text
from transferkit.inputs import audio, image, sound_files, text
from transferkit.inputs.kinds import AUDIO, CONTENTS, IMAGE, kind_of

MOST_INPUTS = 256
MOST_PIXELS, MOST_SECONDS, MOST_CHARACTERS = 64_000_000, 600, 100_000
"""In one request, over all its inputs. One caller must not hold up the others for long."""
# Sound is held as numbers, and an hour of silence packs into kilobytes.
MOST_SAMPLES = MOST_SECONDS * 48_000


class RefusalError(TransferkitError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Input:
    name: str
    """A file's, or a text itself."""
    sent: bytes | None = None
    decoded: Any = None
    error: str | None = None


def weight(kind: str, inputs: list[Input]) -> float:
    """Their share of what a request may hold, from their headers where those say."""
    if not 0 < len(inputs) <= MOST_INPUTS:
        raise RefusalError(
            413 if inputs else 422, f"A request has 1 to {MOST_INPUTS} inputs, and this has {len(inputs):,}."
        )
    total = 0.0
    for each in inputs:
        try:
            total += _weight(kind, each)
        except TransferkitError as error:
            each.error = str(error)
    if total > 1:
        limit = {IMAGE: f"{MOST_PIXELS:,} pixels", AUDIO: f"{MOST_SECONDS} seconds at 48 kHz"}.get(
            kind, f"{MOST_CHARACTERS:,} characters"
        )
        raise RefusalError(413, f"The request holds more than the limit of {limit}.")
    return total


def _weight(kind: str, each: Input) -> float:
    if kind == IMAGE:
        return image.pixel_count(each.sent or b"") / MOST_PIXELS
    if kind == AUDIO:
        try:
            rate, length = sound_files.rate_and_length(each.sent or b"")
        except sound_files.WideSamplesError:
            rate, length = (clip := audio.decode(each.sent)).rate, clip.length
        if length == sound_files.UNKNOWN_LENGTH:
            length = sum(map(len, sound_files.blocks(each.sent or b"", 0, MOST_SAMPLES + 1, 2**16)))
        return max(length / max(rate, 1) / MOST_SECONDS, length / MOST_SAMPLES)
    return len(each.name if each.sent is None else each.sent) / MOST_CHARACTERS


def decode(model: Model, inputs: list[Input]) -> None:
    """With the code that training used. A request fails only if none of its inputs can be read."""
    kind = model.record["input"]
    for each in (each for each in inputs if each.error is None):
        try:
            if kind == IMAGE:
                each.decoded = image.decode(each.sent, None if model.step else model.predictor.size)
            elif kind == AUDIO:
                each.decoded = audio.decode(each.sent)
            elif each.sent is not None and kind_of(each.name) in (IMAGE, AUDIO):
                each.error = "not text"
            elif each.sent is not None and each.name.lower().endswith((".csv", ".tsv", ".parquet")):
                each.error = "a table, whose texts are to be sent as a list in JSON"
            else:
                each.decoded = text.decode(text.Text(each.name if each.sent is None else as_text(each.sent, "it")))
        except TransferkitError as error:
            each.error = str(error).rstrip(".")
    if all(each.error for each in inputs):
        first = inputs[0]
        is_other = first.sent is not None and kind_of(first.name) not in (None, kind)
        name = "The text" if first.sent is None else first.name[:100]
        raise RefusalError(
            415 if is_other else 422, f"{name} cannot be read: {first.error}. This model takes {CONTENTS[kind]}."
        )
