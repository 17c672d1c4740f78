"""Logging in with the token. The form itself is what any page answers with its 401."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from cellsight.server.access import SESSION_S, Access
from cellsight.server.guard import LOGIN_PATH, cookie_name, unauthorised

router = APIRouter()

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
"""A browser takes `//` and `/\\` for the start of another host."""


@router.post(LOGIN_PATH)
async def log_in(request: Request) -> Response:
    form = dict(parse_qsl((await request.body()).decode("latin-1")))
    access: Access = request.app.state.access
    request.state.next = form["next"] if _OWN_PATH.fullmatch(form.get("next", "")) else "/"
    if not access.is_token(form.get("token", "")):
        raise unauthorised("That is not the server's token.")
    response = RedirectResponse(request.state.next, 303)
    response.set_cookie(
        cookie_name(request),
        access.open_session(),
        SESSION_S,
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="lax",  # So that a link from a SIEM opens its incident. The guard checks writes.
    )
    return response


@router.get(LOGIN_PATH)
def logged_in() -> Response:
    return RedirectResponse("/", 303)


@router.post("/logout")
def log_out(request: Request) -> Response:
    request.app.state.access.close_session(request.cookies.get(cookie_name(request), ""))
    (response := RedirectResponse("/", 303)).delete_cookie(cookie_name(request))
    return response
