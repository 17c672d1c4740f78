"""Many growing byte strings in one buffer, for kernels, which cannot allocate.

Within a batch the buffer only fills, so a span that was handed out stays valid. Between batches
the strings that are still wanted move to a new buffer.
"""

import numpy as np

from cellsight.capture.octets import copy
from cellsight.kernels import Bytes, Ints, Row, Rows, helper, kernel

SPAN = [("start", "i8"), ("end", "i8"), ("limit", "i8"), ("clock", "i8")]
"""The fields by which a row owns a string. It may grow in place up to `limit`."""

MAX_CARRIED_BYTES = 1 << 26
"""Between batches. Real traffic leaves a few kilobytes unfinished."""


class Spool:
    def __init__(self, owners: Rows, lifetime: int) -> None:
        self.owners = owners
        self.data: Bytes = np.empty(0, np.uint8)
        self.top = np.zeros(1, np.int64)
        self._lifetime = lifetime

    def renew(self, clock: int, incoming: int) -> int:
        """Make room for `incoming` bytes. Returns how many strings had to be given up."""
        starts, ends = self.owners["start"], self.owners["end"]
        filled = np.flatnonzero(ends > starts)
        wanted = filled[self.owners["clock"][filled] >= clock - self._lifetime]
        kept = wanted[np.cumsum(ends[wanted] - starts[wanted]) <= MAX_CARRIED_BYTES]
        sizes = ends[kept] - starts[kept]
        # `append` doubles a string that it moves, which takes four times its size in the end.
        old, self.data = (
            self.data,
            np.empty(5 * (int(sizes.sum()) + incoming) + (1 << 16), np.uint8),
        )
        self.top[0] = _gather(old, starts[kept], sizes, self.data)
        ends[filled] = starts[filled]
        ends[kept] = self.owners["limit"][kept] = np.cumsum(sizes)
        starts[kept] = ends[kept] - sizes
        return len(wanted) - len(kept)


@kernel
def _gather(old: Bytes, starts: Ints, sizes: Ints, new: Bytes) -> int:
    top = 0
    for index in range(len(starts)):
        copy(new[top:], old[starts[index] : starts[index] + sizes[index]])
        top += sizes[index]
    return top


@helper
def append(spool: Bytes, top: Ints, owner: Row, more: Bytes) -> bool:
    """Lengthen the owner's string. False if the buffer is full."""
    size = owner.end - owner.start
    if size == 0 or owner.end + len(more) > owner.limit:
        room = (size + len(more)) * (2 if size else 1)
        if top[0] + room > len(spool):
            return False
        copy(spool[top[0] :], spool[owner.start : owner.end])
        owner.start, owner.end, owner.limit = top[0], top[0] + size, top[0] + room
        top[0] += room
    copy(spool[owner.end :], more)
    owner.end += len(more)
    return True
