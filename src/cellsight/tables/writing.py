"""Frames to CSV, Parquet or JSON Lines, a batch at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from queue import Full, Queue
from typing import BinaryIO, Literal

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from cellsight.errors import InputError
from cellsight.files import replacing
from cellsight.tables.formulas import disarm

RFC_3339 = "%Y-%m-%dT%H:%M:%S%.6fZ"

_Writer = Callable[[Iterator[pl.DataFrame], BinaryIO], None]


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], out: str | os.PathLike[str]) -> None:
    """Write at least one frame, all of one schema, in the format that `out`'s extension names.

    "-", a pipe and a device get CSV. `out` is checked before the first frame is asked for, and
    an existing file is replaced only once the new one is whole.
    """
    write = _writer_for(out)
    with replacing(out) as file:
        write(map(_in_utc, [frames] if isinstance(frames, pl.DataFrame) else frames), file)


def check_output(out: str | os.PathLike[str]) -> None:
    """Refuse a name that `write_table` would refuse, for callers that work before they write."""
    _writer_for(out)


def to_json_lines(frame: pl.DataFrame) -> bytes:
    return frame.with_columns(cs.datetime().dt.to_string(RFC_3339)).write_ndjson().encode()


def to_parquet(frame: pl.DataFrame, compression: Literal["lz4", "zstd"]) -> bytes:
    frame.write_parquet(content := BytesIO(), compression=compression)
    return content.getvalue()


def _writer_for(out: str | os.PathLike[str]) -> _Writer:
    path = Path(out)
    if path.is_dir():
        raise InputError(out, "is a folder: name a .csv, .parquet or .jsonl file")
    if writer := _WRITERS.get(path.suffix.lower()):
        return writer
    if os.fspath(out) == "-" or path.is_fifo() or path.is_char_device():
        return _write_csv
    raise InputError(out, "must end in .csv, .parquet or .jsonl")


def _in_utc(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(cs.datetime().dt.convert_time_zone("UTC").dt.cast_time_unit("us"))


def _write_csv(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    for index, frame in enumerate(frames):
        # One write of our own, so that a full disk or a closed pipe is Python's usual OSError.
        text = disarm(frame).write_csv(include_header=index == 0, datetime_format=RFC_3339)
        file.write(text.encode())


def _write_json_lines(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    for frame in frames:
        file.write(to_json_lines(frame))


def _write_parquet(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    # Polars pulls batches on a thread of its own. A queue keeps their making on this one, where
    # errors and Ctrl-C arrive unchanged.
    first = next(frames)
    queue: Queue[pl.DataFrame | None] = Queue(maxsize=1)

    def batches(*_pushed_down: object) -> Iterator[pl.DataFrame]:
        while (frame := queue.get()) is not None:
            yield frame

    def offer(frame: pl.DataFrame | None) -> None:
        while not sink.done():
            with suppress(Full):
                return queue.put(frame, timeout=0.1)
        return sink.result()

    with ThreadPoolExecutor(1) as thread:
        sink = thread.submit(register_io_source(batches, schema=first.schema).sink_parquet, file)
        try:
            for frame in chain([first], frames):
                offer(frame)
        finally:
            offer(None)
        sink.result()


_WRITERS: dict[str, _Writer] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
