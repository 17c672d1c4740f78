"""State in one array, a row for each key that was seen lately.

Rows are recycled only when room runs out, so their users must themselves ignore state that is
older than the lifetime. That keeps results the same wherever batches are cut.
"""

import logging
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cellsight.kernels import AHEAD, Ints, Rows, helper, kernel, prefetch
from cellsight.storms.events import Links
from cellsight.storms.keys import Keys
from cellsight.storms.snapshot import saved

MAX_SLOTS = 1 << 21
"""Twice the million subscribers active at once that one process is sized for."""

NO_SLOT = -1

_FIRST_SLOTS = 1 << 8
_VACANT = np.iinfo(np.int64).min


def _no_ints() -> Ints:
    return np.zeros(0, np.int64)


@saved
@dataclass
class Slots:
    rows: Rows
    """Empty to begin with. A key that is new gets a row of zeros."""
    lifetime_us: int
    limit: int = MAX_SLOTS
    _keys: Ints = field(default_factory=_no_ints)
    _seen: Ints = field(default_factory=_no_ints)
    _free: Ints = field(default_factory=_no_ints)
    _index: NDArray[np.int32] = field(default_factory=lambda: np.zeros(1, np.int32))
    _has_overflowed: bool = False

    def find(self, keys: Keys, clock: Ints, wanted: NDArray[np.bool_] | None = None) -> Ints:
        """The slot of each key, seen at `clock`. A new one that is not `wanted` has `NO_SLOT`."""
        wanted = np.ones(len(keys), np.bool_) if wanted is None else wanted
        slots = np.empty(len(keys), np.int64)
        done = 0
        while done < len(keys):
            if not len(self._free):
                self._make_room(int(clock.min()))
            table = self._index, self._keys, self._seen, self._free
            done, used = _assign(keys.view(np.int64), clock, wanted, done, *table, slots)
            self._free = self._free[used:]
        return slots

    def find_linked(
        self, keys: Keys, clock: Ints, links: Links, wanted: NDArray[np.bool_] | None = None
    ) -> tuple[Ints, Ints]:
        """The slots of a batch's subscribers, and those that their earlier handles have, if any."""
        wanted = np.ones(len(keys), np.bool_) if wanted is None else wanted.copy()
        wanted[links.rows] = True
        slots = self.find(
            np.concatenate([keys, links.keys]),
            np.concatenate([clock, clock[links.rows]]),
            np.concatenate([wanted, np.zeros(len(links.rows), np.bool_)]),
        )
        return slots[: len(keys)], slots[len(keys) :]

    def _make_room(self, now: int) -> None:
        """Vacate or add a fifth of the rows or more, so that the sweep's cost is spread thin."""
        size = len(self.rows)
        stale = np.flatnonzero(self._seen < now - self.lifetime_us)
        wanted = max(_FIRST_SLOTS, (size - len(stale)) * 5 // 4)
        if wanted > size >= self.limit:
            stale = np.argsort(self._seen, kind="stable")[: size // 5]
            self._warn_of_overflow()
        self.rows.view(np.uint8).reshape(-1, self.rows.itemsize)[stale] = 0
        self._seen[stale] = _VACANT
        if size < (wanted := min(wanted, self.limit)):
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
                f"{self.limit:,}",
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
    wanted: NDArray[np.bool_],
    start: int,
    index: NDArray[np.int32],
    owners: Ints,
    seen: Ints,
    free: Ints,
    slots: Ints,
) -> tuple[int, int]:
    """Fill `slots` until no free one is left. Gives how far it got, and how many it took."""
    used, last, mask = 0, len(keys) - 1, len(index) - 1
    for row in range(start, len(keys)):
        prefetch(index, keys[min(row + 2 * AHEAD, last)] & mask)
        likely_slot = index[keys[min(row + AHEAD, last)] & mask] - 1
        prefetch(owners, likely_slot)
        prefetch(seen, likely_slot)
        at = _probe(index, owners, keys[row])
        if not index[at]:
            if not wanted[row]:
                slots[row] = NO_SLOT
                continue
            if used == len(free):
                return row, used
            owners[free[used]] = keys[row]
            index[at] = free[used] + 1
            used += 1
        slots[row] = index[at] - 1
        seen[slots[row]] = max(seen[slots[row]], clock[row])
    return len(keys), used
