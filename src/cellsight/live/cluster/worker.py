"""`watch kafka://...`: one of any number of workers that share a topic's partitions."""

import logging
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event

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
from cellsight.live.cluster.alerts import AlertReader, send_alerts
from cellsight.live.cluster.board import Board, Flag
from cellsight.live.cluster.deputy import deputy
from cellsight.live.cluster.judging import CHECKPOINT_ROWS, Judging
from cellsight.live.cluster.kafka import TIMEOUT_S, Sender, StoppedError, Topics
from cellsight.live.cluster.partition import Partition, Resume
from cellsight.live.notices import gap_alerts
from cellsight.live.ordering import BEGINNING
from cellsight.live.sources.health import Health
from cellsight.live.station import Every, Station

MAX_UNKEPT_ROWS = 2 * CHECKPOINT_ROWS
"""Of one partition, in Redis. Past this it waits for the others, so that Redis stays small."""

_BATCH_RECORDS = 150_000
"""In one step. A message may hold one record or thousands, so its size is learnt as they come."""
_FEWEST_MESSAGES = 16
_CROWDED_RECORDS = 20_000
"""After a step of so many, the rate counts for more than the delay."""
_UNSAVED_S = 10
"""How long a crowded worker's rows may wait to fill a file."""
_THREADS = 2
_WAIT_S, _ECHO_S = 0.05, 0.02
_REPOST_S = 1
"""An unchanged flag is posted this often all the same, to notice a Redis that has lost it."""

_log = logging.getLogger(__name__)


@dataclass
class _Owned:
    partition: Partition
    posted: Flag | None = None
    posted_at: float = 0
    unkept: deque[tuple[int, int]] = field(default_factory=deque)
    """The last `seq` and the size of each batch in Redis."""
    is_paused: bool = False


_News = dict[int, tuple[list[Message], bool]]
"""For some partitions: their messages, and whether those reach the end."""


