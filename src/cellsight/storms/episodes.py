"""Flagged procedures joined into one episode for each offender.

An episode opens at a subscriber's first flagged procedure, and ends at its last one once `QUIET_S`
have passed without another. Python sees a few sums for each offender and batch, never a row.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints, Rows, kernel
from cellsight.storms.events import HANDOVER, SECOND, find_links
from cellsight.storms.incidents import PLACES
from cellsight.storms.offenders import Offender, Tally, add_tally
from cellsight.storms.slots import Slots

QUIET_S = 180
"""Longer than the slowest loop's turn, and than a stalled core's silence."""

_STATE = np.dtype([("episode", "i8"), ("flagged_at", "i8")])

_RUN_START = (pl.col("began") - pl.col("run_ms").cast(pl.Int64) * 1000).first()


class Episodes:
    def __init__(self) -> None:
        self._subscribers = Slots(_STATE, QUIET_S * SECOND)
        self._open: dict[int, Offender] = {}
        self._episodes = 0
        self._position = 0

    def push(self, events: pl.DataFrame) -> tuple[pl.Series, list[Offender]]:
        """Take rows with a `score`, whether it is `flagged`, and whether the row is `excused`.

        An excused row opens no episode. Gives which rows belong to one, and the new offenders.
        """
        numbers = np.zeros(len(events), np.int64)
        opened: list[Offender] = []
        if self._open or events["flagged"].any():
            links = find_links(events)
            slots, link_slots = self._subscribers.find(events, links)
            self._episodes = _number(
                self._subscribers.rows,
                slots,
                links["row"].to_numpy(writable=True),
                link_slots,
                events["clock"].to_numpy(writable=True),
                events["flagged"].to_numpy(writable=True),
                events["excused"].to_numpy(writable=True),
                self._episodes,
                numbers,
            )
            if numbers.any():
                rows = events.lazy().with_columns(
                    episode=pl.Series(numbers), position=pl.int_range(pl.len()) + self._position
                )
                opened = self._count(rows.filter(pl.col("episode") > 0))
        self._position += len(events)
        return pl.Series(numbers > 0), opened

    def close(self, now: float) -> list[Offender]:
        """Take out the offenders that have been quiet for long enough."""
        over = [n for n, it in self._open.items() if now - it.flagged_at > QUIET_S * SECOND]
        return [self._open.pop(number) for number in over]

    def _count(self, rows: pl.LazyFrame) -> list[Offender]:
        position = pl.col("position")
        last_flagged = pl.when("flagged").then(position).max().over("episode")
        flagged, names, tallies = pl.collect_all(
            [
                rows.filter("flagged")
                .group_by("episode", maintain_order=True)
                .agg(
                    pl.col("subscriber").first(),
                    _RUN_START,
                    pl.col("clock").first(),
                    position.first(),
                    pl.col("clock").last().alias("flagged_at"),
                    pl.col("score").max(),
                    pl.col(PLACES).first(ignore_nulls=True),
                ),
                rows.group_by("episode").agg(pl.col("subscriber", "imsi").last(ignore_nulls=True)),
                rows.filter(pl.col("kind") != HANDOVER)
                .with_columns(decided=(position <= last_flagged).fill_null(False))
                .group_by("episode", "decided", "kind", "session", maintain_order=True)
                .agg(
                    earlier=pl.col("run_length").first() - 1,
                    earlier_failures=pl.col("run_failures").first(),
                    first=_RUN_START,
                    last=pl.col("began").max(),
                    count=pl.len(),
                    failures=pl.col("failed").sum(),
                    messages=pl.col("messages").sum(),
                    cause=pl.when("failed").then("cause").first(ignore_nulls=True),
                    dnn=pl.col("dnn").first(ignore_nulls=True),
                ),
            ]
        )
        opened = []
        for number, name, began, clock, at, flagged_at, score, *places in flagged.iter_rows():
            if number not in self._open:
                self._open[number] = Offender(name, began, clock, at)
                opened.append(self._open[number])
            offender = self._open[number]
            offender.resume()
            offender.flagged_at, offender.score = flagged_at, max(offender.score, score)
            known = zip(PLACES, places, strict=True)
            offender.places = {k: v for k, v in known if v is not None} | offender.places
        # Only a row that came late can belong to an episode that is no longer open.
        for number, name, imsi in names.iter_rows():
            if named := self._open.get(number):
                named.subscriber, named.imsi = name, imsi or named.imsi
        for number, decided, kind, session, *sums in tallies.iter_rows():
            if doer := self._open.get(number):
                add_tally(
                    doer.tallies if decided else doer.undecided, (kind, session), Tally(*sums)
                )
        return opened


@kernel
def _number(
    subscribers: Rows,
    slots: Ints,
    link_rows: Ints,
    link_slots: Ints,
    clock: Ints,
    flagged: NDArray[np.bool_],
    excused: NDArray[np.bool_],
    episodes: int,
    numbers: Ints,
) -> int:
    """Give each row the number of its subscriber's open episode, or 0. Returns the last number."""
    link = 0
    for row in range(len(slots)):
        subscriber = subscribers[slots[row]]
        if clock[row] - subscriber.flagged_at > QUIET_S * SECOND:
            subscriber.episode = 0
        while link < len(link_rows) and link_rows[link] == row:
            alias = subscribers[link_slots[link]]
            if not subscriber.episode and clock[row] - alias.flagged_at <= QUIET_S * SECOND:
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
