"""Tells what a source holds from its first bytes, and reads it as that."""

from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from cellsight.capture.packets import is_capture, read_packets
from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.live.sources.lines import Reader, find_header, read_growing_table
from cellsight.live.sources.streams import Stream
from cellsight.radio import mac_pcap
from cellsight.radio.formats import is_kpi_table, read_records, recognise
from cellsight.radio.tabular import is_radio_table, read_radio_table
from cellsight.storms.xdr import EarlierPieces, is_xdr, read_xdr
from cellsight.tables import Table, TableOptions
from cellsight.tables.grids import HEADER_ROWS

_LINGER_S = 0.05


class Kind(Enum):
    PACKETS = "packets"
    PROCEDURES = "procedures"
    RADIO = "radio records"


class Contents(NamedTuple):
    kind: Kind
    batches: Iterator[Any]
    """`Batch`es of packets, or frames."""


def read_contents(
    source: Source, options: TableOptions, reject: Callable[[str, str, bytes], None]
) -> Contents:
    """`reject` takes the place, the cause and the text of a spoiled row in a growing table."""
    if not isinstance(source, Stream):
        if contents := _capture_or_log(source, options):
            return contents
        table = Table(source, options)
        if is_kpi_table(source) or (is_radio_table(table) and not is_xdr(table)):
            return Contents(Kind.RADIO, read_records(source, None, options))
        return Contents(Kind.PROCEDURES, read_xdr(source, options))

    # A KPI table has a time and an IMSI too, and an XDR's `Type` could pass for a channel.
    readers: list[tuple[Kind, Reader]] = [
        (Kind.RADIO, partial(read_radio_table, format="kpi", options=options)),
        (Kind.PROCEDURES, partial(read_xdr, options=options)),
        (Kind.RADIO, partial(read_radio_table, options=options)),
    ]
    while source.peek():
        if contents := _capture_or_log(source, options):
            return contents
        for kind, read in readers:
            if (header := find_header(source.head, read)) is not None:
                source.linger_s = _LINGER_S
                read_on = read
                if kind is Kind.PROCEDURES:
                    read_on = partial(read_xdr, options=options, earlier=EarlierPieces())
                return Contents(kind, read_growing_table(source, header, read_on, reject))
        if b"\0" in source.head or source.head.count(b"\n") >= HEADER_ROWS:
            break
    cause = "is not a capture, log or table that cellsight reads" if source.head else "is empty"
    raise InputError(source.name, cause)


def _capture_or_log(source: Source, options: TableOptions) -> Contents | None:
    if not is_capture(source.head):
        format = recognise(source)
        return Contents(Kind.RADIO, read_records(source, format, options)) if format else None
    batches = read_packets(source)
    if (first := next(batches, None)) is None:
        return Contents(Kind.PACKETS, batches)
    batches = chain([first], batches)
    if mac_pcap.is_mac_nr(first):
        return Contents(Kind.RADIO, (mac_pcap.read_pdus(it, source.losses) for it in batches))
    if isinstance(source, Stream):
        source.linger_s = _LINGER_S
    return Contents(Kind.PACKETS, batches)
