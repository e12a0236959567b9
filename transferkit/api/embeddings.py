"""Writing embeddings as they come, since a million of them may not fit in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.files import replacing
from transferkit.tables import write_table


def write_embeddings(path: Path, parts: Iterable[dict[str, Any]]) -> None:
    if path.suffix.lower() == ".npy":
        _write_array(path, (part["embedding"] for part in parts))
    elif path.suffix.lower() == ".parquet":
        write_table(path, ({**part, "embedding": list(part["embedding"])} for part in parts))
    else:
        write_table(path, map(_spread_out, parts))


def _spread_out(part: dict[str, Any]) -> dict[str, Any]:
    features = part.pop("embedding")
    return {**part, **{f"embedding_{position}": column for position, column in enumerate(features.T)}}


def _write_array(path: Path, arrays: Iterable[np.ndarray]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        count = 0
        for array in arrays:
            # The format leaves room in its header for the number of rows to grow.
            count += len(array)
            file.seek(0)
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": (count, array.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, 2)
            file.write(array.tobytes())
