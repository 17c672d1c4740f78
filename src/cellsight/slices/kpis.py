"""Features for O-RAN KPI rows: how much, how steadily and in which direction a UE has sent.

A report every 250 ms hides single packets, so these look back much further than `windows` does,
by averages that fade. Rows are counted, not timed: spreadsheets round these files' timestamps.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints, Rows, kernel
from cellsight.slices.ues import MAX_UES, PLACE, find_place, ue_keys
from cellsight.slices.windows import IDLE, IDLE_AFTER_US, Snapshots

_ROW_US = 250_000
_HORIZONS_S = (1, 4, 16, 64, 256)
_FADE = np.array([_ROW_US / 1e6 / seconds for seconds in _HORIZONS_S])
_FORGET_AFTER_US = 600_000_000

HAS_PACKETS = pl.sum_horizontal("dl_packets", "ul_packets") > 0

_DL = pl.col("dl_mbps").fill_null(0).clip(0)
# srsRAN reports every small uplink rate as exactly 0.1.
_UL = pl.when(pl.col("ul_mbps") > 0.1001).then("ul_mbps").otherwise(0)
_SIGNALS = {
    "busy": HAS_PACKETS,
    "row": pl.lit(1),
    "dl": _DL,
    "ul": _UL,
    "both": _DL + _UL,
    "dl_squared": _DL**2,
    "ul_squared": _UL**2,
    "dl_log": (_DL * 1000).log1p(),
    "dl_packets": pl.col("dl_packets"),
    "packets": pl.sum_horizontal("dl_packets", "ul_packets"),
    "dl_over_100k": _DL > 0.1,
    "dl_over_1m": _DL > 1,
    "ul_over_100k": _UL > 0,
    "ul_over_500k": _UL > 0.5,
    "two_way": (_DL > 0.1) & (_UL > 0.3),
}
_RATIOS = {
    "busy_share": ("busy", "row"),
    "dl_mbps": ("dl", "row"),
    "ul_mbps": ("ul", "row"),
    "dl_mbps_when_busy": ("dl", "busy"),
    "ul_mbps_when_busy": ("ul", "busy"),
    "dl_peak_mbps": ("dl_squared", "dl"),
    "ul_peak_mbps": ("ul_squared", "ul"),
    "dl_log_kbps": ("dl_log", "busy"),
    "dl_byte_share": ("dl", "both"),
    "dl_packet_share": ("dl_packets", "packets"),
    "dl_mbps_per_packet": ("dl", "dl_packets"),
    **{f"{name}_share": (name, "busy") for name in _SIGNALS if "_over_" in name},
    "two_way_share": ("two_way", "busy"),
}
"""Each feature is the fading sum of one signal over that of another."""

FEATURES = tuple(f"{name}_{seconds}s" for seconds in _HORIZONS_S for name in _RATIOS)

_TERMS = np.array([[list(_SIGNALS).index(term) for term in terms] for terms in _RATIOS.values()])
_UE = np.dtype([*PLACE, ("time", "i8"), ("quiet_us", "i8")])


class KpiHistory:
    """Follows the UEs of one source. Results do not depend on where batches are cut."""

    def __init__(self) -> None:
        self._ues = np.zeros(MAX_UES, _UE)
        self._sums = np.zeros((MAX_UES, len(_FADE), len(_SIGNALS)))
        self._rows_seen = 0

    def feed(self, records: pl.DataFrame) -> Snapshots:
        signals = records.select(**_SIGNALS).cast(pl.Float64).to_numpy(order="c")
        features = np.empty((len(records), len(FEATURES)), np.float32)
        row_of_record = np.empty(len(records), np.int64)
        count = _follow(
            self._ues,
            self._sums,
            self._rows_seen,
            ue_keys(records),
            np.array(records["time"].to_physical().fill_null(0)),
            np.nan_to_num(signals, posinf=0, neginf=0),
            features,
            row_of_record,
        )
        self._rows_seen += len(records)
        return Snapshots(features[:count], row_of_record)


@kernel
def _follow(
    ues: Rows,
    sums: NDArray[np.float64],
    rows_seen: int,
    keys: Ints,
    times: Ints,
    signals: NDArray[np.float64],
    features: NDArray[np.float32],
    row_of_record: Ints,
) -> int:
    count = 0
    for i in range(len(keys)):
        place, is_new = find_place(ues, keys[i], rows_seen + i + 1)
        ue = ues[place]
        is_new |= abs(times[i] - ue.time) > _FORGET_AFTER_US
        ue.time = times[i]
        ue.quiet_us = 0 if signals[i, 0] else IDLE_AFTER_US if is_new else ue.quiet_us + _ROW_US
        for horizon in range(len(_FADE)):
            faded, kept = sums[place, horizon], 0 if is_new else 1 - _FADE[horizon]
            for signal in range(len(faded)):
                faded[signal] = faded[signal] * kept + signals[i, signal]
            for ratio in range(len(_TERMS)):
                share = faded[_TERMS[ratio, 0]] / (faded[_TERMS[ratio, 1]] + 1e-3)
                features[count, horizon * len(_TERMS) + ratio] = share
        is_idle = ue.quiet_us >= IDLE_AFTER_US
        row_of_record[i] = IDLE if is_idle else count
        count += not is_idle
    return count
