"""A deployment's four Kafka topics, and clients that are set up to lose nothing."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any
from urllib.parse import parse_qs, urlsplit

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from cellsight.errors import InputError
from cellsight.live.station import Every
from cellsight.settings import Settings

TIMEOUT_S = 15
MAX_CHECKPOINT_BYTES = 1 << 26
"""A storm of 100,000 offenders takes about a tenth of this."""

_LEAVING_S = 5
_REPEAT_LOG_S = 30
_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_EXAMPLE = "kafka://HOST:PORT/TOPIC"
_FOR_THE_GROUP_ONLY = ("session.", "heartbeat.", "max.poll.", "group.", "fetch.", "queued.")

_log = logging.getLogger(__name__)


class StoppedError(Exception):
    """The process was told to stop while it waited for a server."""


class _ClientLog:
    """librdkafka logs each attempt of each client. This passes on one line of a kind in a while."""

    def __init__(self) -> None:
        self._is_due = defaultdict[str, Every](lambda: Every(_REPEAT_LOG_S))

    def log(self, level: int, template: str, kind: str, *details: str) -> None:
        if self._is_due[kind]():
            _log.log(level, template, kind, *details)


class Topics:
    """`kafka://HOST:PORT[,HOST:PORT]/TOPIC[?group=NAME]`. Each group has alerts of its own."""

    def __init__(self, url: str, settings: Settings, stop: Event) -> None:
        if "@" in url:
            raise InputError(_EXAMPLE, "takes no password: set cluster.kafka_options")
        parts = urlsplit(url)
        group = parse_qs(parts.query).get("group", [""])[-1]
        self.url, self.records, self.stop = url, parts.path.strip("/") or "cellsight", stop
        prefix = f"{self.records}.{group}" if group else self.records
        if parts.scheme != "kafka" or not parts.netloc or not _NAME.fullmatch(prefix):
            raise InputError(url, f"is not of the form {_EXAMPLE}")
        self.group, self.alerts, self.state = (
            f"cellsight.{prefix}",
            f"{prefix}.alerts",
            f"{prefix}.state",
        )
        self.decisions = f"{prefix}.decisions"
        self._settings = settings
        self._servers = parts.netloc
        self._client_log = _ClientLog()
        self._complaint: str | None = None

    def create(self, *names: str) -> dict[str, Any]:
        """Make those that do not exist. Gives each one's description."""
        retention_ms = int(min(self._settings.retention_days, 36_500) * 86_400_000)
        known = {
            self.records: NewTopic(self.records, self._settings.cluster.partitions),
            self.alerts: NewTopic(self.alerts, 1, config={"retention.ms": str(retention_ms)}),
            self.decisions: NewTopic(
                self.decisions, 1, config={"cleanup.policy": "compact", "segment.ms": "86400000"}
            ),
            self.state: NewTopic(
                self.state,
                1,
                config={
                    "cleanup.policy": "compact",
                    "segment.ms": "600000",
                    "max.message.bytes": str(MAX_CHECKPOINT_BYTES),
                },
            ),
        }
        with self._explaining():
            admin = AdminClient(self._options({}))
            try:
                existing = admin.list_topics(timeout=TIMEOUT_S).topics
            finally:
                admin.poll(0)
            if missing := [known[name] for name in names if name not in existing]:
                for creation in admin.create_topics(missing, request_timeout=TIMEOUT_S).values():
                    error = creation.exception()
                    if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                        raise error

        def describe() -> dict[str, Any]:
            found = admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT_S)
            return {name: description.result() for name, description in found.items()}

        return self.insist(describe)

    def producer(self) -> Producer:
        own = {
            "enable.idempotence": True,  # in order, and once, through retries
            "message.timeout.ms": 0,  # wait out an outage of any length
            "queue.buffering.max.kbytes": 2 * MAX_CHECKPOINT_BYTES >> 10,
            "message.max.bytes": MAX_CHECKPOINT_BYTES,
            "partitioner": "murmur2_random",  # as Java's clients
            "linger.ms": 1,
        }
        with self._explaining():
            return Producer(self._options(own))

    def consumer(self, *, is_member: bool = False) -> Consumer:
        own = {
            "group.id": self.group if is_member else f"{self.group}.reader",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            "enable.partition.eof": True,
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": 10_000,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "queued.min.messages": 200_000,
            "queued.max.messages.kbytes": 1 << 16,
        }
        with self._explaining():
            return Consumer(self._options(own, is_member=is_member))

    def insist[Result](self, request: Callable[[], Result]) -> Result:
        """Repeat a request until the brokers are back to answer it."""
        while True:
            try:
                return request()
            except KafkaException as error:
                self.complain(error.args[0])
                if self.stop.wait(0.5):
                    raise StoppedError from None

    def complain(self, error: KafkaError) -> None:
        """The clients retry by themselves, so only what cannot mend ends the run."""
        if error.fatal() or "AUTHORIZATION" in error.name():
            raise InputError(self.url, error.str())
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._complaint = error.str()

    def _options(self, own: dict[str, Any], *, is_member: bool = False) -> dict[str, Any]:
        given = {
            name if name == "log_level" else name.replace("_", "."): value
            for name, value in self._settings.cluster.kafka_options.items()
        }
        return {
            "bootstrap.servers": self._servers,
            "client.id": "cellsight",
            "log_level": 4,
            "logger": self._client_log,
            "reconnect.backoff.max.ms": 1000,
            "error_cb": self.complain,
            **own,
            **{
                k: v for k, v in given.items() if is_member or not k.startswith(_FOR_THE_GROUP_ONLY)
            },
        }

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            cause = self._complaint or error.args[0].str()
            raise InputError(self.url, f"cannot be used: {cause}") from None


