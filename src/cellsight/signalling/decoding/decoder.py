"""The stage that turns payloads into the messages of all interfaces, in the order sent."""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from cellsight.capture.batch import Batch
from cellsight.capture.transport import Payloads
from cellsight.kernels import Ints
from cellsight.signalling.decoding.messages import Message
from cellsight.signalling.decoding.ngap import decode_ngap
from cellsight.signalling.decoding.pfcp import Pfcp
from cellsight.signalling.decoding.sbi import Sbi

INTERFACES = ("N2", "N4", "SBI")

_Decode = Callable[[Batch, Ints], tuple[Ints, Iterator[Message]]]


class Decoder:
    def __init__(self, tally: Ints, interfaces: Collection[str] = INTERFACES) -> None:
        self._tally, self._interfaces = tally, interfaces
        self._decoders: list[_Decode] = [decode_ngap, Pfcp().feed, Sbi().feed]

    def feed(self, payloads: Payloads) -> Iterator[Message]:
        orders: list[Ints] = [np.empty(0, np.int64)]
        streams: list[Iterator[Message]] = [iter(())]
        batches = payloads.sctp, payloads.udp, payloads.http
        for interface, decode, batch in zip(INTERFACES, self._decoders, batches, strict=True):
            if interface in self._interfaces and len(batch.rows):
                order, messages = decode(batch, self._tally)
                orders.append(order)
                streams.append(messages)
        owners = np.repeat(np.arange(len(orders)), [len(order) for order in orders])
        turns = owners[np.argsort(np.concatenate(orders), kind="stable")].tolist()
        return map(next, map(streams.__getitem__, turns))
