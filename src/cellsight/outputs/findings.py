"""What each job found, as the blocks of a report."""

from datetime import timedelta
from typing import Any

import polars as pl

from cellsight.outputs import charts
from cellsight.outputs.charts import SLICE_COLOURS, Chart, axis, lane_axis
from cellsight.outputs.report import Block, Figures, Listing
from cellsight.slices import summarise
from cellsight.storms.incidents import counted

MAX_LANES = 40
"""Subscribers or UEs in one chart. Tables list the rest."""

MAX_MARKS = 30_000
"""Procedures drawn one by one. More would make a page that is slow to open."""
STORM_COLUMNS = ("time", "subscriber", "procedure", "outcome")

_MAX_CONCLUSIONS = 10
_BIN_SECONDS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600, 21_600, 86_400)
_MAX_BINS = 200

_IS_OFFENDER = pl.col("kind") == "subscriber"


def conclusions(incidents: pl.DataFrame) -> list[str]:
    """A few sentences for a reader who goes no further."""
    network, offences = incidents.filter(~_IS_OFFENDER), incidents.filter(_IS_OFFENDER)
    told = network.head(_MAX_CONCLUSIONS).select("behaviour", "first_seen", "summary")
    sentences = [f"{name.capitalize()}, from {at:%F %T}: {what}." for name, at, what in told.rows()]
    if untold := len(network) - len(told):
        sentences.append(f"The table below has {counted(untold, 'more network incident')}.")
    storm = pl.col("evidence").str.json_path_match("$.network_incident")
    if alone := offences.filter(storm.is_null())["subscriber"].n_unique():
        who = counted(alone, "subscriber")
        sentences.append(f"{who} offended outside any storm, as a faulty device does.")
    return sentences + ["No subscriber is accused."] * offences.is_empty()


def storm_findings(procedures: pl.DataFrame | pl.LazyFrame, incidents: pl.DataFrame) -> list[Block]:
    """The procedures are only streamed through, so they may be more than memory holds."""
    offences = incidents.filter(_IS_OFFENDER)
    rows = _with_offences(procedures.lazy().select(STORM_COLUMNS), offences)
    totals = rows.select(
        pl.len(), pl.sum("offends"), first=pl.min("time"), last=pl.max("time")
    ).collect(engine="streaming")
    count, offending, *ends = totals.row(0)
    span = pl.Series(ends, dtype=totals["first"].dtype)
    subscribers = rows.select("subscriber").drop_nulls().unique().select(pl.len())
    delay = (offences["detected_at"] - offences["first_seen"]).median()
    figures = {
        "Procedures": count,
        "Subscribers": subscribers.collect(engine="streaming").item(),
        "Offenders": offences["subscriber"].n_unique(),
        "Their share of signalling": f"{offending / max(1, count):.0%}",
        "Median time to detect": f"{delay.total_seconds():.1f} s"
        if isinstance(delay, timedelta)
        else "none",
    }
    return [
        Figures(figures),
        *([_signalling(rows, span, incidents)] if count else []),
        *([_offenders(rows, span, offences)] if offending else []),
        Listing(f"Incidents ({len(incidents):,})", incident_table(incidents)),
    ]


def slice_findings(records: pl.DataFrame, verdicts: pl.DataFrame) -> list[Block]:
    """`verdicts` are those of `records`, row for row."""
    ues = summarise(verdicts)["ue"].drop_nulls().unique(maintain_order=True).head(MAX_LANES)
    rows = records.with_columns(verdicts["slice"]).filter(pl.col("ue").is_in(ues.implode()))
    return [
        _classes(rows, ues),
        _traffic(rows, ues),
        Listing("UEs, with each class's share of their active records", ue_table(verdicts)),
    ]


