"""Several captures as one, merged by time. Each keeps its own order."""

from collections.abc import Iterator, Sequence

import numpy as np

from cellsight.capture.batch import Batch, concatenate, select
from cellsight.capture.packets import read_packets
from cellsight.files import Source
from cellsight.files.sources import BLOCK_BYTES, HEAD_BYTES


class _Cursor:
    """The packets of one capture that are read but not yet merged."""

    def __init__(self, rank: int, source: Source, block_bytes: int) -> None:
        self.rank = rank
        self._batches = read_packets(source, block_bytes)
        self.latest = 0

    def refill(self) -> bool:
        batch = next(self._batches, None)
        if batch is not None:
            self.batch = batch
            self.keys = np.maximum.accumulate(np.maximum(batch.rows["time"], self.latest))
            self.latest = int(self.keys[-1])
        return batch is not None

    def take(self, until: tuple[int, int]) -> tuple[Batch, np.ndarray]:
        """The packets up to a (time, rank), and their sort keys."""
        count = np.searchsorted(self.keys, until[0], "right" if self.rank <= until[1] else "left")
        data, rows = self.batch
        taken = Batch(data, rows[:count]), self.keys[:count]
        self.batch, self.keys = Batch(data, rows[count:]), self.keys[count:]
        return taken


def merge_packets(sources: Sequence[Source], block_bytes: int = BLOCK_BYTES) -> Iterator[Batch]:
    if len(sources) == 1:
        yield from read_packets(sources[0], block_bytes)
        return
    # A file is opened when its time comes, so a folder of rotated files costs one buffer.
    waiting = sorted(((_first_time(s), rank) for rank, s in enumerate(sources)), reverse=True)
    active: list[_Cursor] = []
    while waiting or active:
        until = min(((cursor.latest, cursor.rank) for cursor in active), default=None)
        if until is None or (waiting and waiting[-1] < until):
            _, rank = waiting.pop()
            cursor = _Cursor(rank, sources[rank], max(block_bytes // (len(active) + 1), 1))
            if cursor.refill():
                active = sorted([*active, cursor], key=lambda cursor: cursor.rank)
            continue
        batches, keys = zip(*(cursor.take(until) for cursor in active), strict=True)
        data, rows = concatenate(batches)
        yield Batch(data, select(rows, np.argsort(np.concatenate(keys), kind="stable")))
        active = [cursor for cursor in active if len(cursor.keys) or cursor.refill()]


def _first_time(source: Source) -> int:
    if not source.is_file:
        return 0
    first = next(read_packets(Source(source.path), HEAD_BYTES), None)
    return int(first.rows["time"][0]) if first else 0
