"""What a file holds, whichever job it is for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import polars as pl

from cellsight import slices, storms
from cellsight.errors import InputError
from cellsight.files import Input, Source
from cellsight.inputs import pick_sources
from cellsight.radio.formats import is_core_capture, is_kpi_table, pick_traces, recognise
from cellsight.signalling.survey import survey
from cellsight.storms.reading import pick_signalling
from cellsight.tables import Reading, table_options


def inspect(*inputs: Input, **reading: Unpack[Reading]) -> dict[str, Any]:
    """Describe core captures, a radio trace or a table, in terms that JSON can hold.

    For captures: the format, time span, interfaces, network functions, subscribers, what could
    not be read or attributed, and advice on what to capture.
    """
    sources = sources_of(inputs, reading)
    first = sources[0]
    if is_core_capture(first):
        return survey(sources)
    format = recognise(first) or ("kpi" if is_kpi_table(first) else None)
    if format is None:
        try:
            procedures = storms.iter_records(*sources, **reading)
            return _describe("table of procedures", procedures, "subscriber", "procedure")
        except InputError as error:
            if not pick_traces([first], table_options(reading)):
                cause = f"is not a capture or a radio trace, and as XDRs: {error.cause}"
                raise InputError(error.subject, cause) from None
    records = slices.iter_records(*sources, **reading)
    return _describe(format or "radio table", records, "ue", "channel")


def sources_of(inputs: Sequence[Input], reading: Reading) -> list[Source]:
    def pick(sources: list[Source]) -> list[Source]:
        traces = pick_traces(sources, table_options(reading))
        has_captures = any(map(is_core_capture, sources))
        return traces if traces and not has_captures else pick_signalling(sources)

    return pick_sources(inputs, pick, reading.get("pseudonyms"))


def _describe(format: str, frames: Iterable[pl.DataFrame], who: str, kind: str) -> dict[str, Any]:
    names: set[str] = set()
    kinds: Counter[str] = Counter()
    span = pl.Series(dtype=pl.Datetime("us", "UTC"))
    for frame in frames:
        names.update(frame[who].drop_nulls().unique())
        kinds.update(dict(frame[kind].drop_nulls().value_counts().rows()))
        times = pl.concat([span, frame["time"]])
        span = pl.Series([times.min(), times.max()], dtype=span.dtype)
    first_time, last_time = span.dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ")
    return {
        "format": format,
        "first_time": first_time,
        "last_time": last_time,
        f"{who}s": len(names),
        f"{kind}s": dict(sorted(kinds.items())),
    }
