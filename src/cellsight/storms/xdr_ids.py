"""An XDR's id: the microsecond, the subscriber and, from that pair's second row on, a count."""

import numpy as np
import polars as pl

_DISORDER_US = 5_000_000
"""A piece that begins further back is a file that was written anew, whose rows keep their ids."""
_MOST_RECALLED = 1 << 18

_INSTANT, _SUBSCRIBER = pl.col("settled_at").dt.epoch("us"), pl.col("subscriber")
_ROW = pl.int_range(pl.len())
_REPEATS = (_INSTANT.shift() == _INSTANT) & (_SUBSCRIBER.shift() == _SUBSCRIBER)
_COUNT = _ROW - pl.when(_REPEATS).then(0).otherwise(_ROW).cum_max()
_PAIR = np.dtype([("instant", "i8"), ("hash", "u8")])


class Numbering:
    """For one table. It counts on from piece to piece, so ids do not depend on the cuts."""

    def __init__(self) -> None:
        self._recent = np.empty(0, _PAIR)
        self._since_us = 0

    def with_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows are in order of `settled_at`, and then of subscriber."""
        count = _COUNT + self._count_earlier(rows) if len(rows) else _COUNT
        parts = _INSTANT, _SUBSCRIBER, pl.when(count > 0).then(count)
        return rows.with_columns(id=pl.concat_str(parts, separator="-", ignore_nulls=True))

    def _count_earlier(self, rows: pl.DataFrame) -> pl.Series | int:
        """In NumPy where it can be, since a live piece is small and pays for each Polars query."""
        pairs = np.empty(len(rows), _PAIR)
        pairs["instant"] = instants = rows["settled_at"].to_physical().to_numpy()
        pairs["hash"] = rows["subscriber"].hash().to_numpy()
        if instants[0] < self._since_us:
            self._recent, self._since_us = self._recent[:0], 0
        earlier = self._recent[self._recent["instant"] >= instants[0]]
        self._since_us = max(self._since_us, int(instants[-1]) - _DISORDER_US)
        recent = np.concatenate([self._recent, pairs])
        self._recent = recent[recent["instant"] >= self._since_us][-_MOST_RECALLED:]
        if not len(earlier):
            return 0
        counts = pl.from_numpy(earlier).group_by(pl.all()).len()
        joined = pl.from_numpy(pairs).join(counts, _PAIR.names, "left", maintain_order="left")
        return joined["len"].fill_null(0)
