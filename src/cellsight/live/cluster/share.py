"""The partitions that Kafka has given to one worker: fetching, posting and committing them."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse, groupby
from typing import Protocol

import polars as pl
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from cellsight.errors import InputError
from cellsight.live.cluster.board import Flag
from cellsight.live.cluster.delivery import Delivery
from cellsight.live.cluster.judging import CHECKPOINT_ROWS
from cellsight.live.cluster.kafka import TIMEOUT_S, Topics, leave_group
from cellsight.live.cluster.partition import Partition, Resume
from cellsight.live.cluster.relay import Relay
from cellsight.live.notices import gap_alerts
from cellsight.live.ordering import BEGINNING
from cellsight.live.sources.health import Health
from cellsight.live.station import Station

MAX_UNKEPT_ROWS = 2 * CHECKPOINT_ROWS
"""Of one partition, in Redis. Past this it waits for the others, so that Redis stays small."""

_BATCH_RECORDS = 150_000
"""In one step. A message may hold one record or thousands, so its size is learnt as they come."""
_FEWEST_MESSAGES = 8
_CACHED_MESSAGES = 2048
"""So many of the client's objects fit the processor's cache."""
_REPOST_S = 1
"""An unchanged flag is posted this often all the same, to notice a Redis that has lost it."""

_log = logging.getLogger(__name__)


@dataclass
class _Owned:
    partition: Partition
    posted: Flag | None = None
    posted_at: float = 0
    unkept: deque[tuple[int, int]] = field(default_factory=deque)
    """The last `seq` and the size of each batch that no checkpoint covers."""
    is_paused: bool = False


News = dict[int, Delivery]
"""By partition."""


class Listener(Protocol):
    def prepare_for(self, numbers: list[int]) -> None:
        """These partitions are about to be this worker's."""

    def stop_judging(self) -> None:
        """Partition 0 is not this worker's."""

    def send_now(self, alerts: pl.DataFrame) -> None: ...


