"""`storms detect --report`: one pass over the input, and a page of what it found."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import get_ident
from typing import Unpack

import polars as pl

from cellsight import storms
from cellsight.errors import InputError
from cellsight.files import Input, Source
from cellsight.learning.shelf import ModelChoice
from cellsight.outputs.findings import STORM_COLUMNS, conclusions, storm_findings
from cellsight.outputs.report import Block, Note, write_report
from cellsight.pseudonyms import Pseudonyms, without_numbers
from cellsight.storms.incidents import counted
from cellsight.storms.reading import Reading, read_sources, sources_of

_NAMED_INPUTS = 3
_MAX_WARNINGS = 1000


def report(
    *inputs: Input,
    out: str | os.PathLike[str],
    model: ModelChoice = None,
    method: str | None = None,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """`storms.detect`, which also writes an HTML report that needs no other file."""
    if Path(out).suffix.lower() not in (".html", ".htm") or not Path(out).parent.is_dir():
        raise InputError(out, "must end in .html, in a folder that exists")
    sources = sources_of(inputs, reading)
    pseudonyms = Pseudonyms.find(reading.get("pseudonyms"))
    # The charts need the offenders, who are known only at the end, so the rows wait on disk.
    with TemporaryDirectory(prefix="cellsight-") as folder, _warnings() as warnings:
        batches = _spooled(read_sources(sources, reading), Path(folder))
        incidents = storms.find_incidents(batches, model, method)
        procedures = pl.scan_parquet(sorted(Path(folder).iterdir()), glob=False)
        lead = f"{_inputs(sources, hides=bool(pseudonyms))}{_span(procedures)}."
        findings = storm_findings(procedures, incidents)
    caveats = [warning.getMessage() for warning in warnings]
    if pseudonyms:
        lead += " Each subscriber is shown by a pseudonym, which only the key's holder can trace."
        caveats = [_without_names(caveat, sources) for caveat in caveats]
    sections: dict[str, list[Block]] = {
        "What happened": [*conclusions(incidents), *map(Note, caveats)],
        "Evidence": findings,
    }
    write_report(out, "Signalling storms", lead, sections)
    return incidents


def _spooled(batches: Iterable[pl.DataFrame], folder: Path) -> Iterator[pl.DataFrame]:
    for number, rows in enumerate(batches):
        rows.select(STORM_COLUMNS).write_parquet(folder / f"{number:09}", compression="lz4")
        yield rows


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """What could not be read goes in the page too: its reader never saw the terminal."""
    handler, log, thread = BufferingHandler(2**63), logging.getLogger("cellsight"), get_ident()
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda it: it.thread == thread and len(handler.buffer) < _MAX_WARNINGS)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)


def _inputs(sources: list[Source], *, hides: bool) -> str:
    """A subscriber's trace is often named after its IMSI."""
    if hides or len(sources) > _NAMED_INPUTS:
        return f"From {counted(len(sources), 'input')}"
    return "From " + ", ".join(Path(source.name).name for source in sources)


def _span(procedures: pl.LazyFrame) -> str:
    ends = procedures.select(first=pl.min("time"), last=pl.max("time"))
    first, last = ends.collect(engine="streaming").row(0)
    return f", {first:%F %T} to {last:%F %T} UTC" if first else ", with no procedures"


def _without_names(caveat: str, sources: list[Source]) -> str:
    for number, source in enumerate(sources, start=1):
        if caveat.startswith((f"{source.name}:", f"{source.name} and ")):
            caveat = f"Input {number}{caveat.removeprefix(source.name)}"
    return without_numbers(caveat)
