"""What a run keeps of each example so that it can be analysed with no model: a short embedding, simple properties."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from transferkit import store
from transferkit.analysis.neighbours import WIDTH, shortened
from transferkit.tables import as_array, read_arrow

if TYPE_CHECKING:
    from transferkit.data.contents import Contents
    from transferkit.models.backbone import Backbone
    from transferkit.models.head import Head
    from transferkit.training.features import Extractor

ROWS_AT_ONCE = 2_048


def describe(
    backbone: "Backbone",
    head: "Head",
    contents: "Contents",
    passes: Iterable[tuple["Extractor", np.ndarray]],
    held_out: np.ndarray,
) -> dict[str, np.ndarray]:
    """With a row per example. `passes` pairs rows with the extractor that has cached their features."""
    import torch

    from transferkit.training.features import Views

    embeddings = np.full((len(contents.examples), WIDTH), np.nan, np.float16)
    for extractor, rows in ((extractor, rows) for extractor, rows in passes if len(rows)):
        (features,) = extractor.features(backbone, [backbone.place], Views.of(rows))
        for part in torch.arange(len(rows)).split(ROWS_AT_ONCE):
            embeddings[rows[part.numpy()]] = shortened(
                head.standardized(features[part].to(head.mean.device)).cpu().numpy()
            )
    return {"embedding": embeddings, **contents.properties(held_out.tolist())}


def read_descriptions(folder: Path) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
    """The embeddings and the properties. A run may be passed on without them."""
    if not (folder / store.DESCRIPTIONS).is_file():
        return None, {}
    table = read_arrow(folder / store.DESCRIPTIONS)
    columns = {name: as_array(table[name]) for name in table.column_names}
    return columns.pop("embedding").astype(np.float32), columns
