"""Identifiers as TS 23.003 defines them, which NAS, NGAP, PFCP and SBI share."""

from cellsight.capture.octets import NONE, copy, digest, digit, mix, put_address, u8, u32, uint
from cellsight.kernels import Bytes, Row, helper
from cellsight.signalling.decoding.messages import NO_SD

NO_DIGITS = 1
"""The number that the digits of an IMSI or PEI are appended to."""

_TOO_LONG = 2 * 10**16


@helper
def append_digit(digits: int, value: int) -> int:
    """A filler is left out. The result stops growing once it is too long to be valid."""
    return digits * 10 + value if value < 10 and digits < _TOO_LONG else digits


@helper
def append_bcd(digits: int, data: Bytes) -> int:
    for at in range(len(data)):
        digits = append_digit(append_digit(digits, u8(data, at) & 15), u8(data, at) >> 4)
    return digits


@helper
def append_text(digits: int, text: Bytes, at: int) -> tuple[int, int]:
    """Append the decimal digits at `at`. Also returns the place after them."""
    while digit(u8(text, at)) < 10:
        digits, at = append_digit(digits, digit(u8(text, at))), at + 1
    return digits, at


@helper
def as_imsi(digits: int) -> int:
    """NONE unless there are 6 to 15 digits (2.2)."""
    return digits if 10**6 <= digits < 2 * 10**15 else NONE


@helper
def as_pei(digits: int) -> int:
    """NONE unless there are 14 to 16 digits (6.2)."""
    return digits if 10**14 <= digits < _TOO_LONG else NONE


@helper
def first_hex_digits(data: Bytes) -> int:
    """The 15 digits that `octets.number` reads from the same value written as text."""
    return uint(data, 0, 7) << 4 | u8(data, 7) >> 4


@helper
def snssai(sst: int, sd: Bytes) -> int:
    return sst << 24 | (uint(sd, 0, 3) if len(sd) >= 3 else NO_SD)


@helper
def put_dnn(target: Bytes, labels: Bytes) -> None:
    """Labels with their lengths (9.1) as dotted text. Some cores send plain text instead."""
    if u8(labels, 0) >= len(labels):
        copy(target, labels)
        return
    copy(target, labels[1:])
    at = u8(labels, 0)
    while at < min(len(labels) - 1, len(target)):
        target[at] = ord(".")
        at += u8(labels, at + 1) + 1


@helper
def tunnel_key(address: Bytes, teid: Bytes) -> int:
    return mix(digest(address), u32(teid, 0))


@helper
def put_tunnel(message: Row, address: Bytes, teid: Bytes) -> None:
    put_address(message.upf, address)
    message.tunnel = tunnel_key(address, teid)
