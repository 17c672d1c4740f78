"""Times in UTC, from timestamps, epoch numbers and dates in the usual spellings."""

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

_MICROSECONDS_FROM = {10**17: 1e-3, 10**14: 1, 10**11: 1e3, 0: 1e6}
"""An epoch number's unit shows in its size, for any time after 1973."""

_SPREADSHEET_DAYS = 36_526, 55_153
"""The years 2000 to 2050, as a spreadsheet counts days."""

_MAX_SPELLINGS = 16
"""In one batch of one column. Each costs a pass over the cells still unread."""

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
        if cells.null_count() == len(cells):
            return pl.Series(dtype=TIME).extend_constant(None, len(cells))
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
        times = pl.Series(dtype=TIME).extend_constant(None, len(cells))
        unread = cells
        for _ in range(_MAX_SPELLINGS):
            if unread.null_count() == len(unread):
                return times
            first = unread.is_not_null().arg_max() or 0
            found = self._read_like(first, unread, context)
            if found[first] is None:
                raise BadCellError(first, "is not a date and time that exists")
            if not found.has_nulls():
                return found
            times, unread = times.fill_null(found), unread.set(found.is_not_null(), None)
        return refuse_unread(cells, times, "is yet another way of writing times in one column")

    def _read_like(self, first: int, cells: pl.Series, context: Context) -> pl.Series:
        sample = cells[first]
        if compact := re.fullmatch(r"(19|20)\d{6}([T_ ]?)\d{6}(\d{3}|\.\d+)?", sample):
            fraction = "%3f" if (compact[3] or "").isdigit() else "%.f"
            return _parse(cells, f"%Y%m%d{compact[2]}%H%M%S{fraction}", context)
        if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d+)?", sample):
            numbers = cells.cast(pl.Int64 if len(sample) > 15 else pl.Float64, strict=False)
            numbers = (
                numbers if numbers[first] is not None else cells.cast(pl.Float64, strict=False)
            )
            return _from_epoch(numbers, context)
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
        if not numbers.dtype.is_integer():
            numbers = numbers.cast(pl.Float64).fill_nan(None)
        if numbers.is_between(1.9e13, 2.1e13).any() or numbers.is_between(1.9e16, 2.1e16).any():
            return self._from_text(numbers.cast(pl.String), context)
        return refuse_unread(numbers, _from_epoch(numbers, context), "is not a time")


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
    number = pl.first()
    microseconds: pl.Expr = pl.lit(None, pl.Int64)
    for least, factor in reversed(_MICROSECONDS_FROM.items()):
        is_exact = numbers.dtype.is_integer() and factor < 1
        scaled = number // 1000 if is_exact else (number * float(factor)).round()
        microseconds = (
            pl.when(number >= least)
            .then(scaled.cast(pl.Int64, strict=False))
            .otherwise(microseconds)
        )
    return numbers.to_frame().select(microseconds.cast(TIME)).to_series()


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
    directives = {
        "date": date,
        "clock": f"{hour}:%M:%S%.f" if parts.get("seconds") else f"{hour}:%M",
        "half": " %p" if (parts.get("half") or "").startswith(" ") else "%p",
        "offset": "%#z",
    }
    spelling = shape.string
    for name in sorted(filter(parts.get, directives), key=shape.start, reverse=True):
        spelling = spelling[: shape.start(name)] + directives[name] + spelling[shape.end(name) :]
    return spelling


def _parse(cells: pl.Series, spelling: str, context: Context) -> pl.Series:
    times = cells.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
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
