"""Captures and XDR tables as one stream of procedures."""

from collections.abc import Iterator, Sequence

import polars as pl

from cellsight import tables
from cellsight.capture import is_capture
from cellsight.errors import InputError
from cellsight.files import Input, Source
from cellsight.inputs import pick_sources
from cellsight.learning.labelled import is_note
from cellsight.radio.formats import is_core_capture, is_kpi_table, recognise
from cellsight.storms.labels import with_label_columns
from cellsight.storms.xdr import read_xdr
from cellsight.tables.sorting import in_order

FORMATS = ("capture", "table")


class Reading(tables.Reading, total=False):
    interfaces: Sequence[str] | None
    """Of a capture: N2, N4 or SBI."""


def sources_of(inputs: Sequence[Input], reading: Reading) -> list[Source]:
    return pick_sources(inputs, pick_signalling, reading.get("pseudonyms"))


def pick_signalling(sources: list[Source]) -> list[Source]:
    """The captures, or else the tables. A table beside a capture would count its sessions twice."""
    captures = list(filter(is_core_capture, sources))
    return captures or [it for it in sources if not (is_note(it.path) or recognise(it))]


def read_sources(
    sources: list[Source], reading: Reading, *, needs_5g: bool = True, with_ids: bool = True
) -> Iterator[pl.DataFrame]:
    """The procedures of captures and tables, as one stream in the order that they settled.

    With `needs_5g`, a capture that has no 5G signalling is an error and not an empty table.
    Detection reads no `id`, so it need not wait for those of a table to be made.
    """
    options, format = tables.table_options(reading, "interfaces"), reading.get("format")
    if format not in (None, *FORMATS):
        raise InputError("--format", f"must be {' or '.join(FORMATS)}, not {format}")
    captures = [s for s in sources if (format == "capture" if format else is_capture(s.head))]
    streams = []
    for source in (source for source in sources if source not in captures):
        if format is None and (recognise(source) or is_kpi_table(source)):
            raise InputError(source.name, "is a base station's trace: use `cellsight slices`")
        streams.append(read_xdr(source, options, with_ids=with_ids))
    if captures:
        # Its kernels take a moment to load, which a table need not wait for.
        from cellsight.signalling import read_procedures

        rows = read_procedures(captures, reading.get("interfaces"), needs_5g=needs_5g)
        streams.append(map(options.pseudonyms.procedures, rows) if options.pseudonyms else rows)
    elif reading.get("interfaces"):
        raise InputError("--interface", "applies to captures, and the input has none")
    if len(streams) == 1:
        return streams[0]
    return in_order((with_label_columns(f) for stream in streams for f in stream), "settled_at")
