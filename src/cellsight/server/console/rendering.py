"""Templates, and how values are worded in them."""

from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from cellsight.live.misuse.assignments import SLICE_OF_SST
from cellsight.outputs.report import cell, environment
from cellsight.server.console.static_files import script_url
from cellsight.server.problems import ProblemError
from cellsight.storms.incidents import counted, duration

_WORDS = {
    "amf_ip": "AMF",
    "cell_prbs": "PRBs in use in the cell",
    "deregistration": "Deregistration",
    "dnn": "DNN",
    "gnb_ip": "gNB",
    "gnbs": "gNBs",
    "kbit/s": "kbit/s",
    "pdu_establish": "Session set-up",
    "pdu_modify": "Session change",
    "pdu_release": "Session release",
    "period_s": "Period (s)",
    "prb_share": "Share of them",
    "prbs": "PRBs",
    "procedures_per_s": "Procedures a second",
    "sd": "SD",
    "smf_ip": "SMF",
    "sst": "SST",
    "ue": "UE",
    "upf_ip": "UPF",
    "usual_procedures_per_s": "Usual procedures a second",
}


def words(name: str | None) -> str:
    """A column's name or value, for a person."""
    name = name or "unknown"
    return _WORDS.get(name) or name[0].upper() + name[1:].replace("_", " ")


def _fact(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{_WORDS.get(name, name)} ({cell(n)})" for name, n in value.items())
    return cell(value)


def _percent(share: float | None) -> str:
    """Never rounded to 100% or to 0%, which say more."""
    if share is None:
        return "n/a"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.0%}" if share in (0, 1) else f"{min(share, 0.999):.1%}"


def _lasted(first: datetime, last: datetime) -> str:
    return duration((last - first).total_seconds() * 1e6)


@jinja2.pass_context
def _with_query(context: jinja2.runtime.Context, **changes: object) -> str:
    """This page's address with other parameters. None takes one out."""
    query = {**context["request"].query_params, **changes}
    return "?" + urlencode(
        {name: value for name, value in query.items() if value not in (None, "")}
    )


_TEMPLATES = environment(jinja2.PackageLoader(__package__))
_TEMPLATES.filters |= {
    "words": words,
    "fact": _fact,
    "percent": _percent,
    "counted": counted,
    "segment": lambda text: quote(text, safe=""),
}
_TEMPLATES.globals["slice_types"] = {str(sst): name for sst, name in SLICE_OF_SST.items()}
_TEMPLATES.globals |= {"script_url": script_url, "lasted": _lasted, "with_query": _with_query}


def page(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    text = _TEMPLATES.get_template(f"{template}.html").render(request=request, **values)
    return HTMLResponse(text.encode(errors="replace"), status)


def problem_page(request: Request, problem: ProblemError) -> HTMLResponse:
    status = problem.status_code
    if status == HTTPStatus.UNAUTHORIZED:
        asked = quote(request.scope["path"]) + f"?{request.url.query}".rstrip("?")
        next = getattr(request.state, "next", None)
        response = page(request, "login", status, next=next or asked, error=next and problem.detail)
    else:
        title = HTTPStatus(status).phrase
        response = page(request, "problem", status, title=title, detail=problem.detail)
    response.headers.update(problem.headers or {})
    return response
