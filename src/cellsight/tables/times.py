"""Times in UTC, from timestamps, epoch numbers and dates in the usual spellings."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from cellsight.tables.cells import (
    BadCellError,
    Context,
    refuse,
    refuse_unread,
    tidy,
    with_decimal_point,
)

TIME = pl.Datetime("us", "UTC")

_DAY_US = 86_400_000_000
_EARLIEST, _LATEST = datetime(1899, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)

_EPOCH_UNITS = [(0, 1e11, 1e6), (1e11, 1e14, 1e3), (1e14, 1e17, 1.0), (1e17, math.inf, 1e-3)]
"""Each unit's range and microseconds: for any time after 1973, a number's size shows its unit."""

_SPREADSHEET_DAYS = 36_526, 55_153
"""The years 2000 to 2050, as a spreadsheet counts days."""

_MAX_SPELLINGS = 16
"""In one batch of one column. Each costs a pass over the cells still unread."""

_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d([T_ ]?)\d{6}(\d{3}|\.\d+)?")
_CLOCK = r"(?P<clock>\d\d?:\d\d(?P<seconds>:\d\d(\.\d+)?)?)(?P<half> ?[AaPp][Mm])?"
_ZONE = r"(?P<zone> ?(Z|UTC|GMT|(UTC|GMT)?(?P<offset>[+-]\d\d(:?\d\d)?)))?"
_DATES = {
    r"\d{4}([-/.])\d\d?\1\d\d?": "%Y{0}%m{0}%d",
    r"\d{8}": "%Y%m%d",
    r"\d\d?([-/.])\d\d?\1\d{4}": "{order}{0}%Y",
    r"\d\d?([-/.])\d\d?\1\d\d": "{order}{0}%y",
    r"\d\d?(\.? |-|/)[A-Za-z]{3,9}([-/ ])\d{4}": "%d{0}%B{1}%Y",
    r"\d\d?([-/ ])[A-Za-z]{3,9}\1\d\d": "%d{0}%B{0}%y",
    r"[A-Za-z]{3,9} +\d\d?(,?) \d{4}": "%B %d{0} %Y",
}
_SHAPES = [
    re.compile(rf"(?P<date>.*?)(T|_|,? +){_CLOCK}{_ZONE}"),
    re.compile(rf"{_CLOCK}{_ZONE}([- ](?P<date>.+))?"),
    re.compile(r"(?P<date>.+)"),
]


@dataclass(frozen=True)
class Times:
    """The kind of column that holds times."""

    needs_seconds: bool = True
    """A spreadsheet drops them when it saves CSV, and gaps between records then mean nothing."""
    needs_date: bool = True
    """If not, a bare clock starts on 1 January 1970 and runs on through midnight."""

    def __call__(self, cells: pl.Series, context: Context) -> pl.Series:
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        if cells.null_count() == len(cells):
            return _unknown(len(cells))
        if isinstance(cells.dtype, pl.Datetime):
            times = _in_utc(cells.dt.cast_time_unit("us"), context)
        elif cells.dtype.is_numeric():
            times = self._from_numbers(cells, context)
        else:
            try:
                times = self._from_text(cells.cast(pl.String), context)
            except BadCellError:
                times = self._from_text(_tidy_times(cells, context), context)
        refuse((times < _EARLIEST) | (times > _LATEST), "is not a time of these centuries")
        if len(known := times.drop_nulls()):
            context.latest_us = known.to_physical()[-1]
        return times

    def _from_text(self, cells: pl.Series, context: Context) -> pl.Series:
        """Read all that is spelled like the first unread cell, until none is left."""
        times = _unknown(len(cells))
        unread = cells
        for _ in range(_MAX_SPELLINGS):
            if unread.null_count() == len(unread):
                return times
            first = unread.is_not_null().arg_max() or 0
            found = self._read_like(first, unread, context)
            if found[first : first + 1].has_nulls():  # a Python datetime might not hold it
                raise BadCellError(first, "is not a date and time that exists")
            if not found.has_nulls():
                return found
            times, unread = times.fill_null(found), unread.set(found.is_not_null(), None)
        return refuse_unread(cells, times, "is yet another way of writing times in one column")

    def _read_like(self, first: int, cells: pl.Series, context: Context) -> pl.Series:
        sample = cells[first]
        if compact := _COMPACT.fullmatch(sample):
            fraction = "%3f" if (compact[3] or "").isdigit() else "%.f"
            return _parse(cells, f"%Y%m%d{compact[2]}%H%M%S{fraction}", context)
        if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d+)?", sample):
            is_whole = sample.isdigit() and int(sample[:20]) < 2**63
            return _from_epoch(
                cells.cast(pl.Int64 if is_whole else pl.Float64, strict=False), context
            )
        shape = next(filter(None, (shape.fullmatch(sample) for shape in _SHAPES)), None)
        parts = shape.groupdict() if shape else {}
        if parts.get("clock") and not parts["date"] and (self.needs_date or not parts["seconds"]):
            raise BadCellError(first, "has no date")
        if shape is None:
            raise BadCellError(first, "is not a time")
        date = _date_format(first, parts["date"], cells, context) if parts["date"] else ""
        if self.needs_seconds and not parts.get("seconds"):
            raise BadCellError(first, "has no seconds: save the column in a format that shows them")
        spelling = _spelling(shape, date)
        if date:
            return _parse(cells, spelling, context)
        return _run_on(_parse("1970-01-01 " + cells, f"%F {spelling}", context), context)

    def _from_numbers(self, numbers: pl.Series, context: Context) -> pl.Series:
        numbers = numbers.cast(pl.Float64) if numbers.dtype != pl.Int64 else numbers
        if _COMPACT.fullmatch(str(numbers.first(ignore_nulls=True))):
            return self._from_text(numbers.cast(pl.String), context)
        times = _from_epoch(numbers, context)
        is_whole = times.null_count() == numbers.null_count()
        return times if is_whole else self._from_text(numbers.cast(pl.String), context)


def _unknown(count: int) -> pl.Series:
    return pl.Series(dtype=TIME).clear(count)


def _tidy_times(cells: pl.Series, context: Context) -> pl.Series:
    text = tidy(cells).str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    text = text.str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", "")
    text = text.str.replace(r"(?i)\bsept\b", "Sep")
    is_number = text.str.contains(r"^[\d.,eE+ ']+$") & ~text.str.contains(r"^\d+\.\d+\.\d+$")
    is_number &= ~text.str.contains(r"^\d{8} ")
    return with_decimal_point(text.set(~is_number, None), context).fill_null(text)


def _from_epoch(numbers: pl.Series, context: Context) -> pl.Series:
    if context.latest_us is None and numbers.is_between(*_SPREADSHEET_DAYS).all():
        cause = "could be a spreadsheet's count of days, or seconds: save the column as dates"
        refuse(numbers.is_not_null(), cause)
    # The first number's unit is tried. Cells in another are left for the next pass.
    first = numbers[numbers.is_not_null().arg_max() or 0]
    low, high, factor = next((u for u in _EPOCH_UNITS if first < u[1]), _EPOCH_UNITS[0])
    if not (is_in_unit := (numbers >= low) & (numbers < high)).all():
        numbers = numbers.set(~is_in_unit, None)
    is_exact = numbers.dtype.is_integer() and factor < 1
    microseconds = numbers // 1000 if is_exact else (numbers * factor).round()
    return microseconds.cast(pl.Int64, strict=False).cast(TIME)


def _date_format(first: int, date: str, cells: pl.Series, context: Context) -> str:
    for pattern, spelling in _DATES.items():
        if match := re.fullmatch(pattern, date):
            marks = match.groups()
            order = marks[0].join(_order(marks[0], cells, context)) if "order" in spelling else ""
            return spelling.format(*marks, order=order)
    raise BadCellError(first, "is not a time: write it as 2021-09-03 16:11:56, or as epoch seconds")


def _order(mark: str, cells: pl.Series, context: Context) -> tuple[str, str]:
    """Whether day or month comes first, by the option, by a day past the 12th, or by the dots."""
    if context.dates is None:
        pair = cells.str.extract_groups(r"(?:^|[- ])(\d\d?)[-/.](\d\d?)[-/.]\d\d").struct.unnest()
        one, two = (part.cast(pl.Int8, strict=False) for part in pair)
        if (one > 12).any() or (two > 12).any():
            telling = ((one > 12) | (two > 12)).arg_true()[0]
            context.dates = "day-first" if one[telling] > 12 else "month-first"
        elif mark == ".":
            context.dates = "day-first"
        else:
            cause = "could be day/month or month/day: give --dates day-first or --dates month-first"
            refuse(one != two, cause)
    return ("%m", "%d") if context.dates == "month-first" else ("%d", "%m")


def _spelling(shape: re.Match[str], date: str) -> str:
    """The sample's text, with a strftime directive in place of each part."""
    parts = shape.groupdict()
    hour = "%I" if parts.get("half") else "%H"
    # Polars reads a fraction of a stated width six times as fast.
    width = len((parts.get("seconds") or "").partition(".")[2])
    fraction = f".%{width}f" if width in (3, 6, 9) else "%.f" if width else ""
    directives = {
        "date": date,
        "clock": f"{hour}:%M:%S{fraction}" if parts.get("seconds") else f"{hour}:%M",
        "half": " %p" if (parts.get("half") or "").startswith(" ") else "%p",
        "offset": "%#z",
    }
    spelling = shape.string
    for name in sorted(filter(parts.get, directives), key=shape.start, reverse=True):
        spelling = spelling[: shape.start(name)] + directives[name] + spelling[shape.end(name) :]
    return spelling


def _parse(cells: pl.Series, spelling: str, context: Context) -> pl.Series:
    repeats = "f" not in spelling
    times = cells.str.to_datetime(spelling, time_unit="us", strict=False, cache=repeats)
    is_utc = spelling.endswith(("Z", "UTC", "GMT"))
    return times.dt.replace_time_zone("UTC") if is_utc else _in_utc(times, context)


def _in_utc(times: pl.Series, context: Context) -> pl.Series:
    if times.dtype == pl.Datetime("us", None):
        zone = context.timezone or "UTC"
        zoned = times.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
        cause = f"falls in a change of the clocks in {zone}: give times with their UTC offset"
        times = refuse_unread(times, zoned, cause)
    return times.dt.convert_time_zone("UTC")


def _run_on(clocks: pl.Series, context: Context) -> pl.Series:
    """Put each clock time on the day that brings it nearest to the one before."""
    now = clocks.to_physical()
    before = now.shift(1).fill_null(strategy="forward")
    if context.latest_us is not None:
        before = before.fill_null(context.latest_us)
    days = ((before - now) / _DAY_US).round().cast(pl.Int64).fill_null(0).cum_sum()
    return (now + days * _DAY_US).cast(TIME)
