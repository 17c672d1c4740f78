"""The server's token, and the console's sessions, which stand in for it."""

import hmac
import re
import secrets
import time
from pathlib import Path

from cellsight.errors import InputError
from cellsight.settings import Settings
from cellsight.store import Store
from cellsight.store.database import open_private

SESSION_S = 12 * 3600
"""One shift."""


def token_file(store: Store) -> Path:
    return store.database.folder / "token"


def find_token(settings: Settings, store: Store) -> str:
    """The one in the settings, else the data folder's own, which is made if there is none."""
    if settings.token and (token := settings.token.get_secret_value().strip()):
        return _checked(token, "CELLSIGHT_TOKEN")
    path = token_file(store)
    # The transaction keeps two servers that start together from making a token each.
    with store.database.writing(), open_private(path, "a+b") as file:
        path.chmod(0o600)
        file.seek(0)
        if not (token := file.read().decode("utf-8-sig", "replace").strip()):
            file.write(f"{(token := secrets.token_urlsafe(32))}\n".encode())
    return _checked(token, path)


def _checked(token: str, origin: object) -> str:
    if not re.fullmatch(r"[ -~]+", token):
        raise InputError(origin, "must be one line of ASCII, to fit in an HTTP header")
    return token


class Access:
    def __init__(self, token: str) -> None:
        self._token = token
        self._sessions: dict[str, float] = {}

    def is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.strip().encode(errors="replace"), self._token.encode())

    def open_session(self) -> str:
        """A cookie's value. It is not the token, since a browser sends it to every port."""
        now = time.time()
        self._sessions = {name: end for name, end in self._sessions.items() if end > now}
        self._sessions[session := secrets.token_urlsafe(32)] = now + SESSION_S
        return session

    def is_session(self, offered: str) -> bool:
        return self._sessions.get(offered, 0) > time.time()

    def close_session(self, session: str) -> None:
        self._sessions.pop(session, None)
