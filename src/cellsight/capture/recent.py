"""A table of recently used keys, of fixed size, for kernels.

It is set-associative like a processor's cache: a key has eight possible places, and takes that of
the least recently used. Keys expire by the event clock, so batch cuts never change an answer.
"""

import numpy as np

from cellsight.capture.octets import NONE
from cellsight.kernels import Rows, helper

_WAYS = 8
_PLACE = np.dtype([("key", "i8"), ("clock", "i8"), ("slot", "i8")])


def new_recent(capacity: int) -> Rows:
    """`capacity` is a power of two. The extra row counts the slots that were handed out."""
    return np.zeros(capacity + 1, _PLACE)


@helper
def _place(table: Rows, key: int) -> int:
    """Where the key is, or else where it would go."""
    first = key & (len(table) - 1 - _WAYS)
    oldest = first
    for index in range(first, first + _WAYS):
        if table[index].key == key:
            return index
        if table[index].clock < table[oldest].clock:
            oldest = index
    return oldest


@helper
def look_up(table: Rows, key: int, clock: int, lifetime: int) -> int:
    """The key's slot, or NONE."""
    place = table[_place(table, key)]
    return int(place.slot - 1 if place.key == key and clock - place.clock <= lifetime else NONE)


@helper
def touch(table: Rows, key: int, clock: int, lifetime: int) -> tuple[int, bool]:
    """The key's slot, below the capacity, and whether the key is new or had expired.

    Slots are handed out densely, so arrays indexed by them take memory only as they fill.
    """
    is_new = look_up(table, key, clock, lifetime) == NONE
    place, counter = table[_place(table, key)], table[len(table) - 1]
    if place.slot == 0:
        counter.slot += 1
        place.slot = counter.slot
    place.key, place.clock = key, clock
    return place.slot - 1, is_new
