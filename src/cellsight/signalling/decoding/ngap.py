"""NGAP (TS 38.413), in aligned PER (X.691).

A message gives one row for each PDU session that it lists, and then one for itself.
"""

from collections.abc import Iterator

import numpy as np

from cellsight.capture.batch import Batch, select
from cellsight.capture.layers import MESSAGE
from cellsight.capture.octets import NONE, bits, copy, digest, mix, u8, u16, uint
from cellsight.capture.tally import Seen
from cellsight.kernels import Bytes, Ints, Row, Rows, helper, kernel
from cellsight.signalling.decoding import causes
from cellsight.signalling.decoding.identities import put_tunnel, snssai
from cellsight.signalling.decoding.messages import Layout, N2Message
from cellsight.signalling.decoding.nas import CIPHERED, decode_mm


def _outcomes(procedure_code: int) -> range:
    """The events of a procedure: initiating message, successful and unsuccessful outcome."""
    return range(3 * procedure_code, 3 * procedure_code + 3)


DOWNLINK_NAS_TRANSPORT, _, _ = _outcomes(4)
HANDOVER_CANCEL, _, _ = _outcomes(10)
HANDOVER_NOTIFY, _, _ = _outcomes(11)
HANDOVER_REQUIRED, HANDOVER_COMMAND, HANDOVER_PREPARATION_FAILURE = _outcomes(12)
HANDOVER_REQUEST, HANDOVER_REQUEST_ACKNOWLEDGE, HANDOVER_FAILURE = _outcomes(13)
CONTEXT_SETUP_REQUEST, CONTEXT_SETUP_RESPONSE, CONTEXT_SETUP_FAILURE = _outcomes(14)
INITIAL_UE_MESSAGE, _, _ = _outcomes(15)
NG_RESET, _, _ = _outcomes(20)
NG_SETUP_REQUEST, _, _ = _outcomes(21)
PATH_SWITCH_REQUEST, PATH_SWITCH_ACKNOWLEDGE, PATH_SWITCH_FAILURE = _outcomes(25)
RESOURCE_MODIFY_REQUEST, RESOURCE_MODIFY_RESPONSE, _ = _outcomes(26)
RESOURCE_RELEASE_COMMAND, RESOURCE_RELEASE_RESPONSE, _ = _outcomes(28)
RESOURCE_SETUP_REQUEST, RESOURCE_SETUP_RESPONSE, _ = _outcomes(29)
CONTEXT_RELEASE_COMMAND, CONTEXT_RELEASE_COMPLETE, _ = _outcomes(41)
UPLINK_NAS_TRANSPORT, _, _ = _outcomes(46)

# The events of a listed PDU session, and of a connection that a partial reset lists.
(
    SESSION_TO_SET_UP,
    SESSION_SET_UP,
    SESSION_NOT_SET_UP,
    SESSION_TO_MODIFY,
    SESSION_MODIFIED,
    SESSION_NOT_MODIFIED,
    SESSION_TO_RELEASE,
    SESSION_RELEASED,
    SESSION_TO_HAND_OVER,
    CONNECTION_RESET,
) = range(768, 778)

FROM_EITHER_END = NG_RESET, CONNECTION_RESET
"""These are given as uplink messages, whichever end sent them."""

_UPLINK, _DOWNLINK = 1, 0
_DIRECTIONS = np.full(768, NONE)
_DIRECTIONS[
    [
        *(INITIAL_UE_MESSAGE, UPLINK_NAS_TRANSPORT, NG_SETUP_REQUEST, NG_RESET),
        *(CONTEXT_SETUP_RESPONSE, CONTEXT_SETUP_FAILURE, CONTEXT_RELEASE_COMPLETE),
        *(RESOURCE_SETUP_RESPONSE, RESOURCE_MODIFY_RESPONSE, RESOURCE_RELEASE_RESPONSE),
        *(HANDOVER_REQUIRED, HANDOVER_REQUEST_ACKNOWLEDGE, HANDOVER_FAILURE, HANDOVER_NOTIFY),
        *(HANDOVER_CANCEL, PATH_SWITCH_REQUEST),
    ]
] = _UPLINK
_DIRECTIONS[
    [
        *(DOWNLINK_NAS_TRANSPORT, CONTEXT_SETUP_REQUEST, CONTEXT_RELEASE_COMMAND),
        *(RESOURCE_SETUP_REQUEST, RESOURCE_MODIFY_REQUEST, RESOURCE_RELEASE_COMMAND),
        *(HANDOVER_COMMAND, HANDOVER_PREPARATION_FAILURE, HANDOVER_REQUEST),
        *(PATH_SWITCH_ACKNOWLEDGE, PATH_SWITCH_FAILURE),
    ]
] = _DOWNLINK

