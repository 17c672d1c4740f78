"""The console: pages made on the server from the REST API's answers, and one small script."""

from fastapi import APIRouter

from cellsight.server.console import login, pages, static_files
from cellsight.server.console.rendering import problem_page

__all__ = ["problem_page", "router"]

router = APIRouter(include_in_schema=False)
for module in login, pages, static_files:
    router.include_router(module.router)
