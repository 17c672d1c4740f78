import gzip
import io
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from cellsight import InputError
from cellsight.files import Source
from cellsight.tables import Column, TableOptions, kinds, parse_mapping, read_table, write_table

COLUMNS = [
    Column("imsi", kinds.imsi, required=True),
    Column("snr", kinds.number, ("SINR",)),
    Column("note"),
    Column("time", kinds.time, required=True),
]
ROWS = [
    ("001010000000729", -1.5, "=a", datetime(2021, 9, 3, 16, 11, 56, tzinfo=UTC)),
    ("450051001000010", None, None, datetime(2021, 9, 3, 16, 11, 57, 250_000, tzinfo=UTC)),
]
HEADER = "imsi,snr,note,time\n"
FIRST = "001010000000729,-1.5,=a,2021-09-03 16:11:56\n"
SECOND = "450051001000010,,,2021-09-03 16:11:57.25\n"
CLEAN = HEADER + FIRST + SECOND


class InPieces(Source):
    def __init__(self, path, piece):
        super().__init__(path)
        self.piece = piece

    def blocks(self):
        content = self.path.read_bytes()
        return (content[at : at + self.piece] for at in range(0, len(content), self.piece))


@pytest.fixture
def read(tmp_path):
    def read(content, piece=None, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = InPieces(path, piece) if piece else Source(path)
        return pl.concat(read_table(source, COLUMNS, TableOptions(**options))).rows()

    return read


def saved_as(extension):
    """The rows, as another library saves them."""
    frame = pd.DataFrame(ROWS, columns=["IMSI", "SINR", "note", "Time"])
    if extension == "parquet":
        return frame.to_parquet()
    if extension == "jsonl":
        return frame.to_json(orient="records", lines=True, date_format="iso").encode()
    if extension == "csv":
        return frame.to_csv().encode()
    with xlsxwriter.Workbook(content := io.BytesIO(), {"remove_timezone": True}) as workbook:
        workbook.add_worksheet("About").write("A1", "Exported on Friday")
        sheet = workbook.add_worksheet()
        sheet.write("B2", "Sessions")
        sheet.write_row("B4", frame.columns)
        for row, (imsi, snr, note, time) in zip((4, 6), ROWS, strict=True):
            sheet.write_row(row, 1, [int(imsi), snr])
            sheet.write_string(row, 3, note or "")
            sheet.write(row, 4, time, workbook.add_format({"num_format": "d/m/yy h:mm"}))
    return content.getvalue()


FORMATS = ["csv", "parquet", "jsonl", "xlsx"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN + "Total,-1.5,,3\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-1.5", '"-1,5"'),
        CLEAN.replace("\n", ",\n"),
        'Sessions, "Friday\nimsi:,all\n\n' + CLEAN,
        " IMSI ,SINR [dB],Note,Time (UTC)\n" + FIRST + SECOND,
        HEADER + "\n" + FIRST + "   \n,,,\n" + HEADER + SECOND + "\n\n",
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_text_as_people_save_it(read, content, caplog):
    assert read(content) == read(content, piece=7) == ROWS
    assert not caplog.messages


@pytest.mark.parametrize("extension", FORMATS)
def test_formats_plain_compressed_and_piped(read, extension, monkeypatch):
    content = saved_as(extension)
    assert read(content) == read(gzip.compress(content)) == ROWS
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    monkeypatch.setattr(sys, "stdin", os.fdopen(reader))
    assert pl.concat(read_table(Source("-"), COLUMNS)).rows() == ROWS


@pytest.mark.parametrize("extension", ["csv", "parquet", "jsonl"])
def test_our_own_output_reads_back(read, tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    write_table(pl.DataFrame(ROWS, [column.name for column in COLUMNS], orient="row"), path)
    assert read(path.read_bytes()) == ROWS


def test_a_header_alone_gives_typed_columns(tmp_path):
    (tmp_path / "t").write_text("time,imsi\n")
    (frame,) = read_table(Source(tmp_path / "t"), COLUMNS)
    assert frame.dtypes == [pl.String, pl.Float64, pl.String, pl.Datetime("us", "UTC")]


def test_a_vendors_headers_can_be_mapped(read):
    columns = parse_mapping(["imsi=Teilnehmer", "time = note", "note=Text"])
    assert read("Teilnehmer,snr,Text,note\n" + FIRST + SECOND, columns=columns) == ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Title\n\n" + CLEAN + "\n4.5E+14,,,1\n", {}, r'row 7, column "imsi": "4.5E\+14" is an'),
        (HEADER + "1,,,03/09/2021 16:11:56", {}, r'row 2, column "time": .* --dates'),
        (CLEAN.replace("imsi", "user"), {}, "no column for imsi among .*--column imsi=HEADER"),
        (CLEAN, {"columns": {"snr": "Qualität"}}, 'no column "Qualität"'),
        (CLEAN.replace("snr", "IMSI"), {}, 'more than one column headed "imsi"'),
        (HEADER + FIRST.replace(".", ","), {}, r"more cells than the header \(first in row 2"),
        (HEADER + FIRST.replace("=a", '"a') + SECOND, {}, "row 2 opens a quote"),
        ("Dear reader,\nhello\n", {}, "is not a table"),
        (b"\x7fELF\0\0", {}, "is binary"),
        (CLEAN.encode("utf-16"), {}, "UTF-16"),
        ('[\n {"imsi": 1},\n {"imsi": 2},\n]', {}, "not JSON Lines"),
        (saved_as("parquet")[:-9], {}, "cut or damaged"),
        (saved_as("xlsx")[:-99], {}, "damaged"),
        (CLEAN, {"timezone": "Mars/Olympus"}, "no time zone"),
    ],
)
def test_a_refusal_names_its_cause(read, content, options, message):
    for piece in None, 11:
        with pytest.raises(InputError, match=message):
            read(content, piece, **options)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN + FIRST[:9], "cut short: 1"),
        (CLEAN + FIRST[:-7], "looks cut short: row 4"),
        (HEADER + FIRST + "\x01garbage\n" + SECOND, "rows with no time (first in row 3): 1"),
        (CLEAN + ",1,x,1\nNULL,1,x,1\n", "rows with no imsi (first in row 4): 2"),
        (saved_as("jsonl") + b'\n{"IMSI": "0010', "not JSON objects: 1"),
    ],
)
def test_a_damaged_row_is_counted(read, content, warning, caplog):
    assert read(content) == ROWS
    assert warning in caplog.text


