"""Incidents as they now stand, and the alerts that brought them there."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl
import polars.selectors as cs

from cellsight.store.database import Database
from cellsight.storms.incidents import SCHEMA, Alert, to_table
from cellsight.tables.writing import to_json_lines

ALERT_SCHEMA = pl.Schema({**SCHEMA, "event": pl.String(), "revision": pl.Int64()})

_COLUMNS = ", ".join(ALERT_SCHEMA)
_STORED = {name: pl.Int64() if kind.is_temporal() else kind for name, kind in ALERT_SCHEMA.items()}
_UPSERT = f"""
    INSERT INTO incidents ({_COLUMNS}, stored_at) VALUES ({", ".join("?" * len(_STORED))}, ?)
    ON CONFLICT (id) DO UPDATE SET ({_COLUMNS}, stored_at) =
        ({", ".join(f"excluded.{name}" for name in _STORED)}, excluded.stored_at)
    WHERE excluded.revision > revision AND event != 'closed'
"""


def alert_table(alerts: Sequence[Alert]) -> pl.DataFrame:
    return to_table(alert.incident for alert in alerts).with_columns(
        event=pl.Series([alert.event for alert in alerts], dtype=pl.String),
        revision=pl.Series([alert.revision for alert in alerts], dtype=pl.Int64),
    )


def read_alerts(lines: Iterable[bytes]) -> pl.DataFrame:
    return pl.read_ndjson(b"\n".join(lines), schema=ALERT_SCHEMA)


def from_rows(rows: Iterable[Sequence[Any]]) -> pl.DataFrame:
    """A table of the columns of `ALERT_SCHEMA` as SQLite gives them."""
    return pl.DataFrame(list(map(tuple, rows)), _STORED, orient="row").cast(ALERT_SCHEMA)


class Incidents:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """Store the alerts that are news, and give those. A replay's repeats are dropped."""
        rows, now = alerts.with_columns(cs.datetime().to_physical()).iter_rows(), time.time()
        with self._database.writing() as db:
            news = alerts.filter([db.execute(_UPSERT, (*row, now)).rowcount > 0 for row in rows])
            lines = to_json_lines(news).decode().split("\n")[:-1]
            db.executemany("INSERT INTO alerts VALUES (NULL, ?, ?)", ((x, now) for x in lines))
        return news

    def table(self) -> pl.DataFrame:
        """Every incident, with the last `event` that happened to it."""
        order = "detected_at, kind DESC, id"
        return from_rows(self._database.query(f"SELECT {_COLUMNS} FROM incidents ORDER BY {order}"))

    def still_open(self) -> pl.DataFrame:
        query = f"SELECT {_COLUMNS} FROM incidents WHERE event != 'closed'"
        return from_rows(self._database.query(query))

    def count_open(self) -> int:
        return int(
            self._database.query("SELECT count(*) FROM incidents WHERE event != 'closed'")[0][0]
        )

    def alerts_after(self, number: int, limit: int = 10_000) -> list[tuple[int, str]]:
        """The next alerts, each as its number and its line of JSON."""
        query = "SELECT number, line FROM alerts WHERE number > ? ORDER BY number LIMIT ?"
        return [(row[0], row[1]) for row in self._database.query(query, number, limit)]
