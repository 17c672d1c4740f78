"""Tables with the slice paper's field names, and our own radio records read back."""

import polars as pl

from cellsight.radio.records import CHANNEL, DIRECTION, KPI_FIELDS
from cellsight.radio.tabular.layout import MODULATION, SHORT, SIZE, Layout, direction_of
from cellsight.tables import Column, kinds

# A row on a channel that carries no traffic stays, with no channel, so that verdicts line up.
_CHANNELS = {str(name): name for name in CHANNEL.categories}
_CHANNELS |= dict.fromkeys(["PRACH", "PBCH", "SRS", "CSI", "SSB"], "other")
_DIRECTIONS = {"DL": "DL", "UL": "UL", "downlink": "DL", "uplink": "UL"}

_CHANNEL, _DIRECTION = pl.col("channel"), pl.col("direction")
_SHARED_CHANNEL = _DIRECTION.replace_strict({"DL": "PDSCH", "UL": "PUSCH"}, default=None)

LAYOUT = Layout(
    columns=[
        Column("time", kinds.clock, ("timestamp", "datetime"), required=True),
        Column("channel", kinds.one_of(_CHANNELS), ("type", "channel_type"), required=True),
        Column("tb_len", SIZE, ("tbs",), stands_in_for="channel"),
        Column("direction", kinds.one_of(_DIRECTIONS, DIRECTION), ("dir",)),
        Column("ue", kinds.rnti, ("rnti", "c-rnti")),
        Column("ue_id", kinds.integer),
        Column("cell", SIZE, ("cell_id", "pci")),
        Column("frame", SHORT, ("sfn",)),
        Column("mod", MODULATION, ("modulation",)),
        Column("cr", kinds.number, ("code_rate",)),
        Column("crc_ok", kinds.boolean, ("crc",)),
        Column("snr", kinds.number, ("sinr",)),
        Column("rv_idx", SHORT, ("rv",)),
        Column("harq", SHORT, ("harq_id",)),
        *(Column(name, SHORT) for name in ("slot", "prbs", "retx", "mcs", "format", "sdus")),
        *(Column(name, SIZE) for name in ("total_len", "payload_len")),
        *(Column(name, kinds.number) for name in KPI_FIELDS),
    ],
    derived={
        "channel": _CHANNEL.fill_null(_SHARED_CHANNEL).cast(CHANNEL, strict=False),
        "direction": _DIRECTION.fill_null(direction_of(_CHANNEL)),
    },
)
