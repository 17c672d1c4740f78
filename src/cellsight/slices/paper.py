"""The slice paper's features: the raw fields of each record, and the 26 of its Table 6.

All UEs are mixed, as in the paper. Each mean and sample deviation is over the 5 ms centred on the
record, from after t - 2.5 ms up to t + 2.5 ms, and skips empty values. That looks ahead, so the
last records of a batch wait for the next. A line that is out of order takes the latest time so far.
"""

import numpy as np
import polars as pl

from cellsight.errors import InputError
from cellsight.kernels import Ints, Rows, kernel, unchecked
from cellsight.learning.cores import for_each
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

_AS_NUMBERS = pl.col(*RAW).to_physical().cast(pl.Float32).fill_null(np.nan)
_HALF_WINDOW_US, _HALF_WINDOW_ROWS = 2500, 2
_RESTART_US = 1_000_000
"""A step back by more than this starts a new stretch of log, not a late line."""
_SCALES = {"cr": 1e6, "snr": 1e4}
"""Sums are kept in whole numbers, which are exact, so they cannot depend on what came before."""
_LARGEST = np.float32(1e12)
"""Anything larger is damage, and counts as empty."""
_SUMS = np.dtype([("values", "i8"), ("total", "i8"), ("squares", "i8")])
_BLOCK = 512
"""Windows are looked up this many at a time, and then divided in one vector loop."""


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
        starts, ends = np.empty((2, end - self._given), np.int64)
        if self._by_rows:
            # Rows are two apart, so that an odd reach takes as many on either side.
            places, reach = np.arange(len(clock)) * 2, 2 * _HALF_WINDOW_ROWS + 1
        else:
            places, reach = clock, _HALF_WINDOW_US
        _find_windows(places, self._given, reach, starts, ends)

        raw = held.select(_AS_NUMBERS)
        columns = np.empty((len(FEATURES), len(clock)), np.float32)
        since, until, *rolling = columns[len(RAW) :]
        since[:1] = until[-1:] = np.nan
        since[1:] = until[:-1] = np.diff(clock) * 1000

        def fill(index: int) -> None:
            columns[index] = raw.to_series(index).to_numpy()
            if index < len(PAPER_FIELDS):
                sums, block = np.empty(len(clock) + 1, _SUMS), np.empty((3, _BLOCK), np.int64)
                means, deviations = rolling[2 * index][given], rolling[2 * index + 1][given]
                scale = _SCALES.get(RAW[index], 1.0)
                _roll(columns[index], scale, starts, ends, sums, block, means, deviations)

        for_each(fill, range(len(RAW)), len(clock))
        keep = max(min(int(starts[-1]), end - _HALF_WINDOW_ROWS), 0) if len(starts) else 0
        self._held, self._clock, self._given = held[keep:], clock[keep:], end - keep
        return held[given], columns[:, given].T


@kernel
def _never_back(times: Ints, state: Ints) -> None:
    latest, shift = state[0], state[1]
    for i in range(len(times)):
        if times[i] + shift < latest - _RESTART_US:
            shift = latest + _RESTART_US - times[i]
        times[i] = latest = max(latest, times[i] + shift)
    state[0], state[1] = latest, shift


@kernel
def _find_windows(places: Ints, first: int, reach: int, starts: Ints, ends: Ints) -> None:
    """For each place from `first` on, those from after it less `reach`, up to it plus `reach`."""
    start = end = 0
    for i in range(len(starts)):
        here = places[first + i]
        while places[np.uint64(start)] <= here - reach:
            start += 1
        while end < len(places) and places[np.uint64(end)] <= here + reach:
            end += 1
        starts[i], ends[i] = start, end


@kernel
def _roll(
    values: Matrix,
    scale: float,
    starts: Ints,
    ends: Ints,
    sums: Rows,
    block: Ints,
    means: Matrix,
    deviations: Matrix,
) -> None:
    """A window is the difference of two running sums, which holds even where they overflow."""
    _add_up(values, scale, sums)
    for at in range(0, len(starts), _BLOCK):
        part = slice(at, at + _BLOCK)
        _subtract(sums, starts[part], ends[part], block)
        _divide(block, np.float32(scale), means[part], deviations[part])


@unchecked
def _add_up(values: Matrix, scale: float, sums: Rows) -> None:
    count = total = squares = sums[0].values = sums[0].total = sums[0].squares = 0
    for i in range(len(values)):
        is_known = abs(values[i]) < _LARGEST
        whole = int(np.rint(values[i] * scale if is_known else 0))
        count, total, squares = count + is_known, total + whole, squares + whole * whole
        after = sums[i + 1]
        after.values, after.total, after.squares = count, total, squares


@unchecked
def _subtract(sums: Rows, starts: Ints, ends: Ints, block: Ints) -> None:
    for i in range(len(starts)):
        before, after = sums[np.uint64(starts[i])], sums[np.uint64(ends[i])]
        block[0, i] = after.values - before.values
        block[1, i] = after.total - before.total
        block[2, i] = after.squares - before.squares


@unchecked
def _divide(block: Ints, scale: np.float32, means: Matrix, deviations: Matrix) -> None:
    """Too few values give 0 / 0, which is NaN."""
    for i in range(len(means)):
        count, total = float(block[0, i]), float(block[1, i])
        spread = np.float32(max(count * block[2, i] - total * total, 0.0) if count > 1 else 0.0)
        means[i] = np.float32(total) / (np.float32(count) * scale)
        deviations[i] = np.sqrt(spread / np.float32(count * count - count)) / scale
