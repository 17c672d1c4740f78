from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.tables import kinds
from cellsight.tables.cells import BadCellError, Context

MOMENT = datetime(2021, 9, 23, 16, 11, 56, tzinfo=UTC)
WALL_CLOCKS = [
    "2021-09-23 16:11:56",
    "2021-09-23T16:11:56.000000000",
    " 2021/9/23 16:11:56,000 ",
    "23 September 2021 16:11:56",
    "23-SEP-21 04:11:56 PM",
    "Thu, 23 Sept 2021 16:11:56",
    "Sep 23, 2021, 4:11:56\u202fpm",
    "23/09/2021 16:11:56",
    "9/23/21 4:11:56 PM",
    "23.09.2021 16:11:56",
    "20210923161156",
    "20210923161156000",
    "20210923_161156",
    "16:11:56.000-2021/09/23",
    20210923161156,
    MOMENT.replace(tzinfo=None),
]
INSTANTS = [
    "2021-09-23T16:11:56Z",
    "2021-09-23 16:11:56 UTC",
    "2021-09-23T21:41:56.0+05:30",
    "2021-09-23 18:11:56 +0200",
    "2021-09-23 13:11:56-03",
    *("1632413516", "1632413516,0", "1632413516000", "1632413516000000", "1632413516000000000"),
    *("1.632413516E+12", "1,632,413,516", 1632413516, 1632413516000.0, 1632413516000000000),
    MOMENT,
]


def read(cells, kind=kinds.time, **context):
    return kind(pl.Series(cells), Context(**context)).to_list()


@pytest.mark.parametrize("cell", WALL_CLOCKS)
def test_a_wall_clock_is_in_the_given_zone(cell):
    assert read([cell, None]) == [MOMENT, None]
    assert read([cell], timezone="Asia/Seoul") == [MOMENT - timedelta(hours=9)]


@pytest.mark.parametrize("cell", INSTANTS)
def test_an_instant_ignores_the_zone(cell):
    assert read([None, cell], timezone="Asia/Seoul") == [None, MOMENT]


def test_spellings_can_be_mixed():
    cells = ["2021-09-23 16:11:56", "n/a", "1632413516", "23 Sep 2021 16:11:56", INSTANTS[2]]
    assert read(cells) == [MOMENT, None, MOMENT, MOMENT, MOMENT]


@given(st.datetimes(datetime(2001, 1, 1), datetime(2037, 1, 1)))
def test_microseconds_survive(moment):
    moment = moment.replace(tzinfo=UTC)
    seconds = int(moment.replace(microsecond=0).timestamp())
    for cell in moment.isoformat(), f"{seconds}.{moment.microsecond:06}":
        assert read([cell]) == [moment]


def test_day_and_month():
    either = "03/09/2021 00:00:00"
    assert read([either], dates="day-first")[0].month == 9
    assert read([either], dates="month-first")[0].month == 3
    assert read([either, "13/09/2021 00:00:00"])[0].month == 9
    assert read([either, "03/13/2021 00:00:00"])[0].month == 3
    assert read(["03.09.2021 00:00:00"])[0].month == 9
    assert read(["09/09/2021 00:00:00"])[0].month == 9


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["09/09/2021 00:00:00", "03/09/2021 00:00:00"], "--dates day-first"),
        (["13/09/2021 00:00:00", "09/14/2021 00:00:00"], "exists"),
        (["2021-02-28 00:00:00", "2021-02-30 00:00:00"], "exists"),
        (["2021-10-31 01:30:00", "2021-10-31 02:30:00"], "change of the clocks"),
        ([None, "23/09/2021 16:11"], "no seconds"),
        ([None, "16:11:56"], "no date"),
        ([None, "44462.67495"], "count of days"),
        (["1632413516", "soon"], "not a time"),
        (["1632413516", "99999999999"], "centuries"),
    ],
)
def test_a_doubtful_time_is_refused(cells, cause):
    with pytest.raises(BadCellError, match=cause) as caught:
        read(cells, timezone="Europe/Paris")
    assert caught.value.index == 1


def test_a_typed_time_needs_no_seconds():
    found = read(["2021-09-23 16:11", "2021-09-23"], kinds.rough_time)
    assert found == [MOMENT.replace(second=0), datetime(2021, 9, 23, tzinfo=UTC)]


@pytest.mark.parametrize("cut", range(5))
def test_a_bare_clock_runs_through_midnight(cut):
    cells, context = pl.Series(["23:59:59", "00:00:01", "23:59:58", "00:00:02"]), Context()
    times = pl.concat([kinds.clock(part, context) for part in (cells[:cut], cells[cut:])])
    assert times.dt.epoch("s").to_list() == [86399, 86401, 86398, 86402]
