"""Text from packets stays text in a spreadsheet.

A spreadsheet runs a CSV cell that starts with =, +, - or @, so an apostrophe goes in front. Where
the list separator is a semicolon or a tab, a cell also starts after one of those or a line break.
"""

import polars as pl
import polars.selectors as cs

_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"""([ "']*[=+\-@])"""


def disarm(frame: pl.DataFrame) -> pl.DataFrame:
    text = frame.select(cs.string(include_categorical=True) | cs.enum())
    armed = [
        column.cast(pl.String).str.replace_all(_CELL_START + _FORMULA, "${1}'${2}")
        for column in text
        if _may_hold_formula(column)
    ]
    return frame.with_columns(armed)


def restore(text: pl.Series) -> pl.Series:
    """Undo `disarm`, so that a table reads back as it was written."""
    if not text.str.contains("'", literal=True).any():
        return text
    return text.str.replace_all(f"{_CELL_START}'{_FORMULA}", "${1}${2}")


def _may_hold_formula(column: pl.Series) -> bool:
    values = column if column.dtype == pl.String else column.unique().cast(pl.String)
    # One search of the joined text is several times faster than one for each cell.
    joined = values.str.join("\n")
    return bool(joined.str.contains(_CELL_START + _FORMULA).any())
