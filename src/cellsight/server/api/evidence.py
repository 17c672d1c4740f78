"""What was happening around an incident: its timeline, and how it stands beside what is normal."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from cellsight.epoch import SECOND_US
from cellsight.live.misuse.episodes import SLICE_MISUSE
from cellsight.server.api import slices
from cellsight.server.api.fields import Shape, Time, Window, from_us
from cellsight.server.api.shapes import Procedure, Signalling
from cellsight.server.site import Site
from cellsight.signalling.procedures import PROCEDURES
from cellsight.store import search
from cellsight.store.digests import HAS_FAILED
from cellsight.store.search import Row

_MARGIN_S = 120
"""Shown before and after an incident."""
_SETTLING_US = 2 * SECOND_US
"""Procedures are stored by when they settled, which is a little after they began."""
_MAX_MARKS = 2000
"""Procedures in a timeline: a chart has no room for more."""
_BUSIEST = 10

_COUNTS = {
    "procedures": pl.len(),
    **{name: (pl.col("procedure") == name).sum() for name in PROCEDURES},
    "failed": HAS_FAILED.sum(),
    "messages": pl.col("messages").sum(),
}


class Measure(Shape):
    name: str
    value: float
    median: float | None
    """Of the others."""
    high: float | None
    """Their 99th percentile."""


class Comparison(Shape):
    start: Time
    end: Time
    """Before the incident's own end, if the network was too busy to read on."""
    others: int
    """Subscribers that signalled and had no incident. For a UE: seconds of its assigned class."""
    measures: list[Measure]


class Participant(Shape):
    subscriber: str
    procedures: int
    failed: int


class Surroundings(Shape):
    """Each part is null or empty where it does not apply, or the data folder has no records."""

    comparison: Comparison | None = None
    procedures: Sequence[Procedure] = ()
    """The offender's, from two minutes before it began."""
    procedures_until: Time | None = None
    """Set if they stop short of its end."""
    signalling: Signalling | None = None
    """The whole network's, for a network incident."""
    busiest: Sequence[Participant] = ()
    """During a network incident that has no members. It accuses none of them."""
    radio: slices.Slices | None = None
    """The cell's UEs, for slice misuse."""


def surroundings(site: Site, incident: Row, *, has_members: bool) -> Surroundings:
    first, last = incident["first_seen"], max(incident["first_seen"], incident["last_seen"])
    around = first // SECOND_US - _MARGIN_S, last // SECOND_US + _MARGIN_S
    if incident["behaviour"] == SLICE_MISUSE:
        return _in_the_cell(site, incident, around)
    oldest, newest = site.history.extent_s() or (0, -1)
    first_s, last_s = max(around[0], oldest), min(around[1], newest)
    if first_s > last_s:
        return Surroundings()
    if name := incident["subscriber"]:
        asked = last_s * SECOND_US + SECOND_US
        columns = list(Procedure.model_fields)
        rows, reach = site.history.stretch_of(name, columns, first_s * SECOND_US, asked)
        until = rows["time"][_MAX_MARKS] if len(rows) > _MAX_MARKS else from_us(reach)
        return Surroundings(
            comparison=_beside_others(site, name, first, last),
            procedures=[Procedure(**row) for row in rows[:_MAX_MARKS].to_dicts()],
            procedures_until=until if len(rows) > _MAX_MARKS or reach < last else None,
        )
    window = Window.covering(first_s, last_s)
    signalling = Signalling.of(site.history.activity(*window), window)
    is_crowd = "subscribers" in incident["evidence"] and not has_members
    busiest = _busiest(site, first, last, incident["evidence"].get("procedure")) if is_crowd else []
    return Surroundings(signalling=signalling, busiest=busiest)


def _counts(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.drop_nulls("subscriber").group_by("subscriber").agg(**_COUNTS).collect()


def _beside_others(site: Site, name: str, first: int, last: int) -> Comparison | None:
    rows, reach = site.history.sample(first, last + _SETTLING_US)
    counts = _counts(rows)
    if not len(own := counts.filter(subscriber=name)):
        return None
    accused = pl.Series(search.accused_between(site.database, first, reach), dtype=pl.String)
    others = counts.filter(~pl.col("subscriber").is_in(accused.implode()))
    values = {measure: own[measure][0] for measure in _COUNTS}
    return _compare(values, others, first, min(reach, last))


def _busiest(site: Site, first: int, last: int, kinds: object) -> list[Participant]:
    rows, _ = site.history.sample(first, last + _SETTLING_US)
    if isinstance(kinds, dict):
        rows = rows.filter(pl.col("procedure").is_in(list(kinds)))
    top = _counts(rows).top_k(_BUSIEST, by=["failed", "procedures", "subscriber"])
    ranked = top.sort("failed", "procedures", "subscriber", descending=True)
    return [Participant(**row) for row in ranked.to_dicts()]


def _in_the_cell(site: Site, incident: Row, around: tuple[int, int]) -> Surroundings:
    evidence = incident["evidence"]
    source, ue, assigned = (str(evidence.get(name)) for name in ("source", "ue", "assigned"))
    cell = cell if isinstance(cell := evidence.get("cell"), int) and abs(cell) < 2**62 else None
    rows, _ = slices.read_seconds(site, Window.covering(*around), source=source, cell=cell)
    if rows.is_empty():
        return Surroundings()
    window = Window.covering(rows["second"][-1], rows["second"][0])
    first_s = max(incident["first_seen"] // SECOND_US, rows["second"][-1])
    is_it = pl.col("ue").eq_missing(ue) & pl.col("second").is_between(
        first_s, incident["last_seen"] // SECOND_US
    )
    measures = {"PRBs a second": pl.sum("prbs"), "kbit/s": pl.sum("bytes") / 125}
    own = rows.filter(is_it).group_by("second").agg(**measures).drop("second").median()
    others = rows.filter(~is_it, slice=assigned).group_by("ue", "second").agg(**measures)
    return Surroundings(
        comparison=_compare(
            own.row(0, named=True), others, first_s * SECOND_US, incident["last_seen"]
        ),
        radio=slices.summarise(rows, window, slices.UES),
    )


def _compare(own: dict[str, Any], others: pl.DataFrame, first: int, last: int) -> Comparison:
    measures = [
        Measure(name=name, value=value, median=usual.quantile(0.5), high=usual.quantile(0.99))
        for name, value in own.items()
        if value
        for usual in [others[name]]
    ]
    return Comparison(
        start=from_us(first), end=from_us(last), others=len(others), measures=measures
    )
