"""A partition's procedures on their way to the data folder.

Kafka has them until their offset is committed, so they can wait to be written many at a time.
A large message is a file already: to encode it again would take a quarter of a worker's time.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO, Any
from uuid import uuid4

import polars as pl

from cellsight.live.ordering import END
from cellsight.store import Store
from cellsight.store.database import LOCK_WAIT_S, open_private
from cellsight.store.procedures import FILE_ROWS, STORED_SCHEMA, Known
from cellsight.tables.sorting import sorted_by

_WHOLE_ROWS = FILE_ROWS // 8
"""A smaller message is not worth a file of its own."""


class Storing:
    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream, self._mark = store, stream, uuid4().bytes
        self._known: Known | None = None
        self._held: dict[str | None, list[pl.DataFrame]] = {}
        """By sender, since two may be years apart."""
        self._held_since = 0.0

    @property
    def through(self) -> int:
        """Of the rows that were added, those up to this `seq` are safe."""
        return min((rows["seq"][0] - 1 for rows in self._frames()), default=END)

    def add(
        self, rows: pl.DataFrame, sender: str | None = None, parquet: bytes | None = None
    ) -> None:
        """The rows are in order of `seq`. `parquet` holds exactly these."""
        if parquet and len(rows) >= _WHOLE_ROWS:
            with self._taking_turns() as known:
                unseen = known.unseen(rows)
                whole = parquet if len(unseen) == len(rows) else None
                self._store.procedures.add(unseen, self._stream, "", whole)
        elif len(rows):
            if not self._held:
                self._held_since = time.monotonic()
            self._held.setdefault(sender, []).append(rows[STORED_SCHEMA.names()])
            if sum(map(len, self._frames())) >= FILE_ROWS:
                self.save()

    def save(self, patience_s: float = 0) -> None:
        """Write what is held, if it has waited that long."""
        if self._held and time.monotonic() - self._held_since >= patience_s:
            with self._taking_turns() as known:
                unseen = [known.unseen(_in_order(held)) for held in self._held.values()]
                self._store.procedures.add(_in_order(unseen), self._stream, "")
            self._held = {}

    def _frames(self) -> Iterator[pl.DataFrame]:
        return chain.from_iterable(self._held.values())

    @contextmanager
    def _taking_turns(self) -> Iterator[Known]:
        """A worker on this host may have lost the partition without knowing it yet, and go on.

        So the lock holds its last writer's mark, and what another has written is looked for.
        """
        database = self._store.database
        with database.explaining():
            path = database.subfolder("locks") / self._stream
            with open_private(path, "a+b") as lock:
                _take(lock)
                lock.seek(0)
                if self._known is None or lock.read() != self._mark:
                    self._known = Known(self._store.procedures, self._stream)
                    lock.truncate(0)
                    lock.write(self._mark)
                    lock.flush()
                yield self._known


def _take(lock: IO[Any]) -> None:
    deadline = time.monotonic() + LOCK_WAIT_S
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.01)
    raise TimeoutError("A worker that hangs is writing to it")


def _in_order(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return sorted_by(pl.concat(frames), "seq")
