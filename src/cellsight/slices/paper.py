"""The slice paper's features: the raw fields of each record, and the 26 of its Table 6.

All UEs are mixed, as in the paper. Each mean and sample deviation is over the 5 ms centred on the
record, from after t - 2.5 ms up to t + 2.5 ms, and skips empty values. That looks ahead, so the
last records of a batch wait for the next. A line that is out of order takes the latest time so far.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.errors import InputError
from cellsight.kernels import Ints, kernel
from cellsight.radio.records import PAPER_FIELDS
from cellsight.slices.windows import Matrix

RAW = (*PAPER_FIELDS, "channel", "direction")
ENGINEERED = (
    "inter_packet_time_ns",
    "time_to_next_packet_ns",
    *(f"{field}_rolling_{kind}" for field in PAPER_FIELDS for kind in ("mean", "std")),
)
FEATURES = RAW + ENGINEERED

MAX_WINDOW_RECORDS = 1_000_000
"""No cell logs this many records in 5 ms: such a table's timestamps are too coarse to use."""

_HALF_WINDOW_US, _HALF_WINDOW_ROWS = 2500, 2
_RESTART_US = 1_000_000
"""A step back by more than this starts a new stretch of log, not a late line."""
_SCALES = {"cr": 1e6, "snr": 1e4}
"""Sums are kept in whole numbers, which are exact, so they cannot depend on what came before."""


class PaperWindows:
    """Follows one source. With `by_rows` the window is 5 rows, as in the authors' code."""

    def __init__(self, *, by_rows: bool = False) -> None:
        self._by_rows = by_rows
        self._held: pl.DataFrame | None = None
        self._clock = np.empty(0, np.int64)
        self._given = 0
        """How many of the held records are only there as the past of the others."""
        self._latest = np.zeros(2, np.int64)

    @property
    def is_fed(self) -> bool:
        return self._held is not None

    def feed(self, records: pl.DataFrame) -> tuple[pl.DataFrame, Matrix]:
        """The records whose windows are now whole, and their features."""
        clock = np.array(records["time"].to_physical().fill_null(0))
        _never_back(clock, self._latest)
        self._clock = np.concatenate([self._clock, clock])
        self._held = records if self._held is None else pl.concat([self._held, records])
        if not len(self._clock):
            return self.finish()
        whole = np.searchsorted(self._clock, self._clock[-1] - _HALF_WINDOW_US)
        if len(self._clock) - whole > MAX_WINDOW_RECORDS:
            raise InputError("--method paper", "needs timestamps finer than this input's")
        return self._give(max(min(int(whole), len(self._clock) - _HALF_WINDOW_ROWS), self._given))

    def finish(self) -> tuple[pl.DataFrame, Matrix]:
        return self._give(len(self._clock))

    def _give(self, end: int) -> tuple[pl.DataFrame, Matrix]:
        assert self._held is not None, "there was no batch"
        held, clock, given = self._held, self._clock, slice(self._given, end)
        if self._by_rows:
            starts = np.arange(self._given, end) - _HALF_WINDOW_ROWS
            starts, ends = starts.clip(0), (starts + 2 * _HALF_WINDOW_ROWS + 1).clip(0, len(clock))
        else:
            starts = np.searchsorted(clock, clock[given] - _HALF_WINDOW_US, "right")
            ends = np.searchsorted(clock, clock[given] + _HALF_WINDOW_US, "right")

        raw = held.select(pl.col(*RAW).to_physical().cast(pl.Float32)).to_numpy().T
        columns = np.empty((len(FEATURES), len(starts)), np.float32)
        columns[: len(RAW)] = raw[:, given]
        gaps_ns = np.concatenate([[np.nan], np.diff(clock) * 1000.0, [np.nan]])
        columns[len(RAW)], columns[len(RAW) + 1] = gaps_ns[:-1][given], gaps_ns[1:][given]
        for index, field in enumerate(PAPER_FIELDS):
            mean, deviation = columns[len(RAW) + 2 + 2 * index :][:2]
            values = np.require(raw[index], requirements=["C", "W"])
            _roll(values, _SCALES.get(field, 1.0), starts, ends, mean, deviation)

        keep = max(min(int(starts[-1]), end - _HALF_WINDOW_ROWS), 0) if len(starts) else 0
        self._held, self._clock, self._given = held[keep:], clock[keep:], end - keep
        return held[given], columns.T


@kernel
def _never_back(times: Ints, state: Ints) -> None:
    latest, shift = state[0], state[1]
    for i in range(len(times)):
        if times[i] + shift < latest - _RESTART_US:
            shift = latest + _RESTART_US - times[i]
        times[i] = latest = max(latest, times[i] + shift)
    state[0], state[1] = latest, shift


@kernel
def _roll(
    values: NDArray[np.float32],
    scale: float,
    starts: Ints,
    ends: Ints,
    means: NDArray[np.float32],
    deviations: NDArray[np.float32],
) -> None:
    start = end = count = total = squares = 0
    mean = deviation = np.nan
    for i in range(len(starts)):
        has_changed = False
        while start < starts[i] or end < ends[i]:
            sign = 1 if end < ends[i] else -1
            value = values[end if sign == 1 else start]
            end += sign == 1
            start += sign == -1
            if np.isfinite(value):
                whole = int(np.rint(value * scale))
                count, total = count + sign, total + sign * whole
                squares += sign * whole * whole
                has_changed = True
        if has_changed:
            mean = total / count / scale if count else np.nan
            spread = max(float(count) * squares - float(total) * total, 0.0)
            deviation = np.sqrt(spread / (count * (count - 1))) / scale if count > 1 else np.nan
        means[i], deviations[i] = mean, deviation
