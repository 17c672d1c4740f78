"""Link, tunnel and IP headers: from packets to the transport units inside them."""

import numpy as np

from cellsight.capture.batch import SECOND, UNIT, Batch
from cellsight.capture.octets import (
    NONE,
    copy,
    digest,
    has,
    literal,
    mix,
    put_address,
    u8,
    u16,
    u32,
)
from cellsight.capture.recent import look_up, new_recent, touch
from cellsight.capture.tally import Seen
from cellsight.kernels import AHEAD, Bytes, Ints, Row, Rows, helper, kernel, prefetch

TCP, UDP, SCTP = 6, 17, 132
MESSAGE = 256
"""A whole SCTP user message, which the capture holds without its transport."""

LAST, FIRST, SYN, UNSEQUENCED, FRAGMENT = 1, 2, 4, 8, 16
"""A unit's flags. The first two have the values of SCTP's E and B bits."""

LINK_RAW = 101
_LINK_ETHERNET, _LINK_COOKED, _LINK_COOKED_2, _LINK_EXPORTED = 1, 113, 276, 252
_LINK_BARE_NGAP = 152  # a private link type, as srsRAN uses it
_LINKS_LOOPBACK, _LINKS_RAW = (0, 108), (LINK_RAW, 12, 14, 228, 229)
LINK_NAMES = {
    _LINK_ETHERNET: "Ethernet",
    _LINK_COOKED: "Linux cooked",
    _LINK_COOKED_2: "Linux cooked v2",
    _LINK_EXPORTED: "exported PDU",
    _LINK_BARE_NGAP: "bare NGAP",
    **dict.fromkeys(_LINKS_LOOPBACK, "loopback"),
    **dict.fromkeys(_LINKS_RAW, "raw IP"),
}

# What comes next: an EtherType, or below 256 an IP protocol number.
_IPV4, _IPV6, _ETHERNET, _MPLS, _ERSPAN_2, _ERSPAN_3 = 0x800, 0x86DD, 0x6558, 0x8847, 0x88BE, 0x22EB
_VLANS = (0x8100, 0x88A8, 0x9100)
_IPV4_IN_IP, _IPV6_IN_IP, _IPV6_FRAGMENT, _GRE = 4, 41, 44, 47
_IPV6_OPTIONS = (0, 43, 60)
_MAY_HOLD_MORE = (_GRE, _IPV4_IN_IP, _IPV6_IN_IP, 60)  # 60: options may follow a fragment header
_NOTHING, _UNKNOWN_LINK, _EXPORTED = 0x10000, 0x10001, 0x10002

_GTP_U_PORT, _GENEVE_PORT, _SCTP_OVER_UDP_PORT, _VXLAN_PORTS = 2152, 6081, 9899, (4789, 8472)
_MAX_HEADERS = 24  # a tagged mirror of a tagged overlay has about 14
_COPY_WITHIN = SECOND // 20
_BLANK_ADDRESS = np.zeros(16, np.uint8)

# The tags of an exported PDU, and how the names in the first two begin.
_PROTOCOL_NAME, _TABLE_NAME, _SRC_PORT, _DST_PORT, _TCP_INFO = 12, 14, 25, 26, 34
_SRC_ADDRESSES, _DST_ADDRESSES = (20, 22), (21, 23)
_ETH, _IP, _HTTP, _NGAP, _PFCP = map(literal, (b"eth", b"ip", b"http", b"ngap", b"pfcp"))
_TCP_PORT, _UDP_PORT = literal(b"tcp.port"), literal(b"udp.port")


class Layers:
    """Finds the SCTP, TCP and UDP in packets. User traffic and bare ACKs go no further."""

    def __init__(self) -> None:
        self._fragments = new_recent(1 << 14)

    def feed(self, packets: Batch, clocks: Ints, orders: Ints, tally: Ints) -> Batch:
        units = np.empty(len(packets.rows), UNIT)
        count = _dissect_all(*packets, clocks, orders, self._fragments, units, tally)
        return Batch(packets.data, units[:count])


@helper
def _by_version(frame: Bytes, at: int) -> int:
    version = u8(frame, at) >> 4
    return _IPV4 if version == 4 else _IPV6 if version == 6 else _NOTHING


@helper
def _ethertype(frame: Bytes, at: int) -> int:
    return u16(frame, at) if u16(frame, at) >= 0x600 else _NOTHING


