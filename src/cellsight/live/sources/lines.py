"""Rows of a table that arrive a few at a time. One that is spoiled stops nothing but itself."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.files.sources import BLOCK_BYTES, HEAD_BYTES
from cellsight.tables.grids import HEADER_ROWS, whole_lines

Reader = Callable[[Source], Iterator[pl.DataFrame]]

_ROW_NUMBER = re.compile(r"^has only |^row \d+, | \(first in row \d+\)")
_SHORTEST_ROWS = 64
"""Of a part that has failed, this many rows or fewer are tried one by one."""


class _Excerpt(Source):
    """Some rows under their header. Any loss is an error, so that its row can be found."""

    def __init__(self, content: bytes) -> None:
        self.name, self.is_file, self.size = "", False, None
        self.losses = Counter()
        self.head, self._content = content[:HEAD_BYTES], content

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        yield self._content

    def report(self, losses: Mapping[str, int]) -> None:
        if losses:
            raise InputError(self.name, " and ".join(losses))


def find_header(head: bytes, read: Reader) -> bytes | None:
    """All that stands above the first row, if `read` knows the table. JSON Lines have nothing."""
    lines = head.splitlines(keepends=True)[:HEADER_ROWS]
    for count, line in enumerate(lines, start=1):
        if line.endswith(b"\n") and line.strip():
            is_json = line.lstrip().startswith(b"{")
            try:
                list(read(_Excerpt(line if is_json else b"".join(lines[:count]))))
            except InputError:
                continue
            return b"" if is_json else b"".join(lines[:count])
    return None


def read_rows(
    rows: Sequence[bytes],
    header: bytes,
    read: Reader,
    reject: Callable[[int, str], None],
    first: int = 0,
) -> Iterator[pl.DataFrame]:
    """What can be read of `rows`. `reject` is given the index of each other one, and the cause."""
    try:
        frames = list(read(_Excerpt(header + b"\n".join([*rows, b""]))))
    except InputError as error:
        if len(rows) > 1:
            step = 1 if len(rows) <= _SHORTEST_ROWS else -(-len(rows) // 8)
            for start in range(0, len(rows), step):
                yield from read_rows(
                    rows[start : start + step], header, read, reject, first + start
                )
        elif rows[0].strip():
            reject(first, _ROW_NUMBER.sub("", error.cause))
    else:
        yield from filter(len, frames)


def read_growing_table(
    source: Source, header: bytes, read: Reader, reject: Callable[[str, str, bytes], None]
) -> Iterator[pl.DataFrame]:
    def refuse(rows: list[bytes], line: int, index: int, cause: str) -> None:
        reject(f"line {line + index}", cause, rows[index])

    line = header.count(b"\n") + 1
    for block, _ in whole_lines(source, len(header), lambda block: block.rfind(b"\n") + 1):
        rows = block.removesuffix(b"\n").split(b"\n")
        yield from read_rows(rows, header, read, partial(refuse, rows, line))
        line += len(rows)
