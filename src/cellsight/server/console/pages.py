"""One route for each page."""

import re
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BeforeValidator, ValidationError

from cellsight.live import notices
from cellsight.live.misuse.episodes import SLICE_MISUSE
from cellsight.server.api import (
    analyses,
    demand,
    incidents,
    models,
    overview,
    response,
    slices,
    subscribers,
)
from cellsight.server.api.fields import Span
from cellsight.server.console import figures
from cellsight.server.console.reference import operations, shapes
from cellsight.server.console.rendering import page
from cellsight.server.site import Here
from cellsight.storms.judging import offenders, signals
from cellsight.storms.judging.storms import COORDINATED_STORM

router = APIRouter()

_BEHAVIOURS = (
    *(COORDINATED_STORM, *offenders.LOOPS, SLICE_MISUSE),
    *(signals.CORE_FAULT, signals.MASS_REATTACH, signals.ROTATING_IDENTITIES, signals.WIDE_BOTNET),
    *notices.BEHAVIOURS,
)


def _until(
    until: Annotated[datetime | None, BeforeValidator(lambda it: it or None)] = None,
) -> datetime | None:
    """A form sends an empty field too, and its times have no zone."""
    return until and until.replace(tzinfo=until.tzinfo or UTC)


FormTime = Annotated[datetime | None, Depends(_until)]


@router.get("/")
def overview_page(
    request: Request, site: Here, until: FormTime, span_s: Span = overview.SPAN_S
) -> Response:
    view = overview.overview(site, span_s, until)
    network = [it for it in view.open_incidents + view.closed_incidents if it.kind == "network"]
    charts = view.signalling and figures.signalling(view.signalling, network)
    return page(request, "overview", view=view, charts=charts, span_s=span_s, until=until)


@router.get("/incidents")
def incidents_page(request: Request, site: Here) -> Response:
    given = {name: value for name, value in request.query_params.items() if value}
    for name in {"since", "until"} & set(given):
        given[name] += "Z" if re.search(r"T[\d:.]+$", given[name]) else ""
    try:
        search = incidents.Search.model_validate(given)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    # With a key, a typed IMSI must not come back in the page.
    named = {key: site.name_of(given[key]) for key in ("q", "subscriber") if key in given}
    if any(given[key] != name for key, name in named.items()):
        return RedirectResponse(f"?{request.url.include_query_params(**named).query}", 303)
    view = incidents.incidents(site, search)
    values = {"search": search, "is_filtered": bool(given), "behaviours": _BEHAVIOURS}
    return page(request, "incidents", view=view, **values)


@router.get("/incidents/{id}")
def incident_page(request: Request, site: Here, id: incidents.Id) -> Response:
    view = incidents.incident(site, id)
    around, charts = view.around, []
    if around.procedures:
        charts = [figures.procedures(around.procedures)]
    elif around.signalling:
        charts = [*figures.signalling(around.signalling, [])]
    elif around.radio:
        charts = [figures.classes(around.radio), figures.prbs(around.radio)]
    charts = [figures.during(chart, [view]) for chart in charts]
    return page(request, "incident", view=view, charts=charts)


@router.get("/subscribers")
def find_subscriber(site: Here, name: str = "") -> Response:
    segment = quote(site.name_of(name), safe="")
    return RedirectResponse(f"/subscribers/{segment}" if segment else "/", 303)


@router.get("/subscribers/{subscriber:path}")
def subscriber_page(
    request: Request, site: Here, subscriber: subscribers.Name, older: subscribers.Older = None
) -> Response:
    view = subscribers.subscriber(site, subscriber, older=older)
    chart = figures.procedures(view.procedures) if view.procedures else None
    return page(request, "subscriber", view=view, chart=chart)


@router.get("/slices")
def slices_page(
    request: Request,
    site: Here,
    until: FormTime,
    span_s: Span = slices.SPAN_S,
    source: slices.Source = None,
    cell: slices.Cell = None,
    ue: slices.Rnti = None,
) -> Response:
    view = slices.slices(site, span_s, until, source, cell, ue)
    asked = demand.Asked.model_construct(source=source, cell=cell, until=until)
    return page(
        request,
        "slices",
        view=view,
        charts=[figures.classes(view), figures.prbs(view)] if view and view.ues else [],
        cells=demand.demand(site, asked).cells,
        misuse=incidents.incidents(site, incidents.Search(behaviour=SLICE_MISUSE, limit=5)),
        is_filtered=(source, cell, ue) != (None, None, None),
        span_s=span_s,
        until=until,
    )


@router.get("/models")
def models_page(request: Request, site: Here) -> Response:
    cards = [(it, figures.confusion(it), figures.importances(it)) for it in models.models(site)]
    return page(request, "models", cards=cards)


@router.get("/block-list")
def block_list_page(request: Request, site: Here) -> Response:
    lists = {"bans": response.bans(site), "allowed": response.allowed(site)}
    return page(request, "block_list", **lists, audit=response.audit(site, limit=50))


@router.get("/upload")
def upload_page(request: Request, site: Here) -> Response:
    max_mb = site.settings.server.max_upload_mb
    return page(request, "upload", uploads=analyses.analyses(site), max_mb=max_mb)


@router.get("/upload/{id}")
def analysis_page(request: Request, site: Here, id: str) -> Response:
    return page(request, "analysis", view=analyses.find(site, id))


@router.get("/docs")
def docs_page(request: Request) -> Response:
    openapi = request.app.openapi()
    return page(request, "docs", groups=operations(openapi), shapes=shapes(openapi))
