"""Inputs as procedures; and, for `train`, `evaluate` and `study`, as labelled recordings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from cellsight import tables
from cellsight.capture import is_capture
from cellsight.errors import InputError
from cellsight.files import Input, Source, find_sources
from cellsight.learning.labelled import as_path, is_labels, is_note, labels_for, visible_entries
from cellsight.storms.xdr import read_labels, read_xdr
from cellsight.tables.sorting import in_order

FORMATS = ("capture", "table")


class Reading(tables.Reading, total=False):
    interfaces: Sequence[str] | None
    """Of a capture: N2, N4 or SBI."""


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
    streams = [
        read_xdr(source, options, with_ids=with_ids) for source in sources if source not in captures
    ]
    if captures:
        # Its kernels take a moment to load, which a table need not wait for.
        from cellsight.signalling import read_procedures

        rows = read_procedures(captures, reading.get("interfaces"), needs_5g=needs_5g)
        streams.append(map(options.pseudonyms.procedures, rows) if options.pseudonyms else rows)
    elif reading.get("interfaces"):
        raise InputError("--interface", "applies to captures, and the input has none")
    if len(streams) == 1:
        return streams[0]
    return in_order((_with_label_columns(f) for stream in streams for f in stream), "settled_at")


def _with_label_columns(frame: pl.DataFrame) -> pl.DataFrame:
    names = ("label", "behaviour")
    passed_on = {name: name if name in frame else pl.lit(None, pl.String) for name in names}
    return frame.select(pl.exclude(names), **passed_on)


@dataclass(frozen=True)
class Recording:
    name: str
    procedures: Callable[[], Iterable[pl.DataFrame]]
    """Reads it from the start."""
    labels: pl.DataFrame | None = None
    """A row for each subscriber and interval, unless the procedures carry their own labels."""
    is_simulated: bool = False

    def read(self) -> Iterator[pl.DataFrame]:
        """Procedures with `label` and `behaviour`, which are null where nothing is known."""
        for frame in self.procedures():
            yield _with_label_columns(frame if self.labels is None else _label(frame, self.labels))


def _label(procedures: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """An IMSI is normal outside its storms, also if it is not listed. A bare handle is unknown."""
    rows = procedures.drop("label", "behaviour", strict=False).with_row_index()
    time, start, end = pl.col("time"), pl.col("start"), pl.col("end")
    storms = (
        rows.select("index", "time", "subscriber")
        .join(labels.filter(label="storm"), left_on="subscriber", right_on="imsi")
        .filter((time >= start).fill_null(True), (time <= end).fill_null(True))
    )
    return rows.with_columns(
        label=pl.when(pl.col("index").is_in(storms["index"].implode()))
        .then(pl.lit("storm"))
        .when(pl.col("imsi").is_not_null())
        .then(pl.lit("normal"))
    ).drop("index")


def find_recordings(
    inputs: Sequence[Input | Recording], labels: Input | None, reading: Reading
) -> list[Recording]:
    """A folder with a labels file is one recording, and a folder of such folders is many.

    Any other file is a recording whose labels are in `labels`, in a labels file beside it, or in a
    column of its own.
    """
    options = tables.table_options(reading, "interfaces")
    given = read_labels(find_sources([labels])[0], options) if labels else None
    recordings = [it for it in inputs if isinstance(it, Recording)]
    named = (as_path(it) for it in inputs if not isinstance(it, Recording))
    for name, paths, beside in _locate(named):
        own = read_labels(Source(beside), options) if beside and given is None else given
        recordings.append(Recording(name, partial(_read, paths, reading), own))
    if not recordings:
        raise InputError("input", "no recording was given")
    return recordings


def _read(paths: list[Path], reading: Reading) -> Iterator[pl.DataFrame]:
    return read_sources(find_sources(paths), reading)


def _locate(paths: Iterable[Path]) -> Iterator[tuple[str, list[Path], Path | None]]:
    """Each recording's name, files and labels file."""
    for path in paths:
        labels = labels_for(path)
        if not path.is_dir():
            yield str(path), [path], labels
            continue
        entries = visible_entries(path)
        files = [f for f in entries if f.is_file() and f.stat().st_size and not is_labels(f)]
        captures = [file for file in files if is_capture(Source(file).head)]
        others = [file for file in files if not is_note(file)]
        folders = [entry for entry in entries if entry.is_dir()]
        if folders and not labels and not captures:
            yield from _locate(folders)
        elif captures or others:
            yield str(path), captures or others, labels
        else:
            raise InputError(path, "is a folder with no recording in it")


class Roster:
    """The labels table that labelled procedures imply, and the time that they span."""

    def __init__(self) -> None:
        self._parts: list[pl.DataFrame] = []

    def following(self, procedures: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The same frames, each noted as it passes."""
        for frame in procedures:
            rows = frame.select("subscriber", "label", "behaviour", start="time", end="time")
            self._parts.append(rows.drop_nulls("subscriber"))
            if sum(map(len, self._parts)) > 4 * len(self._parts[0]) + 100_000:
                self._parts = [self._by_label()]
            yield frame

    def _by_label(self) -> pl.DataFrame:
        return (
            pl.concat(self._parts)
            .group_by("subscriber", "label", maintain_order=True)
            .agg(pl.col("behaviour").first(), pl.min("start"), pl.max("end"))
        )

    def subscribers(self) -> pl.DataFrame:
        """`imsi`, `label`, `behaviour`, `start` and `end`. An offender's are those of its storm."""
        rows = self._by_label().sort("label", descending=True, nulls_last=True, maintain_order=True)
        return (
            rows.unique("subscriber", keep="first")
            .sort("subscriber")
            .rename({"subscriber": "imsi"})
        )

    def subscriber_days(self) -> float:
        rows = self._by_label()
        seconds = rows.select((pl.max("end") - pl.min("start")).dt.total_seconds()).item() or 0
        return rows["subscriber"].n_unique() * seconds / 86_400
