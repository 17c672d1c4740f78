"""What one fetch has brought for one partition.

A JSON message is taken apart at once. To keep 150,000 of the client's objects until they are read
would cost more in cache misses and page faults than it does to make them.
"""

from dataclasses import dataclass, field

from confluent_kafka import Message

from cellsight.live.cluster.messages import HEADER


@dataclass
class Delivery:
    collected: list[Message] = field(default_factory=list)
    """A collector's messages."""
    json_values: list[bytes | None] = field(default_factory=list)
    json_offsets: list[int | None] = field(default_factory=list)
    is_unkeyed: bool = False
    offsets: range = range(0)
    """From the first message to the last."""
    end_offset: int = -1
    """Where the client has said that the partition ends."""

    @property
    def is_at_end(self) -> bool:
        return self.end_offset >= self.offsets.stop

    def __len__(self) -> int:
        return len(self.collected) + len(self.json_values)

    def add(self, messages: list[Message]) -> None:
        first = self.offsets.start if self.offsets else messages[0].offset() or 0
        self.offsets = range(first, (messages[-1].offset() or 0) + 1)
        if any(map(Message.headers, messages)):
            self.collected += [it for it in messages if header_of(it) is not None]
            messages = [it for it in messages if header_of(it) is None]
        self.json_values += map(Message.value, messages)
        self.json_offsets += map(Message.offset, messages)
        self.is_unkeyed |= bool(messages) and messages[0].key() is None


def header_of(message: Message) -> object:
    return dict(message.headers() or ()).get(HEADER)
