"""How much of the cell each radio record took."""

import polars as pl

from cellsight.radio.records import IS_BLOCK

COLUMNS = ("prbs", "block_bytes", "pdu_bytes")


def resources(records: pl.DataFrame) -> pl.DataFrame:
    """`COLUMNS`. A log shows one block on a PHY and on a MAC row, so their bytes are kept apart."""
    granted = pl.col("granted_prbs") if "granted_prbs" in records else None
    return records.select(
        prbs=pl.when(IS_BLOCK).then("prbs").otherwise(granted).cast(pl.Int64, strict=False),
        block_bytes=pl.when(IS_BLOCK).then("tb_len").cast(pl.Int64),
        pdu_bytes=pl.when(pl.col("channel") == "MAC").then("total_len").cast(pl.Int64),
    )
