"""Exports of the ROMES drive-test tool: one phone's events, of which four kinds are records.

Each kind of event puts its own values under the one header. RSRP is no SNR, so `snr` stays empty.
"""

import polars as pl

from cellsight.radio.tabular.layout import MODULATION, SHORT, SIZE, Layout, direction_of
from cellsight.tables import Column, kinds

_CHANNELS = {name: name for name in ("PDSCH", "PUSCH", "PUCCH")} | {
    f"MAC DCI {form}_{variant}": "PDCCH" for form in ("UL_0", "DL_1") for variant in range(4)
}
_CHECK, _ATTEMPT = pl.col("CRC").str.to_uppercase(), pl.col("ReTx").str.to_uppercase()

LAYOUT = Layout(
    columns=[
        # The phone's own clock has a date and follows the slots. `Time` comes in batches.
        Column("moment", kinds.clock, ("Dev. Time", "Time"), required=True),
        Column(
            "Source",
            kinds.one_of(_CHANNELS),
            required=True,
            selects=r"(?i)^(PDSCH|PUSCH|PUCCH|MAC DCI (UL_0|DL_1)_[0-3])$",
        ),
        Column("frame", SHORT, ("SFN",), required=True),
        Column("slot", SHORT),
        Column("harq", SHORT),
        Column("mcs", SHORT),
        Column("mod", MODULATION),
        Column("tb_len", SIZE, ("TBS",)),
        Column("prbs", SHORT, ("RB",)),
        Column("rv_idx", SHORT, ("RV",)),
        Column("CRC"),
        Column("ReTx"),
    ],
    derived={
        "time": pl.col("moment"),
        "channel": pl.col("Source"),
        "direction": direction_of(pl.col("Source")),
        "crc_ok": _CHECK.replace_strict({"PASS": 1, "FAIL": 0}, default=None),
        "format": _CHECK.str.extract(r"^FORMAT: ?(\d)$").str.to_integer(),
        # A count on the downlink; "New" or a kind of retransmission on the uplink.
        "retx": _ATTEMPT.cast(pl.Int16, strict=False).fill_null((_ATTEMPT != "NEW").cast(pl.Int16)),
    },
    ragged=True,
)
