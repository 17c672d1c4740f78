"""A process's sources as one ordered stream of procedures. Radio records go their own way."""

import time
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cellsight.errors import InputError
from cellsight.live.captures import Captures
from cellsight.live.ordering import (
    BEGINNING,
    NS_PER_US,
    Sequencer,
    Watermark,
    procedure_sieve,
    settled_us,
    to_seq,
)
from cellsight.live.pacing import Pace
from cellsight.live.sieve import JUMP_US, Sieve
from cellsight.live.sources.contents import Kind
from cellsight.live.sources.feeds import Feed, Surroundings, open_feed
from cellsight.live.sources.folders import Folder
from cellsight.live.sources.health import Health
from cellsight.store import Store

_DRAIN_S = 5
_TICK_S = 0.05


class Stretch(NamedTuple):
    rows: pl.DataFrame
    through: int
    """No later stretch has a `seq` up to this, unless it steps back."""
    steps_back: bool
    """Some of its rows are older than ones that came before."""


class Tap:
    """`store` remembers which files of a folder have been dealt with."""

    def __init__(self, around: Surroundings, store: Store | None) -> None:
        self._around, self._store, settings = around, store, around.settings
        names = map(around.options.shown, settings.sources)
        self.healths = [Health("standard input" if name == "-" else name) for name in names]
        self.late = 0
        self._feeds: list[Feed] = []
        self._folders: list[Folder] = []
        self._tables: dict[Feed, Sieve[pl.DataFrame]] = {}
        self._captures = Captures(settings)
        self._sequencer, self._watermark = Sequencer(), Watermark(settings)
        self._reached_us = -inf
        self._pace: Pace | None = None
        self._steps_back = self._is_busy = False
        if len(set(settings.sources)) < len(settings.sources):
            raise InputError(max(settings.sources, key=settings.sources.count), "is given twice")
        for name, health in zip(settings.sources, self.healths, strict=True):
            if (path := Path(name)).is_dir():
                done = store.database.bookmark(self._bookmark(path))[0] if store else None
                self._folders.append(Folder(path, health, around, done or {}))
            else:
                self._add(open_feed(name, health, around))
        self._named = list(self._feeds)

    @property
    def has_ended(self) -> bool:
        return (
            not (self._feeds or self._expects_files or len(self._sequencer))
            and self._captures.is_empty
        )

    @property
    def _expects_files(self) -> bool:
        return not all(folder.health.has_ended for folder in self._folders)

    def poll(self) -> Iterator[Stretch]:
        """What is ready. With nothing to do, it waits a moment for something."""
        if not self._is_busy:
            self._around.stirred.wait(_TICK_S)
        self._around.stirred.clear()
        self._is_busy = False
        self._attend_to_feeds()
        if self._captures.now_us - 1 <= self._reached_us or not len(self._sequencer):
            for procedures in self._captures.poll():
                yield from self._admit(procedures)
        if self._captures.is_empty and not self._expects_files:
            for procedures in self._captures.finish():
                yield from self._admit(procedures)
        for feed in list(self._tables):
            yield from self._read_table(feed)
        self._reached_us = self._as_played(self._watermark_us())
        stretch = self._take(self._reached_us)
        if self._pace and len(self._sequencer):
            self._note_replay()
        yield stretch

    def drain(self) -> Iterator[Stretch]:
        """Stop, and give all that is under way from sources that cannot be read again."""
        passing = [feed for feed in self._feeds if not feed.can_be_reread]
        deadline = time.monotonic() + _DRAIN_S
        while time.monotonic() < deadline and any(
            not feed.has_ended and feed.quiet_s() < 2 * _TICK_S for feed in passing
        ):
            yield from self.poll()
        if any(feed.kind is not Kind.RADIO for feed in passing):
            for procedures in self._captures.finish():
                yield from self._admit(procedures)
            yield self._take(inf)

    def close(self) -> None:
        for feed in self._feeds:
            feed.close()

    def confirm(self, through: float) -> None:
        """Everything up to that `seq` is safe, so the files that it came from are done with."""
        for folder in self._folders:
            if folder.confirm(through / NS_PER_US) and self._store:
                self._store.database.leave_bookmark(self._bookmark(folder.path), folder.done)

    def _add(self, feed: Feed) -> None:
        # Until it shows what it holds, it keeps both kinds waiting.
        self._feeds.append(feed)
        self._captures.add(feed)

    def _attend_to_feeds(self) -> None:
        for folder in self._folders:
            for feed in folder.new_feeds():
                self._add(feed)
        for feed in self._feeds:
            kind = feed.kind
            if kind in (Kind.RADIO, Kind.PROCEDURES):
                self._captures.drop(feed)
            if kind is Kind.PROCEDURES and feed not in self._tables:
                self._tables[feed] = procedure_sieve(feed.reject)
        for feed in self._named:
            if feed.error and feed.has_ended:
                raise feed.error
            # A pipe that closes while it should go on is a source that has fallen silent.
            was_to_end = feed.can_be_reread or self._around.settings.exit_at_end
            feed.health.has_ended = feed.has_ended and was_to_end
        self._feeds = [feed for feed in self._feeds if not feed.has_ended or feed in self._tables]
        for folder in self._folders:
            folder.health.has_ended = folder.has_ended

    def _note_replay(self) -> None:
        """A recording that is still being played has neither ended nor fallen silent."""
        for feed in self._named:
            if feed.kind is not Kind.RADIO:
                feed.health.has_ended = False
                feed.health.hear(0, None)

    def _read_table(self, feed: Feed) -> Iterator[Stretch]:
        sieve, lane, has_ended = self._tables[feed], feed.lane(), feed.has_ended
        is_ahead = self._watermark.promise(lane) > self._reached_us and len(self._sequencer)
        sifted = []
        if not (feed.batches.empty() or is_ahead):
            sifted, self._is_busy = sieve.sift(feed.batches.get()), True
        elif has_ended or self._watermark.is_resting(lane):
            sifted = sieve.release(has_ended=has_ended)
        for procedures in sifted:
            latest = int(settled_us(procedures)[-1])
            is_disorder = feed.latest and 0 < feed.latest - latest <= JUMP_US
            feed.latest = feed.latest if is_disorder else latest
            feed.health.hear(len(procedures), feed.latest)
            yield from self._admit(procedures)
        if has_ended:
            del self._tables[feed]
            self._feeds.remove(feed)

    def _admit(self, procedures: pl.DataFrame) -> Iterator[Stretch]:
        self._is_busy = True
        if procedures.is_empty():
            return
        if pseudonyms := self._around.options.pseudonyms:
            procedures = pseudonyms.procedures(procedures)
        first_us, last_us = settled_us(procedures)[[0, -1]].tolist()
        if first_us < self._sequencer.through // NS_PER_US - JUMP_US:
            yield self._take(inf)
            self._sequencer.through, self._pace, self._steps_back = BEGINNING, None, True
        if self._pace is None and (speed := self._around.settings.speed):
            self._pace = Pace(speed, first_us)
        self._watermark.hear(last_us)
        late = self._sequencer.add(procedures)
        self.late += late
        self._steps_back |= late > 0

    def _watermark_us(self) -> float:
        if not (self._tables or self._expects_files) and self._captures.is_empty:
            return inf
        lanes = [feed.lane() for feed in self._tables]
        captures = self._captures
        if captures.is_holding or (not lanes and captures.now_us > -inf):
            return self._watermark.of(lanes, captures.now_us - 1)
        return self._watermark.of(lanes)

    def _as_played(self, watermark_us: float) -> float:
        """A replay ends at its last row, so that a second one comes exactly as far."""
        now_us = self._pace.now_us() if self._pace else inf
        is_over = watermark_us == inf and to_seq(now_us) >= self._sequencer.newest
        return inf if is_over else min(watermark_us, now_us)

    def _take(self, watermark_us: float) -> Stretch:
        rows = self._sequencer.take(None if watermark_us == inf else to_seq(watermark_us))
        stretch = Stretch(rows, self._sequencer.through, self._steps_back)
        self._steps_back &= rows.is_empty()
        return stretch

    def _bookmark(self, folder: Path) -> str:
        return self._around.options.shown(f"folder {folder.resolve()}")
