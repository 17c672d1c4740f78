"""What UEs sent over a stretch of time, from the timeline that `watch` keeps."""

from typing import TypedDict, Unpack

import polars as pl

from cellsight.store.database import Database
from cellsight.store.folder import TIMELINE_SCHEMA

MAX_ROWS = 20_000
"""Seconds of one UE in one class. With more, the answer covers less time, and says so."""

_SECOND_US = 1_000_000


class Place(TypedDict, total=False):
    source: str | None
    cell: int | None
    ue: str | None


def extent_s(database: Database) -> tuple[int, int] | None:
    """The oldest second and the newest."""
    query = "SELECT (SELECT min(second) FROM timeline), (SELECT max(second) FROM timeline)"
    ((first, last),) = database.query(query)
    return None if first is None else (first // _SECOND_US, last // _SECOND_US)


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
        first_us = rows[-1]["second"] + _SECOND_US
    seconds = pl.DataFrame(list(map(tuple, rows)), TIMELINE_SCHEMA, orient="row")
    unnamed = pl.col("cell").replace(-1, None), pl.col("ue").replace("", None)
    return seconds.filter(pl.col("second") >= first_us).with_columns(unnamed), first_us
