"""The paper's 15 statistical and entropy features, for each subscriber in each clock minute."""

from dataclasses import dataclass, field

import polars as pl

from cellsight.storms.events import ESTABLISH, SECOND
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

_ALLOWANCE = MINUTE + LATENESS_S * SECOND
_MOST_PARTS = 64
"""Small batches are joined beyond this, since each costs time in a snapshot."""


def to_records(events: pl.DataFrame, clock: str) -> pl.DataFrame:
    """The sessions that were created, with `began` and `minute` by the column `clock`."""
    created = events.filter(CREATED).drop_nulls(clock)
    began = pl.col(clock).dt.epoch("us")
    return created.with_columns(began=began, minute=began // MINUTE * MINUTE)


def minute_features(records: pl.DataFrame) -> pl.DataFrame:
    """`minute`, `key`, `subscriber`, the `FEATURES` and any `label`, from whole minutes of records.

    An address that is not known counts as one address.
    """
    row = ("minute", "key")
    rows = records.lazy()
    gap = pl.col("gap")
    follows = (pl.col("key") == pl.col("key").shift()) & (pl.col("minute").diff() == 0)
    is_storm = [(pl.col("label") == "storm").any().alias("is_storm")] if "label" in records else []
    features = (
        rows.sort(*row, "began")
        .with_columns(gap=pl.when(follows).then(pl.col("began").diff() / SECOND))
        .group_by(row)
        .agg(
            pl.col("subscriber").first(),
            *is_storm,
            t_total_time=(pl.max("began") - pl.min("began")) / SECOND,
            t_mean_time=gap.mean(),
            t_var_time=gap.var(ddof=0),
            t_imsi_count=pl.len().cast(pl.Int64),
        )
        .with_columns(
            pl.col("t_mean_time", "t_var_time").fill_null(0.0),
            total_count=pl.sum("t_imsi_count").over("minute"),
        )
        .with_columns(
            t_std_time=pl.col("t_var_time").sqrt(),
            imsi_entropy=_surprise(pl.col("t_imsi_count") / pl.col("total_count")),
        )
    )
    for node in NODES:
        at_address = ("minute", f"{node}_ip")
        uses, own, whole = pl.col("len"), pl.col("own"), pl.col("whole")
        entropies = (
            rows.group_by(*at_address, "key")
            .len()
            .with_columns(own=_surprise(uses / uses.sum().over(at_address)))
            .with_columns(whole=own.sum().over(at_address), weight=uses)
            .group_by(row)
            .agg(own.sum(), (whole * pl.col("weight")).sum(), pl.sum("weight"))
            .select(
                *row,
                own.alias(f"imsi_{node}_entropy"),
                (whole / pl.col("weight")).alias(f"{node}_entropy"),
            )
        )
        features = features.join(entropies, on=row)
    # Sums come in no fixed order, which moves their last digit.
    features = features.with_columns(pl.col(pl.Float64).round(10))
    return (
        features.sort("minute", "subscriber")
        .select(*row, "subscriber", *FEATURES, "^is_storm$")
        .collect()
    )


def _surprise(share: pl.Expr) -> pl.Expr:
    return (share * share.log()).abs()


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
