import polars as pl
import pytest

from cellsight.files import Source
from cellsight.radio.formats import read_records
from cellsight.tables import TableOptions


@pytest.fixture
def read_trace(tmp_path):
    """Read text or bytes as a user's file is read, in blocks of any size."""

    def read(content, *, format=None, timezone=None, block_bytes=1 << 20):
        path = tmp_path / "trace"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return pl.concat(read_records(Source(path), format, TableOptions(timezone), block_bytes))

    return read
