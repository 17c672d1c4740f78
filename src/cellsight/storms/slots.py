"""State in one array, a row for each key that was seen lately.

Rows are recycled only when room runs out, so their users must themselves ignore state that is
older than the lifetime. That keeps results the same wherever batches are cut.
"""

import logging

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from cellsight.kernels import Ints, Rows, helper, kernel

MAX_SLOTS = 1 << 21
"""Twice the million subscribers active at once that one process is sized for."""

_FIRST_SLOTS = 1 << 10
_VACANT = np.iinfo(np.int64).min


class Slots:
    def __init__(self, state: DTypeLike, lifetime_us: int, limit: int = MAX_SLOTS) -> None:
        self.rows: Rows = np.zeros(0, state)
        """All zeros for a key that is new."""
        self._lifetime_us = lifetime_us
        self._limit = limit
        self._keys = np.zeros(0, np.int64)
        self._seen = np.zeros(0, np.int64)
        self._free = np.zeros(0, np.int64)
        self._index = np.zeros(1, np.int32)
        self._has_overflowed = False

    def find(self, *frames: pl.DataFrame) -> list[Ints]:
        """For each frame of one batch, the slot of each `key`, which was seen at `clock`."""
        keys = np.concatenate([frame["key"].to_numpy() for frame in frames]).view(np.int64)
        clock = np.concatenate([frame["clock"].to_numpy() for frame in frames])
        slots = np.empty(len(keys), np.int64)
        done = 0
        while done < len(keys):
            if not len(self._free):
                self._make_room(int(clock.min()))
            done, used = _assign(
                keys, clock, done, self._index, self._keys, self._seen, self._free, slots
            )
            self._free = self._free[used:]
        return np.split(slots, np.cumsum([len(frame) for frame in frames])[:-1])

    def _make_room(self, now: int) -> None:
        """Vacate or add a fifth of the rows or more, so that the sweep's cost is spread thin."""
        size = len(self.rows)
        stale = np.flatnonzero(self._seen < now - self._lifetime_us)
        wanted = max(_FIRST_SLOTS, (size - len(stale)) * 5 // 4)
        if wanted > size >= self._limit:
            stale = np.argsort(self._seen, kind="stable")[: size // 5]
            self._warn_of_overflow()
        self.rows[stale] = 0
        self._seen[stale] = _VACANT
        if size < (wanted := min(wanted, self._limit)):
            # In place: a copy would hold the largest array of the process twice.
            self.rows.resize(wanted, refcheck=False)
            self._keys = np.pad(self._keys, (0, wanted - size))
            self._seen = np.pad(self._seen, (0, wanted - size), constant_values=_VACANT)
        self._free = np.flatnonzero(self._seen == _VACANT)
        self._index = np.zeros(2 << len(self.rows).bit_length(), np.int32)
        _reindex(self._index, self._keys, np.flatnonzero(self._seen != _VACANT))

    def _warn_of_overflow(self) -> None:
        if not self._has_overflowed:
            self._has_overflowed = True
            logging.getLogger(__name__).warning(
                "more than %s identities are active at once: the longest silent are forgotten "
                "early, so slow loops may be missed",
                f"{self._limit:,}",
            )


@helper
def _probe(index: NDArray[np.int32], owners: Ints, key: int) -> int:
    """Where `key` is in the index, or belongs. The index holds slots plus one, and 0 for none."""
    mask = len(index) - 1
    at = key & mask
    while index[at] and owners[index[at] - 1] != key:
        at = (at + 1) & mask
    return at


@kernel
def _reindex(index: NDArray[np.int32], owners: Ints, occupied: Ints) -> None:
    for slot in occupied:
        index[_probe(index, owners, owners[slot])] = slot + 1


@kernel
def _assign(
    keys: Ints,
    clock: Ints,
    start: int,
    index: NDArray[np.int32],
    owners: Ints,
    seen: Ints,
    free: Ints,
    slots: Ints,
) -> tuple[int, int]:
    """Fill `slots` until no free one is left. Gives how far it got, and how many it took."""
    used = 0
    for row in range(start, len(keys)):
        at = _probe(index, owners, keys[row])
        if not index[at]:
            if used == len(free):
                return row, used
            owners[free[used]] = keys[row]
            index[at] = free[used] + 1
            used += 1
        slots[row] = index[at] - 1
        seen[slots[row]] = clock[row]
    return len(keys), used
