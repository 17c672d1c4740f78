"""TCP segments to the bytes of each stream, in order and once (RFC 9293).

A segment that comes early is held until the hole before it fills. The hole counts as a gap in the
capture once the peer acknowledges it, or after `PATIENCE`.
"""

import numpy as np

from cellsight.capture.batch import SECOND, UNIT, Batch, concatenate, select
from cellsight.capture.layers import SYN, TCP, UNSEQUENCED
from cellsight.capture.octets import NONE
from cellsight.capture.recent import look_up, new_recent, touch
from cellsight.capture.tally import Seen
from cellsight.kernels import Ints, Row, Rows, helper, kernel

MAX_STREAMS = 1 << 16
"""Two to a connection. A large core's functions keep a few thousand connections."""
MAX_HELD = 2048
"""Segments of all streams: 3 MB at the usual MTU, 130 MB at worst."""
PATIENCE = 2 * SECOND
"""Covers three retransmissions on a core's own network."""
LIFETIME = 600 * SECOND
"""A stream that is idle for longer is joined afresh."""

OPENS, AFTER_GAP = 1, 2
"""The flags of a run of stream bytes."""

_WINDOW = 1 << 24  # a jump beyond any real window is a new connection whose SYN was missed
_OLD = 30 * SECOND  # and so is a return to bytes that were delivered this long ago
_NOT_HELD = -2
_RUNS, _WAITING, _GAPS = range(3)

_STREAM = np.dtype(
    [
        ("next", "i8"),  # the sequence number that is due
        ("initial", "i8"),
        ("mark", "i8"),  # `next` as it was at `mark_clock`
        ("mark_clock", "i8"),
        ("old", "i8"),  # the mark before that
        ("flags", "i8"),  # for the next run
        ("held", "i8"),  # the row of the first held segment; `links` leads to the others
    ]
)


class Tcp:
    """Gives runs of stream bytes, whose `code` is a slot below `MAX_STREAMS` for the stream."""

    def __init__(self) -> None:
        self._flows = new_recent(MAX_STREAMS)
        self._streams = np.zeros(MAX_STREAMS, _STREAM)
        self._streams["held"] = NONE
        self._held = Batch(np.empty(0, np.uint8), np.empty(0, UNIT))

    def feed(self, units: Batch, tally: Ints, *, ended: bool = False) -> Batch:
        fresh = Batch(units.data, select(units.rows, units.rows["protocol"] == TCP))
        data, segments = concatenate([self._held, fresh])
        links = np.full(len(segments), _NOT_HELD, np.int64)
        runs = np.empty(len(segments), UNIT)
        carried, counts = len(self._held.rows), np.zeros(3, np.int64)
        _sequence(segments, carried, ended, self._flows, self._streams, links, runs, counts)
        tally[Seen.TCP_GAP] += counts[_GAPS]
        self._held = Batch(data, select(segments, links != _NOT_HELD)).compact()
        self._streams["held"][self._held.rows["code"]] = NONE
        return Batch(data, runs[: counts[_RUNS]])


@helper
def _ahead(sequence: int, other: int) -> int:
    """How far one sequence number is past another, across the wrap."""
    return (sequence - other + 0x80000000 & 0xFFFFFFFF) - 0x80000000


@helper
def _hold(segments: Rows, row: int, stream: Row, links: Ints) -> None:
    before, after = NONE, stream.held
    while after != NONE and _ahead(segments[row].sequence, segments[after].sequence) >= 0:
        before, after = after, links[after]
    links[row] = after
    if before == NONE:
        stream.held = row
    else:
        links[before] = row


@helper
def _deliver(
    segments: Rows, stream: Row, until: int, now: Row, links: Ints, runs: Rows, counts: Ints
) -> None:
    """Deliver the held segments that are due, and those up to `until` across any hole."""
    while stream.held != NONE:
        row = stream.held
        segment = segments[row]
        hole = _ahead(segment.sequence, stream.next)
        if hole > 0 and _ahead(segment.sequence, until) > 0:
            break
        stream.held, links[row] = links[row], _NOT_HELD
        counts[_WAITING] -= 1
        if hole > 0:
            stream.flags |= AFTER_GAP
            counts[_GAPS] += 1
        start = segment.start - min(hole, 0)
        if start < segment.end:
            runs[counts[_RUNS]] = segment
            run = runs[counts[_RUNS]]
            run.start, run.flags, run.order, run.clock = start, stream.flags, now.order, now.clock
            counts[_RUNS] += 1
            stream.flags = 0
        if start < segment.end + segment.missing:
            stream.next = segment.sequence + segment.end - segment.start + segment.missing
            stream.flags |= AFTER_GAP if segment.missing else 0


@helper
def _starts_anew(segment: Row, stream: Row) -> bool:
    if segment.flags & SYN:
        return bool(segment.sequence != stream.initial or segment.clock - stream.mark_clock > _OLD)
    is_old = stream.old != NONE and _ahead(segment.sequence, stream.old) < -1  # -1: a keep-alive
    return bool(is_old or abs(_ahead(segment.sequence, stream.next)) > _WINDOW)


@kernel
def _sequence(
    segments: Rows,
    carried: int,
    ended: bool,
    flows: Rows,
    streams: Rows,
    links: Ints,
    runs: Rows,
    counts: Ints,
) -> None:
    oldest = 0
    for row in range(len(segments)):
        segment = segments[row]
        if row >= carried:
            while oldest < row:
                if links[oldest] != _NOT_HELD:
                    held = segments[oldest]
                    if segment.clock - held.clock <= PATIENCE and counts[_WAITING] < MAX_HELD:
                        break
                    stream = streams[held.code]
                    _deliver(segments, stream, held.sequence, segment, links, runs, counts)
                oldest += 1
            peer = look_up(flows, segment.reverse, segment.clock, LIFETIME)
            if peer != NONE and segment.ack != NONE:
                _deliver(segments, streams[peer], segment.ack, segment, links, runs, counts)

            segment.code, is_new = touch(flows, segment.flow, segment.clock, LIFETIME)
            stream = streams[segment.code]
            if segment.flags & UNSEQUENCED:
                segment.sequence = stream.next
            elif segment.flags & SYN:
                segment.sequence += 1
            if is_new or _starts_anew(segment, stream):
                _deliver(segments, stream, stream.next + _WINDOW, segment, links, runs, counts)
                stream.next = stream.initial = stream.mark = segment.sequence
                stream.mark_clock, stream.old, stream.flags = segment.clock, NONE, OPENS
            elif segment.clock - stream.mark_clock > _OLD:
                stream.old, stream.mark, stream.mark_clock = stream.mark, stream.next, segment.clock
        stream = streams[segment.code]
        _hold(segments, row, stream, links)
        counts[_WAITING] += 1
        _deliver(segments, stream, stream.next, segment, links, runs, counts)
    for row in range(len(segments) if ended else 0):
        held, last = segments[row], segments[len(segments) - 1]
        _deliver(segments, streams[held.code], held.sequence, last, links, runs, counts)
