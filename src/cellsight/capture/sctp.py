"""SCTP packets to user messages, each once (RFC 9260, and RFC 8260 for I-DATA).

A flow is named by ports and verification tag, not by addresses, so it stays one flow over the
paths of a multi-homed association and on both sides of a NAT.
"""

import numpy as np

from cellsight.capture.batch import SECOND, UNIT, Batch, in_order, select
from cellsight.capture.fragments import Fragments
from cellsight.capture.layers import FIRST, LAST, MESSAGE, SCTP
from cellsight.capture.octets import digest, mix, u8, u16, u32
from cellsight.capture.recent import new_recent, touch
from cellsight.capture.tally import Seen
from cellsight.kernels import Bytes, Ints, Rows, helper, kernel

REMEMBERED_CHUNKS = 1 << 19
"""Five seconds of the N2 traffic of some millions of subscribers; most repeats come within one."""
LIFETIME = 61 * SECOND
"""Just over RTO.Max, the longest wait before a retransmission."""

_DATA, _I_DATA = 0, 64
_COMMON_HEADER, _DATA_HEADER, _I_DATA_HEADER = 12, 16, 20
_WHOLE, _UNORDERED = FIRST | LAST, 4


class Sctp:
    def __init__(self) -> None:
        self._chunks = new_recent(REMEMBERED_CHUNKS)
        self.fragments = Fragments(by_offset=False)

    def feed(self, units: Batch, tally: Ints) -> Batch:
        data, rows = units
        packets = select(rows, (rows["protocol"] == SCTP) | (rows["protocol"] == MESSAGE))
        most = int((packets["end"] - packets["start"]).sum()) // _DATA_HEADER + len(packets)
        chunks = np.empty(most, UNIT)
        chunks = chunks[: _unbundle(data, packets, self._chunks, chunks, tally)]
        whole = chunks["flags"] == _WHOLE
        if whole.all():
            return Batch(data, chunks)
        joined = self.fragments.feed(Batch(data, select(chunks, ~whole)), tally)
        # A message's last fragment comes before any whole message that is bundled with it.
        return in_order([joined, Batch(data, select(chunks, whole))])


@helper
def _interleaved(chunk: Bytes) -> tuple[int, int]:
    """An I-DATA chunk's place and payload protocol (RFC 8260, 2.1).

    Other messages' TSNs may come between its fragments, so these count on from a hash of their
    message's name. Only the first has the payload protocol.
    """
    flags, last_word = u8(chunk, 1), u32(chunk, 16)
    message = mix(mix(flags & _UNORDERED, u16(chunk, 8) << 8), u32(chunk, 12))
    if flags & FIRST:
        return message & 0xFFFFFFFF, last_word
    return (message & 0xFFFFFFFF) + last_word & 0xFFFFFFFF, 0


@kernel
def _unbundle(data: Bytes, packets: Rows, seen: Rows, chunks: Rows, tally: Ints) -> int:
    count = 0
    for index in range(len(packets)):
        packet = packets[index]
        if packet.protocol == MESSAGE:
            chunks[count] = packet
            chunks[count].flags, chunks[count].sequence = _WHOLE, packet.order
            count += 1
            continue
        flow = mix(mix(0, u32(data, packet.start)), u32(data, packet.start + 4))
        at = packet.start + _COMMON_HEADER
        while at + _DATA_HEADER < packet.end and u16(data, at + 2) >= 4:
            kind, size = u8(data, at), u16(data, at + 2)
            header = _I_DATA_HEADER if kind == _I_DATA else _DATA_HEADER
            if kind in (_DATA, _I_DATA) and header < min(size, packet.end - at):
                chunks[count] = packet
                chunk = chunks[count]
                chunk.flow, chunk.flags = flow, u8(data, at + 1) & _WHOLE
                chunk.sequence, chunk.code = u32(data, at + 4), u32(data, at + 12)
                if kind == _I_DATA:
                    chunk.sequence, chunk.code = _interleaved(data[at : at + header])
                chunk.start, chunk.end = at + header, min(at + size, packet.end)
                # Traces that a node writes itself may give every chunk the same tag and TSN.
                content = digest(data[chunk.start : min(chunk.start + 64, chunk.end)])
                if touch(seen, mix(mix(flow, chunk.sequence), content), chunk.clock, LIFETIME)[1]:
                    count += 1
                else:
                    tally[Seen.COPY.value] += 1
            at += size + 3 & ~3
    return count
