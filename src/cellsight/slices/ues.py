"""A bounded table of UEs, for the kernels that keep a history of each."""

import numpy as np
import polars as pl

from cellsight.kernels import Ints, Rows, helper

MAX_UES = 1 << 14
"""For one source. A large gNB holds a few thousand connected UEs across its cells."""

_WAYS = 16
"""How many places a UE may take. When all are taken, the longest silent UE gives up its own."""

PLACE = [("key", "i8"), ("seen", "i8")]
"""The fields with which a table's rows must start."""

_KEY = (
    pl.when(pl.col("ue_id").is_null())
    .then(pl.col("ue").hash() ^ pl.col("cell").hash(1))
    .otherwise(pl.col("ue_id").hash(2))
)


def ue_keys(records: pl.DataFrame) -> Ints:
    """One positive number for each UE. Records that name none count as one UE."""
    hashes = records.select(_KEY).to_series().to_numpy()
    return np.asarray(hashes >> 1 | 1).view(np.int64)


@helper
def find_place(table: Rows, key: int, record: int) -> tuple[int, bool]:
    """The row of `table` for `key`, and whether it is new. `record` counts up from 1."""
    home = stalest = key >> 1 & (MAX_UES - 1)
    for way in range(_WAYS):
        place = (home + way) & (MAX_UES - 1)
        if table[place].key == key:
            table[place].seen = record
            return place, False
        if table[place].seen < table[stalest].seen:
            stalest = place
    table[stalest].key, table[stalest].seen = key, record
    return stalest, True