@helper
def _exported(frame: Bytes, unit: Row) -> tuple[int, int]:
    """Wireshark's exported PDUs: tags that name the protocol and its ends, then the PDU."""
    at, name, sequence = 0, 0, NONE
    while u16(frame, at):
        tag, value = u16(frame, at), frame[at + 4 : at + 4 + u16(frame, at + 2)]
        if tag in (_PROTOCOL_NAME, _TABLE_NAME):
            name = at + 4
        elif tag in _SRC_ADDRESSES:
            put_address(unit.src, value)
        elif tag in _DST_ADDRESSES:
            put_address(unit.dst, value)
        elif tag == _SRC_PORT:
            unit.src_port = u32(value, 0)
        elif tag == _DST_PORT:
            unit.dst_port = u32(value, 0)
        elif tag == _TCP_INFO:
            sequence = u32(value, 2)
        at += 4 + len(value)
    at += 4
    if has(frame, name, _ETH):
        return _ETHERNET, at
    if has(frame, name, _IP):
        return _by_version(frame, at), at
    if has(frame, name, _NGAP):
        unit.protocol = MESSAGE
    elif has(frame, name, _PFCP) or has(frame, name, _UDP_PORT):
        unit.protocol = UDP
    elif has(frame, name, _HTTP) or has(frame, name, _TCP_PORT):
        unit.protocol, unit.sequence = TCP, sequence
        unit.flags = UNSEQUENCED if sequence == NONE else 0
    return _EXPORTED, at


@helper
def _link(frame: Bytes, link: int, unit: Row) -> tuple[int, int]:
    """What follows the link header, and where."""
    if link == _LINK_ETHERNET:
        return _ETHERNET, 0
    if link == _LINK_COOKED:
        return _ethertype(frame, 14), 16
    if link == _LINK_COOKED_2:
        return _ethertype(frame, 0), 20
    if link in _LINKS_RAW:
        return _by_version(frame, 0), 0
    if link in _LINKS_LOOPBACK:
        return _by_version(frame, 4), 4
    if link == _LINK_EXPORTED:
        return _exported(frame, unit)
    if link == _LINK_BARE_NGAP:
        unit.protocol = MESSAGE
        return _EXPORTED, 0
    return _UNKNOWN_LINK, 0


@helper
def _wrapper(frame: Bytes, kind: int, at: int) -> tuple[int, int]:
    """What follows a header that only wraps another, and where. Any other header stays put."""
    if kind == _ETHERNET:
        return _ethertype(frame, at + 12), at + 14
    if kind in _VLANS:
        return _ethertype(frame, at + 2), at + 4
    if kind == _MPLS:
        return _by_version(frame, at + 4) if u8(frame, at + 2) & 1 else _MPLS, at + 4
    if kind in _IPV6_OPTIONS:
        return u8(frame, at), at + 8 + 8 * u8(frame, at + 1)
    if kind == _GRE:  # RFC 2890: a checksum, a key and a sequence number are optional
        flags, inner = u8(frame, at), _ethertype(frame, at + 2)
        if inner == _ERSPAN_2 and not flags & 0x10:  # ERSPAN type I has no header of its own
            inner = _ETHERNET
        return inner, at + 4 + 4 * ((flags >> 7) + (flags >> 5 & 1) + (flags >> 4 & 1))
    if kind == _ERSPAN_2:
        return _ETHERNET, at + 8
    if kind == _ERSPAN_3:
        return _ETHERNET, at + 12 + 8 * (u8(frame, at + 11) & 1)
    if kind == UDP:
        port = u16(frame, at + 2)
        if port in _VXLAN_PORTS:
            return _ETHERNET, at + 16
        if port == _GENEVE_PORT:
            return _ethertype(frame, at + 10), at + 16 + 4 * (u8(frame, at + 8) & 0x3F)
        if port == _SCTP_OVER_UDP_PORT or u16(frame, at) == _SCTP_OVER_UDP_PORT:
            return SCTP, at + 8
    return kind, at


@helper
def _is_user_plane(frame: Bytes, kind: int, at: int) -> bool:
    return kind == UDP and _GTP_U_PORT in (u16(frame, at), u16(frame, at + 2))


