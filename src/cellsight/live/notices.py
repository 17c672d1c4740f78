"""Incidents about the monitor's own sight: silence must never look like a quiet network."""

import json
import time
from collections.abc import Mapping

import polars as pl

from cellsight.store.incidents import alert_table
from cellsight.storms.incidents import Alert, Incident, duration, incident_id

SILENT_SOURCE = "silent source"
LOST_RECORDS = "lost records"
BEHAVIOURS = (SILENT_SOURCE, LOST_RECORDS)


def silence_alerts(
    quiet_s: Mapping[str, float], heard: set[str], limit_s: float, still_open: pl.DataFrame
) -> pl.DataFrame:
    """Open an incident for each source that is too quiet, and close those of the `heard`."""
    now = time.time_ns() // 1000
    silences = still_open.filter(behaviour=SILENT_SOURCE)
    names = [json.loads(evidence)["source"] for evidence in silences["evidence"]]
    opened = [
        Alert("opened", 0, _notice(SILENT_SOURCE, name, now - int(seconds * 1e6), now, summary))
        for name, seconds in quiet_s.items()
        if seconds >= limit_s and name not in names
        for summary in [f"{name} has given nothing for {duration(seconds * 1e6)}"]
    ]
    is_over = pl.Series(
        [name in heard and quiet_s[name] < limit_s for name in names], dtype=pl.Boolean
    )
    ended = silences.filter(is_over).with_columns(
        last_seen=pl.lit(now).cast(pl.Datetime("us", "UTC"))
    )
    return pl.concat([alert_table(opened), closed(ended)])


def gap_alerts(source: str, first: int, end: int) -> pl.DataFrame:
    """For the messages from offset `first` up to `end`, which expired before they were judged."""
    now = time.time_ns() // 1000
    summary = f"{end - first:,} messages expired from {source} before they were dealt with"
    incident = _notice(LOST_RECORDS, source, now, now, summary)._replace(
        id=incident_id(source, first)
    )
    return alert_table([Alert("opened", 0, incident), Alert("closed", 1, incident)])


def closed(incidents: pl.DataFrame) -> pl.DataFrame:
    """The alerts that close open incidents as they stand."""
    return incidents.with_columns(event=pl.lit("closed"), revision=pl.col("revision") + 1)


def _notice(behaviour: str, source: str, since: int, now: int, summary: str) -> Incident:
    return Incident(
        *(incident_id(f"{behaviour} {source}", now), "network", None, None, behaviour, "high"),
        *(None, since, now, now, summary, {"source": source}),
    )
