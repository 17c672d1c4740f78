"""Radio records as kernels write them, and the step from there to a table."""

import numpy as np
import polars as pl

from cellsight.kernels import Rows
from cellsight.radio.records import CHANNEL, DIRECTION, HEX_RNTIS, SCHEMA

UNKNOWN = -1
"""Null in an integer field. In a float field it is NaN."""

PDSCH, PUSCH, PDCCH, PUCCH, MAC, KPI = range(len(CHANNEL.categories))
DL, UL = range(len(DIRECTION.categories))

RNTIS = 1 << 16
FIRST_DATA_LCID = 4
LAST_DATA_LCID = 32
"""TS 38.321, table 6.2.1-1. Channels 0 to 3 carry signalling (TS 38.331, 9.2.1)."""

ROW = np.dtype(
    [
        ("time", "i8"),
        *((name, "i4") for name in ("rnti", "ue_id", "cell", "tb_len", "total_len", "payload_len")),
        *((name, "f4") for name in ("cr", "snr")),
        *((name, "i2") for name in ("frame", "slot", "harq", "prbs", "mod", "rv_idx", "retx")),
        *((name, "i2") for name in ("crc_ok", "mcs", "format", "sdus")),
        *((name, "i1") for name in ("channel", "direction")),
    ],
    align=True,
)

BLANK = np.full(1, UNKNOWN, ROW)
BLANK["cr"] = BLANK["snr"] = np.nan

_ROWS_IN_CACHE = 2048
"""Columns are taken from so many rows at a time, which then come from memory only once."""


def _column(name: str) -> pl.Expr:
    kind, field = SCHEMA[name], pl.col("rnti" if name == "ue" else name)
    if isinstance(kind, pl.Enum):
        return pl.lit(kind.categories.cast(kind)).gather(field)
    if name == "ue":
        return pl.lit(HEX_RNTIS).gather(pl.when(field >= 0).then(field))
    return (pl.when(field >= 0).then(field) if kind.is_integer() else field).cast(kind)


_COLUMNS = [_column(name).alias(name) for name in SCHEMA]


def to_records(rows: Rows) -> pl.DataFrame:
    """The records table for `rows`, whose times are microseconds since 1970 in UTC."""
    fields = {name: np.empty(len(rows), ROW[name]) for name in ROW.names or ()}
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        part = slice(start, start + _ROWS_IN_CACHE)
        for name, column in fields.items():
            column[part] = rows[name][part]
    return pl.DataFrame(fields, nan_to_null=True).select(_COLUMNS)
