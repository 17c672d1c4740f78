"""Decodes at the tap and sends the records to Kafka.

It keeps no state that matters: read again, a source gives the same rows with the same `seq`, and
workers drop those that they have had.
"""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing
from hashlib import blake2b
from math import inf
from threading import Event

import polars as pl

from cellsight.errors import InputError
from cellsight.files import report_losses
from cellsight.live.cluster.kafka import Sender, StoppedError, Topics
from cellsight.live.cluster.messages import HEADER, Envelope, Packer, SourceReport
from cellsight.live.cluster.routing import Router
from cellsight.live.monitoring import Metrics
from cellsight.live.ordering import BEGINNING, NO_ROWS
from cellsight.live.pacing import paced
from cellsight.live.sources.feeds import Surroundings
from cellsight.live.station import Every
from cellsight.live.tap import Stretch, Tap
from cellsight.pseudonyms import Pseudonyms, without_numbers
from cellsight.settings import Settings
from cellsight.store import Store

_HEARTBEAT_S = 0.2

_log = logging.getLogger(__name__)


class _Collector:
    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._settings, self._topics = settings, topics
        self._host = settings.cluster.collector or socket.gethostname()
        self._name = blake2b(
            repr([self._host, sorted(settings.sources)]).encode(), digest_size=8
        ).hexdigest()
        self._partitions = len(topics.create(topics.records)[topics.records].partitions)
        self._router, self.sender = Router(self._partitions), Sender(topics)
        self._packer, self._is_heartbeat = Packer(), Every(_HEARTBEAT_S)
        self.through = BEGINNING

    def send_procedures(self, stretch: Stretch, *, is_last: bool = False) -> None:
        """To every partition, if only to say that it has nothing to wait for."""
        is_news = stretch.through > self.through and self._is_heartbeat()
        if not (len(stretch.rows) or is_news or is_last):
            return
        self.through, routed = stretch.through, self._router.route(stretch.rows)
        for partition in range(self._partitions):
            parts = list(self._packer.pack(routed.get(partition, NO_ROWS)))
            for number, (rows, value) in enumerate(parts, start=1):
                is_final = number == len(parts)
                through = stretch.through if is_final else rows["seq"][-1]
                envelope = self._envelope(through=through, is_last=is_last and is_final)
                self._send(value, envelope, partition=partition)

    def send_reports(self, tap: Tap) -> None:
        """The worker that judges raises the alarm for a source that falls silent."""
        reports = [
            SourceReport(
                name=f"{self._host}:{health.name}",
                records=health.records,
                latest=health.latest,
                quiet_s=health.quiet_s(),
                has_ended=health.has_ended,
                losses=health.all_losses(),
            )
            for health in tap.healths
        ]
        self._send(b"", self._envelope(sources=reports), partition=0)

    def send_radio(self, source: str, batches: Iterator[pl.DataFrame]) -> None:
        """A source keeps to one partition: the paper's windows mix all of its UEs."""
        envelope = Envelope(holds="radio", sender=f"{self._host}:{source}")
        speed, key, packer = self._settings.speed, envelope.sender, Packer()
        self._send(b"", envelope.model_copy(update={"is_first": True}), key=key)
        for records in paced(batches, speed, self._topics.stop) if speed else batches:
            for _, value in packer.pack(records):
                self._send(value, envelope, key=key)
        self._send(b"", envelope.model_copy(update={"is_last": True}), key=key)

    def _envelope(self, **fields: object) -> Envelope:
        return Envelope.model_validate({"holds": "procedures", "sender": self._name, **fields})

    def _send(self, value: bytes, envelope: Envelope, **where: object) -> None:
        headers = {HEADER: envelope.header_for(value)}
        self.sender.send(self._topics.records, value, headers=headers, **where)


def run(settings: Settings, url: str, stop: Event) -> None:
    store = Store(settings.data, create=True) if settings.data else None
    if store:
        store.check_key(Pseudonyms.of(settings))
    metrics = Metrics()

    def reject(source: str, place: str, reason: str, content: bytes | None) -> None:
        if store:
            store.keep_dead_letter(source, place, reason, content)
        elif is_time_to_warn():
            cause = without_numbers(reason)
            _log.warning("%s, %s: %s (--data keeps all such records)", source, place, cause)

    is_second, is_time_to_warn, has_said_last = Every(1), Every(1), False
    is_time_to_expire = Every(600)
    try:
        collector = _Collector(settings, Topics(url, settings, stop))
        around = Surroundings(settings, collector.send_radio, reject, stop)
        with metrics.served_at(settings.metrics), closing(Tap(around, store)) as tap:
            metrics.healths = lambda: tap.healths
            _log.info("Collecting %s.", ", ".join(health.name for health in tap.healths))
            while not (stop.is_set() or (has_said_last and settings.exit_at_end)):
                for stretch in tap.poll():
                    collector.send_procedures(stretch)
                    metrics.procedures, metrics.late = (
                        metrics.procedures + len(stretch.rows),
                        tap.late,
                    )
                if is_second() or (tap.has_ended and not has_said_last):
                    collector.send_reports(tap)
                    if store:
                        collector.sender.confirm()
                        tap.confirm(inf if tap.has_ended else collector.through)
                if store and is_time_to_expire():
                    store.expire(settings.retention_days * 86_400)
                if tap.has_ended and not (has_said_last or stop.is_set()):
                    # Past the beginning even with no procedures, or it looks like an empty topic.
                    last = Stretch(NO_ROWS, max(stretch.through, BEGINNING + 1), steps_back=False)
                    collector.send_procedures(last, is_last=True)
                    has_said_last = True
            for stretch in tap.drain():
                collector.send_procedures(stretch)
        collector.sender.confirm()
    except StoppedError:
        raise InputError(url, "could not be reached, so the last records were not sent") from None
    finally:
        stop.set()
    for health in tap.healths:
        report_losses(health.name, health.all_losses())
