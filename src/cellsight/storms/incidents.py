"""The incidents table: one row per episode, and the small words that its sentences share."""

import json
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import polars as pl

from cellsight.storms.events import SECOND

_TIME = pl.Datetime("us", "UTC")

SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "kind": pl.String(),
        "subscriber": pl.String(),
        "imsi": pl.String(),
        "behaviour": pl.String(),
        "severity": pl.String(),
        "score": pl.Float64(),
        "first_seen": _TIME,
        "detected_at": _TIME,
        "last_seen": _TIME,
        "summary": pl.String(),
        "evidence": pl.String(),
    }
)

PLACES = ("gnb_ip", "amf_ip", "smf_ip", "upf_ip", "sst", "sd", "dnn")
"""The columns that say where in the network a procedure landed."""


class Incident(NamedTuple):
    id: str
    kind: str
    subscriber: str | None
    imsi: str | None
    behaviour: str
    severity: str
    score: float | None
    first_seen: int
    detected_at: int
    last_seen: int
    summary: str
    evidence: Mapping[str, Any]


class Alert(NamedTuple):
    """What has just happened to an incident, and the incident as it now stands."""

    event: Literal["opened", "updated", "closed"]
    revision: int
    """0 on opening, then seconds of event time since detection. The close has the highest."""
    incident: Incident


def to_table(incidents: Iterable[Incident]) -> pl.DataFrame:
    rows = [(*incident[:-1], json.dumps(incident.evidence)) for incident in incidents]
    plain = {name: pl.Int64() if dtype == _TIME else dtype for name, dtype in SCHEMA.items()}
    return pl.DataFrame(rows, plain, orient="row").cast(SCHEMA)


def incident_id(about: str, detected_at: int) -> str:
    """Made only of what is known when the incident opens, so that it never changes."""
    return blake2b(f"{about} {detected_at}".encode(), digest_size=8).hexdigest()


def duration(microseconds: float) -> str:
    """
    >>> [duration(seconds * SECOND) for seconds in (0.3, 2, 46, 1500, 10_000)]
    ['300 ms', '2.0 s', '46 s', '25 min', '2.8 h']
    """
    seconds = microseconds / SECOND
    if seconds < 0.95:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 600:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ty") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
