import fcntl
from datetime import UTC, datetime

import polars as pl
import pytest

from cellsight import InputError, storms
from cellsight.demo import CAPTURE
from cellsight.live.cluster import storing
from cellsight.live.cluster.storing import Storing
from cellsight.live.ordering import END, Sequencer
from cellsight.store import Store
from cellsight.tables.writing import to_parquet
from tests.live.running import procedures_in

YEAR_NS = 365 * 86_400 * 10**9


@pytest.fixture(scope="module")
def rows():
    sequencer = Sequencer()
    sequencer.add(storms.records(CAPTURE))
    return sequencer.take(None)


@pytest.fixture
def new_owner(data, monkeypatch):
    monkeypatch.setattr(storing, "_WHOLE_ROWS", 100)
    return lambda: Storing(Store(data, create=True), "topic[0]")


def send(owner, rows):
    owner.add(rows, "tap", message := to_parquet(rows, "zstd"))
    return message


def test_two_workers_that_both_think_they_own_a_partition_store_each_row_once(
    rows, new_owner, data
):
    former, heir = new_owner(), new_owner()
    for worker, start, end in (
        *((former, 0, 100), (heir, 0, 200), (former, 100, 300)),
        *((heir, 200, 400), (heir, 400, len(rows))),
    ):
        worker.add(rows[start:end])
        assert worker.through < rows["seq"][start]
        worker.save()
        assert worker.through == END
    assert procedures_in(data).equals(rows)


def test_only_a_large_message_becomes_a_file(rows, new_owner, data):
    send(owner := new_owner(), rows[:99])
    message = send(owner, rows[99:])
    assert [file.read_bytes() for file in data.rglob("*.parquet")] == [message]
    assert owner.through < rows["seq"][0]
    owner.save()
    assert procedures_in(data).equals(rows)


@pytest.mark.parametrize("stored", [1, 300, None])
def test_a_replayed_message_adds_only_what_is_missing(stored, rows, new_owner, data):
    send(former := new_owner(), rows[:stored])
    former.save()
    send(new_owner(), rows)
    assert procedures_in(data).equals(rows)


def test_a_message_that_spans_midnight_is_filed_under_both_dates(rows, new_owner, data):
    midnight = int(datetime(2025, 3, 4, tzinfo=UTC).timestamp()) * 10**9
    send(new_owner(), rows.with_columns(pl.col("seq") - rows["seq"][200] + midnight))
    Store(data).procedures.gather("topic[0]", everything=True)
    filed = {file.parent.name: len(pl.read_parquet(file)) for file in data.rglob("*.parquet")}
    assert filed == {"2025-03-03": 200, "2025-03-04": len(rows) - 200}


def test_a_worker_that_hangs_while_it_writes_is_named(rows, new_owner, data, monkeypatch):
    monkeypatch.setattr(storing, "LOCK_WAIT_S", 0.05)
    send(owner := new_owner(), rows[:200])
    with (data / "locks" / "topic[0]").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="a worker that hangs is writing to it"):
            send(owner, rows[200:])


def test_senders_that_are_a_year_apart(rows, new_owner, data):
    old = rows[:50].with_columns(pl.col("seq") - YEAR_NS)
    for owner in new_owner(), new_owner():
        owner.add(rows[50:], "tap")
        owner.add(old, "archive")
        assert owner.through < old["seq"][0]
        owner.save()
    assert pl.concat(Store(data).procedures.in_order()).equals(pl.concat([old, rows[50:]]))