def incident_table(incidents: pl.DataFrame) -> pl.DataFrame:
    """Network incidents, then each offender's, as text."""
    is_one_day = incidents["detected_at"].dt.date().n_unique() <= 1
    return incidents.sort("kind", "detected_at", maintain_order=True).select(
        pl.col("detected_at").dt.to_string("%T" if is_one_day else "%F %T").alias("Detected (UTC)"),
        pl.col("subscriber").fill_null("network").alias("Who"),
        pl.col("behaviour").str.replace_all("_", " ").alias("Behaviour"),
        pl.col("severity").alias("Severity"),
        pl.col("summary").alias("What happened"),
    )


def ue_table(verdicts: pl.DataFrame) -> pl.DataFrame:
    def percent(name: str) -> pl.Expr:
        return pl.format("{}%", (pl.col(name) * 100).round(1)).alias(name)

    return summarise(verdicts).select(
        pl.col("ue").alias("UE"),
        pl.col("slice").alias("Class"),
        percent("confidence").alias("Confidence"),
        *map(percent, ("URLLC", "eMBB", "mMTC")),
        pl.col("records").alias("Records"),
    )


def _with_offences(procedures: pl.LazyFrame, offences: pl.DataFrame) -> pl.LazyFrame:
    """An offender's procedures before and after its incidents are ordinary use."""
    spells = offences.select("subscriber", "first_seen", "last_seen").sort("first_seen")

    def mark(rows: pl.DataFrame) -> pl.DataFrame:
        latest = rows.sort("time").join_asof(
            spells, left_on="time", right_on="first_seen", by="subscriber", check_sortedness=False
        )
        offends = (pl.col("time") <= pl.col("last_seen")).fill_null(False)
        return latest.select(*STORM_COLUMNS, offends=offends)

    schema = pl.Schema({**procedures.collect_schema(), "offends": pl.Boolean()})
    return procedures.map_batches(
        mark, schema=schema, streamable=True, predicate_pushdown=False, projection_pushdown=False
    )


def _signalling(procedures: pl.LazyFrame, span: pl.Series, incidents: pl.DataFrame) -> Chart:
    width = _bin_width(span)
    rates = (
        procedures.group_by(pl.col("time").dt.truncate(width), "offends")
        .agg(rate=pl.len() / width.total_seconds())
        .collect(engine="streaming")
    )
    traces: list[dict[str, Any]] = []
    for name, offends, colour in ("Ordinary", False, charts.GREY), ("Offending", True, charts.RED):
        part = rates.filter(offends=offends).sort("time")
        bars = {"type": "bar", "x": part["time"], "y": part["rate"], "marker": {"color": colour}}
        traces.append(bars | {"name": name, "offset": 0, "width": width.total_seconds() * 900})
    marks = (
        ("Offender detected", "subscriber", "triangle-down"),
        ("Network incident", "network", "diamond"),
    )
    for level, (name, kind, symbol) in enumerate(marks):
        part = incidents.filter(kind=kind).head(1000)
        traces.append(
            {
                "name": name,
                "mode": "markers",
                "x": part["detected_at"],
                "y": [level] * len(part),
                "yaxis": "y2",
                "text": part["subscriber"].fill_null("network") + "\n" + part["summary"],
                "hoverinfo": "text",
                "marker": {
                    "symbol": symbol,
                    "size": 10,
                    "color": (charts.INK, charts.ORANGE)[level],
                },
            }
        )
    shaded = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    shaded |= {"fillcolor": charts.ORANGE, "opacity": 0.1, "line": {"width": 0}}
    spans = incidents.filter(~_IS_OFFENDER)["first_seen", "last_seen"].head(100).rows()
    layout = {
        "barmode": "stack",
        "xaxis": _time_axis(span),
        "yaxis": axis("Procedures a second", domain=[0, 0.86]),
        "yaxis2": {"domain": [0.87, 1], "range": [-0.6, 1.6], "visible": False},
        "shapes": [shaded | {"x0": first, "x1": last} for first, last in spans],
    }
    return Chart("Signalling over time", traces, layout)


