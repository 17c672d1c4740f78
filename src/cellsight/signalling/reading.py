"""Capture files to procedures: the only part of this package that does I/O."""

import logging
from collections.abc import Collection, Iterator, Sequence

import polars as pl

from cellsight.capture.merge import merge_packets
from cellsight.capture.tally import PACKET_KINDS, Seen, named
from cellsight.capture.transport import Payloads
from cellsight.errors import InputError
from cellsight.files import Source, read_ahead, report_losses
from cellsight.files.sources import BLOCK_BYTES
from cellsight.signalling.procedures import SCHEMA
from cellsight.signalling.stages import Stages

_FRAME_ROWS = 4096
"""A frame of files waits for so many, since even the smallest takes a millisecond to build."""

_log = logging.getLogger(__name__)
_NEAR_MISSES = {
    Seen.PFCP: "PFCP messages with no sign of 5G",
    Seen.HTTP_REQUEST: "HTTP requests",
    Seen.TLS: "TLS streams",
}


class CaptureReader(Stages):
    """One pass over some captures, merged by time."""

    def __init__(
        self, sources: Sequence[Source], interfaces: Collection[str] | None = None
    ) -> None:
        super().__init__(interfaces)
        self.sources = sources
        self.name = sources[0].name + (f" and {len(sources) - 1} more" if sources[1:] else "")

    def payloads(self, block_bytes: int = BLOCK_BYTES) -> Iterator[Payloads]:
        for packets in merge_packets(self.sources, block_bytes):
            yield self.transport.feed(packets)
        yield self.transport.finish()

    def procedures(self, block_bytes: int = BLOCK_BYTES) -> Iterator[pl.DataFrame]:
        decoded = ((self.decoder.feed(it), it.clock) for it in self.payloads(block_bytes))
        are_files = all(source.is_file for source in self.sources)
        for messages, clock in read_ahead(decoded) if are_files else decoded:
            self.correlator.hear(messages, clock)
            if len(self.correlator.rows) >= _FRAME_ROWS or not are_files:
                yield self.correlator.rows.take()
        yield self.correlator.finish()

    def messages(self) -> dict[str, int]:
        """How many messages of each interface were found. For SBI these are requests."""
        tally = self.transport.tally
        counts = named(tally, {Seen.NGAP: "N2", Seen.PFCP: "N4", Seen.SBI_REQUEST: "SBI"})
        is_5g = tally[Seen.PFCP_5G] or counts.keys() - {"N4"}
        return counts if is_5g else {}

    def contents(self) -> str:
        tally = self.transport.tally
        kinds = named(tally, PACKET_KINDS) | named(tally, _NEAR_MISSES)
        listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        return f"{self.transport.packets:,} packets" + (f": {listed}" if listed else "")


def read_procedures(
    sources: Sequence[Source], interfaces: Collection[str] | None = None, *, needs_5g: bool = False
) -> Iterator[pl.DataFrame]:
    """The procedures in some captures, in order of `settled_at`, from all or some interfaces.

    A capture with no 5G signalling gives an empty table and a warning, or with `needs_5g` an error.
    """
    reader, is_empty = CaptureReader(sources, interfaces), True
    for frame in reader.procedures():
        if frame.height:
            is_empty = False
            yield frame
    for source in sources:
        report_losses(source.name, source.losses)
    report_losses(reader.name, reader.losses())
    if not is_empty:
        return
    if found := ", ".join(f"{count:,} on {name}" for name, count in reader.messages().items()):
        _log.warning(
            "%s: holds 5G messages (%s), but no subscriber's procedure", reader.name, found
        )
    else:
        where = f" on {' or '.join(interfaces)}" if interfaces else ""
        cause = f"holds no 5G signalling{where}, only {reader.contents()}"
        if needs_5g:
            raise InputError(reader.name, cause)
        _log.warning("%s: %s", reader.name, cause)
    yield pl.DataFrame(schema=SCHEMA)
