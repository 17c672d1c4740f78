"""A partition's procedures on their way to the data folder.

Kafka has them until their offset is committed, so they can wait to be written many at a time.
"""

import time

import polars as pl

from cellsight.live.ordering import END
from cellsight.store.procedures import FILE_ROWS, Known, Procedures


class Storing:
    def __init__(self, procedures: Procedures, stream: str) -> None:
        self._procedures, self._stream = procedures, stream
        self._known = Known(procedures, stream)
        self._held: list[pl.DataFrame] = []
        self._held_since = 0.0

    @property
    def through(self) -> int:
        """Of the rows that were added, those up to this `seq` are safe."""
        return self._held[0]["seq"][0] - 1 if self._held else END

    def add(self, rows: pl.DataFrame) -> None:
        if len(rows := self._known.unseen(rows)):
            if not self._held:
                self._held_since = time.monotonic()
            self._held.append(rows)
        if sum(map(len, self._held)) >= FILE_ROWS:
            self.save()

    def save(self, patience_s: float = 0) -> None:
        """Write what is held, if it has waited that long."""
        if self._held and time.monotonic() - self._held_since >= patience_s:
            self._procedures.add(pl.concat(self._held, how="diagonal"), self._stream, "")
            self._held = []
