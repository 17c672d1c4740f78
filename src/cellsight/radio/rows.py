"""Radio records as kernels write them, and the step from there to a table."""

import numpy as np
import polars as pl

from cellsight.kernels import Rows
from cellsight.radio.records import CHANNEL, DIRECTION, SCHEMA, name_rntis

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

_CHANNELS = CHANNEL.categories.cast(CHANNEL)
_DIRECTIONS = DIRECTION.categories.cast(DIRECTION)
_PLAIN = [name for name, kind in SCHEMA.items() if kind.is_numeric()]


def to_records(rows: Rows) -> pl.DataFrame:
    """The records table for `rows`, whose times are microseconds since 1970 in UTC."""
    fields = {name: np.ascontiguousarray(rows[name]) for name in ROW.fields or ()}
    raw = pl.DataFrame(fields, nan_to_null=True).with_columns(
        pl.when(pl.col(name) >= 0).then(name) for name in ("rnti", *_PLAIN) if ROW[name].kind == "i"
    )
    return raw.with_columns(
        pl.col("time").cast(SCHEMA["time"]),
        pl.col("ue_id").cast(SCHEMA["ue_id"]),
        ue=name_rntis(raw["rnti"]),
        channel=_CHANNELS.gather(raw["channel"]),
        direction=_DIRECTIONS.gather(raw["direction"]),
    ).select(*SCHEMA)
