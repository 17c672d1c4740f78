"""O-RAN KPI tables as srsRAN writes them on Colosseum (TRACTOR, COMMAG, ColO-RAN).

Columns that describe the set-up, such as `slice_id`, give a model the answer, and are left out.
"""

import polars as pl

from cellsight.radio.tabular.layout import Layout
from cellsight.tables import Column, kinds

_HEADERS = {
    "dl_mbps": "tx_brate downlink [Mbps]",
    "dl_packets": "tx_pkts downlink",
    "dl_buffer": "dl_buffer [bytes]",
    "dl_samples": "dl_n_samples",
    "ul_mbps": "rx_brate uplink [Mbps]",
    "ul_packets": "rx_pkts uplink",
    "ul_buffer": "ul_buffer [bytes]",
    "ul_samples": "ul_n_samples",
    "requested_prbs": "sum_requested_prbs",
    "granted_prbs": "sum_granted_prbs",
}

LAYOUT = Layout(
    columns=[
        Column("time", kinds.clock, ("Timestamp",), required=True),
        Column("ue", kinds.rnti, ("RNTI",)),
        # Only to tell UEs apart across reconnections, so a spreadsheet's rounding is no error.
        Column("ue_id", kinds.integer, ("IMSI",)),
        *(
            Column(name, kinds.number, (header,), required=name.endswith(("mbps", "packets")))
            for name, header in _HEADERS.items()
        ),
    ],
    derived={"channel": pl.lit("KPI")},
)
