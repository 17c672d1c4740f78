"""Rows in order of time, whatever order they came in, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, NamedTuple

import polars as pl

RUN_ROWS = 1 << 20
"""Sorted in memory at once. A longer table goes through an unnamed temporary file."""

CHUNK_ROWS = 1 << 14
"""Merging holds up to one chunk of each run: 1.6 million rows for 100 million shuffled ones."""

_MERGE_ROWS = 1 << 18


class _Chunk(NamedTuple):
    first: int
    offset: int
    size: int


def in_order(frames: Iterable[pl.DataFrame], key: str) -> Iterator[pl.DataFrame]:
    """At least one frame, sorted by the time `key`. Rows with one time stay in one frame."""
    runs: Iterator[pl.DataFrame] = (_sorted(run, key) for run in _gathered(frames, RUN_ROWS))
    first = next(runs)
    if len(first) < RUN_ROWS:
        yield first
        return
    with tempfile.TemporaryFile() as file:
        runs = chain([first], runs)
        del first
        chunks = [_spill(part, key, file) for run in runs for part in run.iter_slices(CHUNK_ROWS)]
        yield from _merged(sorted(chunks), key, file)


def _gathered(frames: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    for frame in frames:
        held.append(frame)
        if sum(map(len, held)) >= rows:
            yield pl.concat(held)
            held = []
    if held:
        yield pl.concat(held)


def _sorted(frame: pl.DataFrame, key: str) -> pl.DataFrame:
    return frame if frame[key].is_sorted() else frame.sort(key)


def _spill(part: pl.DataFrame, key: str, file: IO[bytes]) -> _Chunk:
    content = part.write_ipc(None, compression="lz4").getbuffer()
    return _Chunk(part[key].to_physical()[0], file.tell(), file.write(content))


def _merged(chunks: list[_Chunk], key: str, file: IO[bytes]) -> Iterator[pl.DataFrame]:
    """Chunks come by their first row, so all that is before the next one's first is complete."""
    held: list[pl.DataFrame] = []
    enough = _MERGE_ROWS
    for chunk in chunks:
        if sum(map(len, held)) >= enough:
            rows = _sorted(pl.concat(held), key)
            complete = int((rows[key].to_physical() < chunk.first).sum())
            if complete:
                yield rows[:complete]
            held = [rows[complete:]]
            enough = len(held[0]) + max(len(held[0]), _MERGE_ROWS)
        file.seek(chunk.offset)
        held.append(pl.read_ipc(file.read(chunk.size)))
    yield _sorted(pl.concat(held), key)
