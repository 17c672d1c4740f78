"""The paper's 15 statistical and entropy features, for each subscriber in each clock minute."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints, kernel
from cellsight.storms.events import ESTABLISH, SECOND
from cellsight.storms.keys import Keys, number_keys
from cellsight.storms.snapshot import saved
from cellsight.storms.windows import LATENESS_S

MINUTE = 60 * SECOND
NODES = ("smf", "amf", "upf", "gnb")

FEATURES = (
    *("t_total_time", "t_mean_time", "t_var_time", "t_std_time", "t_imsi_count", "total_count"),
    "imsi_entropy",
    *(f"imsi_{node}_entropy" for node in NODES),
    *(f"{node}_entropy" for node in NODES),
)

CLOCKS = {"xdr": ("time",), "bearer": ("bearer_time",), "total": ("time", "bearer_time")}
"""For each data set, the times that its rows are grouped by."""

CREATED = (pl.col("kind") == ESTABLISH) & ~pl.col("failed")
"""The only procedures that the paper's method sees."""

NEEDED = (
    "key",
    "subscriber",
    "clock",
    "kind",
    "failed",
    "^label$",
    *CLOCKS["total"],
    *(f"{node}_ip" for node in NODES),
)
"""The columns of events that the features are made of."""

_ALLOWANCE = MINUTE + LATENESS_S * SECOND
_MOST_PARTS = 64
"""Small batches are joined beyond this, since each costs time in a snapshot."""


def to_records(events: pl.DataFrame, clock: str) -> pl.DataFrame:
    """The sessions that were created, with `began` and `minute` by the column `clock`."""
    created = events.filter(CREATED).drop_nulls(clock)
    began = pl.col(clock).dt.epoch("us")
    return created.with_columns(began=began, minute=began // MINUTE * MINUTE)


class Summed(NamedTuple):
    rows: pl.DataFrame
    """For each subscriber and minute, by its first record: `minute`, `subscriber`, the features
    and, if the records are labelled, `is_storm`."""
    records: pl.DataFrame
    """In order of `began`."""
    row_of_record: Ints
    first_records: Ints


def minute_features(records: pl.DataFrame, wanted: Collection[str] = FEATURES) -> Summed:
    """From whole minutes of records. A node's entropies are left out unless one is `wanted`."""
    if not records["began"].is_sorted():
        records = records.sort("began", maintain_order=True)
    minute, _ = number_keys(records["minute"].to_numpy().astype(np.uint64))
    row, firsts = _pairs(minute, records["key"].to_numpy())
    count, total = np.bincount(row), np.bincount(minute)[minute[firsts]]
    began, gaps_s = records["began"].to_numpy(writable=True), np.empty(len(row))
    _find_gaps(row, began, began[firsts], gaps_s)
    total_s, gaps = np.bincount(row, gaps_s), np.maximum(count - 1, 1)
    squares = (gaps_s - (total_s / gaps)[row]) ** 2
    squares[firsts] = 0
    variance = np.bincount(row, squares) / gaps
    columns = {
        "t_total_time": total_s,
        "t_mean_time": total_s / gaps,
        "t_var_time": variance,
        "t_std_time": np.sqrt(variance),
        "t_imsi_count": count,
        "total_count": total,
        "imsi_entropy": _surprise(count / total),
    }
    for node in NODES:
        if (own := f"imsi_{node}_entropy") in wanted or f"{node}_entropy" in wanted:
            # An address that is not known counts as one address.
            address, _ = _pairs(minute, records[f"{node}_ip"].hash().to_numpy())
            use, first_uses = _pairs(row, address)
            used = address[first_uses]
            surprise = _surprise(np.bincount(use) / np.bincount(address)[used])
            columns[own] = np.bincount(row[first_uses], surprise)
            columns[f"{node}_entropy"] = (
                np.bincount(row, np.bincount(used, surprise)[address]) / count
            )
    # NumPy sums nothing to integers.
    features: dict[str, NDArray[np.generic]] = {
        name: columns[name].astype(np.int64 if name.endswith("count") else np.float64, copy=False)
        for name in FEATURES
        if name in columns
    }
    if "label" in records:
        features["is_storm"] = np.bincount(row, records["label"].eq_missing("storm").to_numpy()) > 0
    rows = records["minute", "subscriber"][firsts].hstack(pl.DataFrame(features))
    return Summed(rows, records, row, firsts)


def _surprise(share: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.abs(share * np.log(share))


def _pairs(one: Ints, other: Keys | Ints) -> tuple[Ints, Ints]:
    return number_keys(one.view(np.uint64) << np.uint64(32) ^ other.view(np.uint64))


@kernel
def _find_gaps(rows: Ints, began: Ints, latest: Ints, gaps_s: NDArray[np.float64]) -> None:
    for record, row in enumerate(rows):
        gaps_s[record] = (began[record] - latest[row]) / SECOND
        latest[row] = began[record]


@saved
@dataclass
class Minutes:
    """Holds records back until their minute is complete."""

    clock: str
    complete_before: int = -(1 << 62)
    late: int = 0
    """Records that settled too long after their minute to be part of it."""
    _waiting: list[pl.DataFrame] = field(default_factory=list)

    def push(self, events: pl.DataFrame) -> pl.DataFrame | None:
        """The records of the minutes that these rows complete, if any."""
        records, minute = to_records(events, self.clock), pl.col("minute")
        in_time = (pl.col("clock") < minute + _ALLOWANCE) & (minute >= self.complete_before)
        self._waiting.append(records.filter(in_time))
        self.late += len(records) - len(self._waiting[-1])
        if len(self._waiting) > _MOST_PARTS:
            self._waiting = [self.finish().rechunk()]
        return self.advance(events["clock"][-1]) if len(events) else None

    def advance(self, now: int) -> pl.DataFrame | None:
        before = (now - _ALLOWANCE) // MINUTE * MINUTE + MINUTE
        if before <= self.complete_before:
            return None
        self.complete_before = before
        if not self._waiting:
            return None
        waiting = self.finish()
        self._waiting = [waiting.filter(pl.col("minute") >= before)]
        return waiting.filter(pl.col("minute") < before)

    def finish(self) -> pl.DataFrame:
        waiting, self._waiting = self._waiting, []
        return pl.concat(waiting, how="diagonal") if waiting else pl.DataFrame()

    def losses(self) -> dict[str, int]:
        return {f"sessions recorded over {LATENESS_S} s after their minute": self.late}
