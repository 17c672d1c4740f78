"""The REST API. The console's pages call these same functions, so it has all that they show."""

from fastapi import APIRouter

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
from cellsight.server.problems import MEDIA_TYPE, ProblemDetails

_SCHEMA = ProblemDetails.model_json_schema(mode="serialization")
_SCHEMA["properties"]["invalidParams"] = {
    "type": "array",
    "items": _SCHEMA.pop("$defs").popitem()[1],
}
_PROBLEM = {"description": "A ProblemDetails.", "content": {MEDIA_TYPE: {"schema": _SCHEMA}}}

router = APIRouter(prefix="/api", responses={"4XX": _PROBLEM})
for module in overview, incidents, subscribers, slices, demand, models, response, analyses:
    router.include_router(module.router)
