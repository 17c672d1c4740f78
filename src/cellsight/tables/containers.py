"""Tables whose format keeps cells apart by itself: Parquet, JSON Lines and workbooks."""

import json
import tempfile
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import IO, Any

import polars as pl

from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.tables.grids import BATCH_ROWS, HEADER_ROWS, Batch, Grid, count_byte, whole_lines

PARQUET_MAGIC = b"PAR1"
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

MAX_WORKBOOK_BYTES = 1 << 30
"""Unpacked. A workbook is read whole; a full sheet of 20 columns is about this size."""

_SEARCHED_BYTES = 1 << 17
"""A shorter block of JSON Lines is read sooner than it is searched."""
_POLARS_FAILURE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def parquet_grids(source: Source) -> Iterator[Grid]:
    scan = pl.scan_parquet(_seekable(source), glob=False)
    try:
        headers = scan.collect_schema().names()
        rows = scan.select(pl.len()).collect().item()
    except _POLARS_FAILURE:
        raise InputError(source.name, "is a Parquet file that is cut or damaged") from None

    def batches(positions: Iterable[int]) -> Iterator[Batch]:
        chosen = scan.select(pl.nth(position).alias(str(position)) for position in positions)
        # By slices, because Polars' own batches read several row groups ahead, of any size.
        for start in range(0, rows, BATCH_ROWS):
            try:
                cells = chosen.slice(start, BATCH_ROWS).collect()
            except _POLARS_FAILURE:
                raise InputError(source.name, f"is damaged, in row {start + 1} or below") from None
            if cells.is_empty():
                raise InputError(source.name, f"is damaged: it claims {rows:,} rows")
            source.position = (source.size or 0) * (start + len(cells)) // rows
            yield Batch(cells, start + 1)

    yield Grid(headers, batches)


def _seekable(source: Source) -> str | IO[bytes]:
    """Parquet's index is at its end, so a pipe or a compressed file is first copied to disk."""
    if source.is_file:
        with source.path.open("rb") as file:
            if file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
                return str(source.path.resolve())
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.writelines(source.blocks())
    copy.seek(0)
    return copy


def json_lines_grids(source: Source) -> Iterator[Grid]:
    lines = source.head.removeprefix(BOM_UTF8).splitlines()
    headers = list({key: None for line in lines for key in _json_object(line) or {}})
    if not headers:
        raise InputError(source.name, "is not JSON Lines, which has one whole object on each line")
    yield Grid(headers, partial(_json_batches, source, headers), is_open=True)


def _json_batches(source: Source, seen: list[str], keys: Mapping[int, str]) -> Iterator[Batch]:
    schema = dict.fromkeys(keys.values(), pl.String)
    unseen = [key for key in schema if key not in seen]
    skip = len(BOM_UTF8) * source.head.startswith(BOM_UTF8)
    row = 1
    for block, _ in whole_lines(source, skip, lambda block: block.rfind(b"\n") + 1):
        cells = None
        with suppress(*_POLARS_FAILURE):
            cells = _json_cells(block, list(schema), unseen)
        if cells is None or len(cells) < count_byte(block, b"\n"):
            # Blank and damaged lines become empty rows, so that the others keep their numbers.
            lines = block.splitlines()
            objects = list(map(_json_object, lines))
            damaged = sum(
                o is None and bool(x.strip()) for o, x in zip(objects, lines, strict=True)
            )
            source.losses["lines that are not JSON objects"] += damaged
            texts = [[_json_text((found or {}).get(key)) for key in schema] for found in objects]
            cells = pl.DataFrame(texts, schema, orient="row")
        cells.columns = list(map(str, keys))
        yield Batch(cells, row)
        row += len(cells)


def _json_cells(block: bytes, keys: list[str], unseen: list[str]) -> pl.DataFrame:
    """Polars pays for a key in each line that lacks it. To search the block is far quicker."""
    if not unseen or len(block) < _SEARCHED_BYTES or _may_hold(block, unseen):
        return pl.read_ndjson(block, schema=dict.fromkeys(keys, pl.String))
    cells = pl.read_ndjson(block, schema={key: pl.String for key in keys if key not in unseen})
    return cells.with_columns(pl.lit(None, pl.String).alias(key) for key in unseen)[keys]


def _may_hold(block: bytes, keys: list[str]) -> bool:
    named_or_escaped = rf'"(?:{"|".join(map(pl.escape_regex, keys))})"|\\u'
    return bool(pl.Series([block]).cast(pl.String).str.contains(named_or_escaped).item())


def _json_object(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(line.decode(errors="replace")), dict):
            return found
    return None


def _json_text(value: object) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()


def workbook_grids(source: Source) -> Iterator[Grid]:
    """Each of the first rows of each sheet as the header."""
    import fastexcel

    content = _workbook_bytes(source)
    try:
        workbook = fastexcel.read_excel(content)
        for name in workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            cells = sheet.to_polars()
            cells.columns = list(map(str, range(cells.width)))
            for row, headers in enumerate(cells.head(HEADER_ROWS).fill_null("").rows(), start=1):
                yield Grid(headers, partial(_sheet_batches, cells, row))
    except (fastexcel.FastExcelError, *_POLARS_FAILURE):
        cause = "is an archive (unpack it first), or a workbook that is damaged or locked"
        raise InputError(source.name, cause) from None


def _workbook_bytes(source: Source) -> bytes:
    content = BytesIO()
    for block in source.blocks():
        if content.write(block) and content.tell() > MAX_WORKBOOK_BYTES:
            break
    size = content.tell()
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        size = max(size, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
    if size > MAX_WORKBOOK_BYTES:
        advice = "unpack an archive first, and save a workbook as CSV or Parquet"
        raise InputError(source.name, f"unpacks to more than 1 GiB: {advice}")
    return content.getvalue()


def _sheet_batches(cells: pl.DataFrame, skip: int, positions: Iterable[int]) -> Iterator[Batch]:
    for start in range(skip, len(cells), BATCH_ROWS):
        yield Batch(cells[start : start + BATCH_ROWS, list(positions)], start + 1)
