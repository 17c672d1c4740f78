"""The decisions topic: bans, the allow-list and marks. Compaction keeps each one's last.

Every data folder sends it what was decided there, and takes in what was decided elsewhere.
"""

import json
import time

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition
from pydantic import TypeAdapter, ValidationError

from cellsight.live.cluster.kafka import TIMEOUT_S, Sender, StoppedError, Topics
from cellsight.store import Store
from cellsight.store.bans import is_name
from cellsight.store.decisions import FOREVER, Decision

_DECISION = TypeAdapter(Decision)
_LAST_TIME_US = 2**57
"""In the year 6536: a date can hold it."""


class DecisionExchange:
    def __init__(self, topics: Topics, store: Store) -> None:
        self._topics, self._store, self._topic = topics, store, topics.decisions
        self._bookmark = f"topic {self._topic} {topics.create(self._topic)[self._topic].topic_id}"
        place = store.database.bookmark(self._bookmark)[0]
        if place is None:
            store.decisions.share_again()
        self._next = place or 0
        self._sent: set[Decision] = set()
        self._sender, self._consumer = Sender(topics), topics.consumer()
        self._consumer.assign([TopicPartition(self._topic, 0, self._next or OFFSET_BEGINNING)])

    def exchange(self) -> None:
        """For about once a second. It waits for nothing."""
        self._receive(0)
        self._send()

    def catch_up(self) -> None:
        """Wait until this folder has all that the topic has, and the reverse."""
        self._read_to_end()
        self.flush()

    def flush(self) -> None:
        """Wait until the topic has all that was decided here."""
        self._send()
        self._sender.confirm()

    def expire(self, retention_s: float) -> None:
        """Take what has long been over out of this folder, and out of the topic."""
        self._read_to_end()
        for it in self._store.decisions.expire(time.time() - retention_s, shared=True):
            self._sender.send(self._topic, None, key=_key(it))

    def close(self) -> None:
        self._consumer.close()

    def _send(self) -> None:
        """A decision counts as shared once it has come back."""
        unshared = self._store.decisions.unshared()
        for it in unshared:
            if it not in self._sent:
                self._sender.send(self._topic, json.dumps(it._asdict()).encode(), key=_key(it))
        self._sent = set(unshared)
        self._sender.poll()

    def _read_to_end(self) -> None:
        partition = TopicPartition(self._topic, 0)
        low, high = self._topics.insist(
            lambda: self._consumer.get_watermark_offsets(partition, TIMEOUT_S)
        )
        while max(self._next, low) < high:
            if not self._receive(0.2) and self._topics.stop.is_set():
                raise StoppedError

    def _receive(self, wait_s: float) -> bool:
        before, decisions = self._next, []
        for message in self._consumer.consume(10_000, wait_s):
            if not (error := message.error()):
                self._next = (message.offset() or 0) + 1
                decisions += self._read(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._next = max(self._next, message.offset() or 0)
            else:
                self._topics.complain(error)
        if self._next != before:
            self._sent.difference_update(decisions)
            with self._store.database.writing():
                self._store.decisions.merge(decisions)
                self._store.database.leave_bookmark(self._bookmark, self._next)
        return self._next != before

    def _read(self, message: Message) -> list[Decision]:
        if (value := message.value()) is None:
            return []
        try:
            if _is_sound(decision := _DECISION.validate_json(value)):
                return [decision]
        except ValidationError:
            pass
        place = f"offset {message.offset()}"
        self._store.keep_dead_letter(self._topic, place, "is not a decision", value)
        return []


def _is_sound(it: Decision) -> bool:
    """A subject may become a command's argument, and every ban ends."""
    has_end = 0 <= it.ends_at < _LAST_TIME_US or (it.ends_at == FOREVER and it.kind != "ban")
    is_named = it.kind in ("mark", "place") or is_name(it.subject)
    return 0 <= it.made_at < _LAST_TIME_US and has_end and is_named


def _key(decision: Decision) -> str:
    return f"{decision.kind} {decision.subject}"