# ProtocolIE-IDs (9.4.7)
_AMF_UE_NGAP_ID, _CAUSE, _FIVEG_S_TMSI, _GLOBAL_RAN_NODE_ID, _NAS_PDU = 10, 15, 26, 27, 38
_RAN_UE_NGAP_ID, _RESET_TYPE, _RRC_CAUSE, _SOURCE_AMF_UE_NGAP_ID = 85, 88, 90, 100
_SOURCE_TO_TARGET_CONTAINER, _UE_NGAP_IDS, _USER_LOCATION, _UL_TUNNEL = 101, 114, 121, 139
_LIST_EVENTS = np.full(128, NONE)
_LIST_EVENTS[[71, 74]], _LIST_EVENTS[[72, 75]] = SESSION_TO_SET_UP, SESSION_SET_UP
_LIST_EVENTS[[55, 58]], _LIST_EVENTS[73] = SESSION_NOT_SET_UP, SESSION_TO_HAND_OVER
_LIST_EVENTS[[64, 65, 54]] = SESSION_TO_MODIFY, SESSION_MODIFIED, SESSION_NOT_MODIFIED
_LIST_EVENTS[[79, 70]] = SESSION_TO_RELEASE, SESSION_RELEASED

_CAUSE_ROOTS, _CAUSE_BITS = np.array([45, 2, 4, 7, 6]), np.array([6, 1, 2, 3, 3])
_RRC_CAUSE_ROOTS = 10

_PAYLOAD_PROTOCOLS = (60, 60 << 24)  # TS 38.412, 7; some stacks send it in host byte order
_PORT = 38412
_MAX_ROWS = 1024  # of one message: a UE has up to 15 sessions, but a reset may list many UEs

_LAYOUT = Layout(N2Message)


def decode_ngap(messages: Batch, tally: Ints) -> tuple[Ints, Iterator[N2Message]]:
    code, units = messages.rows["code"], messages.rows
    is_named = np.isin(code, _PAYLOAD_PROTOCOLS) | (units["protocol"] == MESSAGE)
    is_named |= (units["src_port"] == _PORT) | (units["dst_port"] == _PORT)
    chosen = is_named | (code == 0)
    units, is_named = select(units, chosen), is_named[chosen]
    rows, done, count = _LAYOUT.empty(0), 0, 0
    while done < len(units):
        grown = _LAYOUT.empty(2 * len(rows) + 2 * len(units) + _MAX_ROWS)
        grown[:count] = rows[:count]
        rows = grown
        state = _LAYOUT.blank, rows, done, count
        done, count = _decode_all(messages.data, units, is_named, *state, tally)
    return _LAYOUT.read(rows[:count])


@helper
def _open_type(data: Bytes, at: int) -> tuple[Bytes, int]:
    """The bytes behind a length determinant (X.691, 11.9), and the place after them.

    Values of 16 kB and more come in fragments, which are moved together in place.
    """
    start = end = NONE
    while True:
        first = u8(data, at)
        if first < 0x80:
            at, size = at + 1, first
        elif first < 0xC0:
            at, size = at + 2, u16(data, at) & 0x3FFF
        else:
            at, size = at + 1, (first & 7) << 14
        if start == NONE:
            start = end = at
        else:
            copy(data[end:], data[at : at + size])
        at, end = at + size, end + size
        if first < 0xC0:
            return data[start:end], at


@helper
def _integer(data: Bytes, first_bit: int, length_bits: int) -> tuple[int, int]:
    """A number behind its length in octets (X.691, 11.5.7.4), and the place after it."""
    size, at = bits(data, first_bit, length_bits) + 1, first_bit + length_bits + 7 >> 3
    return uint(data, at, min(size, 5)), at + size


@helper
def _cause(data: Bytes, first_bit: int) -> int:
    group = bits(data, first_bit, 3)
    if group >= len(_CAUSE_ROOTS):
        return NONE
    if bits(data, first_bit + 3, 1):  # a value that a later release added
        return int(causes.NGAP | group << 8 | _CAUSE_ROOTS[group] + bits(data, first_bit + 5, 6))
    return causes.NGAP | group << 8 | bits(data, first_bit + 4, _CAUSE_BITS[group])


@helper
def _location(value: Bytes) -> int:
    """9.3.1.16, for E-UTRA and NR."""
    access, has_extensions = bits(value, 0, 2), bits(value, 5, 2)
    if access == 0 and not has_extensions and len(value) >= 14:
        return uint(value, 4, 4) >> 4 << 24 | uint(value, 11, 3)
    if access == 1 and not has_extensions and len(value) >= 15:
        return uint(value, 4, 5) >> 4 << 24 | uint(value, 12, 3)
    return NONE


