"""Each UE's class over time, and each class's share of the PRBs."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Query

from cellsight.epoch import SECOND_US
from cellsight.server.api.fields import Limit, Shape, Span, Text, Time, Until, Window
from cellsight.server.api.shapes import Steps, series, steps_of
from cellsight.server.site import Here, Site
from cellsight.store import radio_history

router = APIRouter(tags=["Slices"])

SPAN_S = 300
UES = 30

_UE = ("source", "cell", "ue")

Source = Annotated[Text | None, Query(description="Only this source of `watch`.")]
Cell = Annotated[int | None, Query(ge=0, le=2**62, description="Only this cell.")]
Rnti = Annotated[Text | None, Query(description="Only this RNTI, such as `0x4601`.")]


class Spell(Shape):
    slice: str
    start: Time
    end: Time


class Ue(Shape):
    source: str
    cell: int | None
    ue: str | None
    slice: str
    """The class of its last spell."""
    confidence: float
    prbs: int
    bytes: int
    """Of transport blocks."""
    spells: list[Spell]
    """It was idle between them."""


class Slices(Steps):
    prbs: dict[str, list[int]]
    """By class, on PDSCH and PUSCH, summed over slots."""
    prb_share: dict[str, float]
    """Of those in use. Empty if the sources give no PRBs."""
    ue_count: int
    ues: list[Ue]
    """Those that took the most PRBs."""


@router.get("/slices")
def slices(
    site: Here,
    span_s: Span = SPAN_S,
    until: Until = None,
    source: Source = None,
    cell: Cell = None,
    ue: Rnti = None,
    limit: Limit = UES,
) -> Slices | None:
    """Each UE's class over time, and each class's PRBs. Null until a verdict is stored."""
    if not (extent := radio_history.extent_s(site.database)):
        return None
    window = Window.asked(extent, span_s, until)
    rows, window = read_seconds(site, window, source=source, cell=cell, ue=ue and ue.lower())
    return summarise(rows, window, limit)


def read_seconds(
    site: Site, window: Window, *, source: str | None, cell: int | None, ue: str | None = None
) -> tuple[pl.DataFrame, Window]:
    """With `second` in seconds, and the part of the window that they cover."""
    first, end = window.first_s * SECOND_US, window.end_s * SECOND_US
    rows, complete_from = radio_history.seconds_between(
        site.database, first, end, source=source, cell=cell, ue=ue
    )
    rows = rows.with_columns(pl.col("second") // SECOND_US)
    if len(rows) and complete_from > first:
        window = Window.covering(complete_from // SECOND_US, rows["second"][0])
    return rows, window


def summarise(rows: pl.DataFrame, window: Window, limit: int) -> Slices:
    mean = (pl.col("confidence") * pl.col("records")).sum() / pl.col("records").sum()
    ues = rows.group_by(_UE).agg(mean, pl.sum("prbs", "bytes", "records"))
    listed = ues.sort("prbs", "records", *_UE, descending=[True, True, *[False] * 3])[:limit]
    listed = listed.join(_spells(rows, listed, window.step_s), _UE, nulls_equal=True).sort(_UE)
    prbs = series(rows, "slice", "prbs", window)
    total = sum(map(sum, prbs.values()))
    return Slices(
        **steps_of(window),
        prbs=prbs,
        prb_share={name: sum(counts) / total for name, counts in prbs.items() if total},
        ue_count=len(ues),
        ues=[Ue(**row, slice=row["spells"][-1]["slice"]) for row in listed.to_dicts()],
    )


def _spells(rows: pl.DataFrame, ues: pl.DataFrame, step_s: int) -> pl.DataFrame:
    """A step's class is that of most of its records."""
    start = (pl.col("second") // step_s * step_s * SECOND_US).alias("start")
    is_new = (pl.col("slice") != pl.col("slice").shift()) | (
        pl.col("start").diff() > step_s * SECOND_US
    )
    return (
        rows.lazy()
        .join(ues.lazy(), _UE, "semi", nulls_equal=True)
        .group_by(*_UE, start, "slice")
        .agg(pl.sum("records"))
        .sort(*_UE, "start", "records", "slice")
        .unique([*_UE, "start"], keep="last", maintain_order=True)
        .group_by(*_UE, is_new.fill_null(True).cum_sum().alias("spell"), maintain_order=True)
        .agg(pl.first("slice", "start"), end=pl.last("start") + step_s * SECOND_US)
        .group_by(_UE)
        .agg(spells=pl.struct("slice", "start", "end"))
        .collect()
    )
