"""Plain values by key, in an unnamed temporary file that is made when first needed."""

import marshal
import sqlite3
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter
from typing import Any
from weakref import finalize

from cellsight.errors import InputError


class Archive:
    """Keys are told apart by their 64-bit hashes."""

    def __init__(self) -> None:
        self.is_empty = True

    def put(self, entries: Iterable[tuple[Hashable, Any]], clock: int) -> None:
        rows = [(hash(key), clock, marshal.dumps(value)) for key, value in entries]
        with _explaining():
            self._file.executemany(
                "REPLACE INTO entries VALUES (?, ?, ?)", sorted(rows, key=itemgetter(0))
            )
        self.is_empty = False

    def take(self, key: Hashable) -> Any:
        """Remove a value and return it, or None."""
        where = (hash(key),)
        with _explaining():
            found = self._file.execute("SELECT value FROM entries WHERE key = ?", where).fetchone()
            if found:
                self._file.execute("DELETE FROM entries WHERE key = ?", where)
        return found and marshal.loads(found[0])

    def expire(self, before: int) -> None:
        if not self.is_empty:
            with _explaining():
                self._file.execute("DELETE FROM entries WHERE clock < ?", (before,))
                self.is_empty = not self._file.execute("SELECT 1 FROM entries").fetchone()

    @cached_property
    def _file(self) -> sqlite3.Connection:
        # With no name, SQLite keeps the file from other users and removes it even after a crash.
        file = sqlite3.connect("", check_same_thread=False)
        finalize(self, file.close)
        file.execute("PRAGMA journal_mode = OFF")
        file.execute("CREATE TABLE entries (key INTEGER PRIMARY KEY, clock INTEGER, value BLOB)")
        return file


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError("TMPDIR", f"cannot hold the idle subscribers: {error}") from None