class Sender:
    """`produce` only queues. This waits where the queue is full, and confirms on request."""

    def __init__(self, topics: Topics) -> None:
        self._topics, self._producer = topics, topics.producer()
        self._failure: KafkaError | None = None

    def send(self, topic: str, value: bytes | None, **message: Any) -> None:
        while True:
            try:
                self._producer.produce(topic, value, on_delivery=self._delivered, **message)
            except BufferError:
                self.confirm()
            except KafkaException as error:
                raise InputError(topic, f"cannot be written: {error.args[0].str()}") from None
            else:
                return self.poll()

    def poll(self) -> None:
        self._producer.poll(0)
        if self._failure:
            raise InputError(self._topics.url, f"refused a message: {self._failure.str()}")

    def confirm(self) -> None:
        """Wait until the brokers have all that was sent."""
        while self._producer.flush(TIMEOUT_S):
            if self._topics.stop.is_set():
                raise StoppedError
        self.poll()

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        self._failure = self._failure or error


def leave_group(member: Consumer) -> None:
    """librdkafka's `close` may never return if a rebalance overtakes it, as when two leave at once.

    The group then drops this member when its session ends, and nothing else depends on it.
    """

    def close() -> None:
        with suppress(KafkaException, InputError):
            member.close()

    (closing := Thread(target=close, daemon=True)).start()
    closing.join(_LEAVING_S)


def read_last(topics: Topics, topic: str, count: int) -> list[bytes]:
    """The newest few values in a topic of one partition."""
    consumer = topics.consumer()
    try:
        partition = TopicPartition(topic, 0)
        low, high = topics.insist(lambda: consumer.get_watermark_offsets(partition, TIMEOUT_S))
        consumer.assign([TopicPartition(topic, 0, max(low, high - count))])
        values: list[bytes] = []
        while high > low:
            if topics.stop.is_set():
                raise StoppedError
            if (message := consumer.poll(0.5)) is None:
                continue
            if not (error := message.error()):
                values.append(message.value() or b"")
            elif error.code() == KafkaError._PARTITION_EOF:
                break
            else:
                topics.complain(error)
        return values
    finally:
        consumer.close()
