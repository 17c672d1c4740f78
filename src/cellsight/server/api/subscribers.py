"""One subscriber: its procedures, their causes and its incidents."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Path, Query

from cellsight.server.api.fields import Limit, Shape, Time
from cellsight.server.api.response import Standing, standing
from cellsight.server.api.shapes import Incident, Procedure
from cellsight.server.site import Here
from cellsight.store import search

router = APIRouter(tags=["Subscribers"])

ROWS = 300
_INCIDENTS = 20

Name = Annotated[str, Path(max_length=256, description="An IMSI, a pseudonym or another handle.")]
Older = Annotated[
    str | None, Query(pattern=r"^[1-8]?[0-9]{1,18}$", description="The `older` of the last answer.")
]


class FullProcedure(Procedure):
    end_time: Time | None
    cause: str | None
    pdu_session_id: int | None
    dnn: str | None
    sst: int | None
    gnb_ip: str | None
    messages: int | None


class Tally(Shape):
    procedure: str | None
    outcome: str | None
    cause: str | None
    count: int


class Subscriber(Shape):
    subscriber: str
    standing: Standing | None
    """Null for a handle, which cannot be banned or allowed."""
    incidents: list[Incident]
    """The last 20."""
    procedures: list[FullProcedure]
    """The newest first."""
    causes: list[Tally]
    """Of those procedures."""
    older: str | None
    """Not null while there may be older procedures, also if this answer has none."""


@router.get("/subscribers/{subscriber:path}")
def subscriber(
    site: Here, subscriber: Name, limit: Limit = ROWS, older: Older = None
) -> Subscriber:
    """A subscriber's procedures, with their causes, and its incidents."""
    name, columns = site.name_of(subscriber), list(FullProcedure.model_fields)
    rows, rest = site.history.latest_of(name, columns, limit, *([int(older)] if older else []))
    causes = rows.group_by("procedure", "outcome", "cause").agg(count=pl.len())
    causes = causes.sort("count", "procedure", "outcome", descending=[True, False, False])
    incidents = search.find_incidents(site.database, _INCIDENTS, subscriber=name)
    return Subscriber(
        subscriber=name,
        standing=standing(site, name),
        incidents=Incident.each(incidents),
        procedures=[FullProcedure(**row) for row in rows.to_dicts()],
        causes=[Tally(**row) for row in causes.to_dicts()],
        older=None if rest is None else str(rest),
    )
