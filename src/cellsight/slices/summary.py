"""What each UE did over a whole run, added up batch by batch."""

import polars as pl

from cellsight.slices.verdicts import CLASSES

_UE = ("source", "ue", "cell", "ue_id")
_SUMS = ("records", "uplink", *CLASSES, "confidence", "unfamiliar")


class Summary:
    def __init__(self) -> None:
        self._totals: list[pl.DataFrame] = []

    def add(self, verdicts: pl.DataFrame) -> pl.DataFrame:
        """Count a batch of verdicts, and hand it on."""
        is_active = pl.col("slice") != "idle"
        keys = [pl.col(name) if name in verdicts else pl.lit(None, pl.String) for name in _UE]
        batch = verdicts.group_by(key.alias(name) for key, name in zip(keys, _UE, strict=True)).agg(
            pl.len().alias("records"),
            (pl.col("direction") != "DL").fill_null(True).sum().alias("uplink"),
            *((pl.col("slice") == name).sum().alias(name) for name in CLASSES),
            (pl.col("confidence").cast(pl.Float64) * is_active).sum(),
            pl.col("unfamiliar").sum(),
            first_seen=pl.col("time").min(),
            last_seen=pl.col("time").max(),
        )
        batch = batch.with_columns(pl.col(*_SUMS).cast(pl.Float64))
        self._totals = [_add_up(pl.concat([*self._totals, batch]))]
        return verdicts

    def table(self) -> pl.DataFrame:
        """One row for each UE: its commonest class, and each class's share of its active records.

        Broadcast and random-access RNTIs, which neither carry traffic nor send, are left out.
        """
        # A UE's first lines can come before the one that names its cell, and its RNTI can change.
        latest = pl.col("ue").sort_by("last_seen").drop_nulls().last().over("source", "ue_id")
        ue = pl.when(pl.col("ue_id").is_null()).then("ue").otherwise(latest)
        cell = pl.col("cell").fill_null(pl.col("cell").min().over("source", "ue"))
        totals = self._totals[0].with_columns(ue).with_columns(cell)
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
    return totals.group_by(_UE).agg(
        pl.col(*_SUMS).sum(), pl.col("first_seen").min(), pl.col("last_seen").max()
    )
