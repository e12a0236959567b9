"""Which random changes make the views of which examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from transferkit.data.examples import metadata_names
from transferkit.data.labelled import Labelled
from transferkit.errors import TransferkitError, some
from transferkit.inputs.kinds import AUDIO, CONTENTS, IMAGE, TEXT
from transferkit.recipe import Recipe
from transferkit.split_names import TRAIN
from transferkit.tables import column_key
from transferkit.targets import class_name

if TYPE_CHECKING:
    from transferkit.data.sound_changes import Noise

_SHAPES = ("rotation", "scale", "shear", "shift", "warp")
CHANGES = {
    IMAGE: (*_SHAPES, "stroke", "blur", "contrast", "zoom", "crop", "colour", "polarity"),
    AUDIO: ("noise", "telephone", "gain", "speed", "masks"),
    TEXT: (),
}
FAMILIES: dict[str, dict[str, tuple[str, ...]]] = {
    IMAGE: {
        "characters": _SHAPES,
        "scans": (*_SHAPES, "stroke", "blur", "contrast"),
        "photos": ("crop", "colour", "contrast"),
    },
    AUDIO: {"sounds": ("gain", "speed", "masks")},
    TEXT: {},
}


@dataclass(frozen=True)
class Augmentation:
    kind: str
    strengths: Mapping[str, float]
    aimed: np.ndarray
    """Which examples change. The views of the others are plain copies."""
    mirrored: np.ndarray
    noise: "Noise | None"
    snr: tuple[float, float]

    @classmethod
    def of(cls, recipe: Recipe, labelled: Labelled) -> "Augmentation":
        """With augment at "auto", the family that is the best bet."""
        kind, count = labelled.contents.kind, len(labelled.examples)
        if (recipe.is_augmented or recipe.views not in (0, "auto")) and not labelled.contents.varies:
            if kind == TEXT:
                raise TransferkitError("Texts are not augmented. Leave views and augment out.")
            if labelled.contents.prepared and recipe.is_augmented:
                raise TransferkitError("Tensors from your own Dataset are used as they come. Leave augment out.")
        if (recipe.mirror and kind != IMAGE) or (recipe.noise and kind != AUDIO):
            setting = "noise" if kind == IMAGE else "mirror"
            raise TransferkitError(f"{setting} does not apply to {CONTENTS[kind]}. Leave it out.")
        noise = None
        if recipe.noise:
            from transferkit.data.sound_changes import Noise

            noise = Noise(recipe.noise)
        aimed = _chosen(labelled, "augment_only", recipe.augment_only) if recipe.augment_only else np.ones(count, bool)
        mirrored = np.full(count, recipe.mirror == ["all"])
        if recipe.mirror and recipe.mirror != ["all"]:
            mirrored = _chosen(labelled, "mirror", recipe.mirror, every=True)
        if recipe.mirror and not (mirrored & aimed).any():
            raise TransferkitError("mirror names no example that augment_only lets change. Widen one of them.")
        plain = cls(kind, {}, aimed, mirrored, noise, recipe.snr)
        return plain.using(families(recipe, labelled)[0] if recipe.augment == "auto" else recipe.augment)

    def using(self, wanted: str | Sequence[str] | Mapping[str, float]) -> "Augmentation":
        """Families and single changes, each at strength 1 unless given another. A change overrides its family."""
        named = dict(wanted) if isinstance(wanted, Mapping) else dict.fromkeys(_listed(wanted), 1.0)
        named.pop("none", None)
        own = FAMILIES[self.kind]
        if strange := [name for name in named if name not in (*own, *CHANGES[self.kind])]:
            options = ", ".join((*own, *CHANGES[self.kind]))
            raise TransferkitError(
                f"augment names {some(strange)}, but for {CONTENTS[self.kind]} there are: {options}."
            )
        if named.get("noise") and not self.noise:
            raise TransferkitError("augment names noise. Give a folder of recordings as the setting noise.")
        strengths = {"noise": 1.0} if self.noise else {}
        strengths |= {each: strength for name, strength in named.items() for each in own.get(name, ())}
        strengths |= {name: strength for name, strength in named.items() if name not in own}
        return replace(self, strengths={name: float(each) for name, each in sorted(strengths.items()) if each})

    def changes(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.aimed[rows] & (bool(self.strengths) | self.mirrored[rows]))

    def signature(self, row: int) -> str:
        """All that a changed example depends on, besides its content and its seed."""
        return f"{self.strengths} {self.mirrored[row]} {self.noise and (self.noise.digest, self.snr)}"

    def apply(self, batch: Any, rows: np.ndarray, seeds: Sequence[int]) -> Any:
        """To a tensor of pictures or a list of clips."""
        if self.kind == IMAGE:
            from transferkit.data import picture_changes

            return picture_changes.change(batch, seeds, self.strengths, self.mirrored[rows].tolist())
        from transferkit.data import sound_changes

        pairs = zip(batch, seeds, strict=True)
        return [sound_changes.change(clip, seed, self.strengths, self.noise, self.snr) for clip, seed in pairs]


def families(recipe: Recipe, labelled: Labelled) -> list[str]:
    """Those that "auto" chooses among, the best bet first."""
    if labelled.contents.kind == AUDIO:
        return ["none" if recipe.noise else "sounds"]
    if labelled.contents.kind == TEXT:
        return ["none"]
    others = ["scans"] * (recipe.effort == "thorough" or labelled.contents.ground is not None)
    return ["characters", *others] if labelled.contents.ground else ["characters", "photos", *others]


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _chosen(labelled: Labelled, setting: str, wanted: Any, every: bool = False) -> np.ndarray:
    """The examples of some classes, or of a slice. With `every`, all of an example's classes must be named."""
    examples, columns = labelled.examples, labelled.answers.columns
    if isinstance(wanted, Mapping):
        cells = {name: [(each.metadata or {}).get(name) for each in examples] for name in metadata_names(examples)}
        cells = {"group": [each.group for each in examples], **cells, **columns}
        found, keys = np.ones(len(examples), bool), {column_key(name): name for name in cells}
        for name, values in wanted.items():
            if column_key(name) not in keys:
                raise TransferkitError(f"{setting} names the column {name!r}, but there are: {some(cells, 12)}.")
            found &= [class_name(cell) in _listed(values) for cell in cells[keys[column_key(name)]]]
    else:
        classes = [name for target in labelled.targets.values() for name in target.names]
        if strange := [name for name in wanted if name not in classes]:
            raise TransferkitError(f"{setting} names {some(strange)}, but the classes are {some(classes, 12)}.")
        own = (
            [name in wanted for label in labels if isinstance(label, str | tuple) for name in _listed(label)]
            for labels in zip(*columns.values(), strict=True)
        )
        found = np.array([any(each) and (all(each) or not every) for each in own])
    if not found[labelled.rows(TRAIN)].any():
        raise TransferkitError(f"{setting}={wanted} picks no training example. Check its spelling.")
    return found
