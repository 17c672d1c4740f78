"""Labels: which class a UE's traffic had, from when until when."""

from datetime import UTC, datetime

import polars as pl

from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.radio.records import SLICE
from cellsight.tables import Column, TableOptions, kinds, read_table

_SPELLINGS = {
    **dict.fromkeys(["URLLC", "urll"], "URLLC"),
    **dict.fromkeys(["eMBB", "mbb"], "eMBB"),
    **dict.fromkeys(["mMTC", "mtc", "miot"], "mMTC"),
    **dict.fromkeys(["idle", "ctrl", "mixed"], "idle"),  # rows to leave out
}
_COLUMNS = (
    Column("label", kinds.one_of(_SPELLINGS), ("slice", "class", "traffic_type"), required=True),
    Column("ue", kinds.rnti, ("rnti",)),
    Column("start", kinds.rough_time, ("start_time", "from")),
    Column("end", kinds.rough_time, ("end_time", "to")),
    Column("file"),
    Column("group", aliases=("capture",)),
)


def read_labels(source: Source, options: TableOptions) -> pl.DataFrame:
    """`label` and, where given, `ue`, `start`, `end`, `file` and `group`. No time means always."""
    labels = pl.concat(read_table(source, _COLUMNS, options)).with_columns(
        pl.col("label").cast(SLICE),
        pl.col("start").fill_null(datetime(1, 1, 1, tzinfo=UTC)),
        pl.col("end").fill_null(datetime(9999, 1, 1, tzinfo=UTC)),
    )
    if len(backwards := labels.filter(pl.col("end") < pl.col("start"))):
        start = backwards["start"][0]
        raise InputError(source.name, f"the label that starts at {start:%F %T} ends before that")
    if labels.select(pl.col("ue").is_null().n_unique().over("file").max()).item() == 2:
        raise InputError(source.name, "names an RNTI in some rows and none in others")
    return labels


def label_records(records: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """Add `label`, null outside every interval. Labels that name no UE hold for all of them."""
    by = "ue" if labels["ue"].is_not_null().any() else None
    intervals = labels.sort("start").select(
        "ue", "label", "start", pl.col("end").cum_max().over("ue")
    )
    found = (
        records.select("time", "ue")
        .with_row_index()
        .sort("time")
        .join_asof(intervals, left_on="time", right_on="start", by=by, check_sortedness=False)
        .sort("index")
    )
    return records.with_columns(
        found.select(pl.when(pl.col("time") <= pl.col("end")).then("label"))
    )
