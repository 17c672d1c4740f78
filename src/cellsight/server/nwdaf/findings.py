"""The stored incidents that analytics are made of, as two tables that follow the store.

An answer may cover every incident, and SQLite would have to parse the evidence of each for it.
"""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from math import inf
from threading import Lock
from typing import Any, NamedTuple
from uuid import UUID

import polars as pl

from cellsight.live.misuse.episodes import SLICE_MISUSE
from cellsight.store import Store
from cellsight.store.incidents import ALERT_SCHEMA, from_rows, read_alerts
from cellsight.storms.events import SECOND
from cellsight.storms.judging.alerts import UPDATE_S
from cellsight.storms.judging.signals import CORE_FAULT, ROTATING_IDENTITIES, WIDE_BOTNET
from cellsight.storms.judging.storms import COORDINATED_STORM

MAX_INCIDENTS = 1 << 20
"""Of each table, the newest. They take about 100 MB."""

BY_UE, BY_NF = "SIGNALLING_STORM_CAUSED_BY_UE", "SIGNALLING_STORM_CAUSED_BY_NF"
_CAUSES = dict.fromkeys([COORDINATED_STORM, ROTATING_IDENTITIES, WIDE_BOTNET], BY_UE)
_CAUSES[CORE_FAULT] = BY_NF
"""A mass re-attach is none of these: a consumer might throttle an innocent crowd."""

_NF_TYPES = ("AMF", "SMF", "UPF")
_UNKNOWN_ADDRESS = "unknown"
_ROWS_AT_ONCE = 20_000
_TEXTS = pl.List(pl.String)

_HARMLESS = "SELECT subject FROM decisions WHERE kind = 'mark' AND value IN ('false', 'allowed')"

_OFFENCE = pl.Struct(
    {"period_s": pl.Float64, "dnn": pl.String, "sst": pl.Int64, "sd": pl.String}
    | {"network_incident": pl.String}
)
_STORM = pl.Schema(
    dict.fromkeys(["instances", "nf_types", "dnns", "ssts", "sds", "first_members"], _TEXTS)
    | dict.fromkeys(["subscribers", "procedures", "messages"], pl.Int64())
)
_SHARED = (
    "id",
    "number",
    "stored_at",
    pl.col("first_seen").to_physical(),
    # An open incident may have gone on since its last update.
    pl.col("last_seen").to_physical() + (pl.col("event") != "closed") * UPDATE_S * SECOND,
    (pl.col("event") != "closed").alias("is_open"),
)


class Found(NamedTuple):
    offenders: pl.DataFrame
    storms: pl.DataFrame
    number: int
    """Of the last alert that they hold. Each row has that of its own last alert."""


