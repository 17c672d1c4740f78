"""The stage that turns packets into the messages of all interfaces, in the order they were sent."""

from collections.abc import Collection, Iterator

import numpy as np

from cellsight.capture.batch import Batch
from cellsight.capture.transport import Payloads, Transport
from cellsight.kernels import Ints
from cellsight.signalling.decoding.messages import Message
from cellsight.signalling.decoding.ngap import decode_ngap
from cellsight.signalling.decoding.pfcp import Pfcp
from cellsight.signalling.decoding.sbi import Sbi

INTERFACES = ("N2", "N4", "SBI")


class Decoder:
    def __init__(self, interfaces: Collection[str] = INTERFACES) -> None:
        self.transport = Transport()
        self._interfaces = interfaces
        self._decoders = decode_ngap, Pfcp().feed, Sbi().feed

    def feed(self, packets: Batch) -> tuple[Iterator[Message], int]:
        """The messages that these packets complete, and how far the event clock has come."""
        return self._decode(self.transport.feed(packets))

    def finish(self) -> tuple[Iterator[Message], int]:
        return self._decode(self.transport.finish())

    def _decode(self, payloads: Payloads) -> tuple[Iterator[Message], int]:
        orders: list[Ints] = [np.empty(0, np.int64)]
        streams: list[Iterator[Message]] = [iter(())]
        for interface, decode, batch in zip(INTERFACES, self._decoders, payloads[:3], strict=True):
            if interface in self._interfaces and len(batch.rows):
                order, messages = decode(batch, self.transport.tally)
                orders.append(order)
                streams.append(messages)
        owners = np.repeat(np.arange(len(orders)), [len(order) for order in orders])
        turns = owners[np.argsort(np.concatenate(orders), kind="stable")].tolist()
        return map(next, map(streams.__getitem__, turns)), payloads.clock