class _Worker:
    def __init__(self, station: Station, topics: Topics, stack: ExitStack) -> None:
        self._station, self._topics = station, topics
        described = topics.create(topics.records, topics.alerts, topics.state)
        self._partitions = len(described[topics.records].partitions)
        # By the topic's id, so that a topic that is made anew finds nothing of the old one.
        prefix = f"{topics.group}:{described[topics.state].topic_id}"
        self._board = Board(station.settings.cluster, prefix, topics.stop)
        alerts = AlertReader(topics, str(described[topics.alerts].topic_id), station.store)
        self._alerts = stack.enter_context(closing(alerts))
        self._sender = Sender(topics)
        station.raise_misuse = self._send_now
        self._health = Health(topics.url)
        self._owned: dict[int, _Owned] = {}
        self._judging: Judging | None = None
        self._has_joined = self._is_busy = self._is_crowded = False
        self._messages_at_once = _FEWEST_MESSAGES
        self._consumer = stack.enter_context(closing(topics.consumer(is_member=True)))
        self._deputy = stack.enter_context(deputy(station, topics))
        self._threads = stack.enter_context(ThreadPoolExecutor(_THREADS))
        self._is_leaving = False
        stack.callback(setattr, self, "_is_leaving", True)
        self._consumer.subscribe(
            [topics.records], on_assign=self._assign, on_revoke=self._give_up, on_lost=self._give_up
        )

    def healths(self) -> list[Health]:
        first = self._owned.get(0)
        return [self._health, *(first.partition.reported.values() if first else ())]

    def step(self) -> None:
        heard, news = self._health.records, self._fetch()
        for number, (messages, _) in news.items():
            self._check_for_gap(number, messages)
        numbers, advance = list(self._owned), partial(self._advance, news)
        if self._is_crowded:
            advancing = self._threads.map(advance, numbers)
            self._judge()  # what the step before has posted, meanwhile
            are_posted = list(advancing)
        else:
            are_posted = list(map(advance, numbers))
            self._judge()
        for number, is_posted in zip(numbers, are_posted, strict=True):
            if is_posted:
                self._throttle(number, self._owned[number])
            else:
                _log.warning("Redis has lost partition %s: it is rebuilt from Kafka", number)
                self._rewind(number)
        if records := self._health.records - heard:
            count = sum(len(messages) for messages, _ in news.values())
            self._messages_at_once = max(
                min(count * _BATCH_RECORDS // records, 8 * count), _FEWEST_MESSAGES
            )
        self._is_crowded = records >= _CROWDED_RECORDS
        if any(owned.is_paused for owned in self._owned.values()):
            self._follow_checkpoint()

    def keep_house(self) -> None:
        station = self._station
        station.keep_house(self.healths())
        enough_at = time.monotonic() + _WAIT_S
        for number, owned in self._owned.items():
            owned.partition.storing.save(_UNSAVED_S * self._is_crowded)
            # Partitions fall due together. With alerts waiting on this, they take turns.
            if time.monotonic() < enough_at or not owned.partition.is_at_end:
                station.store.procedures.gather(owned.partition.name)
            owned.partition.mark()
            end = self._consumer.get_watermark_offsets(self._named(number), cached=True)[1]
            station.metrics.behind[number] = max(end - max(owned.partition.next_offset, 0), 0)
        self._follow_checkpoint()
        self._deputy.keep_house()
        if self._judging and self._owned[0].partition.is_at_end:
            send_alerts(
                self._sender, self._topics, station.publish(station.silences(self.healths()))
            )
            self._board.show(station.store.incidents.still_open())

    def is_finished(self) -> bool:
        states = {owned.posted and owned.posted.state for owned in self._owned.values()}
        is_over = self._has_joined and states <= {"ended"} and self._board.is_finished()
        return is_over and self._alerts.is_at_end()

    def drain(self) -> None:
        if self._judging:
            self._judging.checkpoint()
        self._sender.confirm()
        self._is_crowded = False
        self.keep_house()
        self._hear_all_alerts()
        for owned in self._owned.values():
            self._station.store.procedures.gather(owned.partition.name, everything=True)
        self._station.warn_of_losses(self.healths())

    def _send_now(self, alerts: pl.DataFrame) -> None:
        send_alerts(self._sender, self._topics, alerts)
        self._sender.confirm()

    def _hear_all_alerts(self) -> None:
        while not self._alerts.is_at_end():
            self._alerts.pass_on(self._station.publish, _WAIT_S)

    def _fetch(self) -> _News:
        before = dict(self._owned)
        fetched: dict[int, list[Message]] = {}
        ends = {}
        for message in self._consumer.consume(
            self._messages_at_once, 0 if self._is_busy else _WAIT_S
        ):
            if not (error := message.error()):
                fetched.setdefault(message.partition() or 0, []).append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[message.partition() or 0] = message.offset() or 0
            else:
                self._topics.complain(error)
        news = {}
        for number in (fetched.keys() | ends.keys()) & self._owned.keys():
            messages = fetched.get(number, [])
            if self._owned[number] is not before.get(number):
                # It changed hands within this batch, so some of these may be from before that.
                self._rewind(number)
            else:
                last = (messages[-1].offset() or 0) if messages else -1
                news[number] = messages, ends.get(number, -1) > last
        return news

    def _check_for_gap(self, number: int, messages: list[Message]) -> None:
        partition = self._owned[number].partition
        if messages and 0 <= partition.next_offset < (messages[0].offset() or 0):
            # Transactions leave holes too, so the broker is asked what it still has.
            low, _ = self._topics.insist(
                lambda: self._consumer.get_watermark_offsets(self._named(number), TIMEOUT_S)
            )
            if low > partition.next_offset:
                self._send_now(gap_alerts(partition.name, partition.next_offset, low))

    def _advance(self, news: _News, number: int) -> bool:
        """Take a partition's news, and post what that releases. False if Redis has lost it."""
        owned = self._owned[number]
        if number in news:
            owned.partition.take(*news[number])
        scored, flag = owned.partition.release()
        if (
            not len(scored)
            and flag == owned.posted
            and time.monotonic() - owned.posted_at < _REPOST_S
        ):
            return True
        if not self._board.post(number, owned.posted and owned.posted.through, flag, scored):
            return False
        owned.posted, owned.posted_at = flag, time.monotonic()
        if len(scored):
            owned.unkept.append((flag.through, len(scored)))
        return True

    def _judge(self) -> None:
        if 0 in self._owned and not self._judging:
            self._judging = Judging(
                self._station,
                self._topics,
                self._board,
                self._sender,
                self._partitions,
                self._health,
            )
        self._is_busy = bool(self._judging and self._judging.step())
        # What was just sent is worth a short wait, or it would be told a whole step later.
        has_sent = bool(self._judging and self._judging.has_sent)
        self._alerts.pass_on(self._station.publish, _ECHO_S * has_sent)

    def _follow_checkpoint(self) -> None:
        kept, offsets = self._board.kept(), []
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

    def _throttle(self, number: int, owned: _Owned) -> None:
        is_full = sum(rows for _, rows in owned.unkept) > MAX_UNKEPT_ROWS
        if is_full != owned.is_paused:
            owned.is_paused = is_full
            if is_full:
                self._consumer.pause([self._named(number)])
            else:
                self._resume_at(number, owned.partition.next_offset)

    def _assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        self._has_joined = True
        # Closing the consumer delivers any assignment that is under way.
        if self._is_leaving or not assigned:
            return
        self._hear_all_alerts()  # slice misuse goes on from the incidents that are open
        if any(it.partition == 0 for it in assigned):
            self._deputy.take_over()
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
                self._station.store.procedures.gather(owned.partition.name, everything=True)
                self._station.metrics.behind.pop(it.partition, None)
                if owned.is_paused:
                    consumer.resume([it])
        if 0 not in self._owned:
            self._judging = None
            self._deputy.hand_over()

    def _own(self, number: int, resume: Resume) -> None:
        name = f"{self._topics.records}[{number}]"
        self._owned[number] = _Owned(Partition(name, resume, self._station, self._health))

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


def run(station: Station, stop: Event) -> None:
    """Until `stop` is set or, with `exit_at_end`, until the collectors have ended."""
    settings, is_second = station.settings, Every(1)
    with ExitStack() as stack, suppress(StoppedError):
        worker = _Worker(station, Topics(settings.sources[0], settings, stop), stack)
        station.metrics.healths = worker.healths
        _log.info("Watching %s.", settings.sources[0])
        while not (stop.is_set() or (settings.exit_at_end and worker.is_finished())):
            worker.step()
            if is_second():
                worker.keep_house()
        worker.drain()
