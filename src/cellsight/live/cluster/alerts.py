"""The alerts topic: one line of JSON for each alert, keyed by its incident's id."""

from collections.abc import Callable
from contextlib import suppress

import polars as pl
from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition

from cellsight.live.cluster.kafka import TIMEOUT_S, Sender, Topics
from cellsight.store import Store
from cellsight.store.incidents import ALERT_SCHEMA, read_alerts
from cellsight.tables.writing import to_json_lines

_REQUIRED = [name for name in ALERT_SCHEMA if name not in ("subscriber", "imsi", "score")]


def send_alerts(sender: Sender, topics: Topics, alerts: pl.DataFrame) -> None:
    for id, line in zip(alerts["id"], to_json_lines(alerts).splitlines(), strict=True):
        sender.send(topics.alerts, line, key=id)


class AlertReader:
    """Follows the topic for one data folder, from where that folder left it."""

    def __init__(self, topics: Topics, topic_id: str, store: Store) -> None:
        self._topics, self._store = topics, store
        self._bookmark = f"topic {topics.alerts} {topic_id}"
        self._next = store.database.bookmark(self._bookmark)[0] or 0
        self._consumer = topics.consumer()
        self._consumer.assign([TopicPartition(topics.alerts, 0, self._next or OFFSET_BEGINNING)])

    def pass_on(self, publish: Callable[[pl.DataFrame], object], wait_s: float = 0) -> None:
        """The place moves on only after `publish` has stored what came."""
        messages = []
        for message in self._consumer.consume(10_000, wait_s):
            if not (error := message.error()):
                messages.append(message)
            elif error.code() != KafkaError._PARTITION_EOF:
                self._topics.complain(error)
        if messages:
            publish(self._read(messages))
            self._next = (messages[-1].offset() or 0) + 1
            self._store.database.leave_bookmark(self._bookmark, self._next)

    def is_at_end(self) -> bool:
        partition = TopicPartition(self._topics.alerts, 0)
        low, high = self._topics.insist(
            lambda: self._consumer.get_watermark_offsets(partition, TIMEOUT_S)
        )
        return bool(max(self._next, low) >= high)

    def close(self) -> None:
        self._consumer.close()

    def _read(self, messages: list[Message]) -> pl.DataFrame:
        with suppress(pl.exceptions.PolarsError):
            alerts = read_alerts(message.value() or b"" for message in messages).drop_nulls(
                _REQUIRED
            )
            if len(alerts) == len(messages):
                return alerts
        if len(messages) > 1:
            return pl.concat(self._read([message]) for message in messages)
        place = f"offset {messages[0].offset()}"
        self._store.keep_dead_letter(
            self._topics.alerts, place, "is not an alert", messages[0].value()
        )
        return pl.DataFrame(schema=ALERT_SCHEMA)
