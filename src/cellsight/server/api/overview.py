"""The network at a glance."""

import json
import time
from typing import Literal

import polars as pl
from fastapi import APIRouter

from cellsight.epoch import SECOND_US
from cellsight.server.api.fields import Shape, Span, Time, Until, Window
from cellsight.server.api.shapes import Incident, Signalling
from cellsight.server.site import Here
from cellsight.store import search
from cellsight.store.digests import ELEMENTS

router = APIRouter(tags=["Overview"])

SPAN_S = 900
_LISTED, _CLOSED = 8, 5
_STALE_S = 30
"""`watch` reports on its sources every second."""


class Load(Shape):
    name: str
    procedures: int
    failed: int
    """Rejected or timed out."""


class Loads(Shape):
    count: int
    """How many were seen."""
    busiest: list[Load]


class SourceHealth(Shape):
    name: str
    state: Literal["flowing", "silent", "ended", "stopped"]
    """`stopped`: its `watch` has not reported for 30 s."""
    records: int
    latest: Time | None
    """The time of its newest record."""
    losses: dict[str, int]
    """What could not be read, by cause."""


class Overview(Shape):
    signalling: Signalling | None
    """Null until a procedure is stored."""
    loads: dict[str, Loads]
    """For each of gNB, AMF, SMF, UPF and slice that the procedures name."""
    open_by_severity: dict[str, int]
    open_incidents: list[Incident]
    """The eight most severe."""
    closed_incidents: list[Incident]
    """The last five in the time shown, with network incidents before any other."""
    sources: list[SourceHealth]


@router.get("/overview")
def overview(site: Here, span_s: Span = SPAN_S, until: Until = None) -> Overview:
    """Signalling by procedure and outcome, load, open incidents and the health of each source."""
    signalling, loads, closed = None, {}, []
    if extent := site.history.extent_s():
        window = Window.asked(extent, span_s, until)
        activity = site.history.activity(*window)
        signalling, loads = Signalling.of(activity, window), _loads(activity.loads)
        since, end = (second * SECOND_US for second in (activity.first_s, window.end_s))
        closed = search.closed_between(site.database, since, end, _CLOSED)
    return Overview(
        signalling=signalling,
        loads=loads,
        open_by_severity=search.open_by_severity(site.database),
        open_incidents=Incident.each(search.worst_open(site.database, _LISTED)),
        closed_incidents=Incident.each(closed),
        sources=sources(site),
    )


@router.get("/sources")
def sources(site: Here) -> list[SourceHealth]:
    """Whether each source of `watch` is flowing, and what it could not read."""
    healths = []
    for row in site.database.query("SELECT * FROM sources ORDER BY stored_at DESC, name LIMIT 200"):
        is_stale = row["state"] != "ended" and time.time() - row["stored_at"] > _STALE_S
        state = "stopped" if is_stale else row["state"]
        healths.append(SourceHealth(**{**row, "state": state, "losses": json.loads(row["losses"])}))
    return sorted(healths, key=lambda health: health.name)


def _loads(loads: pl.DataFrame) -> dict[str, Loads]:
    ranked = loads.sort("procedures", "name", descending=[True, False])
    return {
        element: Loads(count=len(its), busiest=[Load(**row) for row in its[:_LISTED].to_dicts()])
        for element in ELEMENTS
        if len(its := ranked.filter(element=element))
    }
