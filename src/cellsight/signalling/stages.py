"""Packets in, procedures out: transport, decoding and correlation in a row, with no I/O."""

from collections.abc import Collection

import polars as pl

from cellsight.capture.tally import LOSSES, named
from cellsight.capture.transport import Payloads, Transport
from cellsight.errors import InputError
from cellsight.signalling.correlation.correlator import Correlator
from cellsight.signalling.decoding.decoder import INTERFACES, Decoder


class Stages:
    def __init__(self, interfaces: Collection[str] | None = None) -> None:
        chosen = {interface.upper() for interface in interfaces or INTERFACES}
        if unknown := chosen - set(INTERFACES):
            raise InputError(
                min(unknown), f"is not an interface; choose from {', '.join(INTERFACES)}"
            )
        self.transport = Transport()
        self.decoder = Decoder(self.transport.tally, chosen)
        self.correlator = Correlator()

    def settle(self, payloads: Payloads) -> pl.DataFrame:
        """The procedures that are settled once `transport` has given these."""
        return self.correlator.feed(self.decoder.feed(payloads), payloads.clock)

    def finish(self) -> pl.DataFrame:
        return pl.concat([self.settle(self.transport.finish()), self.correlator.finish()])

    def losses(self) -> dict[str, int]:
        """What could not be read, by cause, apart from damage to the files themselves."""
        return named(self.transport.tally, LOSSES)
