"""Plays a recording at its own pace, or at a multiple of it."""

import time
from collections.abc import Iterator
from threading import Event

import numpy as np
import polars as pl

from cellsight.live.sieve import JUMP_US

_STEP_S = 0.01


class Pace:
    def __init__(self, speed: float, start_us: int) -> None:
        self._speed, self._start_us, self._started_at = speed, start_us, time.monotonic()

    def now_us(self) -> float:
        return self._start_us + (time.monotonic() - self._started_at) * self._speed * 1e6


def paced(batches: Iterator[pl.DataFrame], speed: float, stop: Event) -> Iterator[pl.DataFrame]:
    """Each record once its `time` has come. A jump of over a minute is not waited out."""
    pace, last = None, 0
    for batch in batches:
        times = batch["time"].to_physical().fill_null(strategy="forward").fill_null(last).to_numpy()
        jumps = np.flatnonzero(abs(np.diff(times, prepend=last)) > JUMP_US)
        at, last = 0, times[-1]
        while at < len(times) and not stop.is_set():
            if pace is None or at in jumps:
                pace = Pace(speed, times[at])
            end = jumps[jumps > at].min(initial=len(times))
            due = at + int(np.argmax(np.append(times[at:end] > pace.now_us(), True)))
            if due > at:
                yield batch[at:due]
            if (at := due) < end:
                time.sleep(_STEP_S)
