"""The console's charts, from the REST API's answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from cellsight.outputs import charts
from cellsight.outputs.charts import SLICE_COLOURS, Chart, lane_axis
from cellsight.server.api.models import ModelCard
from cellsight.server.api.shapes import Incident, Procedure, Signalling, Steps
from cellsight.server.api.slices import Slices, Ue
from cellsight.server.console.rendering import words
from cellsight.signalling.procedures import PROCEDURES

_HUES = (charts.GREEN, "#8fd1b8", charts.GREY, charts.BLUE, charts.PINK, charts.SKY, charts.ORANGE)
_PROCEDURE_COLOURS = dict(zip(PROCEDURES, _HUES, strict=True))
_OUTCOME_COLOURS = {
    "success": charts.BLUE,
    "reject": charts.RED,
    "timeout": charts.ORANGE,
    "unknown": charts.GREY,
}
_THICK = {"width": 1.8}
_FEATURES = 12


def signalling(rates: Signalling, incidents: Sequence[Incident]) -> tuple[Chart, Chart]:
    by_procedure = {words(name): counts for name, counts in rates.by_procedure.items()}
    by_outcome = {words(name): counts for name, counts in rates.by_outcome.items()}
    return (
        during(
            _stacked("Procedures a second", rates, by_procedure, _named(_PROCEDURE_COLOURS)),
            incidents,
        ),
        _stacked("Outcomes a second", rates, by_outcome, _named(_OUTCOME_COLOURS)),
    )


def procedures(rows: Sequence[Procedure]) -> Chart:
    """One subscriber's, as a mark each, in a lane for each kind."""
    traces = [
        {"name": words(outcome), "mode": "markers", "hoverinfo": "x+name"}
        | {"x": [row.time for row in its], "y": [words(row.procedure) for row in its]}
        | {"marker": {"symbol": "line-ns-open", "size": 14, "color": colour, "line": _THICK}}
        for outcome, colour in _OUTCOME_COLOURS.items()
        if (its := [row for row in rows if (row.outcome or "unknown") == outcome])
    ]
    seen = {row.procedure for row in rows}
    lanes = [words(name) for name in (*PROCEDURES, None) if name in seen]
    layout = {"showlegend": True, "xaxis": {"type": "date"}, "yaxis": lane_axis(lanes)}
    return Chart("Procedures, one mark each", traces, layout, 110 + 32 * len(lanes))


def classes(cell: Slices) -> Chart:
    lanes = ue_names(cell.ues)
    rows = [
        (lane, it.slice, it.start, (it.end - it.start).total_seconds() * 1000)
        for lane, ue in zip(lanes, cell.ues, strict=True)
        for it in ue.spells
    ]
    spells = pl.DataFrame(rows, ["ue", "slice", "time", "milliseconds"], orient="row")
    return charts.classes_over_time(spells, lanes, _time_axis(cell))


def ue_names(ues: Sequence[Ue]) -> list[str]:
    """An RNTI, with as much more as it takes to tell the UEs apart."""
    for form in "{ue}", "{ue}, cell {cell}":
        if len(set(names := _formatted(form, ues))) == len(ues):
            return names
    return _formatted("{ue}, cell {cell}, {source}", ues)


def prbs(cell: Slices) -> Chart:
    return _stacked("PRBs a second, by class", cell, cell.prbs, SLICE_COLOURS)


def confusion(card: ModelCard) -> Chart | None:
    if not (counts := card.held_out.get("confusion")):
        return None
    names = list(card.held_out["classes"])
    used = [n for n, row in enumerate(counts) if any(row) or any(other[n] for other in counts)]
    kept = [[counts[row][column] for column in used] for row in used]
    return charts.confusion("Confusion matrix", kept, [names[n] for n in used])


def importances(card: ModelCard) -> list[Chart]:
    drawn = []
    for name, shares in card.importances.items():
        which = f" ({name})" * (len(card.importances) > 1)
        top = dict(list(shares.items())[:_FEATURES])
        values = {"Splits": [100 * share for share in top.values()]}
        chart = charts.bars(f"What it looks at{which}", list(top), values, "% of the trees' splits")
        drawn.append(replace(chart, height=320))
    return drawn


def during(chart: Chart, incidents: Sequence[Incident]) -> Chart:
    """The same chart, shaded while each incident lasted, with a line where it was detected."""
    shapes: list[dict[str, Any]] = []
    for it in incidents:
        shade = {"fillcolor": charts.RED, "opacity": 0.07, "line": {"width": 0}, "layer": "below"}
        line = {"line": {"color": charts.RED, "width": 1.5, "dash": "dot"}}
        name = "Detected" if len(incidents) == 1 else "Incident detected"
        legend = {"name": name, "showlegend": not shapes}
        shapes += [
            _upright("rect", it.first_seen, it.last_seen) | shade,
            _upright("line", it.detected_at, it.detected_at) | line | legend,
        ]
    return replace(chart, layout={**chart.layout, "shapes": shapes})


def _upright(shape: str, first: datetime, last: datetime) -> dict[str, Any]:
    return {"type": shape, "x0": first, "x1": last, "yref": "paper", "y0": 0, "y1": 1}


def _stacked(
    title: str, steps: Steps, series: Mapping[str, list[int]], colours: Mapping[str, str]
) -> Chart:
    step_ms = steps.step_s * 1000
    traces = [
        {"type": "bar", "name": name, "x0": steps.start, "dx": step_ms, "offset": 0}
        | {"y": [round(count / steps.step_s, 3) for count in series[name]], "width": step_ms}
        | {"marker": {"color": colour, "line": {"width": 0}}}
        for name, colour in colours.items()
        if name in series
    ]
    layout: dict[str, Any] = {"barmode": "stack", "hovermode": "x unified", "showlegend": True}
    layout |= {"margin": {"t": 50}}  # Room for two rows of legend, so that neighbours line up.
    layout |= {"xaxis": _time_axis(steps), "yaxis": {"rangemode": "tozero"}}
    return Chart(title, traces, layout, 260)


def _time_axis(steps: Steps) -> dict[str, object]:
    return {"type": "date", "range": [steps.start, steps.end]}


def _named(colours: Mapping[str, str]) -> dict[str, str]:
    return {words(name): colour for name, colour in colours.items()}


def _formatted(form: str, ues: Sequence[Ue]) -> list[str]:
    return [form.format(ue=it.ue or "unnamed", cell=it.cell, source=it.source) for it in ues]