@helper
def _dissect(frame: Bytes, link: int, unit: Row) -> Seen:
    """Fill `unit` with the innermost transport. Its `protocol` stays 0 if it is of no use."""
    kind, at = _link(frame, link, unit)
    end = len(frame)
    addresses = address_size = 0
    for _ in range(_MAX_HEADERS):
        position = more = identification = 0
        if kind in (_IPV4, _IPV4_IN_IP):
            addresses, address_size = at + 12, 4
            # A length of 0 is what segmentation offload leaves.
            end = at + u16(frame, at + 2) if u16(frame, at + 2) else len(frame)
            position, more = 8 * (u16(frame, at + 6) & 0x1FFF), u8(frame, at + 6) & 0x20
            identification = u16(frame, at + 4)
            kind, at = u8(frame, at + 9), at + max(4 * (u8(frame, at) & 15), 20)
        elif kind in (_IPV6, _IPV6_IN_IP):
            addresses, address_size = at + 8, 16
            end = at + 40 + u16(frame, at + 4) if u16(frame, at + 4) else len(frame)
            kind, at = u8(frame, at + 6), at + 40
        elif kind == _IPV6_FRAGMENT:
            position, more = u16(frame, at + 2) & ~7, u8(frame, at + 3) & 1
            identification = u32(frame, at + 4)
            kind, at = u8(frame, at), at + 8
        else:
            kind, inner = _wrapper(frame, kind, at)
            if inner == at:
                break
            at = inner
        if position or more:
            unit.flags = FRAGMENT | (0 if position else FIRST) | (0 if more else LAST)
            unit.sequence, unit.code = position, identification
            break

    if kind == _UNKNOWN_LINK:
        return Seen.UNKNOWN_LINK
    if kind > 255 and kind != _EXPORTED:
        return Seen.NOT_IP
    if at > min(end, len(frame)):
        return Seen.BROKEN
    if not unit.flags and _is_user_plane(frame, kind, at):
        return Seen.USER_PLANE
    if address_size:
        put_address(unit.src, frame[addresses : addresses + address_size])
        put_address(unit.dst, frame[addresses + address_size : addresses + 2 * address_size])
    unit.start, unit.end, unit.missing = at, min(end, len(frame)), max(end - len(frame), 0)
    if kind == _EXPORTED:
        return Seen.EXPORTED
    if kind not in (TCP, UDP, SCTP) and not (unit.flags and kind in _MAY_HOLD_MORE):
        return Seen.OTHER_IP
    if unit.flags:
        unit.protocol = kind
        return Seen.FRAGMENT
    unit.src_port, unit.dst_port = u16(frame, at), u16(frame, at + 2)
    if kind == TCP:
        unit.sequence, unit.ack = u32(frame, at + 4), u32(frame, at + 8)
        unit.flags = SYN if u8(frame, at + 13) & 2 else 0
        unit.start = min(at + max(4 * (u8(frame, at + 12) >> 4), 20), unit.end)
        unit.protocol = TCP if unit.flags or unit.missing or unit.start < unit.end else 0
        return Seen.TCP
    unit.protocol = kind
    unit.start = min(at + 8, unit.end) if kind == UDP else at
    return Seen.UDP if kind == UDP else Seen.SCTP


@kernel
def _dissect_all(
    data: Bytes,
    packets: Rows,
    clocks: Ints,
    orders: Ints,
    fragments: Rows,
    units: Rows,
    tally: Ints,
) -> int:
    count = 0
    for index in range(len(packets)):
        prefetch(data, packets[min(index + AHEAD, len(packets) - 1)].start)
        packet, unit = packets[index], units[count]
        unit.protocol = unit.flags = unit.src_port = unit.dst_port = unit.sequence = unit.code = 0
        unit.ack = NONE
        copy(unit.src, _BLANK_ADDRESS)
        copy(unit.dst, _BLANK_ADDRESS)
        seen = _dissect(data[packet.start : packet.end], packet.link, unit)
        tally[seen.value] += 1
        if not unit.protocol:
            continue
        unit.time, unit.clock, unit.order = packet.time, clocks[index], orders[index]
        unit.start += packet.start
        unit.end += packet.start
        src, dst = mix(digest(unit.src), unit.src_port), mix(digest(unit.dst), unit.dst_port)
        unit.flow, unit.reverse = mix(src >> 1, dst), mix(dst >> 1, src)
        if seen == Seen.FRAGMENT:
            unit.flow = mix(mix(unit.flow, unit.protocol), unit.code)
            # A datagram's own key marks it as user traffic; a fragment's key shows copies.
            if unit.flags & FIRST and _is_user_plane(data, unit.protocol, unit.start):
                touch(fragments, unit.flow, unit.clock, _COPY_WITHIN)
            if look_up(fragments, unit.flow, unit.clock, _COPY_WITHIN) != NONE:
                continue
            if not touch(fragments, mix(unit.flow, unit.sequence), unit.clock, _COPY_WITHIN)[1]:
                continue
        tally[Seen.CUT_SHORT.value] += unit.missing > 0
        count += 1
    return count
