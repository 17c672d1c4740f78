"""What every route of the console and the REST API works on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from fastapi import Depends, Request

from cellsight.errors import InputError
from cellsight.live.models import InForce
from cellsight.pseudonyms import Pseudonyms, without_numbers
from cellsight.server.problems import ProblemError
from cellsight.server.uploads import Uploads
from cellsight.settings import Settings
from cellsight.store import Store
from cellsight.store.bans import Bans
from cellsight.store.history import History


class Site:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store, self.database = settings, store, store.database
        self.bans = Bans(store, settings)
        self.history = History(store.database)
        self.models = InForce(store, settings)
        self.uploads = Uploads(settings, store, self.models)
        self.has_key = bool(Pseudonyms.of(settings))

    def name_of(self, typed: str) -> str:
        """What the data folder calls a subscriber: with a key, an IMSI stands for its pseudonym."""
        with suppress(InputError):
            return self.bans.name(typed)
        return typed.strip()

    @contextmanager
    def refusing(self, status: int) -> Iterator[None]:
        """For work whose `InputError` is the request's fault, unless it is the data folder's."""
        try:
            yield
        except InputError as error:
            if error.subject.startswith(str(self.database.folder)) and "cannot be" in error.cause:
                raise
            detail = without_numbers(str(error)) if self.has_key else str(error)
            raise ProblemError(status, detail) from None


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _actor(request: Request) -> str:
    return "api" if "authorization" in request.headers else "console"


Here = Annotated[Site, Depends(_site)]
Actor = Annotated[str, Depends(_actor)]
"""For the audit trail. There is one token, so it cannot name a person."""
