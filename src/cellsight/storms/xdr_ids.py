"""An XDR's id: the microsecond, the subscriber and, from that pair's second row on, a count."""

import polars as pl

_DISORDER_US = 5_000_000
"""A piece that begins further back is a file that was written anew, whose rows keep their ids."""
_MOST_RECALLED = 1 << 18

_INSTANT, _SUBSCRIBER = pl.col("settled_at").dt.epoch("us"), pl.col("subscriber")
_ROW = pl.int_range(pl.len())
_REPEATS = (_INSTANT.shift() == _INSTANT) & (_SUBSCRIBER.shift() == _SUBSCRIBER)
_COUNT = _ROW - pl.when(_REPEATS).then(0).otherwise(_ROW).cum_max()
_PAIR = {"instant": pl.Int64, "hash": pl.UInt64}


class Numbering:
    """For one table. It counts on from piece to piece, so ids do not depend on the cuts."""

    def __init__(self) -> None:
        self._recent = pl.DataFrame(schema=_PAIR)
        self._since_us = 0

    def with_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows are in order of `settled_at`, and then of subscriber."""
        count = _COUNT + self._count_earlier(rows) if len(rows) else _COUNT
        parts = _INSTANT, _SUBSCRIBER, pl.when(count > 0).then(count)
        return rows.with_columns(id=pl.concat_str(parts, separator="-", ignore_nulls=True))

    def _count_earlier(self, rows: pl.DataFrame) -> pl.Series | int:
        pairs, instant = rows.select(instant=_INSTANT, hash=_SUBSCRIBER.hash()), pl.col("instant")
        first, last = pairs["instant"][0], pairs["instant"][-1]
        if first < self._since_us:
            self._recent, self._since_us = self._recent.clear(), 0
        earlier = self._recent.filter(instant >= first)
        self._since_us = max(self._since_us, last - _DISORDER_US)
        recent = pl.concat([self._recent, pairs]).filter(instant >= self._since_us)
        self._recent = recent.tail(_MOST_RECALLED).rechunk()
        if earlier.is_empty():
            return 0
        counts = earlier.group_by(*_PAIR).len()
        return pairs.join(counts, list(_PAIR), "left", maintain_order="left")["len"].fill_null(0)
