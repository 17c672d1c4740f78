"""Reading numbers and text out of bytes, inside kernels.

Past either end of a buffer these read zeros, so a cut or lying length field ends a walk instead of
raising. Decoders slice each element out before they read it, and so cannot see its neighbours.
"""

import numpy as np

from cellsight.kernels import Bytes, helper, unchecked

NONE = -1
"""An absent number. Zero is a valid identifier in most of these protocols."""

_ODD_1, _ODD_2 = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def literal(text: bytes) -> Bytes:
    """A constant that kernels can compare with."""
    return np.frombuffer(text, np.uint8)


@unchecked
def u8(data: Bytes, at: int) -> int:
    return np.int64(data[at]) if 0 <= at < len(data) else 0  # type: ignore[return-value]


@unchecked
def u16(data: Bytes, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@unchecked
def u32(data: Bytes, at: int) -> int:
    return u16(data, at) << 16 | u16(data, at + 2)


@unchecked
def uint(data: Bytes, at: int, size: int) -> int:
    """A big-endian number of up to eight bytes."""
    value = 0
    for i in range(at, at + size):
        value = value << 8 | u8(data, i)
    return value


@unchecked
def bits(data: Bytes, first: int, count: int) -> int:
    """Up to 25 bits, counted from the top of the first byte."""
    return u32(data, first >> 3) >> (32 - (first & 7) - count) & ((1 << count) - 1)


@unchecked
def copy(target: Bytes, source: Bytes) -> None:
    """Copy, from the front, as much as fits."""
    for i in range(min(len(target), len(source))):
        target[i] = source[i]


@unchecked
def has(data: Bytes, at: int, text: Bytes) -> bool:
    """Whether `text` stands at `at`."""
    matched = 0
    while matched < len(text) and u8(data, at + matched) == text[matched]:
        matched += 1
    return matched == len(text)


@unchecked
def find(data: Bytes, at: int, text: Bytes) -> int:
    """The first place from `at` where `text` stands, or the length of `data`."""
    first = u8(text, 0)
    for i in range(max(at, 0), len(data)):
        if data[i] == first and has(data, i, text):
            return i
    return len(data)


@unchecked
def digit(character: int) -> int:
    """The value of a decimal or hexadecimal digit, or 16."""
    if 0x30 <= character <= 0x39:
        return character - 0x30
    return (character | 0x20) - 0x57 if 0x61 <= character | 0x20 <= 0x66 else 16


@unchecked
def number(text: Bytes, at: int, base: int) -> int:
    """The number written at `at`, of up to 15 digits, or NONE."""
    value = NONE
    for i in range(at, at + 15):
        if digit(u8(text, i)) >= base:
            break
        value = max(value, 0) * base + digit(u8(text, i))
    return value


@unchecked
def mix(seed: int, value: int) -> int:
    """Fold a number into a positive 63-bit hash."""
    # Unsigned throughout: to LLVM, a signed overflow is undefined.
    mixed = (np.uint64(seed) ^ np.uint64(value)) * _ODD_1 + _ODD_2
    mixed = (mixed ^ mixed >> np.uint64(32)) * _ODD_2
    return int(np.int64((mixed ^ mixed >> np.uint64(29)) >> np.uint64(1)))


@unchecked
def digest(data: Bytes) -> int:
    """A positive 63-bit hash of some bytes."""
    value = 0
    for at in range(0, len(data), 4):
        value = mix(value, u32(data, at))
    return value


@helper
def put_address(target: Bytes, address: Bytes) -> None:
    """Store an address in 16 bytes; IPv4 is mapped into IPv6 (RFC 4291, 2.5.5.2)."""
    if len(address) == 4:
        for i in range(16):
            target[i] = 0 if i < 10 else 0xFF if i < 12 else address[i - 12]
    elif len(address) == 16:
        copy(target, address)
