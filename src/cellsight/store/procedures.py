"""Stored procedures: a journal to replay after a crash, and the history behind incidents.

A batch is durable once it is in SQLite. Batches are gathered from there into Parquet files, by
date. Only the files that SQLite lists count, so a crash at any point loses and repeats nothing.
"""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import polars as pl

from cellsight.kernels import Ints
from cellsight.signalling.procedures import SCHEMA
from cellsight.store.database import Database, open_private
from cellsight.tables.writing import to_parquet

STORED_SCHEMA = pl.Schema({**SCHEMA, "seq": pl.Int64()})
"""`seq` orders a source's rows. It is the time at which each settled, in ns, made unique."""

FILE_ROWS = 1 << 16
"""Rows that make a file worth writing at once."""
FRESH_S = 600
FRESH_PARTS = 200
"""Fewer rows are written once they are this old, or in this many parts: readers pay for each."""

_FOLDER = "procedures"
_DAY_NS = 86_400 * 10**9
_SLACK_NS = 60 * 10**9
"""A late row's `seq` depends on what came before it, so its twin is sought this far around."""
_STRAY_FILE_S = 600
"""A file that is not listed may be about to be, or may still have a reader."""


class Part(NamedTuple):
    number: int
    """Never used again, and a part never changes: what is derived from one can be kept."""
    stream: str
    timeline: str
    first_seq: int
    last_seq: int
    rows: int
    stored_at: float
    file: str | None


