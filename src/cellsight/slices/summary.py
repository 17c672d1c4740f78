"""What each UE did over a whole run, added up batch by batch."""

import polars as pl

from cellsight.radio.records import SCHEMA
from cellsight.slices.verdicts import CLASSES

_UE = {"source": pl.String(), **{name: SCHEMA[name] for name in ("ue", "cell", "ue_id")}}
_SUMS = ("records", "uplink", *CLASSES, "confidence", "unfamiliar")
_BY_SLICE = (
    pl.len().alias("records"),
    (pl.col("direction") != "DL").fill_null(True).sum().alias("uplink"),
    pl.col("confidence").cast(pl.Float64).sum(),
    pl.col("unfamiliar").sum(),
    pl.col("time").min().alias("first_seen"),
    pl.col("time").max().alias("last_seen"),
)
_TOTALS = (
    pl.col("records", "uplink").cast(pl.Float64),
    *(((pl.col("slice") == n) * pl.col("records")).cast(pl.Float64).alias(n) for n in CLASSES),
    pl.col("confidence") * (pl.col("slice") != "idle"),
    pl.col("unfamiliar").cast(pl.Float64),
    pl.col("first_seen", "last_seen"),
)


class Summary:
    def __init__(self) -> None:
        self._totals: list[pl.DataFrame] = []

    def add(self, verdicts: pl.DataFrame) -> pl.DataFrame:
        """Count a batch of verdicts, and hand it on."""
        named = [name for name in _UE if name in verdicts and verdicts[name].count()]
        batch = (
            verdicts.lazy()
            .group_by(*named, "slice")
            .agg(_BY_SLICE)
            .select(
                *(
                    pl.col(name) if name in named else pl.lit(None, kind).alias(name)
                    for name, kind in _UE.items()
                ),
                *_TOTALS,
            )
            .collect(engine="in-memory")
        )
        self._totals.append(batch)
        # Only once the rest outweighs the first, so that a batch's cost does not grow with the UEs.
        if sum(map(len, self._totals)) > 2 * len(self._totals[0]):
            self._totals = [_add_up(pl.concat(self._totals))]
        return verdicts

    def table(self) -> pl.DataFrame:
        """One row for each UE: its commonest class, and each class's share of its active records.

        Broadcast and random-access RNTIs, which neither carry traffic nor send, are left out.
        """
        # A UE's first lines can come before the one that names its cell, and its RNTI can change.
        latest = pl.col("ue").sort_by("last_seen").drop_nulls().last().over("source", "ue_id")
        ue = pl.when(pl.col("ue_id").is_null()).then("ue").otherwise(latest)
        cell = pl.col("cell").fill_null(pl.col("cell").min().over("source", "ue"))
        totals = pl.concat(self._totals).with_columns(ue).with_columns(cell)
        active = pl.sum_horizontal(CLASSES)
        commonest = pl.coalesce(
            pl.when(active == 0).then(pl.lit("idle")),
            *(pl.when(pl.col(n) == pl.max_horizontal(CLASSES)).then(pl.lit(n)) for n in CLASSES),
        )
        return (
            _add_up(totals)
            .filter(active + pl.col("uplink") > 0)
            .select(
                *_UE,
                commonest.alias("slice"),
                (pl.col("confidence", "unfamiliar", *CLASSES) / active).fill_nan(None),
                pl.col("records").cast(pl.Int64),
                "first_seen",
                "last_seen",
            )
            .sort("source", "cell", "ue_id", "ue")
        )


def summarise(verdicts: pl.DataFrame) -> pl.DataFrame:
    """The `Summary.table` of a table of verdicts."""
    summary = Summary()
    summary.add(verdicts)
    return summary.table()


def _add_up(totals: pl.DataFrame) -> pl.DataFrame:
    return totals.group_by(*_UE).agg(
        pl.col(*_SUMS).sum(), pl.col("first_seen").min(), pl.col("last_seen").max()
    )
