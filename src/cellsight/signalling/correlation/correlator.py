"""The stage that turns messages into procedures."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from cellsight.capture.batch import SECOND
from cellsight.signalling.correlation.directory import Directory
from cellsight.signalling.correlation.ledger import Ledger
from cellsight.signalling.correlation.n2 import N2Rules
from cellsight.signalling.correlation.n4 import N4Rules
from cellsight.signalling.correlation.rows import Rows
from cellsight.signalling.correlation.sbi import SbiRules
from cellsight.signalling.decoding.messages import Message, N2Message, N4Message, SbiMessage

_AGEING_INTERVAL = SECOND


class Correlator:
    def __init__(self) -> None:
        self.rows = Rows()
        self.ledger = Ledger(self.rows.add)
        directory = Directory(self.ledger)
        n2 = N2Rules(self.ledger, directory)
        n4 = N4Rules(self.ledger, directory)
        sbi = SbiRules(self.ledger, directory)
        self._handlers: dict[type, Callable[[Any], None]] = {
            N2Message: n2.handle,
            N4Message: n4.handle,
            SbiMessage: sbi.handle,
        }
        self._memories = (*directory.memories, *n2.memories, *n4.memories, *sbi.memories)
        self._clock = self._next_ageing = 0

    def feed(self, messages: Iterable[Message], clock: int) -> pl.DataFrame:
        """The procedures that are settled once `messages` have come and the time is `clock`."""
        self.hear(messages, clock)
        return self.rows.take()

    def hear(self, messages: Iterable[Message], clock: int) -> None:
        """Like `feed`, but the procedures wait in `rows`."""
        ledger, handlers = self.ledger, self._handlers
        for message in messages:
            if message.clock >= ledger.next_due:
                ledger.advance(message.clock)
            if message.clock >= self._next_ageing:
                self._next_ageing = message.clock + _AGEING_INTERVAL
                for memory in self._memories:
                    memory.age(message.clock)
            handlers[type(message)](message)
        self._clock = clock
        ledger.advance(clock)

    def finish(self) -> pl.DataFrame:
        """The procedures that were still unsettled when the capture ended."""
        self.ledger.finish(self._clock)
        return self.rows.take()
