"""A partition's procedures on their way to the data folder.

Kafka has them until their offset is committed, so they can wait to be written many at a time.
A large message is a file already: to encode it again would take a quarter of a worker's time.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import polars as pl

from cellsight.live.ordering import END
from cellsight.store import Store
from cellsight.store.database import open_private
from cellsight.store.procedures import FILE_ROWS, STORED_SCHEMA, Known

_WHOLE_ROWS = FILE_ROWS // 8
"""A smaller message is not worth a file of its own."""


class Storing:
    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream, self._mark = store, stream, uuid4().bytes
        self._known: Known | None = None
        self._held: dict[str | None, list[pl.DataFrame]] = {}
        """By sender: each is in order, and two may be years apart."""
        self._held_since = 0.0

    @property
    def through(self) -> int:
        """Of the rows that were added, those up to this `seq` are safe."""
        return min((held[0]["seq"][0] - 1 for held in self._held.values()), default=END)

    def add(
        self, rows: pl.DataFrame, sender: str | None = None, parquet: bytes | None = None
    ) -> None:
        """`parquet` holds exactly these rows."""
        if parquet and len(rows) >= _WHOLE_ROWS:
            with self._taking_turns() as known:
                unseen = known.unseen(rows)
                whole = parquet if len(unseen) == len(rows) else None
                self._store.procedures.add(unseen, self._stream, "", whole)
        elif len(rows):
            if not self._held:
                self._held_since = time.monotonic()
            self._held.setdefault(sender, []).append(rows[STORED_SCHEMA.names()])
            if sum(len(frame) for held in self._held.values() for frame in held) >= FILE_ROWS:
                self.save()

    def save(self, patience_s: float = 0) -> None:
        """Write what is held, if it has waited that long."""
        if self._held and time.monotonic() - self._held_since >= patience_s:
            with self._taking_turns() as known:
                rows = pl.concat(known.unseen(pl.concat(held)) for held in self._held.values())
                rows = rows if len(self._held) == 1 else rows.sort("seq")
                self._store.procedures.add(rows, self._stream, "")
            self._held = {}

    @contextmanager
    def _taking_turns(self) -> Iterator[Known]:
        """A worker on this host may have lost the partition without knowing it yet, and go on.

        So the lock holds its last writer's mark, and what another has written is looked for.
        """
        database = self._store.database
        with database.explaining():
            path = database.subfolder("locks") / self._stream
            with open_private(path, "a+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.seek(0)
                if self._known is None or lock.read() != self._mark:
                    self._known = Known(self._store.procedures, self._stream)
                    lock.truncate(0)
                    lock.write(self._mark)
                    lock.flush()
                yield self._known