@helper
def decode_setup_transfer(transfer: Bytes, message: Row) -> None:
    """The UPF's end of the tunnel, from a PDU Session Resource Setup Request Transfer (9.3.4.1)."""
    at = 3
    for _ in range(min(u16(transfer, 1), len(transfer))):
        value, following = _open_type(transfer, at + 3)
        size = (bits(value, 4, 8) + 1) // 8
        if u16(transfer, at) == _UL_TUNNEL and size in (4, 16, 20) and len(value) >= size + 6:
            # Of a dual address, IPv4 comes first (TS 38.414, 5.3).
            put_tunnel(message, value[2 : 18 if size == 16 else 6], value[2 + size :])
            return
        at = following


@helper
def _skip_extensions(data: Bytes, at: int) -> int:
    count, at = u16(data, at) + 1, at + 2
    for _ in range(min(count, len(data))):
        at = _open_type(data, at + 3)[1]
    return at


@helper
def _session_item(items: Bytes, at: int, row: Row) -> tuple[Bytes, int]:
    """One item of a list of PDU sessions. Returns its NAS PDU and the place after it."""
    event, optional, nas = row.event, u8(items, at), items[:0]
    row.psi, at = u8(items, at + 1), at + 2
    if event in (SESSION_TO_SET_UP, SESSION_TO_MODIFY):
        if optional & 0x40:
            nas, at = _open_type(items, at)
        optional <<= 1
    if event in (SESSION_TO_SET_UP, SESSION_TO_HAND_OVER):
        flags, sd_end = u8(items, at), at + (5 if u8(items, at) & 0x40 else 2)
        row.snssai = snssai(bits(items, 8 * at + 3, 8), items[at + 2 : sd_end])
        at = _skip_extensions(items, sd_end) if flags & 0x20 else sd_end
    transfer, at = _open_type(items, at)
    if event in (SESSION_TO_SET_UP, SESSION_TO_HAND_OVER):
        decode_setup_transfer(transfer, row)
    elif event in (SESSION_NOT_SET_UP, SESSION_NOT_MODIFIED):
        row.cause = _cause(transfer, 3)
    elif event == SESSION_TO_RELEASE:
        row.cause = _cause(transfer, 2)
    return nas, _skip_extensions(items, at) if optional & 0x40 else at


@helper
def _reset_item(items: Bytes, bit: int, row: Row) -> int:
    """One item of 9.3.3.25. Returns the bit after it."""
    has_amf_id, has_ran_id, has_extensions = (
        bits(items, bit + 1, 1),
        bits(items, bit + 2, 1),
        bits(items, bit + 3, 1),
    )
    bit += 4
    if has_amf_id:
        row.amf_ue_ngap_id, at = _integer(items, bit, 3)
        bit = 8 * at
    if has_ran_id:
        row.ran_ue_ngap_id, at = _integer(items, bit, 2)
        bit = 8 * at
    return 8 * _skip_extensions(items, bit + 7 >> 3) if has_extensions else bit


@helper
def _element(identifier: int, value: Bytes, row: Row) -> None:
    """Any element but NAS and lists."""
    if identifier in (_AMF_UE_NGAP_ID, _SOURCE_AMF_UE_NGAP_ID):
        row.amf_ue_ngap_id = _integer(value, 0, 3)[0]
    elif identifier == _RAN_UE_NGAP_ID:
        row.ran_ue_ngap_id = _integer(value, 0, 2)[0]
    elif identifier == _UE_NGAP_IDS and bits(value, 0, 2) == 0:
        row.amf_ue_ngap_id, at = _integer(value, 4, 3)
        row.ran_ue_ngap_id = _integer(value, 8 * at, 2)[0]
    elif identifier == _UE_NGAP_IDS:
        row.amf_ue_ngap_id = _integer(value, 2, 3)[0]
    elif identifier == _USER_LOCATION:
        row.location = _location(value)
    elif identifier == _CAUSE:
        row.cause = _cause(value, 0)
    elif identifier == _RRC_CAUSE:
        is_extension = bits(value, 0, 1)
        row.rrc_cause = _RRC_CAUSE_ROOTS + bits(value, 2, 6) if is_extension else bits(value, 1, 4)
    elif identifier == _FIVEG_S_TMSI and len(value) >= 7:
        row.tmsi = bits(value, 2, 16) << 32 | uint(value, 3, 4)
    elif identifier == _SOURCE_TO_TARGET_CONTAINER:
        row.token = digest(value)
    elif identifier == _GLOBAL_RAN_NODE_ID and bits(value, 0, 2) == 0:
        row.detail = uint(value, 5, 4) >> max(10 - bits(value, 33, 4), 0)  # 22 to 32 bits


