"""HPACK (RFC 7541), as far as a message's path, status and location.

An index counts back from the newest entry, and an encoder never names an evicted one. So there is
no need to follow the table's size, and a decoder that joins late is right about every entry that
it saw added. It only has to tolerate the others.
"""

import numpy as np

from cellsight.capture.octets import NONE, has, literal, number, u8
from cellsight.kernels import Bytes, Row, helper

REQUEST, UNKNOWN_STATUS, BROKEN = 0, -1, -2
"""What a header block is, if not a response with a status code."""

MAX_TEXT = 256
"""Of a path without its query. One with a concealed SUCI takes about 170 bytes."""

_ENTRIES, _RING = 256, 8192  # twice what a table of the default size can hold

TABLE = np.dtype(
    [
        ("count", "i8"),
        ("written", "i8"),
        ("starts", "i8", _ENTRIES),
        ("sizes", "i2", _ENTRIES),
        ("names", "u1", _ENTRIES),
        ("ring", "u1", _RING),
    ]
)

# Appendix B. The code is canonical, so its lengths define it. Longer codes are not URI characters.
_SYMBOLS_BY_LENGTH = {
    5: b"012aceiost",
    6: b" %-./3456789=A_bdfghlmnpru",
    7: b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
    8: b"&*,;XZ",
    10: b'!"()?',
    11: b"'+|",
    12: b"#>",
    13: b"\0$@[]~",
}
_PREFIX_BITS = 13
_HUFFMAN = np.array(
    [
        length << 8 | symbol
        for length, symbols in _SYMBOLS_BY_LENGTH.items()
        for symbol in symbols
        for _ in range(1 << _PREFIX_BITS - length)
    ]
    + [0xFF00] * 2,
    np.int32,
)

_OTHER, _UNKNOWN, _OF_REQUEST, _PATH, _STATUS, _LOCATION = range(6)
_STATIC_ENTRIES = 61
_STATIC_NAMES = np.zeros(_STATIC_ENTRIES + 1, np.uint8)  # Appendix A
_STATIC_NAMES[1:8], _STATIC_NAMES[4:6] = _OF_REQUEST, _PATH
_STATIC_NAMES[8:15], _STATIC_NAMES[46] = _STATUS, _LOCATION
_STATIC_STATUSES = np.array([0] * 8 + [200, 204, 206, 304, 400, 404, 500])
_PATH_NAME, _STATUS_NAME, _LOCATION_NAME = map(literal, (b":path", b":status", b"location"))


@helper
def _integer(block: Bytes, at: int, prefix_bits: int) -> tuple[int, int]:
    """Section 5.1. Returns the value and the place after it."""
    value = u8(block, at) & (1 << prefix_bits) - 1
    if value == (1 << prefix_bits) - 1:
        for shift in range(0, 28, 7):
            at += 1
            value += (u8(block, at) & 0x7F) << shift
            if u8(block, at) < 0x80:
                break
    return value, at + 1


@helper
def _string(block: Bytes, at: int, text: Bytes) -> tuple[int, int]:
    """Section 5.2, up to any query. Returns the size written to `text` and the place after."""
    is_huffman = u8(block, at) & 0x80
    length, at = _integer(block, at, 7)
    end = at + length
    size = window = filled = 0
    while size < len(text):
        while filled < _PREFIX_BITS and at < min(end, len(block)):
            window, filled, at = window << 8 | u8(block, at), filled + 8, at + 1
        prefix = window << _PREFIX_BITS >> filled & (1 << _PREFIX_BITS) - 1
        entry: int = _HUFFMAN[prefix] if is_huffman else 8 << 8 | prefix >> 5
        if entry >> 8 > filled or entry & 0xFF == ord("?"):
            break
        text[size] = entry & 0xFF
        size, filled = size + 1, filled - (entry >> 8)
    return size, end


@helper
def _indexed_name(table: Row, index: int) -> int:
    if index <= _STATIC_ENTRIES:
        return int(np.int64(_STATIC_NAMES[index]))
    age = index - _STATIC_ENTRIES
    if age > min(table.count, _ENTRIES):
        return _UNKNOWN
    return int(np.int64(table.names[(table.count - age) % _ENTRIES]))


@helper
def _literal_name(text: Bytes) -> int:
    if has(text, 0, _PATH_NAME):
        return _PATH
    if has(text, 0, _STATUS_NAME):
        return _STATUS
    if has(text, 0, _LOCATION_NAME):
        return _LOCATION
    return _OF_REQUEST if u8(text, 0) == ord(":") else _OTHER


@helper
def _recall(table: Row, index: int, text: Bytes) -> int:
    entry = (table.count - index + _STATIC_ENTRIES) % _ENTRIES
    start = table.starts[entry]
    size = np.int64(table.sizes[entry]) if table.written - start <= _RING else 0
    for i in range(size):
        text[i] = table.ring[(start + i) % _RING]
    return int(size)


@helper
def _remember(table: Row, name: int, text: Bytes) -> None:
    entry = table.count % _ENTRIES
    table.names[entry], table.starts[entry], table.sizes[entry] = name, table.written, len(text)
    for i in range(len(text)):
        table.ring[(table.written + i) % _RING] = text[i]
    table.count += 1
    table.written += len(text)


@helper
def decode_block(block: Bytes, table: Row, text: Bytes) -> tuple[int, int]:
    """What the block is, and the size of its path or location, which is written to `text`.

    `text` has room for twice `MAX_TEXT`.
    """
    code, head, at = UNKNOWN_STATUS, 0, 0
    while at < len(block):
        first, size = u8(block, at), 0
        value = text[head : head + MAX_TEXT]
        if first & 0xE0 == 0x20:  # 6.3: a new table size
            at = _integer(block, at, 5)[1]
            continue
        index, at = _integer(block, at, 7 if first & 0x80 else 6 if first & 0x40 else 4)
        name = _indexed_name(table, index)
        if first & 0x80:  # 6.1: an indexed field
            if index == 0:
                return BROKEN, 0
            if name >= _PATH and index > _STATIC_ENTRIES:
                size = _recall(table, index, value)
            elif name == _PATH:
                value[0], size = ord("/"), 1
            elif name == _STATUS:
                code = _STATIC_STATUSES[index]
        else:  # 6.2: a literal
            if index == 0:
                size, at = _string(block, at, value[: len(_LOCATION_NAME)])
                name = _literal_name(value[:size])
            is_wanted = name >= _PATH or name == _UNKNOWN
            size, at = _string(block, at, value[: MAX_TEXT if is_wanted else 0])
            if name == _UNKNOWN and size and value[0] == ord("/"):
                name = _PATH
            if first & 0x40:
                _remember(table, name, value[: size if name >= _PATH else 0])
        if name in (_OF_REQUEST, _PATH):
            code = REQUEST
        elif name == _STATUS and number(value[:size], 0, 10) != NONE:
            code = min(number(value[:size], 0, 10), 999)
        if name in (_PATH, _LOCATION) and not head:
            head = size
    return code if at == len(block) else BROKEN, head
