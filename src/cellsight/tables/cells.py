"""What every kind of column shares: blanks, tidying, and how a bad cell is reported."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

DATE_ORDERS = ("day-first", "month-first")

_BLANKS = ["", "-", "\\n", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"]
"""How spreadsheets, databases, R and pandas write "unknown"."""

_GROUPED = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
_MILLIONS = r"^[+-]?\d{1,3}([., ']\d{3}){2,}$"

_MAX_KNOWN = 1 << 17
"""More than a network has gNBs."""

_PADDING = " \t\r\n\0\u00a0\ufeff"

Spellings = tuple[pl.Series, pl.Series]
"""Cells that have been read, and their values."""


@dataclass
class Context:
    """What is known about one column. Its reader adds what it learns from batch to batch."""

    timezone: str | None = None
    dates: str | None = None
    decimal_comma: bool = False
    latest_us: int | None = None
    """The last time that was read."""
    passed_over: str | None = None
    """The first cell that was left empty for want of a meaning, and why."""
    known: Spellings | None = None


Kind = Callable[[pl.Series, Context], pl.Series]
"""Turns cells, which are text or of the file's own type, into values. Raises `BadCellError`."""


class BadCellError(Exception):
    def __init__(self, index: int, cause: str) -> None:
        super().__init__(index, cause)
        self.index = index
        self.cause = cause


def refuse(is_bad: pl.Series, cause: str) -> None:
    """Raise for the first cell that `is_bad`. `cause` reads on from that cell's text."""
    if is_bad.any():
        raise BadCellError(is_bad.arg_true()[0], cause)


def refuse_unread(cells: pl.Series, values: pl.Series, cause: str) -> pl.Series:
    """`values`, provided that every cell gave one."""
    if values.null_count() > cells.null_count():
        refuse(values.is_null() & cells.is_not_null(), cause)
    return values


def trim(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars(_PADDING)


def tidy(cells: pl.Series) -> pl.Series:
    """Text without padding, quotes and full-width forms, and null for a blank.

    It is slow, so each kind first tries its cells as they are.
    """
    text = cells.cast(pl.String).str.normalize("NFKC").str.strip_chars(_PADDING + "\"'")
    return text.set(text.str.to_lowercase().is_in(_BLANKS), None)


def without_grouping(numbers: pl.Series) -> pl.Series:
    """1.234.567 and its like as bare digits. With two marks, neither is a decimal one."""
    is_grouped = numbers.str.contains(_MILLIONS).fill_null(False)
    return numbers.str.replace_all("[., ']", "").zip_with(is_grouped, numbers)


def with_decimal_point(numbers: pl.Series, context: Context) -> pl.Series:
    """Numbers as text, with no separator of thousands and a point for a decimal comma."""
    numbers = without_grouping(numbers.str.replace("\u2212", "-"))
    numbers = numbers.str.replace_all(r"[ '](\d{3})", "${1}")
    is_grouped = numbers.str.contains(_GROUPED)
    comma_is_last = numbers.str.contains(r"^[^,]*,[^.,]*$")
    context.decimal_comma |= (comma_is_last & ~is_grouped).any()
    if not context.decimal_comma and not numbers.str.contains(".", literal=True).any():
        refuse(comma_is_last, "could hold a decimal comma or a separator of thousands")
    as_decimal = numbers.str.replace_all(".", "", literal=True).str.replace(",", ".")
    is_decimal = (comma_is_last & context.decimal_comma).fill_null(False)
    return as_decimal.zip_with(is_decimal, numbers.str.replace_all(r",(\d{3})\b", "${1}"))


def by_distinct(read: Kind) -> Kind:
    """For a column of few values: `read` sees each of them once, and its answers are kept."""

    def learn(unknown: pl.Series, cells: pl.Series, context: Context) -> Spellings:
        new = unknown.unique(maintain_order=True).drop_nulls()
        try:
            return new, read(new, context)
        except BadCellError as bad:
            raise BadCellError((cells == new[bad.index]).arg_true()[0], bad.cause) from None

    def kind(cells: pl.Series, context: Context) -> pl.Series:
        if isinstance(cells.dtype, pl.Categorical | pl.Enum | pl.Null):
            cells = cells.cast(pl.String)
        if context.known is None or len(context.known[0]) > _MAX_KNOWN:
            context.known = learn(cells, cells, context)
        spellings, meanings = context.known
        places = _places(cells, spellings)
        if places.null_count() > cells.null_count():
            new, learnt = learn(cells.filter(places.is_null()), cells, context)
            spellings = pl.concat([spellings, new], rechunk=True)
            context.known = spellings, (meanings := pl.concat([meanings, learnt], rechunk=True))
            places = _places(cells, spellings)
        return meanings.gather(places)

    return kind


def _places(cells: pl.Series, spellings: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.cast(pl.Enum(spellings), strict=False).to_physical()
    places = pl.int_range(len(spellings), dtype=pl.UInt32, eager=True)
    return cells.replace_strict(spellings, places, default=None, return_dtype=pl.UInt32)


def categorical(read: Kind) -> Kind:
    """The same text in 4 bytes a row."""
    return by_distinct(lambda cells, context: read(cells, context).cast(pl.Categorical))
