"""The table that every radio reader gives: one row per channel record, in the source's order.

Unknown is null, never 0. Sizes are bytes, whatever unit the source uses.
"""

from collections.abc import Mapping

import polars as pl

CHANNEL = pl.Enum(["PDSCH", "PUSCH", "PDCCH", "PUCCH", "MAC", "KPI"])
DIRECTION = pl.Enum(["DL", "UL"])
SLICE = pl.Enum(["URLLC", "eMBB", "mMTC", "idle"])

IS_BLOCK = pl.col("channel").is_in(["PDSCH", "PUSCH"])
"""The record is a transport block."""

PAPER_FIELDS = pl.Schema(
    {
        "harq": pl.Int16,  # HARQ process
        "prbs": pl.Int16,  # how many resource blocks
        "tb_len": pl.Int32,  # transport block, padding included
        "mod": pl.Int16,  # bits per symbol
        "rv_idx": pl.Int16,  # redundancy version
        "cr": pl.Float32,  # code rate, from 0 to 1
        "retx": pl.Int16,  # 0 for a first transmission
        "crc_ok": pl.Int16,  # 1 or 0, where the logging side received the block
        "snr": pl.Float32,  # dB
        "mcs": pl.Int16,
        "format": pl.Int16,  # of a PUCCH
        "total_len": pl.Int32,  # a MAC PDU, padding included
    }
)

SCHEMA = pl.Schema(
    {
        "time": pl.Datetime("us", "UTC"),  # the source's own timestamp
        "ue": pl.String(),  # the RNTI, as 0x4601
        "cell": pl.Int32(),
        "frame": pl.Int16(),
        "slot": pl.Int16(),
        "channel": CHANNEL,
        "direction": DIRECTION,  # a PDCCH is DL, whatever it schedules
        **PAPER_FIELDS,
        "payload_len": pl.Int32(),  # on MAC rows: bytes on data channels, without padding
        "sdus": pl.Int16(),  # how many SDUs those bytes came in
        "ue_id": pl.Int64(),  # the source's own number for the UE, where it outlasts an RNTI
    }
)

KPI_FIELDS = pl.Schema(
    dict.fromkeys(
        [
            *("dl_mbps", "dl_packets", "dl_buffer", "dl_samples"),
            *("ul_mbps", "ul_packets", "ul_buffer", "ul_samples"),
            *("requested_prbs", "granted_prbs"),
        ],
        pl.Float32,
    )
)
"""Further columns of a source of `KPI` rows. Each row reports on one UE for 250 ms."""

LABEL_FIELD = pl.Schema({"label": SLICE})
"""A further column of a table that names each record's class."""

_HEX_BYTES = pl.Series([f"{byte:02x}" for byte in range(256)])
_RNTIS = pl.int_range(1 << 16, eager=True)
HEX_RNTIS = "0x" + _HEX_BYTES.gather(_RNTIS // 256) + _HEX_BYTES.gather(_RNTIS % 256)


def conform(frame: pl.DataFrame, *further: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Exactly `SCHEMA` and the `further` fields, with nulls for the columns that `frame` lacks."""
    fields = {name: kind for schema in (SCHEMA, *further) for name, kind in schema.items()}
    return frame.with_columns(
        pl.col(name).cast(kind) if name in frame else pl.lit(None, kind).alias(name)
        for name, kind in fields.items()
        if frame.schema.get(name) != kind
    ).select(*fields)


def name_rntis(rntis: pl.Series) -> pl.Series:
    """The `ue` column for RNTIs from 0 to 65,535. Nulls stay null."""
    return HEX_RNTIS.gather(rntis).alias("ue")
