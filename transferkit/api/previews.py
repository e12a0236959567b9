"""`tk.preview`: what augmentation does to a few of the training examples."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from transferkit.api.fitting import read_recipe
from transferkit.data.augmentation import Augmentation
from transferkit.data.labelled import Labelled
from transferkit.errors import TransferkitError
from transferkit.files import replacing
from transferkit.inputs.kinds import IMAGE, TEXT
from transferkit.split_names import TRAIN

EXAMPLES, VIEWS = 10, 7
CELL, GAP, CAPTION = 96, 4, 90
MAKER = "transferkit preview"
"""Written into a sheet, so that only a sheet is ever overwritten."""


def preview(data: Any, labels: Any = None, /, *, out: str | os.PathLike[str], **settings: Any) -> Path:
    """Write a contact sheet to the PNG file `out`, or sample clips to the new folder `out`.

    The other arguments are those of `tk.fit`. With augment at "auto", this shows the family that a fit tries first.
    """
    recipe, objects = read_recipe(data if labels is None else (data, labels), settings)
    source, path = objects.get("data", recipe.data), Path(out)
    labelled = Labelled(recipe, source, accept=lambda found: _check(found, path.expanduser()))
    augmentation, train = Augmentation.of(recipe, labelled), labelled.rows(TRAIN)
    rows = labelled.sample(train[augmentation.aimed[train]], EXAMPLES, 1)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), 3 * EXAMPLES)).astype(int)]
    names = [
        " ".join(";".join(each) if isinstance(each, tuple) else str(each) for each in labelled.answers.of(row))
        for row in rows
    ]
    seeds = np.random.default_rng(recipe.seed).integers(2**62, size=(VIEWS, len(rows))).tolist()
    size = min(int(np.median(labelled.extents)), CELL) if recipe.size == "auto" else recipe.size
    batch = labelled.contents.load(rows.tolist(), max(size, 32))
    if labelled.contents.kind == IMAGE:
        import torch

        views = [augmentation.apply(torch.from_numpy(batch), rows, each).round().byte().numpy() for each in seeds]
        _write_sheet(path.expanduser(), names, [batch, *views])
    else:
        _write_clips(path.expanduser(), names, [batch, *(augmentation.apply(batch, rows, each) for each in seeds[:3])])
    return path


def _check(labelled: Labelled, out: Path) -> None:
    if labelled.contents.kind == TEXT or labelled.contents.prepared:
        raise TransferkitError("Texts and your own tensors are not augmented, so there is nothing to preview.")
    if labelled.contents.kind == IMAGE and (out.suffix.lower() != ".png" or out.is_dir()):
        raise TransferkitError(f"A contact sheet cannot be written to {out}. Name a file that ends in .png.")
    if labelled.contents.kind == IMAGE and out.exists():
        with out.open("rb") as file:
            if MAKER.encode() not in file.read(200):
                raise TransferkitError(f"{out} is not a contact sheet, and would be lost. Choose another name.")
    if labelled.contents.kind != IMAGE and out.exists() and (out.is_file() or any(out.iterdir())):
        raise TransferkitError(f"Sample clips go into a new or empty folder, which {out} is not.")


def _write_sheet(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    step = CELL + GAP
    sheet = Image.new("RGB", (CAPTION + step * len(columns) + 3 * GAP, step * len(names) + 20), "#d8d8d8")
    pen = ImageDraw.Draw(sheet)
    for column, batch in enumerate(columns):
        left = CAPTION + column * step + 3 * GAP * (column > 0)
        pen.text((left, 3), f"view {column}" if column else "original", "black", font_size=12)
        for row, pixels in enumerate(batch):
            sheet.paste(Image.fromarray(pixels.transpose(1, 2, 0)).resize((CELL, CELL)), (left, 20 + row * step))
    for row, name in enumerate(names):
        pen.text((GAP, 12 + row * step + CELL // 2), name[:11], "black", font_size=14)
    details = PngImagePlugin.PngInfo()
    details.add_text("Software", MAKER)
    with replacing(path) as temporary:
        sheet.save(temporary, "PNG", pnginfo=details)


def _write_clips(folder: Path, names: list[str], columns: list[list[Any]]) -> None:
    import soundfile

    folder.mkdir(parents=True, exist_ok=True)
    for column, clips in enumerate(columns):
        for row, (name, clip) in enumerate(zip(names, clips, strict=True), 1):
            stem = re.sub(r"\W+", "_", name)[:40] + (f"-view-{column}" if column else "-original")
            samples = clip.whole()
            soundfile.write(folder / f"{row:02}-{stem}.wav", samples / max(np.abs(samples).max(), 1), clip.rate)