@pytest.mark.parametrize("key", ['"snr":', '"snr" :', r'"\u0073nr":'])
def test_a_json_key_may_first_appear_late(read, key):
    early = '{"imsi": 1, "time": 1}\n' * 9000
    rows = read(f'{early}{{"imsi": 1, "time": 1, {key} 2.5}}\n')
    assert [row[1] for row in rows] == [None] * 9000 + [2.5]


@given(st.lists(st.text('ab,"\n', min_size=1), min_size=1, max_size=6), st.integers(1, 60))
def test_rows_do_not_depend_on_where_blocks_are_cut(read, notes, piece):
    notes = [f"<{note}>" for note in notes]
    content = pd.DataFrame({"imsi": 1, "note": notes, "time": 1}).to_csv()
    assert [row[2] for row in read(content, piece)] == notes


@settings(max_examples=150)
@given(st.sampled_from(FORMATS), st.integers(0, 10**6), st.binary(max_size=3), st.integers(0, 3))
def test_a_mutated_table_is_read_or_refused(read, extension, at, inserted, removed):
    content = saved_as(extension)
    at %= len(content)
    with suppress(InputError):
        assert len(read(content[:at] + inserted + content[at + removed :])) <= len(ROWS)


@pytest.mark.parametrize(
    ("others", "value"), [("12,5", 177829), ("0,125", 177829), ("12.5", 177.829), ("12", 177.829)]
)
def test_the_other_columns_say_what_a_point_is(tmp_path, others, value):
    (path := tmp_path / "table.csv").write_text(f"bytes;snr\n177.829;{others}\n")
    (table,) = read_table(Source(path), [Column("bytes", kinds.number, required=True)])
    assert table["bytes"].item() == value
