"""The scripts, which come from this package and Plotly's, so that no page needs the internet."""

from functools import cache
from hashlib import sha256
from importlib.resources import files

from fastapi import APIRouter, Response

from cellsight.outputs.report import PLOTLY_SCRIPT
from cellsight.server.problems import ProblemError

router = APIRouter()

_SCRIPTS = {"plotly.js": PLOTLY_SCRIPT, "console.js": files(__package__) / "console.js"}


@cache
def script_url(name: str) -> str:
    """It changes with the content, so a browser may keep what it has."""
    return f"/static/{name}?{sha256(_SCRIPTS[name].read_bytes()).hexdigest()[:12]}"


@router.get("/static/{name}")
def script(name: str) -> Response:
    if name not in _SCRIPTS:
        raise ProblemError(404, "There is no such file.")
    keeping = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(_SCRIPTS[name].read_bytes(), headers=keeping, media_type="text/javascript")
