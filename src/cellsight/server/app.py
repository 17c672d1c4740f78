"""The application: its routers, behind one guard, with one way of reporting errors."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cellsight.errors import InputError
from cellsight.server.access import Access
from cellsight.server.demand import demand_router
from cellsight.server.guard import HEALTH_PATHS, Guard
from cellsight.server.nwdaf import nwdaf_router
from cellsight.server.problems import ProblemError
from cellsight.settings import Settings
from cellsight.store import Store


def create_app(settings: Settings, store: Store, token: str) -> FastAPI:
    app = FastAPI(title="cellsight", version=version("cellsight"), docs_url=None, redoc_url=None)
    access = Access(token)
    app.add_middleware(Guard, access, settings.server, _refuse)
    for kind in HTTPException, RequestValidationError, InputError:
        app.add_exception_handler(kind, _refuse)

    def health() -> dict[str, str]:
        """Answers without the token, as long as the data folder can be read."""
        store.database.query("SELECT 1 FROM sources LIMIT 1")
        return {"status": "ok"}

    for path in HEALTH_PATHS:
        app.get(path, include_in_schema=path == HEALTH_PATHS[0])(health)
    app.include_router(demand_router(store))
    app.include_router(nwdaf_router(settings, store))
    return app


def _refuse(request: Request, error: Exception) -> Response:
    return _as_problem(error).response()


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
