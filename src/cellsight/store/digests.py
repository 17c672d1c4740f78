"""What is worth remembering of a file of procedures, so that no page has to read them all."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.signalling.procedures import OUTCOMES, PROCEDURES

NS_PER_S = 10**9
STEPS_S = (1, 60)

HAS_FAILED = pl.col("outcome").is_in(["reject", "timeout"])

ELEMENTS = {
    "gNB": pl.coalesce("gnb_ip", pl.col("gnb_id").cast(pl.String)),
    "AMF": pl.col("amf_ip"),
    "SMF": pl.col("smf_ip"),
    "UPF": pl.col("upf_ip"),
    "slice": pl.concat_str("sst", "sd", separator="-", ignore_nulls=True).replace("", None),
}
"""What carries load, and the name of each. A slice is written as in TS 29.571, 5.4.4.2."""


class Digest(NamedTuple):
    rates: dict[int, pl.DataFrame]
    """For each of `STEPS_S`."""
    loads: pl.DataFrame
    subscribers: NDArray[np.uint32]
    """Their hashes, sorted."""

    @classmethod
    def of(cls, rows: pl.LazyFrame) -> Self:
        hashes = rows.select(_hashed(pl.col("subscriber")).unique().sort())
        *by_step, loads, names = pl.collect_all(
            [*(count_rates(rows, step) for step in STEPS_S), count_loads(rows), hashes]
        )
        return cls(dict(zip(STEPS_S, by_step, strict=True)), loads, names.to_series().to_numpy())

    def may_hold(self, hash: Any) -> bool:
        at = self.subscribers.searchsorted(hash)
        return bool(at < len(self.subscribers) and self.subscribers[at] == hash)

    def size(self) -> float:
        frames = [*self.rates.values(), self.loads]
        return self.subscribers.nbytes + sum(frame.estimated_size() for frame in frames)


def hash_of(subscriber: str) -> np.uint32:
    return np.uint32(pl.select(_hashed(pl.lit(subscriber))).item())


def count_rates(rows: pl.LazyFrame, step_s: int) -> pl.LazyFrame:
    """`second` is the start of a step, by when its procedures settled."""
    second = (pl.col("seq") // (step_s * NS_PER_S) * step_s).alias("second")
    kinds = {"procedure": pl.Enum(PROCEDURES), "outcome": pl.Enum(OUTCOMES)}
    counts = rows.group_by(second, *kinds).agg(count=pl.len())
    return counts.with_columns(
        pl.col(name).cast(kind, strict=False) for name, kind in kinds.items()
    )


def count_loads(rows: pl.LazyFrame) -> pl.LazyFrame:
    return pl.concat(
        rows.group_by(name.alias("name"))
        .agg(procedures=pl.len(), failed=HAS_FAILED.sum())
        .drop_nulls("name")
        .select(pl.lit(element, pl.Enum(list(ELEMENTS))).alias("element"), pl.all())
        for element, name in ELEMENTS.items()
    )


def _hashed(subscriber: pl.Expr) -> pl.Expr:
    return (subscriber.hash() % 2**32).cast(pl.UInt32)