class Procedures:
    def __init__(self, database: Database) -> None:
        self._database = database

    def parts(self, first_seq: int = -(2**63), last_seq: int = 2**63 - 1) -> list[Part]:
        """Those that overlap a range, oldest first."""
        rows = self._database.query(
            f"SELECT {', '.join(Part._fields)} FROM parts WHERE last_seq >= ? AND first_seq <= ? "
            "ORDER BY first_seq",
            first_seq,
            last_seq,
        )
        return [Part(*row) for row in rows]

    def scan(self, part: Part) -> pl.LazyFrame | None:
        """None if the part has moved to a file, or expired, since it was listed."""
        if part.file:
            return pl.scan_parquet(self._database.folder / part.file, glob=False)
        found = self._database.query("SELECT content FROM parts WHERE number = ?", part.number)
        return pl.read_ipc(found[0][0]).lazy() if found else None

    def between(self, first_seq: int, last_seq: int, **equal: str) -> pl.LazyFrame:
        """The rows in a range, in no order. `equal` picks a `stream` or a `timeline`."""
        while True:
            parts = [
                part
                for part in self.parts(first_seq, last_seq)
                if all(getattr(part, name) == value for name, value in equal.items())
            ]
            scans = [scan for part in parts if (scan := self.scan(part)) is not None]
            if len(scans) == len(parts):
                rows = pl.concat([pl.LazyFrame(schema=STORED_SCHEMA), *scans])
                return rows.filter(pl.col("seq").is_between(first_seq, last_seq))

    def in_order(self, first_seq: int = -(2**63), **equal: str) -> Iterator[pl.DataFrame]:
        """The rows from `first_seq` on, by `seq`, a few parts at a time."""
        rows = 0
        parts = self.parts(first_seq)
        for part, following in zip(parts, [*parts[1:], None], strict=False):
            rows += part.rows
            if following is None or rows >= FILE_ROWS:
                end = following.first_seq if following else 2**63
                yield self.between(first_seq, end - 1, **equal).sort("seq").collect()
                first_seq, rows = max(first_seq, end), 0

    def add(
        self, rows: pl.DataFrame, stream: str, timeline: str, parquet: bytes | None = None
    ) -> None:
        """Store rows that are in order of `seq`. `parquet` is the same rows, ready to be a file."""
        if parquet and rows["seq"][0] // _DAY_NS == rows["seq"][-1] // _DAY_NS:
            self._insert(rows, stream, timeline, time.time(), self._write(rows, parquet), None)
        elif len(rows) >= FILE_ROWS:
            self._file(rows.select(*STORED_SCHEMA), stream, timeline, [])
        elif len(rows):
            content = rows.select(*STORED_SCHEMA).write_ipc(None, compression="lz4").getvalue()
            self._insert(rows, stream, timeline, time.time(), None, content)

    def gather(self, stream: str, *, everything: bool = False) -> None:
        """Move a stream's fresh parts to files, if there are enough of them or they are old."""
        query = (
            "SELECT number, timeline, rows, stored_at FROM parts WHERE stream = ? AND file IS NULL"
        )
        fresh = self._database.query(query, stream)
        is_due = sum(part["rows"] for part in fresh) >= FILE_ROWS or len(fresh) >= FRESH_PARTS
        if not (everything or is_due or (fresh and time.time() - fresh[0]["stored_at"] > FRESH_S)):
            return
        with self._database.writing() as db:
            query = "SELECT * FROM parts WHERE stream = ? AND timeline = ? AND file IS NULL"
            for timeline in {part["timeline"] for part in fresh}:
                if parts := db.execute(query, (stream, timeline)).fetchall():
                    rows = pl.concat(pl.read_ipc(part["content"]) for part in parts).sort("seq")
                    self._file(rows, stream, timeline, [part["number"] for part in parts])

    def remove_unlisted_files(self) -> None:
        folder = self._database.folder
        listed = {folder / part.file for part in self.parts() if part.file}
        for day in folder.glob(f"{_FOLDER}/*"):
            for file in set(day.glob("*.parquet")) - listed:
                if time.time() - file.stat().st_mtime > _STRAY_FILE_S:
                    file.unlink(missing_ok=True)

    def _file(self, rows: pl.DataFrame, stream: str, timeline: str, replaced: list[int]) -> None:
        days = rows["seq"].to_numpy() // _DAY_NS
        starts = [0, *(np.flatnonzero(np.diff(days)) + 1).tolist(), len(rows)]
        by_day = [rows[start:end] for start, end in itertools.pairwise(starts)]
        names = [self._write(day, to_parquet(day, "lz4")) for day in by_day]
        with self._database.writing() as db:
            db.executemany("DELETE FROM parts WHERE number = ?", zip(replaced))
            for day, name in zip(by_day, names, strict=True):
                self._insert(day, stream, timeline, time.time(), name, None)

    def _write(self, rows: pl.DataFrame, content: bytes) -> str:
        date = str(np.datetime64(rows["seq"][0] // _DAY_NS, "D"))
        with self._database.explaining():
            path = self._database.subfolder(_FOLDER, date) / f"{uuid4().hex}.parquet"
            try:
                with open_private(path, "xb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                _sync_folders(path.parents[:3])
            except OSError:
                path.unlink(missing_ok=True)
                raise
        return path.relative_to(self._database.folder).as_posix()

    def _insert(self, rows: pl.DataFrame, stream: str, timeline: str, *rest: object) -> None:
        values = (stream, timeline, rows["seq"][0], rows["seq"][-1], len(rows), *rest)
        with self._database.writing() as db:
            db.execute("INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values)


def _sync_folders(folders: Sequence[Path]) -> None:
    """Or a power cut could lose a file's name, after SQLite has let go of its rows."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Known:
    """What a stream held before its source was read again, to tell repeats from new rows."""

    def __init__(self, procedures: Procedures, stream: str) -> None:
        self._procedures, self._stream = procedures, stream
        spans = [(p.first_seq, p.last_seq) for p in procedures.parts() if p.stream == stream]
        self._spans: Ints = np.array(spans, np.int64).reshape(-1, 2)

    def unseen(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        first, last = rows["seq"][0] - _SLACK_NS, rows["seq"][-1] + _SLACK_NS
        if not ((self._spans[:, 1] >= first) & (self._spans[:, 0] <= last)).any():
            return rows
        stored = self._procedures.between(first, last, stream=self._stream).select("id").collect()
        return rows.join(stored, on="id", how="anti", maintain_order="left")
