"""`watch kafka://...`: one of any number of workers that share a topic's partitions."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from threading import Event

import polars as pl

from cellsight.live.cluster.alerts import AlertReader, send_alerts
from cellsight.live.cluster.board import Board
from cellsight.live.cluster.deputy import deputy
from cellsight.live.cluster.judging import Judging
from cellsight.live.cluster.kafka import Sender, StoppedError, Topics
from cellsight.live.cluster.relay import Relay
from cellsight.live.cluster.share import Share
from cellsight.live.sources.health import Health
from cellsight.live.station import Every, Station

_CROWDED_RECORDS = 20_000
"""After a step of so many, the rate counts for more than the delay."""
_UNSAVED_S = 10
"""How long a crowded worker's rows may wait to fill a file."""
_THREADS = 3
"""One more than a small machine has cores, since one often waits for the GIL or the disk."""
_WAIT_S, _ECHO_S = 0.05, 0.02

_log = logging.getLogger(__name__)


class _Worker:
    def __init__(self, station: Station, topics: Topics, stack: ExitStack) -> None:
        self._station, self._topics = station, topics
        described = topics.create(topics.records, topics.alerts, topics.state)
        self._partitions = len(described[topics.records].partitions)
        # By the topic's id, so that a topic that is made anew finds nothing of the old one.
        prefix = f"{topics.group}:{described[topics.state].topic_id}"
        self._board = Board(station.settings.cluster, prefix, topics.stop)
        self._relay = Relay(self._board)
        alerts = AlertReader(topics, str(described[topics.alerts].topic_id), station.store)
        self._alerts = stack.enter_context(closing(alerts))
        self._sender = Sender(topics)
        station.raise_misuse = self.send_now
        self._judging: Judging | None = None
        self._is_busy = self._is_crowded = False
        self._share = Share(station, topics, self._relay, self._partitions, self)
        stack.callback(self._share.close)
        self._deputy = stack.enter_context(deputy(station, topics))
        self._threads = stack.enter_context(ThreadPoolExecutor(_THREADS))

    def healths(self) -> list[Health]:
        first = self._share.partitions.get(0)
        return [self._share.health, *(first.reported.values() if first else ())]

    def step(self) -> None:
        share, heard = self._share, self._share.health.records
        news = share.fetch(0 if self._is_busy else _WAIT_S)
        numbers, advance = list(share.partitions), partial(share.advance, news)
        self._relay.may_withhold = self._is_crowded and self._judging is not None
        if self._is_crowded:
            advancing = self._threads.map(advance, numbers)
            self._judge()  # what the step before has posted, meanwhile
            are_posted = list(advancing)
        else:
            are_posted = list(map(advance, numbers))
            self._judge()
        records = share.health.records - heard
        share.conclude(news, dict(zip(numbers, are_posted, strict=True)), records)
        self._is_crowded = records >= _CROWDED_RECORDS
        if share.is_held_back:
            share.follow_checkpoint()

    def keep_house(self) -> None:
        station, partitions = self._station, self._share.partitions
        station.keep_house(self.healths())
        enough_at = time.monotonic() + _WAIT_S
        for number, partition in partitions.items():
            partition.storing.save(_UNSAVED_S * self._is_crowded)
            # Partitions fall due together. With alerts waiting on this, they take turns.
            if time.monotonic() < enough_at or not partition.is_at_end:
                station.store.procedures.gather(partition.name)
            partition.mark()
            station.metrics.behind[number] = self._share.lag(number)
        self._share.follow_checkpoint()
        self._deputy.keep_house()
        if self._judging and partitions[0].is_at_end:
            send_alerts(
                self._sender, self._topics, station.publish(station.silences(self.healths()))
            )
            self._board.show(station.store.incidents.still_open())

    def is_finished(self) -> bool:
        return self._share.has_ended and self._board.is_finished() and self._alerts.is_at_end()

    def drain(self) -> None:
        if self._judging:
            self._judging.checkpoint()
        self._sender.confirm()
        self._is_crowded = False
        self.keep_house()
        self._hear_all_alerts()
        for partition in self._share.partitions.values():
            self._station.store.procedures.gather(partition.name, everything=True)
        self._station.warn_of_losses(self.healths())

    def prepare_for(self, numbers: list[int]) -> None:
        self._hear_all_alerts()  # slice misuse goes on from the incidents that are open
        if 0 in numbers:
            self._deputy.take_over()

    def stop_judging(self) -> None:
        self._judging = None
        self._deputy.hand_over()

    def send_now(self, alerts: pl.DataFrame) -> None:
        send_alerts(self._sender, self._topics, alerts)
        self._sender.confirm()

    def _hear_all_alerts(self) -> None:
        while not self._alerts.is_at_end():
            self._alerts.pass_on(self._station.publish, _WAIT_S)

    def _judge(self) -> None:
        if 0 in self._share.partitions and not self._judging:
            self._judging = Judging(
                self._station,
                self._topics,
                self._relay,
                self._sender,
                self._partitions,
                self._share.health,
            )
        self._is_busy = bool(self._judging and self._judging.step())
        # What was just sent is worth a short wait, or it would be told a whole step later.
        has_sent = bool(self._judging and self._judging.has_sent)
        self._alerts.pass_on(self._station.publish, _ECHO_S * has_sent)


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