@helper
def _decode(elements: Bytes, head: Row, rows: Rows) -> int:
    """Fill `head`, and a row for each listed item. Returns how many of those, or NONE if broken."""
    nas, at, count = elements[:0], 3, 0
    for _ in range(u16(elements, 1)):
        if at + 4 > len(elements):
            if head.ran_ue_ngap_id == NONE:
                return NONE
            break  # cut by the snap length: what came before still counts
        identifier = u16(elements, at)
        value, at = _open_type(elements, at + 3)
        if identifier == _NAS_PDU:
            nas = _open_type(value, 0)[0]
        elif identifier == _RESET_TYPE and bits(value, 0, 2) == 1:
            is_long = u8(value, 1) >= 0x80
            listed, bit = (u16(value, 1) & 0x3FFF, 24) if is_long else (u8(value, 1), 16)
            for _ in range(min(listed, len(rows) - count, len(value))):
                rows[count] = head
                rows[count].event = CONNECTION_RESET
                bit, count = _reset_item(value, bit, rows[count]), count + 1
        elif identifier < len(_LIST_EVENTS) and _LIST_EVENTS[identifier] != NONE:
            place = 1
            for _ in range(min(u8(value, 0) + 1, len(rows) - count)):
                rows[count] = head
                rows[count].event = _LIST_EVENTS[identifier]
                session_nas, place = _session_item(value, place, rows[count])
                if len(session_nas):
                    decode_mm(session_nas, rows[count])
                count += 1
        else:
            _element(identifier, value, head)
    if len(nas):
        decode_mm(nas, head)
        # A 5GSM message beside a list of one belongs to that session's row.
        only = rows[0]
        is_its_own = only.psi == head.psi or head.event == RESOURCE_RELEASE_COMMAND
        if count == 1 and only.mm_type == NONE and is_its_own:
            decode_mm(nas, only)
            head.mm_type = head.sm_type = NONE
    return count


@kernel
def _decode_all(
    data: Bytes,
    units: Rows,
    is_named: Rows,
    blank: Rows,
    rows: Rows,
    done: int,
    count: int,
    tally: Ints,
) -> tuple[int, int]:
    """Decode units from `done` on, while there is room. Returns the new `done` and `count`."""
    while done < len(units) and count + _MAX_ROWS <= len(rows):
        unit, head = units[done], rows[count + _MAX_ROWS - 1]
        pdu, is_surely_ngap = data[unit.start : unit.end], is_named[done]
        done += 1
        event, elements = 3 * u8(pdu, 1) + bits(pdu, 1, 2), _open_type(pdu, 3)[0]
        if u8(pdu, 0) not in (0, 0x20, 0x40) or len(elements) < 3:
            tally[Seen.BROKEN_NGAP.value] += is_surely_ngap
            continue
        if _DIRECTIONS[event] == NONE:
            tally[Seen.NGAP.value] += is_surely_ngap
            continue
        rows[count + _MAX_ROWS - 1] = blank[0]
        head.order, head.time, head.clock = unit.order, unit.time, unit.clock
        head.origin, head.event, head.flow = mix(unit.flow, unit.sequence), event, unit.flow
        head.is_uplink = _DIRECTIONS[event]
        src, dst = np.int64(unit.src_port), np.int64(unit.dst_port)
        head.ports = src << 16 | dst if head.is_uplink else dst << 16 | src
        copy(head.gnb, unit.src if head.is_uplink else unit.dst)
        copy(head.amf, unit.dst if head.is_uplink else unit.src)
        items = _decode(elements, head, rows[count : count + _MAX_ROWS - 1])
        # S1AP and F1AP have the same shape, and may come with no payload protocol either.
        is_ngap = is_surely_ngap or head.ran_ue_ngap_id != NONE or head.detail != NONE
        if items == NONE or not is_ngap:
            tally[Seen.BROKEN_NGAP.value] += is_surely_ngap
            continue
        tally[Seen.NGAP.value] += 1
        for item in rows[count : count + items]:
            tally[Seen.CIPHERED_NAS.value] += item.mm_type == CIPHERED
            if item.event != CONNECTION_RESET:  # the identifiers may stand behind the list
                item.ran_ue_ngap_id, item.amf_ue_ngap_id = head.ran_ue_ngap_id, head.amf_ue_ngap_id
                item.token = head.token
        tally[Seen.CIPHERED_NAS.value] += head.mm_type == CIPHERED
        count += items
        if not items or head.mm_type != NONE or _stands_alone(event):
            rows[count] = head
            count += 1
    return done, count


@helper
def _stands_alone(event: int) -> bool:
    """Whether a message that lists items says more than they do."""
    return event in (CONTEXT_SETUP_REQUEST, CONTEXT_SETUP_RESPONSE, HANDOVER_REQUEST)
