"""NR-Scope's traces: one row for each DCI that it decoded, read as the grant that the DCI gives."""

import polars as pl

from cellsight.radio.tabular.layout import MODULATION, SHORT, SIZE, Layout
from cellsight.tables import Column, kinds

# TS 38.212, 7.3.1: formats 0_x schedule the PUSCH, and 1_x the PDSCH.
_UPLINK, _DOWNLINK = (pl.col("dci_format").str.contains(f"^{digit}_") for digit in "01")
# With no block, NR-Scope writes BPSK and a code rate of 0.
_HAS_BLOCK = pl.col("transport_block_size") > 0

LAYOUT = Layout(
    columns=[
        Column("time", kinds.time, ("timestamp",), required=True),
        Column("ue", kinds.rnti, ("rnti",), required=True),
        Column("dci_format", required=True),
        Column("transport_block_size", SIZE, required=True),
        Column("frame", SHORT, ("system_frame_index",)),
        Column("slot", SHORT, ("slot_index",)),
        Column("harq", SHORT, ("harq_id",)),
        Column("prbs", SHORT, ("frequency_length",)),
        Column("mod", MODULATION, ("modulation",)),
        Column("mcs", SHORT, ("mcs_index",)),
        Column("cr", kinds.number, ("code_rate",)),
        Column("rv_idx", SHORT, ("redundancy_version",)),
    ],
    derived={
        "channel": pl.when(_UPLINK)
        .then(pl.lit("PUSCH"))
        .when(_DOWNLINK)
        .then(pl.lit("PDSCH"))
        .otherwise(pl.lit("PDCCH")),
        "direction": pl.when(_UPLINK).then(pl.lit("UL")).otherwise(pl.lit("DL")),
        "tb_len": pl.col("transport_block_size") // 8,
        "mod": pl.when(_HAS_BLOCK).then("mod"),
        "cr": pl.when(_HAS_BLOCK).then("cr"),
    },
    # Later releases add columns at the end, and append to the same file.
    ragged=True,
)
