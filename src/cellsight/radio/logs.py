"""Feeds a text log to its kernel in whole entries, wherever the bytes were cut.

An entry is a line that starts with a time, and the lines after it that do not.
"""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from cellsight.kernels import Bytes, Ints, Rows
from cellsight.radio.rows import ROW, to_records

Scanner = Callable[[Bytes, Ints, Rows], tuple[int, int]]
"""Takes text, the end of each line and rows to fill. Gives the counts of rows and damaged lines."""

MAX_ENTRY_BYTES = 1 << 22
"""The longest real entries, dumps of UE capabilities, stay under a megabyte."""

_DAMAGED = "lines that were cut short or damaged"
_NO_BREAK_SPACE = "\u00a0".encode()
"""What a web page or a ticket makes of the spaces in a pasted log."""
_LAST_ENTRY = re.compile(rb"(?s:.*)\n(?=\d)")
_CUT_IN_A_NUMBER = re.compile(rb"(?:tbs|tb_len|rnti)=\w*\Z")
"""A whole line never ends on one of these."""


def plain(text: bytes) -> bytes:
    """With one kind of line end and of space. The empty line that CRLF leaves does no harm."""
    text = text.replace(b"\r", b"\n")
    return text if text.isascii() else text.replace(_NO_BREAK_SPACE, b" ")


class LogReader:
    """Bytes in, radio records out. Times are as the log wrote them, taken as UTC."""

    def __init__(self, scan: Scanner, losses: Counter[str]) -> None:
        self._scan = scan
        self._losses = losses
        self._held = b""

    def feed(self, block: bytes, *, is_whole: bool = False) -> pl.DataFrame:
        """The records that are now whole. The last entry waits for more, unless `is_whole`."""
        text = plain(self._held + block)
        last_entry = _LAST_ENTRY.match(text)
        cut = last_entry.end() if last_entry else 0
        if is_whole and text.endswith(b"\n"):
            cut = len(text)
        self._held = text[cut:]
        if len(self._held) > MAX_ENTRY_BYTES:
            self._losses["stretches of over 4 MiB without a timestamp"] += 1
            cut, self._held = text.rfind(b"\n") + 1, b" "
        return self._read(text, cut)

    def finish(self) -> pl.DataFrame:
        text, self._held = self._held, b""
        if _CUT_IN_A_NUMBER.search(text[-32:]):
            self._losses[_DAMAGED] += 1
            return self._read(text, text.rfind(b"\n") + 1)
        return self._read(text + b"\n", len(text) + 1)

    def _read(self, block: bytes, size: int) -> pl.DataFrame:
        text = np.frombuffer(block, np.uint8, size)
        ends = np.flatnonzero(text == ord("\n"))
        rows = np.empty(len(ends), ROW)
        count, damaged = self._scan(text, ends, rows)
        self._losses[_DAMAGED] += damaged
        return to_records(rows[:count])
