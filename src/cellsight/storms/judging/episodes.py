"""Flagged procedures joined into one episode for each offender.

An episode opens at a subscriber's first flagged procedure, and ends at its last one once `QUIET_S`
have passed without another. Python sees a few sums for each offender and batch, never a row.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from cellsight.kernels import Ints, Rows, kernel
from cellsight.storms.events import HANDOVER, SECOND, find_links
from cellsight.storms.incidents import PLACES, incident_id
from cellsight.storms.judging.alerts import News
from cellsight.storms.judging.batch import Batch, Mask
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.judging.offenders import QUIET_S, Offender, Tally
from cellsight.storms.judging.storms import Storms
from cellsight.storms.slots import NO_SLOT, Slots
from cellsight.storms.snapshot import saved

_QUIET_US = QUIET_S * SECOND
_STATE = np.dtype([("episode", "i8"), ("flagged_at", "i8")])

_LONG_RUN = 4
_HEAD_START_US = {True: 90 * SECOND, False: 10 * SECOND}
"""A long or a short run that began more than this before the offender's loop was everyday use."""

_SUMMED = ["kind", "session", "subscriber", "imsi", "clock", "score", "began", "failed"]
_SUMMED += ["messages", "cause", "run_length", "run_ms", "run_failures", *PLACES]
_SUMS = (
    pl.col("row").last(),
    pl.col("subscriber", "imsi").last(ignore_nulls=True),
    pl.col("clock", "score").max(),
    pl.col("began", "run_length", "run_ms", "run_failures").first(),
    pl.col("began").max().alias("last"),
    pl.len(),
    pl.col("failed", "messages").sum(),
    pl.col("cause", *PLACES).first(ignore_nulls=True),
)


@saved
@dataclass
class Episodes:
    _subscribers: Slots = field(default_factory=lambda: Slots(np.zeros(0, _STATE), _QUIET_US))
    _open: dict[int, Offender] = field(default_factory=dict)
    _storms: Storms = field(default_factory=Storms)
    _episodes: int = 0
    _position: int = 0
    _next_close: int = NEVER

    def push(self, batch: Batch, excused: Mask, news: News) -> Mask:
        """Gives the rows that belong to an episode. One that is `excused` opens none."""
        numbers, flagged = np.zeros(len(excused), np.int64), batch["flagged"]
        if self._open or flagged.any():
            known, clock, links = self._episodes, batch["clock"], find_links(batch.frame["aliases"])
            slots, link_slots = self._subscribers.find_linked(batch["key"], clock, links, flagged)
            rows = slots, links.rows, link_slots, clock, flagged, excused
            self._episodes = _number(self._subscribers.rows, *rows, known, numbers)
            if self._episodes > known:
                self._accuse(batch, numbers, known, news)
            if numbers.any():
                self._count(batch, numbers)
        self._position += len(numbers)
        return numbers > 0

    def close(self, now: int, news: News) -> None:
        """End the episodes that have been quiet for long enough, and the storms they were in."""
        if now <= self._next_close:
            return
        over = sorted((it.closes_at, n) for n, it in self._open.items() if it.closes_at < now)
        for _, number in over:
            news.closed.append(offender := self._open.pop(number))
            self._storms.release(offender, news)
        self._next_close = min((it.closes_at for it in self._open.values()), default=NEVER)

    def _accuse(self, batch: Batch, numbers: Ints, known: int, news: News) -> None:
        new = np.flatnonzero(numbers > known)
        openers = new[np.unique(numbers[new], return_index=True)[1]]
        rows = batch.frame[openers]["subscriber", "began", "run_ms", "clock"].iter_rows()
        for row, (name, began, run_ms, clock) in zip(openers.tolist(), rows, strict=True):
            began_at, position = began - run_ms * 1000, self._position + row
            offender = Offender(incident_id(name, clock), name, began_at, clock, position)
            self._open[int(numbers[row])] = offender
            news.opened.append(offender)
            self._storms.admit(offender, news)

    def _count(self, batch: Batch, numbers: Ints) -> None:
        rows = np.flatnonzero((numbers > 0) & (batch["kind"] != HANDOVER))
        episodes, which = np.unique(numbers[rows], return_inverse=True)
        last_flagged = np.full(len(episodes), -1)
        np.maximum.at(last_flagged, which, np.where(batch["flagged"][rows], rows, -1))
        more = {"episode": numbers[rows], "decided": rows <= last_flagged[which], "row": rows}
        summed = batch.frame[_SUMMED][rows].hstack(pl.DataFrame(more))
        groups = summed.group_by("episode", "decided", "kind", "session").agg(_SUMS).sort("row")
        for number, decided, kind, session, _, name, imsi, clock, score, *sums in groups.rows():
            offender = self._open[number]
            offender.subscriber, offender.imsi = name or offender.subscriber, imsi or offender.imsi
            offender.add(kind, session, _to_tally(sums, offender.began_at), is_decided=decided)
            if decided:
                offender.flagged_at, offender.score = clock, max(offender.score, score)


def _to_tally(sums: list[Any], loop_began_at: int) -> Tally:
    began, run_length, run_ms, run_failures, last, count, failures, messages, cause, *places = sums
    if began - run_ms * 1000 < loop_began_at - _HEAD_START_US[run_length >= _LONG_RUN]:
        run_length, run_ms, run_failures = 1, 0, 0
    first = began - run_ms * 1000
    return Tally(
        run_length - 1, run_failures, first, last, count, failures, messages, cause, places
    )


@kernel
def _number(
    subscribers: Rows,
    slots: Ints,
    link_rows: Ints,
    link_slots: Ints,
    clock: Ints,
    flagged: Mask,
    excused: Mask,
    episodes: int,
    numbers: Ints,
) -> int:
    """Give each row the number of its subscriber's open episode, or 0. Returns the last number."""
    link = 0
    for row in range(len(slots)):
        if slots[row] == NO_SLOT:
            continue
        subscriber = subscribers[slots[row]]
        if clock[row] - subscriber.flagged_at > _QUIET_US:
            subscriber.episode = 0
        while link < len(link_rows) and link_rows[link] == row:
            if link_slots[link] != NO_SLOT and not subscriber.episode:
                alias = subscribers[link_slots[link]]
                if clock[row] - alias.flagged_at <= _QUIET_US:
                    subscriber.episode, subscriber.flagged_at = alias.episode, alias.flagged_at
                    alias.episode = 0
            link += 1
        if flagged[row] and (subscriber.episode or not excused[row]):
            subscriber.flagged_at = clock[row]
            if not subscriber.episode:
                episodes += 1
                subscriber.episode = episodes
        numbers[row] = subscriber.episode
    return episodes
