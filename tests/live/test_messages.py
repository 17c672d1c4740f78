import random

import polars as pl
import pytest

from cellsight import InputError, slices
from cellsight.demo import LOG
from cellsight.live.cluster import messages
from cellsight.live.cluster.checkpoints import Checkpoint
from cellsight.live.cluster.messages import Envelope, Packer, UnreadableError, unpack


@pytest.fixture(scope="module")
def message():
    rows, value = next(Packer().pack(slices.records(LOG).head(50)))
    return rows, Envelope(holds="radio", sender="tap").header_for(value), value


def test_no_damaged_value_reaches_polars(message, monkeypatch):
    rows, header, value = message
    assert unpack(header, value)[1].equals(rows)
    monkeypatch.delattr(pl, "read_parquet")
    for at in range(0, len(value), 7):
        for damaged in value[:at], value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :]:
            with pytest.raises(UnreadableError, match="checksum"):
                unpack(header, damaged)


def test_messages_are_filled_whatever_the_size_of_a_row(monkeypatch):
    monkeypatch.setattr(messages, "MAX_BYTES", 20_000)
    chance, packer = random.Random(1), Packer()
    for size in 100, 20, 300:
        noise = [chance.randbytes(size) for _ in range(3000)]
        rows = pl.DataFrame({"seq": [n // 2 for n in range(3000)], "noise": noise})
        parts, values = zip(*packer.pack(rows), strict=True)

        assert pl.concat(map(pl.read_parquet, values)).equals(rows)
        assert {len(part) % 2 for part in parts} == {0}
        assert max(map(len, values)) <= 20_000
        assert min(map(len, values[1:-1])) > 16_000


def test_a_row_that_fits_no_message_goes_alone():
    rows = pl.DataFrame({"noise": [b"", random.Random(1).randbytes(messages.MAX_BYTES), b""]})
    parts = [part for part, _ in Packer().pack(rows)]
    assert list(map(len, parts)) == [1, 1, 1]


def test_too_many_records_are_refused(message, monkeypatch):
    monkeypatch.setattr(messages, "MAX_ROWS", 49)
    with pytest.raises(UnreadableError, match="over 49 records"):
        unpack(*message[1:])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"version": 2, "place": 7}', "version 2: upgrade"),
        (b'{"version": 1, "through": 5}', "not a checkpoint"),
        (
            b'{"version": 1, "through": 5, "cursors": {"0": 9223372036854775808}}',
            "not a checkpoint",
        ),
        (b"[" * 100_000, "not a checkpoint"),
    ],
    ids=["newer", "short", "overflowing", "nested"],
)
def test_a_foreign_checkpoint_is_refused(line, cause):
    with pytest.raises(InputError, match=cause):
        Checkpoint.parse(line + b"\n", "state")
