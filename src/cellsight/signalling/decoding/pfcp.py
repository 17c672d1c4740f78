"""PFCP session messages (TS 29.244), each once."""

from collections.abc import Iterator

from cellsight.capture.batch import SECOND, Batch, select
from cellsight.capture.octets import NONE, copy, digest, mix, put_address, u8, u16, uint
from cellsight.capture.recent import new_recent, touch
from cellsight.capture.tally import Seen
from cellsight.kernels import Bytes, Ints, Row, Rows, helper, kernel
from cellsight.signalling.decoding import causes
from cellsight.signalling.decoding.identities import (
    NO_DIGITS,
    append_bcd,
    as_imsi,
    as_pei,
    put_dnn,
    snssai,
    tunnel_key,
)
from cellsight.signalling.decoding.messages import Layout, N4Message

ESTABLISHMENT_REQUEST, ESTABLISHMENT_RESPONSE = 50, 51  # Table 7.3-1
MODIFICATION_REQUEST, MODIFICATION_RESPONSE = 52, 53
DELETION_REQUEST, DELETION_RESPONSE = 54, 55

BUFFERS, FORWARDS = 0, 1
"""What a modification does with the downlink."""

REMEMBERED_MESSAGES = 1 << 19
"""Ten seconds of the N4 traffic of some millions of subscribers."""
LIFETIME = 30 * SECOND
"""Longer than the usual three retransmissions, some seconds apart."""

_PORT, _VERSION, _HAS_SEID, _FOLLOW_ON, _SESSION_HEADER = 8805, 1, 0x1, 0x4, 16

# Table 8.1.2-1
_CREATE_PDR, _PDI, _CREATE_QER, _CREATED_PDR, _UPDATE_FAR, _UPDATE_FORWARDING = 1, 2, 7, 8, 10, 11
_CREATE_FAR, _FORWARDING, _CREATE_ENDPOINT, _CREATED_ENDPOINT = 3, 4, 127, 128
_CAUSE, _SOURCE_INTERFACE, _F_TEID, _APPLY_ACTION, _F_SEID, _OUTER_HEADER = 19, 20, 21, 44, 57, 84
_UE_IP_ADDRESS, _QFI, _USER_ID, _APN_DNN, _INTERFACE_TYPE, _SNSSAI = 93, 124, 141, 159, 160, 257
_DESTINATION_INTERFACE = 42
_GROUPS = (_CREATE_PDR, _PDI, _CREATE_QER, _CREATED_PDR, _CREATE_ENDPOINT, _CREATED_ENDPOINT)
_FAR_GROUPS = (_UPDATE_FAR, _UPDATE_FORWARDING, _CREATE_FAR, _FORWARDING)
_ACCESS, _FIRST_N3_TYPE, _LAST_N3_TYPE = 0, 11, 15
_BUFFER_OR_DROP = 0x5

_LAYOUT = Layout(N4Message)


class Pfcp:
    def __init__(self) -> None:
        self._seen = new_recent(REMEMBERED_MESSAGES)

    def feed(self, datagrams: Batch, tally: Ints) -> tuple[Ints, Iterator[N4Message]]:
        data, units = datagrams
        units = select(units, units["end"] > units["start"])
        is_bundle = data[units["start"]] & (0xE0 | _FOLLOW_ON) == _VERSION << 5 | _FOLLOW_ON
        bundled = int((units["end"] - units["start"])[is_bundle].sum()) // _SESSION_HEADER
        rows = _LAYOUT.empty(len(units) + bundled)
        return _LAYOUT.read(
            rows[: _decode_all(data, units, self._seen, _LAYOUT.blank, rows, tally)]
        )


@helper
def _address(value: Bytes, at: int, has_ipv4: int, has_ipv6: int) -> tuple[Bytes, bool]:
    """The IPv4 address where there are both, and whether there is any."""
    size = 4 if has_ipv4 else 16 if has_ipv6 else 0
    return value[at : at + size], size > 0 and at + size <= len(value)


@helper
def _is_ipv4(address: Bytes) -> bool:
    return u16(address, 0) == 0 and u16(address, 10) == 0xFFFF


@helper
def _user_id(value: Bytes, message: Row) -> None:
    """8.2.101."""
    at = 1
    if u8(value, 0) & 1:
        message.imsi = as_imsi(append_bcd(NO_DIGITS, value[2 : 2 + u8(value, 1)]))
        at += 1 + u8(value, 1)
    if u8(value, 0) & 2:
        message.pei = as_pei(append_bcd(NO_DIGITS, value[at + 1 : at + 1 + u8(value, at)]))


