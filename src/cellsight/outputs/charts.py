"""Charts as Plotly's plain JSON, and the kinds that several reports use."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

BLUE, ORANGE, GREEN, PINK, SKY, RED = (
    "#2f6fb3",
    "#e8962e",
    "#1b9e77",
    "#c774a8",
    "#7db8e0",
    "#c9372c",
)
GREY, INK = "#aab2bd", "#1d2530"
SLICE_COLOURS = {"URLLC": ORANGE, "eMBB": BLUE, "mMTC": GREEN, "idle": GREY}

Values = Sequence[Any] | pl.Series | np.ndarray[Any, Any]

_TEMPLATES = ("hovertemplate", "texttemplate")
"""These hold our own markup, and never a file's text."""

_AXIS = {
    "gridcolor": "#e9ecf0",
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 8, "font": {"size": 13}},
    "ticklabelstandoff": 5,
}
_STYLE = {
    "colorway": [BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY],
    "font": {"family": "-apple-system, Segoe UI, Roboto, Arial", "size": 13, "color": "#39424e"},
    "margin": {"l": 10, "r": 10, "t": 30, "b": 10},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


@dataclass(frozen=True)
class Chart:
    """Plotly traces and layout, as dicts that may hold Series, arrays and datetimes.

    Plotly reads tags in text, so every string is escaped. A line break is written "\\n".
    """

    title: str
    traces: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any] = field(default_factory=dict)
    height: int = 320

    def figure(self) -> dict[str, Any]:
        layout = {"template": {"layout": _STYLE}, "height": self.height, **self.layout}
        return {"data": _inert(self.traces), "layout": _inert(layout)}


def axis(title: str, **settings: object) -> dict[str, object]:
    return {"title": {"text": title}, **settings}


def lane_axis(names: Values) -> dict[str, object]:
    order = {"categoryorder": "array", "categoryarray": names, "range": [len(names) - 0.5, -0.5]}
    return {"type": "category", "showgrid": False, "dtick": 1, **order}


def classes_over_time(spells: pl.DataFrame, ues: Values, time_axis: Mapping[str, Any]) -> Chart:
    """A lane for each UE. A spell is a `ue`, a `slice`, a `time` and its `milliseconds`."""
    traces = [
        {"type": "bar", "orientation": "h", "name": name, "marker": {"color": colour}}
        | {"base": part["time"], "x": part["milliseconds"], "y": part["ue"], "hoverinfo": "y+name"}
        for name, colour in SLICE_COLOURS.items()
        if len(part := spells.filter(slice=name))
    ]
    layout = {"barmode": "overlay", "bargap": 0.35, "showlegend": True}
    layout |= {"xaxis": time_axis, "yaxis": lane_axis(ues)}
    lane_height = 36 if len(ues) < 10 else 22
    return Chart("Each UE's class over time", traces, layout, 100 + lane_height * len(ues))


def lines(title: str, x: Values, series: Mapping[str, Values], x_title: str, y_title: str) -> Chart:
    """One line for each of `series`."""
    traces = [{"name": name, "x": x, "y": y, "mode": "lines+markers"} for name, y in series.items()]
    return Chart(title, traces, {"xaxis": axis(x_title), "yaxis": axis(y_title)})


def bars(title: str, names: Values, series: Mapping[str, Values], value_title: str) -> Chart:
    """Level bars, first name on top, one beside another for each of `series`."""
    traces = [
        {"type": "bar", "orientation": "h", "name": name, "x": values, "y": names}
        for name, values in series.items()
    ]
    layout = {"xaxis": axis(value_title), "yaxis": {"type": "category", "autorange": "reversed"}}
    return Chart(title, traces, layout, height=110 + len(names) * (10 + 14 * len(series)))


def confusion(title: str, counts: Sequence[Sequence[int]], classes: Sequence[str]) -> Chart:
    """A confusion matrix whose rows are the true classes, shaded by the share of each row."""
    cells = np.array(counts)
    trace = {
        "type": "heatmap",
        "x": classes,
        "y": classes,
        "z": cells / cells.sum(axis=1, keepdims=True).clip(1),
        "zmin": 0,
        "zmax": 1,
        "text": [[f"{count:,}" for count in row] for row in cells],
        "texttemplate": "%{text}<br>%{z:.1%}",
        "hoverinfo": "skip",
        "colorscale": [[0, "#f3f7fb"], [1, BLUE]],
        "showscale": False,
    }
    true = axis("True", type="category", autorange="reversed")
    return Chart(title, [trace], {"xaxis": axis("Predicted", type="category"), "yaxis": true})


def _inert(value: Any) -> Any:
    match value:
        case str():
            return html.escape(value, quote=False).replace("\n", "<br>")
        case Mapping():
            return {key: v if key in _TEMPLATES else _inert(v) for key, v in value.items()}
        case np.ndarray() | np.generic():
            return _inert(value.tolist())
        case Sequence() | pl.Series():
            return list(map(_inert, value))
        case datetime():
            # Plotly knows no time zones.
            return f"{value.astimezone(UTC) if value.tzinfo else value:%Y-%m-%d %H:%M:%S.%f}"[:-3]
        case float() if not math.isfinite(value):
            return None
    return value
