"""Rows in order of time, whatever order they came in, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import polars as pl

RUN_BYTES = 1 << 27
"""Sorted in memory at once. A longer table goes through an unnamed temporary file."""

CHUNK_BYTES = 1 << 21
"""Merging holds about one chunk of each run: 100 MB for 100 million shuffled XDRs."""

FRAME_ROWS = 1 << 17

_PLAIN_BYTES = 1 << 30
"""Past this much, the temporary file is compressed: twice the time for a fifth of the room."""


class _Chunk(NamedTuple):
    first: int
    offset: int
    size: int


def in_order(frames: Iterable[pl.DataFrame], key: str) -> Iterator[pl.DataFrame]:
    """At least one frame, sorted by the time `key`. Rows with one time stay in one frame."""
    runs = _runs(frames)
    run = next(runs)
    if _bytes(run) < RUN_BYTES:
        yield from _cut(sorted_by(run, key), key)
        return
    with tempfile.TemporaryFile() as file:
        chunks = _spill(run, key, file)
        for run in runs:
            chunks += _spill(run, key, file)
        run = run.clear()
        for rows in _merged(sorted(chunks), key, file, run):
            yield from _cut(rows, key)


def _runs(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    size = 0
    for frame in frames:
        held.append(frame)
        if (size := size + _bytes(frame)) >= RUN_BYTES:
            run, held, size = pl.concat(held), [], 0
            yield run
    if held:
        yield pl.concat(held)


def _bytes(rows: pl.DataFrame) -> int:
    # Polars leaves out the 16 bytes that each text takes besides its characters.
    return int(rows.estimated_size()) + 16 * rows.dtypes.count(pl.String()) * len(rows)


def sorted_by(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    return rows if rows[key].is_sorted() else rows.sort(key, maintain_order=True)


def _spill(run: pl.DataFrame, key: str, file: IO[bytes]) -> list[_Chunk]:
    chunks = []
    chunk_rows = max(1, int(len(run) * CHUNK_BYTES / _bytes(run)))
    filled = run.select(column.name for column in run if column.count())
    for rows in sorted_by(filled, key).iter_slices(chunk_rows):
        is_large = file.tell() > _PLAIN_BYTES
        content = rows.write_ipc(
            None, compression="lz4" if is_large else "uncompressed"
        ).getbuffer()
        chunks.append(_Chunk(rows[key].to_physical()[0], file.tell(), file.write(content)))
    return chunks


def _merged(
    chunks: list[_Chunk], key: str, file: IO[bytes], empty: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Chunks come by their first row, so all that is before the next one's first is complete."""
    held = [empty]
    wanted = FRAME_ROWS
    for chunk in chunks:
        if wanted <= 0:
            rows = sorted_by(pl.concat(held, how="diagonal"), key)
            if complete := rows[key].to_physical().search_sorted(chunk.first, "left"):
                yield rows[:complete]
            held = [rows[complete:]]
            # As much again before the next sort, so that no row is sorted many times.
            wanted = max(len(held[0]), FRAME_ROWS)
        file.seek(chunk.offset)
        held.append(pl.read_ipc(file.read(chunk.size)))
        wanted -= len(held[-1])
    yield sorted_by(pl.concat(held, how="diagonal"), key)


def _cut(rows: pl.DataFrame, key: str) -> Iterator[pl.DataFrame]:
    while len(rows) > 2 * FRAME_ROWS:
        times = rows[key].to_physical()
        end = times.search_sorted(times[FRAME_ROWS], "right")
        yield rows[:end].rechunk()
        rows = rows[end:]
    yield rows.rechunk()