class Share:
    def __init__(
        self, station: Station, topics: Topics, relay: Relay, count: int, listener: Listener
    ) -> None:
        """The topic has `count` partitions."""
        self._station, self._topics, self._relay = station, topics, relay
        self._partitions, self._listener = count, listener
        self.health = Health(topics.url)
        self._owned: dict[int, _Owned] = {}
        self._has_joined = self._is_leaving = False
        self._messages_at_once = _FEWEST_MESSAGES
        self._consumer = topics.consumer(is_member=True)
        self._consumer.subscribe(
            [topics.records], on_assign=self._assign, on_revoke=self._give_up, on_lost=self._give_up
        )

    @property
    def partitions(self) -> dict[int, Partition]:
        return {number: owned.partition for number, owned in list(self._owned.items())}

    @property
    def has_ended(self) -> bool:
        states = {owned.posted and owned.posted.state for owned in self._owned.values()}
        return self._has_joined and states <= {"ended"}

    @property
    def is_held_back(self) -> bool:
        return any(owned.is_paused for owned in self._owned.values())

    def close(self) -> None:
        self._is_leaving = True
        try:
            self._give_up(self._consumer, list(map(self._named, self._owned)))
        finally:
            leave_group(self._consumer)

    def fetch(self, wait_s: float) -> News:
        before, fetched = dict(self._owned), defaultdict[int, Delivery](Delivery)
        for consumed in self._consume(wait_s):
            self._deal_out(consumed, fetched)
        news = {}
        for number in fetched.keys() & self._owned.keys():
            if self._owned[number] is not before.get(number):
                # It changed hands within this batch, so some of these may be from before that.
                self._rewind(number)
            else:
                self._check_for_gap(number, fetched[number].offsets)
                news[number] = fetched[number]
        return news

    def advance(self, news: News, number: int) -> bool:
        """Take a partition's news, and post what that releases. False if Redis has lost it.

        Several threads may do this at once, each for a partition of its own.
        """
        owned = self._owned[number]
        if number in news:
            owned.partition.take(news[number])
        scored, flag = owned.partition.release()
        if (
            not len(scored)
            and flag == owned.posted
            and time.monotonic() - owned.posted_at < _REPOST_S
        ):
            return True
        since = owned.posted and owned.posted.through
        if not self._relay.post(number, since, flag, scored, owned.partition.was_late):
            return False
        owned.posted, owned.posted_at = flag, time.monotonic()
        if len(scored):
            owned.unkept.append((flag.through, len(scored)))
        return True

    def conclude(self, news: News, are_posted: dict[int, bool], records: int) -> None:
        """Act on what `advance` gave for each partition. The news held so many `records`."""
        for number, is_posted in are_posted.items():
            if is_posted:
                self._throttle(number, self._owned[number])
            else:
                _log.warning("Redis has lost partition %s: it is rebuilt from Kafka", number)
                self._rewind(number)
        if records:
            count = sum(map(len, news.values()))
            # Heartbeats hold no record, and would otherwise be fetched by the million.
            fitting = count * _BATCH_RECORDS // max(records, count)
            self._messages_at_once = max(min(fitting, 8 * count), _FEWEST_MESSAGES)

    def lag(self, number: int) -> int:
        """In messages."""
        end = self._consumer.get_watermark_offsets(self._named(number), cached=True)[1]
        return int(max(end - max(self._owned[number].partition.next_offset, 0), 0))

    def follow_checkpoint(self) -> None:
        kept, offsets = self._relay.board.kept(), []
        for number, owned in self._owned.items():
            while owned.unkept and owned.unkept[0][0] <= kept.get(number, BEGINNING):
                owned.unkept.popleft()
            self._throttle(number, owned)
            if owned.partition.move_up(kept.get(number, BEGINNING)):
                offsets.append(
                    TopicPartition(self._topics.records, number, *owned.partition.resume)
                )
        if offsets:
            # One that fails only makes the next replay longer.
            with suppress(KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def _consume(self, wait_s: float) -> Iterator[list[Message]]:
        deadline = time.monotonic() + wait_s
        for left in range(self._messages_at_once, 0, -_CACHED_MESSAGES):
            asked = min(left, _CACHED_MESSAGES)
            yield (consumed := self._consumer.consume(asked, max(deadline - time.monotonic(), 0)))
            if len(consumed) < asked:
                for owned in self._owned.values():
                    owned.partition.caught_up_at = time.monotonic()
                return

    def _deal_out(self, consumed: list[Message], fetched: News) -> None:
        for number, messages in groupby(filterfalse(Message.error, consumed), Message.partition):
            fetched[number or 0].add(list(messages))
        for notice in filter(Message.error, consumed):
            if (error := notice.error()) and error.code() != KafkaError._PARTITION_EOF:
                self._topics.complain(error)
            else:
                fetched[notice.partition() or 0].end_offset = notice.offset() or 0

    def _check_for_gap(self, number: int, offsets: range) -> None:
        partition = self._owned[number].partition
        if offsets and 0 <= partition.next_offset < offsets.start:
            # Transactions leave holes too, so the broker is asked what it still has.
            low, _ = self._topics.insist(
                lambda: self._consumer.get_watermark_offsets(self._named(number), TIMEOUT_S)
            )
            if low > partition.next_offset:
                self._listener.send_now(gap_alerts(partition.name, partition.next_offset, low))

    def _throttle(self, number: int, owned: _Owned) -> None:
        is_full = sum(rows for _, rows in owned.unkept) > MAX_UNKEPT_ROWS
        if is_full != owned.is_paused:
            owned.is_paused = is_full
            if is_full:
                self._consumer.pause([self._named(number)])
                owned.partition.is_at_end = False  # or its silence would pass for the network's
            else:
                self._resume_at(number, owned.partition.next_offset)

    def _assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        self._has_joined = True
        # Closing the consumer delivers any assignment that is under way.
        if self._is_leaving or not assigned:
            return
        self._listener.prepare_for([it.partition for it in assigned])
        committed = self._topics.insist(lambda: _committed(consumer, assigned))
        for it in committed:
            if it.partition >= self._partitions:
                raise InputError(self._topics.url, "has more partitions now: restart every worker")
            it.offset = it.offset if it.offset >= 0 else OFFSET_BEGINNING
            self._own(it.partition, Resume(it.offset, it.metadata or "{}"))
        consumer.incremental_assign(committed)
        _log.info(
            "Partitions: %s.",
            sorted(self._owned),
            extra={"facts": {"partitions": sorted(self._owned)}},
        )

    def _give_up(self, consumer: Consumer, taken: list[TopicPartition]) -> None:
        """Revoked or lost alike: the last commit is as good as a new one."""
        for it in taken:
            if owned := self._owned.pop(it.partition, None):
                owned.partition.close()
                self._relay.forget(it.partition)
                self._station.store.procedures.gather(owned.partition.name, everything=True)
                self._station.metrics.behind.pop(it.partition, None)
                if owned.is_paused:
                    consumer.resume([it])
        if 0 not in self._owned:
            self._listener.stop_judging()

    def _own(self, number: int, resume: Resume) -> None:
        name = f"{self._topics.records}[{number}]"
        self._owned[number] = _Owned(Partition(name, resume, self._station, self.health))

    def _rewind(self, number: int) -> None:
        partition = self._owned[number].partition
        partition.close()
        self._own(number, partition.resume)
        self._resume_at(number, partition.resume.offset)

    def _resume_at(self, number: int, offset: int) -> None:
        self._consumer.resume([self._named(number)])
        self._topics.insist(
            lambda: self._consumer.seek(TopicPartition(self._topics.records, number, offset))
        )

    def _named(self, number: int) -> TopicPartition:
        return TopicPartition(self._topics.records, number)


def _committed(consumer: Consumer, partitions: list[TopicPartition]) -> list[TopicPartition]:
    committed = consumer.committed(partitions, TIMEOUT_S)
    if errors := [it.error for it in committed if it.error]:
        raise KafkaException(errors[0])
    return committed