def _offenders(rows: pl.LazyFrame, span: pl.Series, offences: pl.DataFrame) -> Chart:
    counts = (
        rows.filter(pl.col("subscriber").is_in(offences["subscriber"].implode()))
        .group_by("subscriber")
        .agg(pl.len(), pl.sum("offends"))
        .collect(engine="streaming")
    )
    busiest = counts.sort("offends", "subscriber", descending=True).head(MAX_LANES)
    lanes, step = busiest["subscriber"], -(-int(busiest["len"].sum()) // MAX_MARKS)
    in_lane = pl.col("subscriber").is_in(lanes.implode())
    procedures = rows.filter(in_lane).gather_every(step).collect(engine="streaming")

    def dots(name: str, rows: pl.DataFrame, time: str, **marker: object) -> dict[str, Any]:
        rows = rows.filter(in_lane)
        text = rows["summary"] if "summary" in rows else rows["procedure"] + ": " + rows["outcome"]
        trace = {"name": name, "x": rows[time], "y": rows["subscriber"], "text": text}
        return trace | {"mode": "markers", "hoverinfo": "text", "marker": marker}

    tick = {"symbol": "line-ns-open", "size": 9}
    traces = [
        dots("Ordinary", procedures.filter(offends=False), "time", color=charts.GREY, **tick),
        dots("Offending", procedures.filter("offends"), "time", color=charts.RED, **tick),
        dots(
            "Detected", offences, "detected_at", color=charts.INK, symbol="triangle-down", size=10
        ),
    ]
    layout = {"xaxis": _time_axis(span), "yaxis": lane_axis(lanes)}
    who = "offenders" if len(lanes) == len(counts) else f"{len(lanes)} busiest offenders"
    each = "each procedure" if step == 1 else f"every {step:,} procedures"
    return Chart(f"The {who}: one mark for {each}", traces, layout, 100 + 20 * len(lanes))


def _classes(rows: pl.DataFrame, ues: pl.Series) -> Chart:
    width = _bin_width(rows["time"])
    bins = rows.group_by("ue", pl.col("time").dt.truncate(width)).agg(pl.col("slice").mode().min())
    is_new = (pl.col("slice") != pl.col("slice").shift()) | (pl.col("time").diff() > width)
    spells = (
        bins.sort("ue", "time")
        .group_by("ue", is_new.fill_null(True).cum_sum().alias("spell"), maintain_order=True)
        .agg(
            pl.col("slice", "time").first(),
            milliseconds=pl.len() * (width.total_seconds() * 1000),
        )
    )
    return charts.classes_over_time(spells, ues, _time_axis(rows["time"]))


def _traffic(rows: pl.DataFrame, ues: pl.Series) -> Chart:
    width = max(_bin_width(rows["time"]), timedelta(seconds=1))
    rates = (
        rows.filter(pl.col("payload_len") > 0)
        .group_by("ue", pl.col("time").dt.truncate(width) + width / 2)
        .agg(rate=pl.col("payload_len").cast(pl.Int64).sum() * 8 / width.total_seconds())
        .sort("time")
    )
    traces = []
    for ue in ues:
        part, usual = rates.filter(ue=ue), rows.filter(ue=ue)["slice"].mode().min()
        trace = {"name": f"{ue} ({usual!s})", "x": part["time"], "y": part["rate"]}
        traces.append(trace | {"mode": "markers", "marker": {"color": SLICE_COLOURS[str(usual)]}})
    bits = axis("Bits a second", type="log", dtick=1, tickformat="~s")
    layout = {"xaxis": _time_axis(rows["time"]), "yaxis": bits}
    return Chart("What each UE sent and received, without padding", traces, layout, 260)


def _bin_width(times: pl.Series) -> timedelta:
    span = times.to_frame().select((pl.first().max() - pl.first().min()).dt.total_seconds()).item()
    fitting = [seconds for seconds in _BIN_SECONDS if (span or 0) <= seconds * _MAX_BINS]
    return timedelta(seconds=min(fitting, default=_BIN_SECONDS[-1]))


def _time_axis(times: pl.Series) -> dict[str, object]:
    return {"type": "date", "range": [times.min(), times.max()], "showgrid": True}
