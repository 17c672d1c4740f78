"""The default method's verdicts. An outage comes first, as it excuses; crowds are what is left."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cellsight.kernels import Ints, kernel
from cellsight.signalling.procedures import PROCEDURES
from cellsight.storms.events import REGISTRATION, SECOND
from cellsight.storms.judging.alerts import News
from cellsight.storms.judging.batch import Batch, Mask
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.judging.episodes import Episodes
from cellsight.storms.judging.signals import CORE_FAULT, SIGNALS
from cellsight.storms.judging.watches import Watch
from cellsight.storms.snapshot import saved

PATIENCE = 15
"""Retries that the network may fail before the subscriber is judged at all.

TS 24.501 lets a UE try five times in a row, and an outage needs a moment to claim other victims.
"""

AFTERMATH_S = 60
"""Victims are excused for this long after the last sign of an outage."""

_BREAK_S = 600
"""After such a silence the input is taken to be another recording, with no known past."""


@saved
@dataclass
class Network:
    _episodes: Episodes = field(default_factory=Episodes)
    _faults: Watch = field(default_factory=lambda: Watch(CORE_FAULT))
    _crowds: list[Watch] = field(
        default_factory=lambda: [Watch(name) for name in SIGNALS if name != CORE_FAULT]
    )
    _working_kinds: Mask = field(default_factory=lambda: np.zeros(len(PROCEDURES), np.bool_))
    _last_row_at: int = NEVER
    _watched_since: int = NEVER
    _outage_at: int = NEVER

    def push(self, scored: pl.DataFrame, news: News) -> None:
        batch = Batch(scored)
        self._add_history(batch)
        excused = self._excuse(batch, self._faults.push(batch, news))
        batch["accused"] = self._episodes.push(batch, excused, news)
        batch["taken"] = batch["accused"].copy()
        for watch in self._crowds:
            batch["taken"][watch.push(batch, news)] = True

    def close(self, now: int, news: News) -> None:
        self._episodes.close(now, news)
        for watch in (self._faults, *self._crowds):
            watch.close(now, news)

    def _add_history(self, batch: Batch) -> None:
        """For each row: since when the input has run unbroken, and what has worked in it."""
        clock = batch["clock"]
        resumes = np.diff(clock, prepend=self._last_row_at) > _BREAK_S * SECOND
        batch["watched_since"] = _latest(clock, resumes, self._watched_since)
        self._last_row_at, self._watched_since = int(clock[-1]), int(batch["watched_since"][-1])
        registers = (batch["kind"] == REGISTRATION) & ~batch["failed"]
        registers[0] |= self._working_kinds[REGISTRATION]
        batch["shows_registrations"] = np.logical_or.accumulate(registers)
        batch["has_worked"] = np.empty(len(clock), np.bool_)
        _find_working(batch["kind"], batch["failed"], self._working_kinds, batch["has_worked"])

    def _excuse(self, batch: Batch, in_outage: Ints) -> Mask:
        """The rows that the network may have brought on itself."""
        clock, faulted, repeats = batch["clock"], batch["faulted"], batch["repeats"]
        outage_at = _latest(clock, in_outage, self._outage_at)
        self._outage_at = int(outage_at[-1])
        # A victim may also re-register between its retries, so its other rows are excused too.
        is_victim = faulted | (batch["setbacks"] >= repeats / 2)
        in_aftermath = clock - outage_at < AFTERMATH_S * SECOND
        excused: Mask = in_aftermath & is_victim | faulted & (repeats < PATIENCE)
        return excused


def _latest(clock: Ints, marked: Mask | Ints, before: int) -> Ints:
    """For each row, the clock of the last marked one so far."""
    latest = np.full(len(clock), before)
    latest[marked] = clock[marked]
    return np.maximum.accumulate(latest)


@kernel
def _find_working(kinds: Ints, failed: Mask, working_kinds: Mask, has_worked: Mask) -> None:
    for row, kind in enumerate(kinds):
        working_kinds[kind] |= not failed[row]
        has_worked[row] = working_kinds[kind]
