"""The application: its routers, behind one guard, with one way of reporting errors."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cellsight.errors import InputError
from cellsight.server import api, console
from cellsight.server.access import Access
from cellsight.server.guard import HEALTH_PATHS, Guard
from cellsight.server.nwdaf import nwdaf_router
from cellsight.server.problems import ProblemError
from cellsight.server.site import Site


def create_app(site: Site, token: str) -> FastAPI:
    settings, store, access = site.settings, site.store, Access(token)
    app = FastAPI(title="cellsight", version=version("cellsight"), docs_url=None, redoc_url=None)
    app.state.site, app.state.access = site, access
    app.add_middleware(Guard, access, settings.server, _refuse)
    for kind in HTTPException, RequestValidationError, InputError, OSError:
        app.add_exception_handler(kind, _refuse)

    def health() -> dict[str, str]:
        """Answers without the token, as long as the data folder can be read."""
        store.database.query("SELECT 1 FROM sources LIMIT 1")
        return {"status": "ok"}

    for path in HEALTH_PATHS:
        app.get(path, include_in_schema=path == HEALTH_PATHS[0], tags=["Health"])(health)
    app.include_router(console.router)
    app.include_router(api.router)
    app.include_router(nwdaf_router(settings, store))
    return app


def _refuse(request: Request, error: Exception) -> Response:
    problem = _as_problem(error)
    is_page = "text/html" in request.headers.get("accept", "")
    return console.problem_page(request, problem) if is_page else problem.response()


def _as_problem(error: Exception) -> ProblemError:
    match error:
        case ProblemError():
            return error
        case HTTPException():
            return ProblemError(error.status_code, error.detail, headers=error.headers)
        case RequestValidationError():
            invalid = {"/".join(map(str, it["loc"])): it["msg"] for it in error.errors()[:10]}
            detail = "; ".join(f"{name}: {reason}" for name, reason in invalid.items())
            return ProblemError(400, detail, invalid=invalid)
    return ProblemError(503, str(error))
