"""Each subscriber's latest procedures, kept in one array and recalled for every new one.

Attempts that the network failed are recalled apart from the rest, so that the retries of an outage
do not count against the success that ends them.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import AHEAD, Ints, Row, Rows, helper, kernel, prefetch
from cellsight.storms.events import (
    ESTABLISH,
    HANDOVER,
    REGISTRATION,
    RELEASE,
    SECOND,
    SERVICE_REQUEST,
    find_links,
)
from cellsight.storms.habits import (
    ENTRY,
    FAILED,
    FAULTED,
    FEATURES,
    HORIZON_S,
    KIND,
    KIND_SHIFT,
    NEVER_MS,
    WHAT,
    age_ms,
    describe,
)
from cellsight.storms.slots import NO_SLOT, Slots

DEPTH = 64
"""Procedures remembered of one subscriber: eight reboots with three sessions, in 272 bytes."""

LATENESS_S = 120
"""A row may settle this long after it began and still find all of its history."""

MEMORY_S = HORIZON_S + LATENESS_S
"""Nothing that began this long before a row settled has any bearing on it."""

# The entries are cut to their low halves, which tell 70 minutes apart either side of `newest`.
_SUBSCRIBER = np.dtype([("filled", "i8"), ("newest", "i8"), ("newest_first", "i4", DEPTH)])
_RECALL = np.dtype(
    [
        ("repeats", "i1"),
        ("faults", "i1"),  # earlier attempts of any kind that the network failed
        ("streak", "i1"),  # repeats that the network failed, back to the last that it did not
        ("setbacks", "i1"),  # see `_setbacks`
        ("wakes", "i1"),  # earlier service requests
        ("since_repeat_ms", "i4"),
        ("since_attach_ms", "i4"),  # to the last registration or establishment
        ("since_release_ms", "i4"),
        ("run_length", "i1"),  # this row and its repeats, back to the first long pause
        ("run_ms", "i4"),
        ("run_failures", "i1"),  # before this row
    ]
)
RECALLED = _RECALL.names or ()


class Windowed(NamedTuple):
    events: pl.DataFrame
    """The rows that were given, with what was recalled of each."""
    suspects: Ints
    """The rows that repeat enough to be worth scoring."""
    features: NDArray[np.float32]
    """One row of `FEATURES` for each suspect."""

    def feature_table(self) -> pl.DataFrame:
        return pl.DataFrame(dict(zip(FEATURES, self.features.T, strict=True)))


class Windows:
    def __init__(self) -> None:
        self._subscribers = Slots(np.zeros(0, _SUBSCRIBER), MEMORY_S * SECOND)

    def push(self, events: pl.DataFrame) -> Windowed:
        clock, links = events["clock"].to_numpy(), find_links(events["aliases"])
        slots, link_slots = self._subscribers.find_linked(events["key"].to_numpy(), clock, links)
        late_ms = clock // 1000 - events["began"].to_numpy() // 1000
        recalled = np.empty(len(events), _RECALL)
        suspects = np.empty(len(events), np.int64)
        features = np.empty((len(events), len(FEATURES)), np.float32)
        count = _slide(
            self._subscribers.rows,
            slots,
            events.select(ENTRY).to_series().to_numpy(writable=True),
            np.minimum(HORIZON_S * 1000, MEMORY_S * 1000 - late_ms),
            links.rows,
            link_slots,
            np.empty((3, DEPTH), np.int64),
            recalled,
            suspects,
            features,
        )
        columns = [pl.Series(name, recalled[name].copy()) for name in RECALLED]
        return Windowed(events.hstack(columns), suspects[:count], features[:count])


@kernel
def _slide(
    subscribers: Rows,
    slots: Ints,
    entries: Ints,
    horizons_ms: Ints,
    link_rows: Ints,
    link_slots: Ints,
    scratch: Ints,
    recalled: Rows,
    suspects: Ints,
    features: NDArray[np.float32],
) -> int:
    count = link = 0
    past, repeats = scratch[0], scratch[1]
    for row in range(len(slots)):
        prefetch(subscribers, slots[min(row + AHEAD, len(slots) - 1)])
        subscriber = subscribers[slots[row]]
        while link < len(link_rows) and link_rows[link] == row:
            if link_slots[link] not in (NO_SLOT, slots[row]):
                _absorb(subscriber, subscribers[link_slots[link]])
            link += 1
        at = _remember(subscriber, entries[row])
        history = subscriber.newest_first[at : subscriber.filled]
        known, repeated, same_kind = _recall(
            entries[row], history, horizons_ms[row], past, repeats, recalled[row]
        )
        # No loop shows in fewer than four of a kind, or two prompt turns of two procedures.
        repeating = same_kind >= 4 or (
            known >= 4
            and recalled[row].since_repeat_ms <= 10_000
            and not ((past[0] ^ past[2]) | (past[1] ^ past[3])) & WHAT
        )
        # Getting through at last ends a subscriber's retries, and is no reason to accuse it.
        gets_through = repeated > 1 and repeats[1] & ~repeats[0] & FAILED != 0
        # A handover is the network's decision, never the subscriber's.
        if repeating and not gets_through and (entries[row] & KIND) >> KIND_SHIFT != HANDOVER:
            suspects[count] = row
            describe(past[:known], repeats[:repeated], scratch[2], features[count])
            count += 1
    return count


@helper
def _whole(half: int, near: int) -> int:
    """The entry with this low half that lies nearest to another."""
    return near + ((half - near) << 32 >> 32)


@helper
def _remember(subscriber: Row, entry: int) -> int:
    """Insert `entry` by time, and give the place of the first one before it."""
    history = subscriber.newest_first
    # So far from the rest, it follows a silence or a change of the clock.
    filled = subscriber.filled if abs(age_ms(entry, subscriber.newest)) <= MEMORY_S * 1000 else 0
    while filled and age_ms(entry, _whole(history[filled - 1], entry)) > MEMORY_S * 1000:
        filled -= 1
    at = 0
    while at < filled and age_ms(entry, _whole(history[at], entry)) < 0:
        at += 1
    if at == 0:
        subscriber.newest = entry
    if at == DEPTH:
        return DEPTH
    subscriber.filled = min(filled + 1, DEPTH)
    for place in range(subscriber.filled - 1, at, -1):
        history[place] = history[place - 1]
    history[at] = entry
    return at + 1


@helper
def _absorb(subscriber: Row, alias: Row) -> None:
    for place in range(alias.filled - 1, -1, -1):
        entry = _whole(alias.newest_first[place], alias.newest)
        if not subscriber.filled or age_ms(subscriber.newest, entry) <= MEMORY_S * 1000:
            _remember(subscriber, entry)
    alias.filled = 0


@helper
def _recall(
    entry: int,
    history: NDArray[np.int32],
    horizon_ms: int,
    past: Ints,
    repeats: Ints,
    recalled: Row,
) -> tuple[int, int, int]:
    """Copy `entry` and what bears on it to `past`, and its repeats to `repeats`. Count them."""
    past[0] = repeats[0] = entry
    known = repeated = same_kind = 1
    recent = faults = wakes = streak = 0
    is_unbroken = True
    since_attach = since_release = NEVER_MS
    for half in history:
        earlier = _whole(half, entry)
        age = age_ms(entry, earlier)
        if age > horizon_ms:
            break
        recent += 1
        kind = (earlier & KIND) >> KIND_SHIFT
        if kind in (REGISTRATION, ESTABLISH):
            since_attach = min(since_attach, age)
        elif kind == RELEASE:
            since_release = min(since_release, age)
        faults += earlier & FAULTED != 0
        wakes += kind == SERVICE_REQUEST
        differences = earlier ^ entry
        if not differences & WHAT:
            is_unbroken &= earlier & FAULTED != 0
            streak += is_unbroken
        if not differences & FAULTED:
            past[known] = earlier
            known += 1
            same_kind += not differences & KIND
            if not differences & WHAT:
                repeats[repeated] = earlier
                repeated += 1

    run, run_failures = 1, 0
    longest = gap = age_ms(entry, repeats[1]) if repeated > 1 else NEVER_MS
    while run < repeated and age_ms(repeats[run - 1], repeats[run]) <= 2 * longest + 3000:
        longest = max(longest, age_ms(repeats[run - 1], repeats[run]))
        run_failures += repeats[run] & FAILED
        run += 1
    recalled.repeats = repeated - 1
    recalled.faults = faults
    recalled.streak = streak
    has_setbacks = faults and not entry & FAULTED
    recalled.setbacks = _setbacks(history[:recent]) if has_setbacks else 0
    recalled.wakes = wakes
    recalled.since_repeat_ms = gap
    recalled.since_attach_ms = since_attach
    recalled.since_release_ms = since_release
    recalled.run_length = run
    recalled.run_failures = run_failures
    recalled.run_ms = age_ms(entry, repeats[run - 1])
    return known, repeated, same_kind


@helper
def _setbacks(history: NDArray[np.int32]) -> int:
    """How often the network has failed the thing that it failed last, since that worked twice.

    A victim has many, as it goes on only until it gets through. A loop goes on regardless.
    """
    what = setbacks = successes = 0
    for earlier in history[::-1]:
        what = earlier & WHAT if earlier & FAULTED else what
    for earlier in history:
        if earlier & WHAT == what and successes < 2:
            setbacks += earlier & FAULTED != 0
            successes += not earlier & FAULTED
    return setbacks
