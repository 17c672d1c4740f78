"""The state topic: each message is a line of JSON that gives the judge's place, then its state."""

import json
from typing import NamedTuple, Self

from cellsight.errors import InputError
from cellsight.live.cluster.board import Cursors
from cellsight.live.cluster.kafka import Topics, read_last
from cellsight.live.ordering import BEGINNING

VERSION = 1

_CANDIDATES = 4
"""A worker that has lost partition 0 without knowing it yet may write after its successor."""


class Checkpoint(NamedTuple):
    through: int
    cursors: Cursors
    state: bytes | None

    def to_bytes(self) -> bytes:
        place = {"version": VERSION, "through": self.through, "cursors": self.cursors}
        return json.dumps(place).encode() + b"\n" + (self.state or b"")

    @classmethod
    def parse(cls, value: bytes, topic: str) -> Self:
        text, _, state = value.partition(b"\n")
        try:
            place = json.loads(text)
            if (version := place["version"]) != VERSION:
                raise InputError(topic, f"has format version {version}: upgrade this worker")
            cursors = {int(number): int(seq) for number, seq in dict(place["cursors"]).items()}
            return cls(int(place["through"]), cursors, state)
        except (ValueError, TypeError, KeyError, OverflowError):
            raise InputError(topic, "holds a message that is not a checkpoint") from None

    def covers(self, cursors: Cursors) -> bool:
        return all(self.cursors.get(number, BEGINNING) >= seq for number, seq in cursors.items())


def read_newest(topics: Topics, kept: Cursors) -> Checkpoint:
    """The one that has come furthest, preferring any that needs no row from before `kept`."""
    values = read_last(topics, topics.state, _CANDIDATES)
    return max(
        (Checkpoint.parse(value, topics.state) for value in reversed(values)),
        key=lambda it: (it.covers(kept), sum(it.cursors.values())),
        default=Checkpoint(BEGINNING, {}, None),
    )
