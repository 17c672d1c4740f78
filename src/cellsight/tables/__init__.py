"""Tables as people save them, in; tables that every tool opens, out."""

from cellsight.tables.writing import check_output, write_table

__all__ = ["check_output", "write_table"]
