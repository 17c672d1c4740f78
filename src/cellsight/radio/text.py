"""What log kernels share: keys, numbers and clocks, read straight from bytes.

Each helper takes the text, a position and the end of the line, never reads past that end, and
returns what it found with the position after it. Fields are found by key, never by position.
"""

import numpy as np

from cellsight.kernels import Bytes, helper, unchecked
from cellsight.radio.rows import RNTIS, UNKNOWN

SPACE, HASH, PLUS, COMMA, MINUS, DOT, ZERO, NINE, COLON, EQUALS, OPEN, CLOSE = b" #+,-.09:=[]"
_TAB, _TILDE, _LOWER_A, _LOWER_F, _LOWER_X = b"\t~afx"
_LOWER_CASE_BIT = 0x20
_MAX_DIGITS = 12
"""Enough for seconds since 1970, and far from overflowing as microseconds."""

# Tables in place of tests keep the loop over every byte free of branches that cannot be foreseen.
_IN_WORD = np.array([0 if byte < ZERO or byte == OPEN else -1 for byte in range(256)])
_ENDS_KEY = np.isin(range(256), [EQUALS, COLON])

SECOND_US = 1_000_000
_HOUR_US = 3600 * SECOND_US
_DAY_US = 24 * _HOUR_US
_MAX_STEP_BACK_US = 2 * _HOUR_US
"""A clock without a date that falls further than summer time explains has passed midnight."""
_LAST_US = 7_258_118_400 * SECOND_US
"""The year 2200. A later time is damage."""


def word(text: str) -> int:
    """The number by which kernels know a word: its last eight bytes."""
    return int.from_bytes(text.encode()[-8:], "big")


@unchecked
def byte_at(text: Bytes, at: int, end: int) -> int:
    """The byte at `at`, or 0 outside the line."""
    return np.int64(text[np.uint64(at)]) if 0 <= at < min(end, len(text)) else 0  # type: ignore[return-value]


@helper
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@helper
def is_binary(byte: int) -> bool:
    """Whether no line of a log starts with this byte."""
    return byte < _TAB or byte > _TILDE


@unchecked
def next_key(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """The next word that ends in "=" or ":", with that sign; 0 if there is none.

    Punctuation starts a new word, so `c-rnti=` and `tc-rnti=` both read as `rnti=`.
    """
    key = 0
    for position in range(max(at, 0), min(end, len(text))):
        byte = np.int64(text[np.uint64(position)])
        key = (key << 8 | byte) & _IN_WORD[byte]
        if _ENDS_KEY[byte]:
            return key, position + 1
    return 0, end


@helper
def skip_spaces(text: Bytes, at: int, end: int) -> int:
    while at < end and byte_at(text, at, end) <= SPACE:
        at += 1
    return at


@helper
def read_word(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """The next run of bytes between spaces."""
    at = skip_spaces(text, at, end)
    value = 0
    while byte_at(text, at, end) > SPACE:
        value = value << 8 | byte_at(text, at, end)
        at += 1
    return value, at


@helper
def read_int(text: Bytes, at: int, end: int) -> tuple[int, int]:
    value, start = 0, at
    while is_digit(byte_at(text, at, end)):
        value = value * 10 + byte_at(text, at, end) - ZERO
        at += 1
    return (value if 0 < at - start <= _MAX_DIGITS else UNKNOWN), at


@helper
def read_hex(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """A 16-bit identifier in hexadecimal, with or without "0x"."""
    if byte_at(text, at + 1, end) == _LOWER_X:
        at += 2
    value, start = 0, at
    while True:
        byte = byte_at(text, at, end)
        if is_digit(byte):
            value = min(value * 16 + byte - ZERO, RNTIS)
        elif _LOWER_A <= byte | _LOWER_CASE_BIT <= _LOWER_F:
            value = min(value * 16 + (byte | _LOWER_CASE_BIT) - _LOWER_A + 10, RNTIS)
        else:
            return (value if at > start and value < RNTIS else UNKNOWN), at
        at += 1


@helper
def read_millionths(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """The fraction that starts with the point at `at`; 0 if there is no point."""
    value, unit = 0, SECOND_US
    if byte_at(text, at, end) == DOT:
        at += 1
        while is_digit(byte_at(text, at, end)):
            unit //= 10
            value += (byte_at(text, at, end) - ZERO) * unit
            at += 1
    return value, at


@helper
def read_float(text: Bytes, at: int, end: int) -> tuple[float, int]:
    sign = byte_at(text, at, end)
    whole, at = read_int(text, at + (sign in (MINUS, PLUS)), end)
    fraction, at = read_millionths(text, at, end)
    value = np.nan if whole == UNKNOWN else whole + fraction / 1e6
    return (-value if sign == MINUS else value), at


@helper
def read_time(text: Bytes, at: int, end: int, last_us: int) -> tuple[int, int]:
    """Microseconds since 1970, from a date and time, a time of day, or seconds with a fraction.

    A time of day takes its date from `last_us`, the time of the line before.
    """
    first, at = read_int(text, at, end)
    sign = byte_at(text, at, end)
    if first == UNKNOWN:
        return UNKNOWN, at
    if sign == DOT:
        fraction, at = read_millionths(text, at, end)
        return _plausible(first * SECOND_US + fraction), at
    midnight, hour = last_us - last_us % _DAY_US, first
    if sign == MINUS:
        month, at = read_int(text, at + 1, end)
        day, at = read_int(text, at + 1, end)
        hour, at = read_int(text, at + 1, end)
        if not (first <= 9999 and 1 <= month <= 12 and 1 <= day <= 31):
            return UNKNOWN, at
        midnight = _days_since_1970(first, month, day) * _DAY_US
    if byte_at(text, at, end) != COLON:
        return UNKNOWN, at
    minute, at = read_int(text, at + 1, end)
    second, at = read_int(text, at + 1, end)
    fraction, at = read_millionths(text, at, end)
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second <= 60):
        return UNKNOWN, at
    time = midnight + ((hour * 60 + minute) * 60 + second) * SECOND_US + fraction
    if sign != MINUS and time < last_us - _MAX_STEP_BACK_US:
        time += _DAY_US
    elif sign != MINUS and time > last_us + _DAY_US - _MAX_STEP_BACK_US and time >= _DAY_US:
        time -= _DAY_US  # a straggler from just before midnight
    return _plausible(time), at


@helper
def _plausible(time_us: int) -> int:
    return time_us if 0 <= time_us < _LAST_US else UNKNOWN


@helper
def _days_since_1970(year: int, month: int, day: int) -> int:
    # Counting years from March puts the leap day last, and months then follow 153 days in 5.
    years = year - (month <= 2)
    leap_days = years // 4 - years // 100 + years // 400
    return years * 365 + leap_days + (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469
