"""Incidents: finding them, the whole of one, and operators' marks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query
from pydantic import AwareDatetime, Field

from cellsight.server.api.advice import next_steps
from cellsight.server.api.evidence import Surroundings, surroundings
from cellsight.server.api.fields import Shape, Text, Time, to_us
from cellsight.server.api.response import AuditLine, Grounds, Standing, audit, standing
from cellsight.server.api.shapes import Incident
from cellsight.server.problems import ProblemError
from cellsight.server.site import Actor, Here, Site
from cellsight.store.marks import Mark, labelled_spans, set_mark
from cellsight.store.search import Row, find_incidents

router = APIRouter(tags=["Incidents"])

_MEMBERS = 50

Id = Annotated[str, Path(max_length=256)]


class Search(Shape):
    q: Text | None = None
    """Text in the id, subscriber, behaviour, summary or evidence."""
    state: Literal["open", "closed"] | None = None
    kind: Literal["subscriber", "network"] | None = None
    behaviour: Text | None = None
    severity: Literal["critical", "high", "medium", "low"] | None = None
    mark: Literal["acknowledged", "false", "allowed", "any", "none"] | None = None
    subscriber: Text | None = None
    storm: Text | None = None
    """The id of a coordinated storm, for its members."""
    since: AwareDatetime | None = None
    """Still going on at this time, or later."""
    until: AwareDatetime | None = None
    """Begun by this time."""
    older: Annotated[str, Field(pattern=r"^-?[0-9]{1,18}_", max_length=300)] | None = None
    """The `older` of the last answer."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


class Incidents(Shape):
    incidents: list[Incident]
    older: str | None
    """Null on the last page."""


class WholeIncident(Incident):
    next_steps: list[str]
    members: Incidents
    """Of a coordinated storm. For more, ask for incidents by `storm`."""
    around: Surroundings
    standing: Standing | None
    history: list[AuditLine]
    """Its marks, the newest first."""


class Marking(Grounds):
    mark: Mark
    """`allowed` also puts the subscriber on the allow-list."""


class Label(Shape):
    incident: str
    subscriber: str | None
    label: Literal["storm", "normal"]
    behaviour: str
    start: Time
    end: Time


@router.get("/incidents")
def incidents(site: Here, search: Annotated[Search, Query()]) -> Incidents:
    """Search the incidents. The latest to be detected come first."""
    time, _, id = (search.older or "").partition("_")
    rows = find_incidents(
        site.database,
        search.limit + 1,
        text=site.name_of(search.q) if search.q else None,
        subscriber=search.subscriber and site.name_of(search.subscriber),
        is_open=None if search.state is None else search.state == "open",
        since=to_us(search.since) if search.since else None,
        until=to_us(search.until) if search.until else None,
        before=(int(time), id) if time else None,
        **search.model_dump(include={"kind", "behaviour", "severity", "mark", "storm"}),
    )
    page, has_more = rows[: search.limit], len(rows) > search.limit
    older = "{detected_at}_{id}".format_map(page[-1]) if has_more else None
    return Incidents(incidents=Incident.each(page), older=older)


@router.get("/incidents/{id}")
def incident(site: Here, id: Id) -> WholeIncident:
    """An incident with its timeline, its members, a normal subscriber and what to check next."""
    row = _find(site, id)
    members = incidents(site, Search(storm=id, limit=_MEMBERS))
    return WholeIncident(
        **dict(*Incident.each([row])),
        next_steps=list(next_steps(row)),
        members=members,
        around=surroundings(site, row, has_members=bool(members.incidents)),
        standing=standing(site, row["imsi"]) if row["imsi"] else None,
        history=audit(site, id),
    )


@router.put("/incidents/{id}/mark")
def mark(site: Here, actor: Actor, id: Id, marking: Marking) -> Incident:
    """Acknowledge an incident, or mark it false. A storm's members follow it."""
    row = _find(site, id)
    if marking.mark == "allowed":
        if not row["imsi"]:
            raise ProblemError(409, "This incident names no IMSI to put on the allow-list.")
        with site.refusing(409):
            site.bans.allow(row["imsi"], actor=actor, incident=id, reason=marking.reason)
    set_mark(site.store, row, marking.mark, actor, marking.reason)
    return Incident.each([_find(site, id)])[0]


@router.delete("/incidents/{id}/mark", status_code=204)
def unmark(site: Here, actor: Actor, id: Id) -> None:
    """Take the mark off. The allow-list stays as it is."""
    set_mark(site.store, _find(site, id), None, actor, "")


@router.get("/labels")
def labels(site: Here) -> list[Label]:
    """The labels that marks have made, which `storms train --data` learns from."""
    return [Label(**row) for row in labelled_spans(site.store, only_marked=True).to_dicts()]


def _find(site: Site, id: str) -> Row:
    if not (rows := find_incidents(site.database, 1, id=id)):
        raise ProblemError(404, "No incident has that id. It may have expired.")
    return rows[0]
