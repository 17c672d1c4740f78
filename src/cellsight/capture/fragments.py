"""Putting IP datagrams and SCTP messages back together. Few come in pieces, so this is Python."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from cellsight.capture.batch import PACKET, SECOND, Batch, from_payloads, select
from cellsight.capture.layers import FIRST, FRAGMENT, LAST, LINK_RAW
from cellsight.capture.tally import Seen
from cellsight.kernels import Ints

LIFETIME = 30 * SECOND
"""Linux waits as long for an IP fragment."""
MAX_PIECES = 128
"""Of one flow. The largest datagram takes 119 at the smallest MTU."""
MAX_WAITING_BYTES = 1 << 25
"""Of all flows. Fragments follow each other within microseconds, so only losses wait."""
_PIECE_OVERHEAD = 256


class _Piece(NamedTuple):
    following: int
    flags: int
    payload: bytes


class Fragments:
    """Joins pieces that are numbered by byte offset (IP) or one by one (SCTP's TSN)."""

    def __init__(self, *, by_offset: bool) -> None:
        self._by_offset = by_offset
        self._waiting: OrderedDict[int, tuple[int, dict[int, _Piece]]] = OrderedDict()
        self._bytes = 0

    def feed(self, pieces: Batch, tally: Ints) -> Batch:
        """The wholes that these pieces complete, each on the row of its latest piece."""
        rows, wholes = [], []
        columns = pieces.rows[["flow", "clock", "sequence", "flags"]].tolist()
        for row, (flow, clock, position, flags), payload in zip(
            range(len(columns)), columns, pieces.payloads(), strict=True
        ):
            self._give_up(clock - LIFETIME, tally)
            _, group = self._waiting.setdefault(flow, (clock, {}))
            if position in group:
                continue
            if len(group) == MAX_PIECES:  # a busy association gathers what its losses leave
                oldest = group.pop(next(iter(group)))
                self._bytes -= len(oldest.payload) + _PIECE_OVERHEAD
                tally[Seen.UNFINISHED] += bool(oldest.flags & FIRST)
            following = (position + (len(payload) if self._by_offset else 1)) & 0xFFFFFFFF
            group[position] = _Piece(following, flags, payload)
            self._bytes += len(payload) + _PIECE_OVERHEAD
            if chain := _complete_chain(group):
                payloads = [group.pop(link).payload for link in chain]
                self._bytes -= sum(map(len, payloads)) + _PIECE_OVERHEAD * len(chain)
                rows.append(row)
                wholes.append(b"".join(payloads))
                del self._waiting[flow]
                if group:
                    self._waiting[flow] = clock, group
        finished = select(pieces.rows, np.array(rows, np.int64))
        finished["flags"] &= ~np.uint16(FRAGMENT)
        return from_payloads(finished, wholes)

    def finish(self, tally: Ints) -> None:
        tally[Seen.UNFINISHED] += len(self._waiting)
        self._waiting.clear()
        self._bytes = 0

    def _give_up(self, before: int, tally: Ints) -> None:
        while self._waiting and (
            self._bytes > MAX_WAITING_BYTES or next(iter(self._waiting.values()))[0] < before
        ):
            _, (_, group) = self._waiting.popitem(last=False)
            self._bytes -= sum(len(piece.payload) + _PIECE_OVERHEAD for piece in group.values())
            tally[Seen.UNFINISHED] += 1


def _complete_chain(group: dict[int, _Piece]) -> list[int]:
    """The positions of pieces that lead from a first one to a last one, if there are such."""
    for position in (position for position, piece in group.items() if piece.flags & FIRST):
        chain = [position]
        while not (piece := group[chain[-1]]).flags & LAST:
            following = group.get(piece.following)
            if following is None or following.flags & FIRST or piece.following == chain[-1]:
                break
            chain.append(piece.following)
        else:
            return chain
    return []


def as_packets(datagrams: Batch) -> Batch:
    """Reassembled IP payloads behind an IPv6 header, whose addresses can hold either version."""
    rows = datagrams.rows
    packets = np.zeros(len(rows), PACKET)
    packets["time"], packets["link"] = rows["time"], LINK_RAW
    headers = np.zeros((len(rows), 40), np.uint8)
    headers[:, 0], headers[:, 6] = 0x60, rows["protocol"]
    headers[:, 8:24], headers[:, 24:] = rows["src"], rows["dst"]
    pairs = zip(headers, datagrams.payloads(), strict=True)
    return from_payloads(packets, [header.tobytes() + payload for header, payload in pairs])
