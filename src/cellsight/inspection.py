"""What a file holds, whichever job it is for."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import polars as pl

from cellsight import slices, storms
from cellsight.capture import is_capture
from cellsight.errors import InputError
from cellsight.files import Input, Source, find_sources
from cellsight.radio.formats import recognise
from cellsight.signalling.survey import survey

_MAC_NR_TAG = b"mac-nr"


def inspect(*inputs: Input) -> dict[str, Any]:
    """Describe core captures, a radio trace or a table, in terms that JSON can hold.

    For captures: the format, time span, interfaces, network functions, subscribers, what could
    not be read or attributed, and advice on what to capture.
    """
    sources = find_sources(inputs)
    first = sources[0]
    if is_capture(first.head) and _MAC_NR_TAG not in first.head[:4096]:
        return survey(sources)
    if format := recognise(first):
        return _describe_radio(format, sources)
    with suppress(InputError):
        procedures = storms.iter_records(*sources)
        return _describe("table of procedures", procedures, "subscriber", "procedure")
    with suppress(InputError):
        return _describe_radio("radio table", sources)
    raise InputError(
        first.name,
        "is not a capture, log or table that cellsight reads; "
        "`storms records` or `slices records` says what a table lacks",
    )


def _describe_radio(format: str, sources: list[Source]) -> dict[str, Any]:
    return _describe(format, slices.iter_records(*sources), "ue", "channel")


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
