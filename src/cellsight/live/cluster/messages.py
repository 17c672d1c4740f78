"""What a collector sends: a JSON header that says what it is, and many records as Parquet."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from zlib import crc32

import polars as pl
from pydantic import BaseModel, Field, ValidationError

from cellsight.live.ordering import BEGINNING, END
from cellsight.live.sources.health import Health
from cellsight.radio.records import KPI_FIELDS, conform
from cellsight.store.procedures import STORED_SCHEMA
from cellsight.tables.writing import to_parquet

FORMAT_VERSION = 1
HEADER = "cellsight"

MAX_BYTES = 900_000
"""Under a broker's default limit of 1 MB for a message."""
_AIMED_SHARE = 0.95
_MOST_PACKED = 32_768
MAX_ROWS = 1 << 21
"""Parquet can claim any number in a few bytes. Only the echoes of one link could come near it."""

Seq = Annotated[int, Field(ge=BEGINNING, le=END)]
WITH_ECHOES = pl.Schema({**STORED_SCHEMA, "is_echo": pl.Boolean()})
"""A message with no echo has the data folder's own schema, so that it can be stored as it is."""


class UnreadableError(Exception):
    """Its text is the reason, for the dead letter."""


class SourceReport(BaseModel):
    name: str
    records: int
    latest: int | None
    quiet_s: float
    has_ended: bool
    losses: dict[str, int]

    def to_health(self) -> Health:
        heard_at = time.monotonic() - self.quiet_s
        return Health(
            self.name, self.records, self.latest, heard_at, self.has_ended, Counter(self.losses)
        )


class Envelope(BaseModel):
    version: int = FORMAT_VERSION
    holds: Literal["procedures", "radio"]
    sender: str
    """A collector or, for radio records, its source."""
    through: Seq = BEGINNING
    """With this message, the partition has all of the sender's procedures up to this `seq`."""
    is_first: bool = False
    is_last: bool = False
    sources: list[SourceReport] = []
    crc32: int = 0
    """Of the message's value. On damaged Parquet, Polars may abort the process."""

    def header_for(self, value: bytes) -> bytes:
        return self.model_copy(update={"crc32": crc32(value)}).model_dump_json().encode()


class Packer:
    """Fills messages, since a worker pays for each. It learns how many rows fit."""

    def __init__(self) -> None:
        self._fitting = _MOST_PACKED

    def pack(self, rows: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, bytes]]:
        """The rows in parts that fit a message, at least one. Rows of one `seq` stay together."""
        while True:
            count = tried = min(self._fitting, len(rows))
            if count and "seq" in rows:
                count = rows["seq"].search_sorted(rows["seq"][count - 1], "right")
            value = to_parquet(rows[:count], "zstd") if count else b""
            if len(value) > MAX_BYTES or tried == self._fitting:
                fitting = int(tried * _AIMED_SHARE * MAX_BYTES / len(value))
                self._fitting = min(max(fitting, 1), _MOST_PACKED)
            if len(value) > MAX_BYTES and tried > 1:
                continue
            yield rows[:count], value
            if (rows := rows[count:]).is_empty():
                return


def unpack(header: Any, value: bytes | None) -> tuple[Envelope, pl.DataFrame | None]:
    try:
        envelope = Envelope.model_validate_json(header or b"")
    except ValidationError:
        raise UnreadableError(f"its {HEADER} header is damaged") from None
    if envelope.version != FORMAT_VERSION:
        raise UnreadableError(f"has format version {envelope.version}: upgrade the workers first")
    if crc32(value or b"") != envelope.crc32:
        raise UnreadableError("does not match its checksum")
    if not value:
        return envelope, None
    try:
        rows = pl.read_parquet(value, n_rows=MAX_ROWS + 1)
        if len(rows) > MAX_ROWS:
            raise UnreadableError(f"holds over {MAX_ROWS:,} records")
        if envelope.holds == "radio":
            return envelope, conform(rows, *[KPI_FIELDS] * ("dl_mbps" in rows))
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise UnreadableError(f"is not a Parquet table of {envelope.holds}") from None
    is_sound = rows.schema in (STORED_SCHEMA, WITH_ECHOES) and not (
        rows["seq"].has_nulls() or rows["settled_at"].has_nulls()
    )
    if not (is_sound and rows["seq"].is_sorted()):
        raise UnreadableError("is not a table of procedures in order")
    return envelope, rows
