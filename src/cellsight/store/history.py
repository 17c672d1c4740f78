"""Questions about stored procedures. The work for each is bounded, however many are stored.

An answer that would need more covers a shorter time, and says which. Times are in microseconds,
and a procedure counts at the time that it settled.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from threading import Event, Lock
from typing import NamedTuple

import polars as pl

from cellsight.errors import InputError
from cellsight.store.database import Database
from cellsight.store.digests import NS_PER_S, STEPS_S, Digest, count_loads, count_rates, hash_of
from cellsight.store.procedures import FILE_ROWS, STORED_SCHEMA, Part, Procedures

MAX_DIGEST_BYTES = 1 << 29
"""Enough for about 100 million procedures. Older files are read when they are asked for."""
MAX_COUNTED_ROWS = 50_000_000
"""In one answer, so that the digests behind it are all in memory."""
MAX_SEARCHED_FILES = 10
MAX_GROUPED_ROWS = 3 * FILE_ROWS

_FILE_COST_ROWS = FILE_ROWS // 8
"""Opening a file takes as long as reading this many rows."""
_BUNDLE_NS = 1800 * NS_PER_S
"""A quiet tap writes thousands of small files a day, so their sums are kept by the half hour."""
_NS_PER_US = 1000
_END = 2**63 - 1
_NO_ROWS = pl.DataFrame(schema=STORED_SCHEMA)


class Activity(NamedTuple):
    first_s: int
    rates: pl.DataFrame
    """`second`, `procedure`, `outcome` and `count`."""
    loads: pl.DataFrame
    """`element`, `name`, `procedures` and `failed`."""


class _Shelf(NamedTuple):
    files: list[Part]
    """The newest first."""
    fresh: pl.LazyFrame
    """The rows that are in no file yet."""


class History:
    def __init__(self, database: Database) -> None:
        self._database, self._procedures = database, Procedures(database)
        self._digests: dict[int, Digest] = {}
        self._fresh: dict[int, pl.DataFrame] = {}
        self._digesting = Lock()
        self._bundled = lru_cache(256)(self._bundle)

    def keep_up(self, stop: Event) -> None:
        """Digest new files before they are asked for, and forget what has expired."""
        wanted, size = set(), 0.0
        for part in self._shelf(0, _END).files:
            if size > MAX_DIGEST_BYTES or stop.is_set():
                break
            with suppress(InputError):  # A damaged file is reported to whoever asks for it.
                size += self._digest(part).size()
            wanted.add(part.number)
        fresh = {
            row[0] for row in self._database.query("SELECT number FROM parts WHERE file ISNULL")
        }
        self._digests = {n: it for n, it in self._digests.copy().items() if n in wanted}
        self._fresh = {n: it for n, it in self._fresh.copy().items() if n in fresh}

    def extent_s(self) -> tuple[int, int] | None:
        """The seconds of the oldest procedure and of the newest."""
        ((first, last),) = self._database.query("SELECT min(first_seq), max(last_seq) FROM parts")
        return None if first is None else (first // NS_PER_S, last // NS_PER_S)

    def activity(self, first_s: int, end_s: int, step_s: int) -> Activity:
        """The counts in each step and at each element, from `first_s` until before `end_s`."""
        first, last = first_s * NS_PER_S, end_s * NS_PER_S - 1
        shelf, rows = self._shelf(first, last), 0
        for part in shelf.files:
            if (rows := rows + part.rows) > MAX_COUNTED_ROWS:
                first_s = min(part.last_seq // (step_s * NS_PER_S) * step_s, end_s - 2 * step_s)
                first = (first_s := first_s + step_s) * NS_PER_S
                break
        files = [part for part in shelf.files if part.last_seq >= first]
        whole = [part for part in files if _is_within(part, first, last)]
        edges = self._rows([p for p in files if not _is_within(p, first, last)], shelf, first, last)
        grain = max(step for step in STEPS_S if step_s % step == 0)
        counts = [pl.collect_all([count_rates(edges, grain), count_loads(edges)])]
        for _, bundle in groupby(whole, lambda part: part.last_seq // _BUNDLE_NS):
            counts.append(self._bundled(tuple(bundle), grain))
        rates, loads = _added_up(counts, step_s)
        return Activity(first_s, rates, loads)

    def latest_of(
        self, subscriber: str, columns: Sequence[str], limit: int, last_seq: int = _END
    ) -> tuple[pl.DataFrame, int | None]:
        """A subscriber's procedures, newest first, and the `last_seq` to go on from, if any."""
        shelf = self._shelf(0, last_seq)
        files = self._holding(subscriber, shelf.files)
        count = MAX_SEARCHED_FILES + sum(part.last_seq >= last_seq for part in files)
        rest = files[count].last_seq if files[count:] else None
        rows = self._rows(files[:count], shelf, rest + 1 if rest else 0, last_seq)
        found = rows.filter(subscriber=subscriber).select(*columns, "seq").collect()
        found = found.sort("seq", descending=True)
        if len(seq := found["seq"]) > limit:
            # Two senders' rows may share a `seq`, and a page cannot end between those.
            limit = int((seq > seq[limit]).sum() or (seq == seq[0]).sum())
        return found[:limit].drop("seq"), seq[limit] if len(found) > limit else rest

    def stretch_of(
        self, subscriber: str, columns: Sequence[str], first_us: int, last_us: int
    ) -> tuple[pl.DataFrame, int]:
        """A subscriber's procedures from `first_us` on, and the time that they reach."""
        first, last = _to_seqs(first_us, last_us)
        shelf = self._shelf(first, last)
        files = self._holding(subscriber, shelf.files)
        last = _reach(files, first, last, MAX_SEARCHED_FILES * FILE_ROWS, FILE_ROWS)
        rows = self._rows(files, shelf, first, last).filter(subscriber=subscriber)
        return rows.sort("seq").select(columns).collect(), last // _NS_PER_US

    def sample(self, first_us: int, last_us: int) -> tuple[pl.LazyFrame, int]:
        """Everyone's procedures from `first_us` on, and the time that they reach."""
        first, last = _to_seqs(first_us, last_us)
        shelf = self._shelf(first, last)
        last = _reach(shelf.files, first, last, MAX_GROUPED_ROWS, _FILE_COST_ROWS)
        return self._rows(shelf.files, shelf, first, last), last // _NS_PER_US

    def _shelf(self, first: int, last: int) -> _Shelf:
        while True:
            parts = self._procedures.parts(first, last)
            fresh = [self._read_fresh(part) for part in parts if not part.file]
            if len(found := [rows for rows in fresh if rows is not None]) == len(fresh):
                files = sorted((p for p in parts if p.file), key=lambda part: -part.last_seq)
                return _Shelf(files, pl.concat([_NO_ROWS, *found], rechunk=True).lazy())

    def _read_fresh(self, part: Part) -> pl.DataFrame | None:
        rows = self._fresh.get(part.number)
        if rows is None and (scan := self._procedures.scan(part)) is not None:
            self._fresh[part.number] = rows = scan.collect()
        return rows

    def _scan(self, files: Iterable[Part]) -> list[pl.LazyFrame]:
        return [scan for part in files if (scan := self._procedures.scan(part)) is not None]

    def _digest(self, part: Part) -> Digest:
        if digest := self._digests.get(part.number):
            return digest
        with self._digesting:  # So that requests after a start do not all make the same ones.
            try:
                digest = self._digests.get(part.number) or Digest.of(*self._scan([part]))
            except OSError, pl.exceptions.ComputeError:
                raise InputError(part.file, "cannot be read: it is missing or damaged") from None
            self._digests[part.number] = digest
        return digest

    def _bundle(self, files: tuple[Part, ...], grain_s: int) -> list[pl.DataFrame]:
        return _added_up(
            [[it.rates[grain_s], it.loads] for it in map(self._digest, files)], grain_s
        )

    def _holding(self, subscriber: str, files: list[Part]) -> list[Part]:
        hash, digests = hash_of(subscriber), self._digests
        return [p for p in files if p.number not in digests or digests[p.number].may_hold(hash)]

    def _rows(self, files: list[Part], shelf: _Shelf, first: int, last: int) -> pl.LazyFrame:
        files = [part for part in files if part.first_seq <= last]
        for part in files:
            self._digest(part)  # It names a file that is damaged, which a scan of many does not.
        scans = self._scan(files)
        return pl.concat([shelf.fresh, *scans]).filter(pl.col("seq").is_between(first, last))


def _added_up(counts: list[list[pl.DataFrame]], step_s: int) -> list[pl.DataFrame]:
    """Pairs of rates and loads, as one pair."""
    rates, loads = (pl.concat(frames) for frames in zip(*counts, strict=True))
    return [
        rates.group_by(pl.col("second") // step_s * step_s, "procedure", "outcome").sum(),
        loads.group_by("element", "name").sum(),
    ]


def _is_within(part: Part, first: int, last: int) -> bool:
    return first <= part.first_seq and part.last_seq <= last


def _to_seqs(first_us: int, last_us: int) -> tuple[int, int]:
    first, end = (min(max(time * _NS_PER_US, 0), _END) for time in (first_us, last_us + 1))
    return first, end - 1


def _reach(files: list[Part], first: int, last: int, rows: int, least_rows: int) -> int:
    """How far from `first` one gets by reading that many rows."""
    for part in sorted(files, key=lambda part: part.first_seq):
        if (start := part.first_seq // _NS_PER_US * _NS_PER_US) > first and rows <= 0:
            return start - 1
        rows -= max(part.rows, least_rows)
    return last
