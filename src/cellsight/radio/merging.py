"""Merges the batches of several sources by time, keeping each source's own order."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

_ORDER = "_order"


def merge_by_time(streams: Sequence[Iterable[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """All rows of `streams`, with every column that any has. Ties go to the earlier stream."""
    if len(streams) == 1:
        yield from streams[0]
        return
    ordered = [_with_order(stream) for stream in streams]
    waiting = {
        index: frame for index, s in enumerate(ordered) if (frame := next(s, None)) is not None
    }
    blank = pl.concat([frame.clear() for frame in waiting.values()], how="diagonal")
    while waiting:
        limit, first = min((frame[_ORDER][-1], index) for index, frame in waiting.items())
        ready = [blank]
        for index, frame in waiting.items():
            cut = frame[_ORDER].search_sorted(limit, "right" if index <= first else "left")
            ready.append(frame[:cut])
            waiting[index] = frame[cut:]
        yield pl.concat(ready, how="diagonal").sort(_ORDER, maintain_order=True).drop(_ORDER)
        if (following := next(ordered[first], None)) is None:
            del waiting[first]
        else:
            waiting[first] = following


def _with_order(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Add the latest time so far, which sorts rows without moving a late one."""
    latest = -(1 << 62)
    for frame in frames:
        if len(frame):
            time = pl.col("time").to_physical().fill_null(latest)
            ordered = frame.with_columns(time.cum_max().clip(latest).alias(_ORDER))
            latest = ordered[_ORDER][-1]
            yield ordered
