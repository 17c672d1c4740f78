"""Radio traces that are tables, told apart by their headers. Records keep the order of the rows."""

from collections.abc import Iterator

import polars as pl

from cellsight.files import Source
from cellsight.radio.records import KPI_FIELDS, LABEL_FIELD, conform
from cellsight.radio.tabular import kpi, nr_scope, per_record, romes
from cellsight.radio.tabular.layout import LABEL
from cellsight.tables import Table, TableOptions

# The more particular first: a ROMES export also has a time, a `Type` and a `TBS`.
_LAYOUTS = {
    "nr-scope": nr_scope.LAYOUT,
    "romes": romes.LAYOUT,
    "records": per_record.LAYOUT,
    "kpi": kpi.LAYOUT,
}

FORMATS = tuple(_LAYOUTS)


def is_radio_table(table: Table) -> bool:
    return any(table.fits(layout.columns) for layout in _LAYOUTS.values())


def read_radio_table(
    source: Source, format: str | None = None, options: TableOptions | None = None
) -> Iterator[pl.DataFrame]:
    """Radio records, with `KPI_FIELDS` and `LABEL_FIELD` where the table has them."""
    table = Table(source, options)
    layouts = [_LAYOUTS[format]] if format else list(_LAYOUTS.values())
    layout = next((layout for layout in layouts if table.fits(layout.columns)), None)
    if layout is None:
        likeliest = [_LAYOUTS[format or "records"], *layouts]
        nearest = max(likeliest, key=lambda layout: len(table.found(layout.columns)))
        raise table.refusal(nearest.columns, "a radio log, capture or table")
    found = table.found([*layout.columns, LABEL])
    further = [fields for fields in (KPI_FIELDS, LABEL_FIELD) if found & set(fields)]
    for frame in table.read([*layout.columns, LABEL], ragged=layout.ragged):
        absent = [column for column in layout.columns if column.name not in frame]
        frame = frame.with_columns(column.nulls(len(frame)) for column in absent)
        records = conform(frame.with_columns(**layout.derived), *further)
        yield pseudonyms.radio(records) if (pseudonyms := table.options.pseudonyms) else records