@helper
def _decode(elements: Bytes, message: Row) -> None:
    """Walk into the groups that matter as if they were flat, which needs no stack."""
    is_modification = message.event == MODIFICATION_REQUEST
    at, interface = 0, _ACCESS
    while at + 4 <= len(elements):
        kind, value = u16(elements, at), elements[at + 4 : at + 4 + u16(elements, at + 2)]
        flags = u8(value, 0)
        at += 4
        if kind in _FAR_GROUPS if is_modification else kind in _GROUPS:
            interface = _ACCESS  # an update names it only if it changes
            continue
        at += len(value)
        if kind == _CAUSE:
            message.cause = causes.PFCP | flags
        elif kind == _F_SEID and message.event == ESTABLISHMENT_RESPONSE:
            message.seid = uint(value, 1, 8)
        elif kind in (_SOURCE_INTERFACE, _DESTINATION_INTERFACE):
            interface = flags & 15
        elif kind == _F_TEID and interface == _ACCESS and message.tunnel == NONE:  # 8.2.3
            address, is_there = _address(value, 5, flags & 1, flags & 2)
            if is_there:
                message.tunnel = tunnel_key(address, value[1:])
        elif kind == _UE_IP_ADDRESS and (flags & 2 or not _is_ipv4(message.ue_ip)):  # 8.2.62
            put_address(message.ue_ip, _address(value, 1, flags & 2, flags & 1)[0])
        elif kind == _APPLY_ACTION and flags & _BUFFER_OR_DROP and message.user_plane == NONE:
            message.user_plane = BUFFERS
        elif kind == _OUTER_HEADER and flags & 3 and interface == _ACCESS:  # 8.2.56, for GTP-U
            message.user_plane = FORWARDS
            put_address(message.gnb, _address(value, 6, flags & 1, flags & 2)[0])
        elif kind == _USER_ID:
            _user_id(value, message)
        elif kind == _APN_DNN:
            put_dnn(message.dnn, value)
        elif kind == _SNSSAI:
            message.snssai = snssai(flags, value[1:])
        # The EPC uses PFCP too, but has no QoS flows, slices, N3 or N9.
        is_n3 = kind == _INTERFACE_TYPE and _FIRST_N3_TYPE <= flags & 0x3F <= _LAST_N3_TYPE
        message.is_5g |= is_n3 or kind == _SNSSAI or (kind == _QFI and flags != 0)


@helper
def _message_size(datagram: Bytes, unit: Row) -> int:
    """Of the PFCP message that starts the datagram, or 0. Off the usual port it has to fit well."""
    size = 4 + u16(datagram, 2)
    if u8(datagram, 0) >> 5 != _VERSION or size < 8:
        return 0
    if unit.src_port == _PORT or unit.dst_port == _PORT:
        return size if size <= len(datagram) + unit.missing else 0
    is_session = ESTABLISHMENT_REQUEST <= u8(datagram, 1) <= DELETION_RESPONSE
    return size if is_session and u8(datagram, 0) & _HAS_SEID and size == len(datagram) else 0


@kernel
def _decode_all(data: Bytes, units: Rows, seen: Rows, blank: Rows, rows: Rows, tally: Ints) -> int:
    count = 0
    for unit in units:
        rest = data[unit.start : unit.end]
        while len(rest):
            size = _message_size(rest, unit)
            if not size:
                tally[Seen.BROKEN_PFCP.value] += unit.src_port == _PORT or unit.dst_port == _PORT
                break
            pdu, rest = rest[:size], rest[size if u8(rest, 0) & _FOLLOW_ON else len(rest) :]
            if not touch(seen, mix(unit.flow, digest(pdu[:64])), unit.clock, LIFETIME)[1]:
                tally[Seen.COPY.value] += 1
                continue
            tally[Seen.PFCP.value] += 1
            event = u8(pdu, 1)
            if (
                not ESTABLISHMENT_REQUEST <= event <= DELETION_RESPONSE
                or len(pdu) < _SESSION_HEADER
            ):
                continue
            rows[count] = blank[0]
            message, is_request = rows[count], event % 2 == 0
            message.order, message.time, message.clock = unit.order, unit.time, unit.clock
            message.origin = mix(unit.flow if is_request else unit.reverse, uint(pdu, 12, 3))
            message.event, message.seid, message.is_5g = event, uint(pdu, 4, 8), 0
            copy(message.smf, unit.src if is_request else unit.dst)
            copy(message.upf, unit.dst if is_request else unit.src)
            _decode(pdu[_SESSION_HEADER:], message)
            tally[Seen.PFCP_5G.value] += message.is_5g
            count += 1
    return count
