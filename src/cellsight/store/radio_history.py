"""What UEs sent over a stretch of time, from the timeline that `watch` keeps."""

from typing import Any, TypedDict, Unpack

import polars as pl

from cellsight.epoch import SECOND_US
from cellsight.store.database import Database
from cellsight.store.folder import TIMELINE_SCHEMA, timeline_table

MAX_ROWS = 20_000
"""Seconds of one UE in one class. With more, the answer covers less time, and says so."""

# The recursion hops from one source to the next in the index.
_SOURCES = """
    WITH RECURSIVE names(source) AS (
        SELECT min(source) FROM timeline UNION ALL
        SELECT (SELECT min(source) FROM timeline WHERE source > names.source)
        FROM names WHERE source NOT NULL
    )
    SELECT source, state, latest,
        (SELECT max(second) FROM timeline WHERE source = names.source) AS last_busy
    FROM names LEFT JOIN sources ON name = source WHERE source = coalesce(?, source)
"""
_USE = """
    SELECT cell, slice, max(ues) AS ues, sum(prbs) AS prbs, max(prbs) AS peak, sum(bytes) AS bytes
    FROM (
        SELECT cell, slice, count(*) AS ues, sum(prbs) AS prbs, sum(bytes) AS bytes FROM timeline
        WHERE source = ? AND second >= ? AND second < ? AND cell = coalesce(?, cell)
        GROUP BY cell, slice, second
    )
    GROUP BY cell, slice ORDER BY cell
"""


class Place(TypedDict, total=False):
    source: str | None
    cell: int | None
    ue: str | None


def extent_s(database: Database) -> tuple[int, int] | None:
    """The oldest second and the newest."""
    query = "SELECT (SELECT min(second) FROM timeline), (SELECT max(second) FROM timeline)"
    ((first, last),) = database.query(query)
    return None if first is None else (first // SECOND_US, last // SECOND_US)


def seconds_between(
    database: Database, first_us: int, end_us: int, **place: Unpack[Place]
) -> tuple[pl.DataFrame, int]:
    """Rows of the timeline, and the time from which they are complete."""
    given = {name: value for name, value in place.items() if value is not None}
    rows = database.query(
        f"SELECT {', '.join(TIMELINE_SCHEMA)} FROM timeline WHERE second >= ? AND second < ? "
        f"{''.join(f'AND {name} = ? ' for name in given)}ORDER BY second DESC LIMIT ?",
        *(first_us, end_us, *given.values(), MAX_ROWS + 1),
    )
    if len(rows) > MAX_ROWS:
        first_us = rows[-1]["second"] + SECOND_US
    return timeline_table(rows).filter(pl.col("second") >= first_us), first_us


def presents(database: Database, source: str | None) -> dict[str, int]:
    """For each source, or that one, the time up to which its seconds are whole."""
    return {
        name: busy + SECOND_US
        if state == "ended"
        else max(busy, (latest or 0) // SECOND_US * SECOND_US)
        for name, state, latest, busy in database.query(_SOURCES, source)
    }


def use_by_class(
    database: Database, source: str, first_us: int, end_us: int, cell: int | None
) -> list[Any]:
    """Rows of `cell`, `slice`, `ues`, `prbs`, `peak` and `bytes`, in order of cell."""
    return database.query(_USE, source, first_us, end_us, cell)
