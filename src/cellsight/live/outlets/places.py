"""How far a reader of the stored alerts has come, in a way that another worker can take over."""

import json

from cellsight.live import notices
from cellsight.store import Store
from cellsight.store.decisions import Decision

_BATCH = 200
"""The most that a crash can make a reader repeat."""


class Place:
    """A new reader starts at the present. With `is_shared`, it tells the other workers its place.

    Each data folder numbers its alerts by itself, so they are told the last one's id and revision.
    """

    def __init__(self, store: Store, name: str, *, is_shared: bool) -> None:
        self._store, self._name, self._is_shared = store, name, is_shared
        self._sought: tuple[str, int] = "", 0
        with store.database.writing():
            if store.database.bookmark(name)[0] is None:
                store.database.leave_bookmark(name, self._newest())

    def waiting(self) -> int:
        query = "SELECT min(number) FROM alerts WHERE number > ?"
        first = self._store.database.query(query, self._number())[0][0]
        return self._newest() - first + 1 if first else 0

    def next_alerts(self) -> list[tuple[int, str]]:
        return self._store.incidents.alerts_after(self._number(), _BATCH)

    def move_past(self, alerts: list[tuple[int, str]]) -> None:
        if not alerts:
            return
        with self._store.database.writing():
            self._store.database.leave_bookmark(self._name, alerts[-1][0])
            for _, line in reversed(alerts if self._is_shared else []):
                # Only these may have another place in another folder's order.
                if (alert := json.loads(line))["behaviour"] not in notices.BEHAVIOURS:
                    told = f"{alert['id']} {alert['revision']}"
                    self._store.decisions.make(Decision("place", self._name, told))
                    self._sought = told, 2**63 - 1
                    break

    def follow(self) -> None:
        """Pass over what another worker has dealt with."""
        if not (self._is_shared and (told := self._store.decisions.last("place", self._name))):
            return
        searched = self._sought[1] if self._sought[0] == told.value else 0
        self._sought = told.value, max(searched, self._newest())
        ((found,),) = self._store.database.query(
            "SELECT max(number) FROM alerts WHERE number > ? AND "
            "json_extract(line, '$.id') || ' ' || json_extract(line, '$.revision') = ?",
            *(max(searched, self._number()), told.value),
        )
        if found:
            with self._store.database.writing():
                self._store.database.leave_bookmark(self._name, max(found, self._number()))

    def _number(self) -> int:
        return int(self._store.database.bookmark(self._name)[0])

    def _newest(self) -> int:
        return self._store.database.query("SELECT max(number) FROM alerts")[0][0] or 0
