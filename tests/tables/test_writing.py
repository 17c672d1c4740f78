import csv
import json
from datetime import UTC, datetime

import polars as pl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight import InputError
from cellsight.tables import write_table
from cellsight.tables.formulas import disarm, restore

NOON = datetime(2021, 9, 3, 12, tzinfo=UTC)
FRAME = pl.DataFrame({"time": [NOON, None], "imsi": ["001010000000001", None], "snr": [-3.5, 1.0]})
EXTENSIONS = [".csv", ".parquet", ".jsonl"]


def test_csv_has_one_header_and_rfc_3339_times(tmp_path):
    in_seoul = FRAME.with_columns(pl.col("time").dt.convert_time_zone("Asia/Seoul"))
    write_table([FRAME.clear(), FRAME, in_seoul], tmp_path / "out.CSV")
    rows = "2021-09-03T12:00:00.000000Z,001010000000001,-3.5\n,,1.0\n"
    assert (tmp_path / "out.CSV").read_text() == "time,imsi,snr\n" + rows * 2


def test_json_lines(tmp_path):
    write_table([FRAME.clear(), FRAME], tmp_path / "out.jsonl")
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == [
        {"time": "2021-09-03T12:00:00.000000Z", "imsi": "001010000000001", "snr": -3.5},
        {"time": None, "imsi": None, "snr": 1.0},
    ]


@pytest.mark.parametrize("count", [0, 50])
def test_parquet_opens_in_another_library(tmp_path, count):
    write_table([FRAME.clear(), *[FRAME] * count], tmp_path / "out.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert str(table.schema.field("time").type) == "timestamp[us, tz=UTC]"
    assert table.to_pylist() == FRAME.to_dicts() * count


def test_dash_is_csv_on_standard_output(capfd):
    write_table(FRAME.select("snr"), "-")
    assert capfd.readouterr().out == "snr\n-3.5\n1.0\n"


def test_a_bad_extension_is_refused_before_any_work(tmp_path):
    frames = iter([FRAME])
    with pytest.raises(InputError, match=r"out\.xlsx: must end in \.csv"):
        write_table(frames, tmp_path / "out.xlsx")
    assert next(frames) is FRAME


@pytest.mark.parametrize("error", [InputError("in.pcap", "is cut"), KeyboardInterrupt()])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_keeps_the_old_file(tmp_path, extension, error):
    def frames():
        yield from [FRAME] * 5
        raise error

    out = tmp_path / f"out{extension}"
    out.write_text("old")
    with pytest.raises(type(error)):
        write_table(frames(), out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_text_never_becomes_a_formula(tmp_path, dtype):
    dnns = pl.Series("dnn", ["=1+1", "@SUM(A1)", " -2", "a;+b", "a-b"], dtype)
    write_table(dnns.to_frame(), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        cells = [row["dnn"] for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'@SUM(A1)", "' -2", "a;'+b", "a-b"]


@given(st.lists(st.text("a=+-@;' \"\t\n", max_size=6), min_size=1))
def test_disarmed_text_can_be_restored(texts):
    assert restore(disarm(pl.DataFrame({"text": texts}))["text"]).to_list() == texts
