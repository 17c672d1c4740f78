"""Several captures as one, merged by time. Each keeps its own order."""

from collections.abc import Iterator, Sequence

import numpy as np

from cellsight.capture.batch import Batch, concatenate, select
from cellsight.capture.packets import read_packets
from cellsight.files import Source
from cellsight.files.sources import BLOCK_BYTES, HEAD_BYTES


class Cursor:
    """The packets of one capture that are read but not yet merged. Ties go to the lower rank."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.latest = 0
        self.keys = np.empty(0, np.int64)

    def load(self, batch: Batch) -> None:
        self._batch = batch
        self.keys = np.maximum.accumulate(np.maximum(batch.rows["time"], self.latest))
        self.latest = int(self.keys[-1])

    def take(self, until: tuple[int, int]) -> tuple[Batch, np.ndarray]:
        """The packets up to a (time, rank), and their sort keys."""
        count = np.searchsorted(self.keys, until[0], "right" if self.rank <= until[1] else "left")
        data, rows = self._batch
        taken = Batch(data, rows[:count]), self.keys[:count]
        self._batch, self.keys = Batch(data, rows[count:]), self.keys[count:]
        return taken


def interleave(cursors: Sequence[Cursor], until: tuple[int, int]) -> Batch:
    """Take the packets up to a (time, rank) from loaded cursors, which are in order of rank."""
    batches, keys = zip(*(cursor.take(until) for cursor in cursors), strict=True)
    if len(batches) == 1:
        return Batch(*batches[0])
    data, rows = concatenate(batches)
    return Batch(data, select(rows, np.argsort(np.concatenate(keys), kind="stable")))


def merge_packets(sources: Sequence[Source], block_bytes: int = BLOCK_BYTES) -> Iterator[Batch]:
    if len(sources) == 1:
        yield from sources[0].ahead(read_packets(sources[0], block_bytes))
        return
    # A file is opened when its time comes, so a folder of rotated files costs one buffer.
    waiting = sorted(((_first_time(s), rank) for rank, s in enumerate(sources)), reverse=True)
    active: dict[Cursor, Iterator[Batch]] = {}
    while waiting or active:
        until = min(((cursor.latest, cursor.rank) for cursor in active), default=None)
        if until is None or (waiting and waiting[-1] < until):
            _, rank = waiting.pop()
            share = max(block_bytes // (len(active) + 1), 1)
            active[Cursor(rank)] = read_packets(sources[rank], share)
        else:
            yield interleave(sorted(active, key=lambda cursor: cursor.rank), until)
        for cursor in [cursor for cursor in active if not len(cursor.keys)]:
            if batch := next(active[cursor], None):
                cursor.load(batch)
            else:
                del active[cursor]


def _first_time(source: Source) -> int:
    if not source.is_file:
        return 0
    first = next(read_packets(Source(source.path), HEAD_BYTES), None)
    return int(first.rows["time"][0]) if first else 0