class Findings:
    """Rows that have not changed since the alert `since` have the number 0."""

    def __init__(self, store: Store, instances: Mapping[str, UUID], since: int) -> None:
        self._database, self._instances, self._lock = store.database, instances, Lock()
        self._all = Found(*self._split(_numbered(from_rows([]), 0, [])), min(since, self.latest()))
        for rows in self._stored():
            self._take(rows)
        self._first_alert: int | None = None
        self._version: object = None
        self._current = self._all

    def latest(self) -> int:
        found = self._database.query("SELECT seq FROM sqlite_sequence WHERE name = 'alerts'")
        return int(found[0][0]) if found else 0

    def current(self) -> Found:
        """Without what has expired, and what an operator has marked as false or allowed."""
        with self._lock:
            self._catch_up()
            self._expire()
            false = [row[0] for row in self._database.query(_HARMLESS)]
            if (version := (self._all.number, self._first_alert, false)) != self._version:
                offenders, storms, _ = self._all
                is_true = ~pl.col("id").is_in(false)
                self._current = Found(
                    offenders.filter(is_true), storms.filter(is_true), self._all.number
                )
                self._version = version
            return self._current

    def _expire(self) -> None:
        """Incidents expire with their alerts, and the first alert is quick to find."""
        ((first_alert,),) = self._database.query("SELECT min(number) FROM alerts")
        if first_alert != self._first_alert:
            ((oldest,),) = self._database.query("SELECT min(stored_at) FROM incidents")
            is_kept = pl.col("stored_at") >= (oldest or inf)
            offenders, storms = (rows.filter(is_kept) for rows in self._all[:2])
            self._all, self._first_alert = Found(offenders, storms, self._all.number), first_alert

    def _stored(self) -> Iterator[pl.DataFrame]:
        query = (
            f"SELECT {', '.join(ALERT_SCHEMA)}, stored_at, rowid FROM incidents "
            "WHERE rowid > ? ORDER BY rowid LIMIT ?"
        )
        rowid = 0
        while rows := self._database.query(query, rowid, _ROWS_AT_ONCE):
            yield _numbered(from_rows(row[:-2] for row in rows), 0, rows)
            rowid = rows[-1]["rowid"]

    def _catch_up(self) -> None:
        query = "SELECT * FROM alerts WHERE number > ? ORDER BY number LIMIT ?"
        latest = self.latest()
        while rows := self._database.query(query, self._all.number, _ROWS_AT_ONCE):
            alerts = read_alerts(row["line"].encode() for row in rows)
            numbered = _numbered(alerts, pl.Series([row["number"] for row in rows]), rows)
            self._take(numbered.unique("id", keep="last", maintain_order=True))
            self._all = self._all._replace(number=rows[-1]["number"])
            if self._all.number >= latest:
                return
        self._all = self._all._replace(number=max(latest, self._all.number))

    def _take(self, incidents: pl.DataFrame) -> None:
        is_same = pl.col("id").is_in(incidents["id"].implode())
        offenders, storms = (
            pl.concat([old.filter(~is_same), new], rechunk=True).tail(MAX_INCIDENTS)
            for old, new in zip(self._all[:2], self._split(incidents), strict=True)
        )
        self._all = Found(offenders, storms, self._all.number)

    def _split(self, incidents: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        behaviour, imsi = pl.col("behaviour"), pl.col("imsi")
        offenders = (
            incidents.filter(pl.col("kind") == "subscriber", behaviour != SLICE_MISUSE)
            .with_columns(pl.col("evidence").str.json_decode(_OFFENCE).struct.unnest())
            .select(
                *_SHARED,
                *("dnn", "sst", pl.col("sd").str.to_lowercase()),
                storm="network_incident",
                supi=pl.when(imsi.str.contains(r"^\d+$")).then("imsi-" + imsi).otherwise(imsi),
                level=(60 / pl.col("period_s")).ceil().cast(pl.Int64, strict=False).fill_null(1),
            )
        )
        storms = incidents.filter(behaviour.is_in(list(_CAUSES)))
        facts = pl.DataFrame(list(map(self._facts, storms["evidence"])), _STORM, orient="row")
        cause = behaviour.replace_strict(_CAUSES, return_dtype=pl.String)
        return offenders, storms.select(*_SHARED, storm="id", cause=cause).hstack(facts)

    def _facts(self, evidence: str) -> tuple[Any, ...]:
        known = json.loads(evidence)
        places = {kind: known.get(f"{kind.lower()}_ip", ()) for kind in _NF_TYPES}
        addresses = [it for listed in places.values() for it in listed] or [_UNKNOWN_ADDRESS]
        return (
            list(dict.fromkeys(map(self._instance, addresses))),
            [kind for kind, listed in places.items() if listed],
            *(list(known.get(name, ())) for name in ("dnn", "sst")),
            [sd.lower() for sd in known.get("sd", ())],
            list(known.get("incidents", ())),
            *(known.get(name) for name in ("subscribers", "procedures", "messages")),
        )

    def _instance(self, address: str) -> str:
        """A storm must name an instance, so an address that the settings lack gets a lasting id."""
        given = self._instances.get(address)
        return str(given or UUID(bytes=sha256(address.encode()).digest()[:16], version=4))


def _numbered(incidents: pl.DataFrame, number: pl.Series | int, rows: list[Any]) -> pl.DataFrame:
    stored_at = pl.Series([row["stored_at"] for row in rows], dtype=pl.Float64)
    return incidents.with_columns(number=pl.lit(number).cast(pl.Int64), stored_at=stored_at)
