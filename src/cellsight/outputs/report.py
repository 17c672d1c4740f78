"""A report as one HTML file that loads nothing from anywhere.

Text from users and packets stays text: the template escapes it, and the page's content security
policy lets only its own two scripts run.
"""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from importlib.resources import files

import jinja2
import polars as pl

from cellsight.files import replacing
from cellsight.outputs.charts import Chart

PLOTLY_SCRIPT = files("plotly") / "package_data" / "plotly.min.js"

MAX_TABLE_ROWS = 1000
"""Nobody reads more in a page. The report says how many it left out."""


@dataclass(frozen=True)
class Figures:
    """A few headline values, each under its caption."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Listing:
    """A table. The frame's column names are its header."""

    title: str
    rows: pl.DataFrame


@dataclass(frozen=True)
class Note:
    """A caveat that stands out from the text, such as that the data is simulated."""

    text: str


Block = str | Note | Figures | Listing | Chart | tuple["Block", ...]
"""A string is a paragraph, and a tuple's blocks stand side by side."""


def write_report(
    path: str | os.PathLike[str], title: str, lead: str, sections: Mapping[str, Sequence[Block]]
) -> None:
    """Write a page with an opening paragraph, then each section under its heading."""
    scripts = [
        script.read_text(encoding="utf-8")
        for script in (PLOTLY_SCRIPT, files("cellsight.outputs") / "report.js")
    ]
    page = (
        environment()
        .get_template("report.html")
        .render(
            title=title,
            lead=lead,
            sections=sections,
            scripts={
                b64encode(sha256(script.encode()).digest()).decode(): script for script in scripts
            },
        )
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def environment(*loaders: jinja2.BaseLoader) -> jinja2.Environment:
    """For templates that show blocks, through `blocks.html`. Every value is escaped."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*loaders, jinja2.PackageLoader("cellsight.outputs", ".")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {"kind": lambda block: type(block).__name__, "cell": cell}
    made.globals["max_rows"] = MAX_TABLE_ROWS
    return made


def cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
    return str(value)
