"""Finding incidents, each with its mark. Rows are dicts, whose times are in microseconds."""

import json
import re
from contextlib import suppress
from typing import Any, TypedDict, Unpack

from cellsight.pseudonyms import PSEUDONYM
from cellsight.store.database import Database
from cellsight.store.decisions import now_us

Row = dict[str, Any]

_WHOLE_NAME = re.compile(f"[0-9]{{15}}|{PSEUDONYM}")
_MARKS = "FROM decisions WHERE kind = 'mark' AND ends_at > :now"
_CONDITIONS = {
    "id": "id = :id",
    "kind": "kind = :kind",
    "subscriber": "subscriber = :subscriber",
    "behaviour": "behaviour = :behaviour",
    "severity": "severity = :severity",
    "since": "+last_seen >= :since",  # The plus keeps SQLite to the order's own index.
    "until": "first_seen <= :until",
    # Letter for letter as in schema.sql, or its index is not used.
    "storm": "iif(json_valid(evidence), json_extract(evidence, '$.network_incident'), NULL) "
    "= :storm",
    "text": "("
    + " OR ".join(
        f"{column} LIKE :text ESCAPE '\\'"
        for column in ("id", "subscriber", "behaviour", "summary", "evidence")
    )
    + ")",
}


class Filters(TypedDict, total=False):
    """None leaves a filter out."""

    id: str | None
    kind: str | None
    subscriber: str | None
    behaviour: str | None
    severity: str | None
    since: int | None
    until: int | None
    storm: str | None
    """The id of a network incident, whose members are wanted."""
    text: str | None
    is_open: bool | None
    mark: str | None
    """A mark, "any" or "none"."""
    before: tuple[int, str] | None
    """The `detected_at` and `id` at which the last page ended."""


def find_incidents(database: Database, limit: int, **filters: Unpack[Filters]) -> list[Row]:
    """The latest to be detected come first."""
    values: Row = {name: value for name, value in filters.items() if value is not None}
    if _WHOLE_NAME.fullmatch(values.get("text", "")) and "subscriber" not in values:
        values["subscriber"] = values.pop("text")  # No other column holds one, and it has an index.
    conditions = [condition for name, condition in _CONDITIONS.items() if name in values]
    if "text" in values:
        values["text"] = "%" + re.sub(r"[%_\\]", r"\\\g<0>", values["text"]) + "%"
    if "is_open" in values:
        conditions.append("event != 'closed'" if values["is_open"] else "event = 'closed'")
    if mark := values.get("mark"):
        marked = f"SELECT subject {_MARKS} AND :mark IN (value, 'any', 'none')"
        conditions.append(f"id {'NOT IN' if mark == 'none' else 'IN'} ({marked})")
    if "before" in values:
        values["before_time"], values["before_id"] = values.pop("before")
        conditions.append("(detected_at, id) < (:before_time, :before_id)")
    order = "detected_at DESC, id DESC"
    return _select(database, " AND ".join(conditions) or "1", order, limit, values)


def worst_open(database: Database, limit: int) -> list[Row]:
    rank = "instr('critical high medium low', severity), kind, detected_at DESC"
    worst = f"SELECT rowid FROM incidents WHERE event != 'closed' ORDER BY {rank} LIMIT :limit"
    return _select(database, f"rowid IN ({worst})", rank, limit, {})


def closed_between(database: Database, first_us: int, last_us: int, limit: int) -> list[Row]:
    """Network incidents, then others, by when they were last seen."""
    rank = "subscriber NOTNULL, last_seen DESC"
    latest = (
        "SELECT rowid FROM incidents INDEXED BY incidents_by_end WHERE last_seen >= :first "
        "AND first_seen <= :last AND rowid NOT IN "
        f"(SELECT rowid FROM incidents WHERE event != 'closed') ORDER BY {rank} LIMIT :limit"
    )
    values = {"first": first_us, "last": last_us}
    return _select(database, f"rowid IN ({latest})", rank, limit, values)


def open_by_severity(database: Database) -> dict[str, int]:
    query = "SELECT severity, count(*) FROM incidents WHERE event != 'closed' GROUP BY 1"
    return dict(map(tuple, database.query(query)))


def accused_between(database: Database, first_us: int, last_us: int) -> list[str]:
    query = (
        "SELECT subscriber FROM incidents INDEXED BY incidents_by_end "
        "WHERE last_seen >= ? AND first_seen <= ? AND subscriber IS NOT NULL"
    )
    return [row[0] for row in database.query(query, first_us, last_us)]


def _select(database: Database, condition: str, order: str, limit: int, values: Row) -> list[Row]:
    rows = database.query(
        f"SELECT *, (SELECT value {_MARKS} AND subject = id) AS mark FROM incidents "
        f"WHERE {condition} ORDER BY {order} LIMIT :limit",
        **values,
        now=now_us(),
        limit=limit,
    )
    return [{**row, "evidence": _parsed(row["evidence"])} for row in rows]


def _parsed(evidence: str) -> Row:
    """Anything that can write to the alerts topic can have written it."""
    with suppress(ValueError):
        if isinstance(parsed := json.loads(evidence), dict):
            return parsed
    return {}
