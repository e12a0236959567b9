"""The backbones that `backbone: auto` chooses among. All of these weights are under the Apache 2.0 licence."""

from contextlib import suppress

from transferkit.errors import TransferkitError, note
from transferkit.inputs.kinds import AUDIO, IMAGE, TEXT
from transferkit.models import hub

_SPECTROGRAM = "spectrogram:convnext_tiny.fb_in22k"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# In order of trial. For pictures, the first was best or level with the best on every kind measured. For sound, the
# first suits everyday sounds and the second speech.
DEFAULTS = {
    IMAGE: ("convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"),
    AUDIO: (_SPECTROGRAM, "openai/whisper-base"),
    TEXT: ("sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2", _MULTILINGUAL),
}
_BY_EFFORT = {
    (IMAGE, "quick"): DEFAULTS[IMAGE][:1],
    (AUDIO, "quick"): (_SPECTROGRAM, "openai/whisper-tiny"),
    (TEXT, "quick"): DEFAULTS[TEXT][:1],
    (TEXT, "standard"): DEFAULTS[TEXT][:1],
}
# Used only when they are on disk and the defaults cannot be had.
RESERVES = {
    IMAGE: ("resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k"),
    AUDIO: ("openai/whisper-tiny", "spectrogram:resnet18.a1_in1k", "facebook/wav2vec2-base-960h"),
    TEXT: ("sentence-transformers/all-MiniLM-L12-v2", "distilbert/distilbert-base-uncased"),
}


def wanted(kind: str, effort: str, english: bool = True) -> tuple[str, ...]:
    names = _BY_EFFORT.get((kind, effort), DEFAULTS[kind])
    return names if english else tuple(dict.fromkeys((_MULTILINGUAL, *names)))


def worth_comparing(kind: str) -> tuple[str, ...]:
    return tuple(name for name in DEFAULTS[kind] if name != _MULTILINGUAL)


def obtainable(names: tuple[str, ...]) -> list[str]:
    """Those that are on disk or can be downloaded. After one failure, no more downloads are tried."""
    with suppress(hub.UnavailableError):
        for name in names:
            hub.obtain(_repository(name), *hub.WEIGHT_FILES, asked_as=name)
    return [name for name in names if hub.on_disk(_repository(name), *hub.WEIGHT_FILES)]


def available(kind: str, names: tuple[str, ...]) -> list[str]:
    """Those named, downloaded if need be; failing that, the best that are on disk."""
    obtained = obtainable(names)
    missing = [name for name in names if name not in obtained]
    if not missing:
        return list(names)
    known = dict.fromkeys(names + DEFAULTS[kind] + RESERVES[kind])
    found = [name for name in known if hub.on_disk(_repository(name), *hub.WEIGHT_FILES)][: len(names)]
    if not found:
        raise TransferkitError(
            "No pre-trained weights are on disk, and none can be downloaded. On a machine with a network, run "
            "`transferkit fetch` and copy its model cache here; or give a local folder as backbone."
        )
    absent = ", ".join(missing)
    note(f"Choosing among the weights on disk: {absent} cannot be downloaded. `transferkit fetch` gets them.")
    return found


def _repository(name: str) -> str:
    return name if "/" in name else f"timm/{name.removeprefix('spectrogram:')}"
