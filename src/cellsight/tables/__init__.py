"""Tables as people save them, in; tables that every tool opens, out."""

from cellsight.tables import kinds
from cellsight.tables.columns import Column, TableOptions, parse_mapping
from cellsight.tables.reading import Table, read_table
from cellsight.tables.writing import check_output, write_table

__all__ = [
    "Column",
    "Table",
    "TableOptions",
    "check_output",
    "kinds",
    "parse_mapping",
    "read_table",
    "write_table",
]
