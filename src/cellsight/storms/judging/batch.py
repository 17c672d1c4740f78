"""Scored rows as NumPy columns, which cost far less than frames when batches are small."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class Batch(dict[str, NDArray[Any]]):
    """Columns by name, taken from `frame` when first asked for. Stages add their own."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    def __missing__(self, name: str) -> NDArray[Any]:
        self[name] = self.frame.get_column(name).to_numpy(writable=True)
        return self[name]
