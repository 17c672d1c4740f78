"""MAC PDUs in a capture, in Wireshark's `mac-nr` framing (epan/dissectors/packet-mac-nr.h).

The framing is found behind UDP on any link, behind exported-PDU tags, or alone on link type 157.
"""

from collections import Counter

import numpy as np
import polars as pl

from cellsight.capture.batch import Batch
from cellsight.capture.octets import find, has, literal, u8, u16
from cellsight.kernels import Bytes, Row, Rows, helper, kernel
from cellsight.radio.rows import (
    BLANK,
    DL,
    FIRST_DATA_LCID,
    LAST_DATA_LCID,
    MAC,
    ROW,
    UL,
    UNKNOWN,
    to_records,
)

_START, _DISSECTOR = literal(b"mac-nr"), literal(b"mac-nr-framed")
_FRAMED_LINK = 157
_MAX_HEADER_BYTES = 128
"""Room for a link header, VLAN tags, IPv6 and UDP before the start string."""
_UDP_HEADER_BYTES = 8

_PAYLOAD_TAG, _RNTI_TAG, _UEID_TAG, _SUBFRAME_TAG, _PHR_TAG, _HARQ_TAG, _SLOT_TAG = range(1, 8)
_UPLINK, _C_RNTI, _CS_RNTI = 0, 3, 6
_TWO_OCTET_ELCID, _ONE_OCTET_ELCID, _PADDING = 33, 34, 63

_FIXED_BYTES = np.full((2, 64), UNKNOWN)
"""The size of each subPDU that has no length field (TS 38.321, 6.1.3 and tables 6.2.1-1, -2)."""
_FIXED_BYTES[DL, [47, 48, 49, 51, 52, 56]] = 2, 2, 3, 2, 2, 1
_FIXED_BYTES[DL, [57, 58, 59, 60, 61, 62]] = 4, 1, 0, 0, 1, 6
_FIXED_BYTES[UL, [0, 35, 36, 44, 48, 49, 52]] = 8, 6, 8, 2, 4, 1, 6
_FIXED_BYTES[UL, [53, 55, 57, 58, 59, 61]] = 2, 0, 2, 2, 1, 1


def is_mac_nr(batch: Batch) -> bool:
    """Whether a capture that starts with these packets is a base station's, and not a core's."""
    first = Batch(batch.data, batch.rows[:16])
    is_tagged = any(b"mac-nr" in packet[:_MAX_HEADER_BYTES] for packet in first.payloads())
    return is_tagged or _FRAMED_LINK in first.rows["link"]


def read_pdus(batch: Batch, losses: Counter[str]) -> pl.DataFrame:
    rows = np.empty(len(batch.rows), ROW)
    count, partly_read = _walk(batch.data, batch.rows, BLANK, rows)
    losses["packets that are not MAC-NR"] += len(rows) - count
    losses["the last subheaders of PDUs cut by the snap length"] += partly_read
    return to_records(rows[:count])


@kernel
def _walk(data: Bytes, packets: Rows, blank: Rows, rows: Rows) -> tuple[int, int]:
    count = partly_read = 0
    for packet in packets:
        frame = data[packet.start : packet.end]
        at, end = _find_context(frame, packet.link)
        rows[count] = blank[0]
        row = rows[count]
        row.time, row.channel = packet.time // 1000, MAC
        row.direction = UL if u8(frame, at + 1) == _UPLINK else DL
        rnti_type = u8(frame, at + 2)
        at = _read_tags(frame, at + 3, row)
        if at == UNKNOWN:
            continue
        row.total_len, row.payload_len, row.sdus = end - at, 0, 0
        if rnti_type in (_C_RNTI, _CS_RNTI):
            partly_read += not _read_subpdus(frame, at, end, row)
        count += 1
    return count, partly_read


@helper
def _find_context(frame: Bytes, link: int) -> tuple[int, int]:
    """Where the framing's fixed fields start, and where the PDU ended before any snap length."""
    head = frame[:_MAX_HEADER_BYTES]
    at = find(head, 0, _START)
    if link == _FRAMED_LINK and at > _UDP_HEADER_BYTES:
        return 0, len(frame)
    if at == len(head):
        return len(frame), len(frame)
    if has(frame, at, _DISSECTOR):
        at = 0
        while u16(frame, at):  # exported-PDU tags, up to the end tag
            at += 4 + u16(frame, at + 2)
        return at + 4, len(frame)
    udp_length = u16(frame, at - 4)
    is_believable = udp_length > _UDP_HEADER_BYTES + len(_START)
    return at + len(_START), at - _UDP_HEADER_BYTES + udp_length if is_believable else len(frame)


@helper
def _read_tags(frame: Bytes, at: int, row: Row) -> int:
    """Where the PDU starts."""
    while True:
        tag, value = u8(frame, at), u16(frame, at + 1)
        if tag == _PAYLOAD_TAG:
            return at + 1
        if tag == _RNTI_TAG:
            row.rnti = value
        elif tag == _SUBFRAME_TAG:
            row.frame, row.slot = value >> 4, value & 0xF
        elif tag == _SLOT_TAG:
            row.frame, row.slot = value, u16(frame, at + 3)
        elif tag == _HARQ_TAG:
            row.harq = value >> 8
        elif tag not in (_UEID_TAG, _PHR_TAG):
            return UNKNOWN
        at += 5 if tag == _SLOT_TAG else 2 if tag in (_PHR_TAG, _HARQ_TAG) else 3


@helper
def _read_subpdus(frame: Bytes, at: int, end: int, row: Row) -> bool:
    """Add up the data SDUs (TS 38.321, 6.1.2). Say whether every subheader was captured."""
    while at < end:
        lcid, is_long = u8(frame, at) & 0x3F, u8(frame, at) & 0x40
        if at >= len(frame):
            return False
        if lcid == _PADDING or (lcid == _ONE_OCTET_ELCID and row.direction == UL):
            break  # uplink control elements follow the last SDU
        at += 3 if lcid == _TWO_OCTET_ELCID else 2 if lcid == _ONE_OCTET_ELCID else 1
        length = _FIXED_BYTES[row.direction, lcid]
        if length == UNKNOWN:
            length = u16(frame, at) if is_long else u8(frame, at)
            at += 2 if is_long else 1
            if at > len(frame):
                return end <= len(frame)
        at += length
        if FIRST_DATA_LCID <= lcid <= LAST_DATA_LCID and at <= end:
            row.payload_len += length
            row.sdus += 1
    return True
