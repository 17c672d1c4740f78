"""The packets of any number of feeds, merged by time and correlated into procedures."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from itertools import count
from math import inf

import polars as pl

from cellsight.capture.batch import Batch, concatenate, select
from cellsight.capture.merge import Cursor, interleave
from cellsight.live.ordering import NS_PER_US, Watermark
from cellsight.live.sieve import JUMP_US, Sieve
from cellsight.live.sources.contents import Kind
from cellsight.live.sources.feeds import Feed
from cellsight.settings import Settings
from cellsight.signalling.stages import Stages

_LEAST_WAIT_US = 50_000
_COUNT_EVERY_S = 1


class _Capture:
    def __init__(self, feed: Feed, rank: int) -> None:
        self.feed, self.cursor = feed, Cursor(rank)
        self._sifted: deque[Batch] = deque()
        self._sieve = Sieve[Batch](
            concatenate,
            lambda batch, chosen: Batch(batch.data, select(batch.rows, chosen)),
            lambda batch: batch.rows["time"] // NS_PER_US,
            lambda wild: feed.health.losses.update({"packets with a wild time": len(wild.rows)}),
        )

    def load(self, is_resting: bool, has_ended: bool) -> bool:
        """Whether there are packets to merge."""
        feed = self.feed
        if not (len(self.cursor.keys) or self._sifted):
            if not feed.batches.empty() and feed.kind is Kind.PACKETS:
                self._sifted.extend(self._sieve.sift(feed.batches.get()))
            elif is_resting or has_ended:
                self._sifted.extend(self._sieve.release(has_ended=has_ended))
        if not len(self.cursor.keys) and self._sifted:
            batch = self._sifted.popleft()
            if self.cursor.latest - batch.rows["time"][0] > JUMP_US * NS_PER_US:
                self.cursor.latest = 0
            self.cursor.load(batch)
            feed.latest = self.cursor.latest // NS_PER_US
            feed.health.hear(len(batch.rows), feed.latest)
        return bool(len(self.cursor.keys))


class Captures:
    def __init__(self, settings: Settings) -> None:
        self.now_us: float = -inf
        """Every procedure that settles before this has been given."""
        self._watermark = Watermark(settings)
        self._captures: list[_Capture] = []
        self._ranks = count()
        self._stages: Stages | None = None
        self._last_packet_us = 0
        self._counted, self._counted_at = Counter[str](), 0.0

    def add(self, feed: Feed) -> None:
        self._captures.append(_Capture(feed, next(self._ranks)))

    def drop(self, feed: Feed) -> None:
        self._captures = [capture for capture in self._captures if capture.feed is not feed]

    @property
    def is_empty(self) -> bool:
        return not self._captures

    @property
    def is_holding(self) -> bool:
        """Whether other procedures should wait for `now_us`."""
        return any(
            len(it.cursor.keys) or not self._watermark.is_resting(it.feed.lane())
            for it in self._captures
        )

    def poll(self) -> Iterator[pl.DataFrame]:
        """A frame for each batch of packets that can be merged now, and for time that passes."""
        loaded, others = [], []
        for capture in list(self._captures):
            lane, has_ended = capture.feed.lane(), capture.feed.has_ended
            if capture.load(self._watermark.is_resting(lane), has_ended):
                loaded.append(capture)
            elif has_ended:
                self._captures.remove(capture)
            else:
                others.append((lane, capture.cursor))
        if loaded:
            bounds = [(it.cursor.latest, it.cursor.rank) for it in loaded] + [
                (int(max(cursor.latest, self._watermark.promise(lane) * NS_PER_US)), cursor.rank)
                for lane, cursor in others
                if not self._watermark.is_resting(lane)
            ]
            packets = interleave([it.cursor for it in loaded], min(bounds))
            if len(packets.rows):
                self._health = loaded[0].feed.health
                yield from self._correlate(packets)
        elif self._stages:
            quiet_until = self._watermark.of(lane for lane, _ in others)
            if quiet_until >= self.now_us + _LEAST_WAIT_US:
                payloads = self._stages.transport.wait_until(int(quiet_until) * NS_PER_US)
                self.now_us = quiet_until
                if len(procedures := self._stages.settle(payloads)):
                    yield procedures
        if self._stages and time.monotonic() - self._counted_at > _COUNT_EVERY_S:
            self._count_losses(self._stages)

    def finish(self) -> Iterator[pl.DataFrame]:
        if stages := self._stages:
            yield stages.finish()
            self._count_losses(stages)
            self._stages, self._counted = None, Counter()

    def _correlate(self, packets: Batch) -> Iterator[pl.DataFrame]:
        first_us, last_us = (packets.rows["time"][[0, -1]] // NS_PER_US).tolist()
        if first_us < self._last_packet_us - JUMP_US:
            yield from self.finish()
        stages = self._stages = self._stages or Stages()
        self.now_us = self._last_packet_us = last_us
        self._watermark.hear(last_us)
        yield stages.settle(stages.transport.feed(packets))

    def _count_losses(self, stages: Stages) -> None:
        """Merged packets have no one source. Their losses go to the first that gave some."""
        losses = Counter(stages.losses())
        self._health.losses.update(losses - self._counted)
        self._counted, self._counted_at = losses, time.monotonic()
