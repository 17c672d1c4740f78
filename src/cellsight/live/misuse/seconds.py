"""One source's verdicts as whole seconds for each UE, wherever its batches were cut.

A record counts in the second of the latest time seen so far, so a second is whole as soon as that
clock has left it. Lines are a little out of order; a longer step back begins another recording.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from cellsight.slices import resources
from cellsight.slices.verdicts import CLASSES
from cellsight.storms.events import SECOND

_DISORDER_US = 5 * SECOND
_CONFIDENCE_STEPS = 10_000
"""Confidence is summed as whole numbers, whose sum does not depend on their order."""

_CARRIES_DATA = pl.col("channel").is_in(["PDSCH", "PUSCH", "MAC", "KPI"])
_KEY = ("recording", "second", "cell", "ue")
_TOTALS = (
    pl.col("first").min(),
    pl.col("last", "is_kpi").max(),
    pl.col(*CLASSES, "confidence", *resources.COLUMNS).sum(),
)


class UeSecond(NamedTuple):
    recording: int
    second: int
    cell: int | None
    ue: str
    first: int
    last: int
    is_kpi: bool
    slice: str
    """The class of most of its records. Of two that tie, the lighter."""
    confidence: float
    prbs: int
    cell_prbs: int
    """What all UEs of its cell took in that second."""
    bytes: int


class Seconds:
    def __init__(self) -> None:
        self.recording, self.clock = 0, np.iinfo(np.int64).min // 2
        self._last_time = self.clock
        self._unfinished: list[pl.DataFrame] = []

    def feed(self, verdicts: pl.DataFrame) -> list[UeSecond]:
        """The seconds that are now whole. `verdicts` has the columns of `resources` too."""
        verdicts = verdicts.filter(pl.col("time").is_not_null())
        if verdicts.is_empty():
            return []
        active = (
            verdicts.hstack(self._clocks(verdicts["time"].to_physical().to_numpy()))
            .lazy()
            .filter(_CARRIES_DATA, pl.col("slice") != "idle", pl.col("ue").is_not_null())
            .select(
                *("recording", "cell", "ue", *resources.COLUMNS),
                *((pl.col("slice") == name).cast(pl.Int64).alias(name) for name in CLASSES),
                (pl.col("confidence") * _CONFIDENCE_STEPS).round().cast(pl.Int64),
                second=pl.col("clock") // SECOND,
                first="clock",
                last="clock",
                is_kpi=pl.col("channel") == "KPI",
            )
            .group_by(_KEY)
            .agg(_TOTALS)
            .collect()
        )
        totals = pl.concat([*self._unfinished, active]).group_by(_KEY).agg(_TOTALS)
        is_now = (totals["recording"] == self.recording) & (
            totals["second"] == self.clock // SECOND
        )
        self._unfinished = [totals.filter(is_now)]
        return _to_rows(totals.filter(~is_now))

    def finish(self) -> list[UeSecond]:
        unfinished, self._unfinished = self._unfinished, []
        return [row for totals in unfinished for row in _to_rows(totals)]

    def _clocks(self, times: np.ndarray) -> pl.DataFrame:
        steps_back = np.diff(times, prepend=self._last_time) < -_DISORDER_US
        clocks = pl.DataFrame({"recording": self.recording + steps_back.cumsum(), "clock": times})
        if steps_back.any():
            clocks = clocks.with_columns(pl.col("clock").cum_max().over("recording"))
        else:
            clocks = clocks.with_columns(pl.col("clock").cum_max())
        goes_on = pl.col("recording") == self.recording
        clocks = clocks.with_columns(
            pl.when(goes_on).then(pl.col("clock").clip(self.clock)).otherwise("clock")
        )
        (self.recording, self.clock), self._last_time = clocks.row(-1), times[-1]
        return clocks


def _to_rows(totals: pl.DataFrame) -> list[UeSecond]:
    most = pl.max_horizontal(CLASSES)
    rows = totals.sort(_KEY).select(
        *(*_KEY, "first", "last", "is_kpi"),
        pl.coalesce(
            pl.when(pl.col(name) == most).then(pl.lit(name)) for name in ("mMTC", "URLLC", "eMBB")
        ),
        pl.col("confidence") // pl.sum_horizontal(CLASSES) / _CONFIDENCE_STEPS,
        "prbs",
        cell_prbs=pl.col("prbs").sum().over("recording", "second", "cell"),
        bytes=pl.max_horizontal("block_bytes", "pdu_bytes"),
    )
    return list(map(UeSecond._make, rows.iter_rows()))
