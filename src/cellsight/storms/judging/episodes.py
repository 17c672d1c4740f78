"""Flagged procedures joined into one episode for each offender.

An episode opens at a subscriber's first flagged procedure, and ends at its last one once `QUIET_S`
have passed without another. Python sees a few sums for each offender and batch, never a row.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cellsight.kernels import Ints, Rows, kernel
from cellsight.storms.events import HANDOVER, SECOND, find_links
from cellsight.storms.incidents import PLACES, incident_id
from cellsight.storms.judging.alerts import News
from cellsight.storms.judging.batch import Batch, Mask
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.judging.offenders import QUIET_S, Offender, Tally, add_tally
from cellsight.storms.judging.storms import Storms
from cellsight.storms.slots import NO_SLOT, Slots
from cellsight.storms.snapshot import saved

_QUIET_US = QUIET_S * SECOND
_STATE = np.dtype([("episode", "i8"), ("flagged_at", "i8")])

# What a group of rows adds to its offender, then the fields of a `Tally`.
_SUMS = (
    pl.col("row", "subscriber").last(),
    pl.col("imsi").last(ignore_nulls=True),
    pl.col("clock", "score").max(),
    pl.col("earlier", "run_failures", "run_start").first(),
    pl.col("began").max(),
    pl.len(),
    pl.col("failed", "messages").sum(),
    pl.col("cause", *PLACES).first(ignore_nulls=True),
)
_GIVEN = ("kind", "session", "subscriber", "imsi", "clock", "score", "run_failures", "began")
_GIVEN_TOO = ("failed", "messages", "cause", *PLACES)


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
            first_seen, position = began - run_ms * 1000, self._position + row
            offender = Offender(incident_id(name, clock), name, first_seen, clock, position)
            self._open[int(numbers[row])] = offender
            news.opened.append(offender)
            self._storms.admit(offender, news)

    def _count(self, batch: Batch, numbers: Ints) -> None:
        rows = np.flatnonzero((numbers > 0) & (batch["kind"] != HANDOVER))
        episode = numbers[rows]
        present, which = np.unique(episode, return_inverse=True)
        last_flagged = np.full(len(present), -1)
        np.maximum.at(last_flagged, which, np.where(batch["flagged"][rows], rows, -1))
        more = {
            "episode": episode,
            "decided": rows <= last_flagged[which],
            "row": rows,
            "earlier": batch["run_length"][rows] - 1,
            "run_start": batch["began"][rows] - batch["run_ms"][rows].astype(np.int64) * 1000,
        }
        given = batch.frame[[*_GIVEN, *_GIVEN_TOO]][rows].hstack(pl.DataFrame(more))
        groups = given.group_by("episode", "decided", "kind", "session").agg(_SUMS).rows()
        for group in sorted(groups, key=lambda group: group[4]):
            number, decided, kind, session, _, name, imsi, clock, score, *sums = group
            offender = self._open[number]
            offender.subscriber, offender.imsi = name, imsi or offender.imsi
            tally = Tally(*sums[: -len(PLACES)], places=sums[-len(PLACES) :])  # type: ignore[misc]
            if decided:
                offender.resume()
                offender.flagged_at, offender.score = clock, max(offender.score, score)
            add_tally(offender.tallies if decided else offender.undecided, (kind, session), tally)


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
