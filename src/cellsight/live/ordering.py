"""Event time: how far several inputs have come together, and their procedures in one order.

Each row gets a `seq`: the time at which it settled, in nanoseconds, plus what it takes to make it
larger than the row before. One number then serves as order, watermark and place to resume from.
"""

import time
from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple

import numpy as np
import polars as pl

from cellsight.kernels import Ints
from cellsight.live.sieve import JUMP_US, Sieve
from cellsight.settings import Settings
from cellsight.signalling.procedures import SCHEMA
from cellsight.store.procedures import STORED_SCHEMA
from cellsight.tables.sorting import sorted_by
from cellsight.tables.writing import to_json_lines

NS_PER_US = 1000
BEGINNING = 0
END = 2**63 - 1
"""The `seq` before any row, and the one after every row."""
_LAST_US = 2**62 // NS_PER_US
"""In the year 2116. A later time counts as this one, so that `seq` cannot overflow."""

NO_ROWS = pl.DataFrame(schema=STORED_SCHEMA)


class Lane(NamedTuple):
    """Where one input stands."""

    latest_us: int | None
    quiet_s: float


class Watermark:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._latest_us: int | None = None
        self._heard_at = time.monotonic()

    def hear(self, latest_us: int) -> None:
        self._latest_us, self._heard_at = latest_us, time.monotonic()

    def is_resting(self, lane: Lane) -> bool:
        """Whether it has been quiet for too long to hold the others back."""
        settings = self._settings
        patience_s = max(settings.lateness_s, 0.1) if lane.latest_us is None else settings.idle_s
        return lane.quiet_s >= patience_s

    def promise(self, lane: Lane) -> float:
        """The time up to which a lane counts as complete.

        A quiet lane's time runs on with the clock. A recording's waits for `idle_s` first, since
        its pauses say nothing about the network.
        """
        if lane.latest_us is None:
            return -inf
        lateness_s, passed_s = self._settings.lateness_s, lane.quiet_s
        if abs((time.time() - lane.quiet_s) * 1e6 - lane.latest_us) > JUMP_US:
            passed_s = min(passed_s, lateness_s) + max(passed_s - self._settings.idle_s, 0)
        return lane.latest_us + (passed_s - lateness_s) * 1e6

    def of(self, lanes: Iterable[Lane], *promises: float) -> float:
        holding = [*promises, *(self.promise(it) for it in lanes if not self.is_resting(it))]
        if holding:
            return min(holding)
        return self.promise(Lane(self._latest_us, time.monotonic() - self._heard_at))


def to_seq(time_us: float) -> int:
    return int(min(max(time_us, 0), _LAST_US)) * NS_PER_US


def settled_us(procedures: pl.DataFrame) -> Ints:
    return procedures["settled_at"].to_physical().to_numpy().clip(1, _LAST_US)


def own_seq(procedures: pl.DataFrame) -> Ints:
    """For rows that are to keep their order. It is not yet unique."""
    return np.maximum.accumulate(settled_us(procedures)) * NS_PER_US


def unique_seq(seq: Ints, after: int = BEGINNING) -> pl.Series:
    """
    >>> unique_seq(np.array([5, 9, 9, 20]), after=7).to_list()
    [8, 9, 10, 20]
    """
    steps = np.arange(len(seq))
    return pl.Series(np.maximum.accumulate(np.maximum(seq - steps, after + 1)) + steps)


def procedure_sieve(reject: Callable[[str, str, bytes], None]) -> Sieve[pl.DataFrame]:
    def set_aside(wild: pl.DataFrame) -> None:
        for id, line in zip(wild["id"], to_json_lines(wild).splitlines(), strict=True):
            reject(f"record {id}", "its time is far from that of the records around it", line)

    return Sieve(pl.concat, lambda rows, chosen: rows[chosen], settled_us, set_aside)


class Sequencer:
    """Holds rows until the watermark has passed them. A late row goes out next."""

    def __init__(self) -> None:
        self.through = BEGINNING
        """No later row will have a `seq` up to this."""
        self._waiting: list[pl.DataFrame] = []

    def __len__(self) -> int:
        return sum(map(len, self._waiting))

    @property
    def newest(self) -> int:
        """The last `seq` among the rows that wait."""
        return max((rows["seq"][-1] for rows in self._waiting), default=BEGINNING)

    def add(self, procedures: pl.DataFrame, seq: Ints | None = None) -> int:
        """Gives how many are late. `seq` is a collector's own; other rows keep their order."""
        if seq is None:
            seq = own_seq(procedures)
        if len(procedures):
            names = [*SCHEMA, *["is_echo"] * ("is_echo" in procedures)]
            self._waiting.append(procedures[names].hstack([pl.Series("seq", seq)]))
        return int((seq < self.through // NS_PER_US * NS_PER_US).sum())

    def take(self, limit: int | None) -> pl.DataFrame:
        """The rows up to a `seq`, or with None all that wait."""
        last = max(self.through, END if limit is None else limit)
        ready = NO_ROWS
        if any(rows["seq"][0] <= last for rows in self._waiting):
            rows = sorted_by(pl.concat(self._waiting, how="diagonal"), "seq")
            count = rows["seq"].search_sorted(last, "right")
            ready, self._waiting = rows[:count], [rows[count:]] if count < len(rows) else []
            ready = ready.with_columns(seq=unique_seq(ready["seq"].to_numpy(), self.through))
            self.through = ready["seq"][-1]
        self.through = max(self.through, limit or BEGINNING)
        return ready
