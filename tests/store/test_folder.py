import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from cellsight import InputError, storms
from cellsight.demo import CAPTURE
from cellsight.store import Store, folder, procedures
from cellsight.store.database import FILE_NAME

DAY_NS = 86_400 * 10**9


@pytest.fixture(scope="module")
def rows():
    """Ten procedures, five on each side of a midnight."""
    seq = pl.int_range(10, dtype=pl.Int64) + 19_000 * DAY_NS - 5
    return storms.records(CAPTURE).head(10).with_columns(seq=seq)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data", create=True)


def stored(store):
    return store.procedures.between(0, 2**63 - 1).sort("seq").collect()


def files(store):
    return sorted(store.database.folder.glob("procedures/*/*.parquet"))


def test_batches_are_gathered_into_private_files_by_date(store, rows):
    for part in rows.iter_slices(3):
        store.procedures.add(part, "stream", "timeline")
    assert (stored(store).equals(rows), files(store)) == (True, [])
    store.procedures.gather("stream", everything=True)
    assert stored(store).equals(rows)
    assert [file.parent.name for file in files(store)] == ["2022-01-07", "2022-01-08"]
    made = [store.database.folder, *store.database.folder.rglob("*")]
    assert {path.stat().st_mode & 0o077 for path in made} == {0}


def test_retention_counts_from_storing_and_not_from_the_records(store, rows, monkeypatch):
    store.procedures.add(rows, "stream", "timeline")
    store.procedures.gather("stream", everything=True)
    store.expire(retention_s=60)
    assert len(stored(store)) == 10
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    store.expire(retention_s=60)
    assert (len(stored(store)), files(store)) == (0, [])


def test_what_has_expired_cannot_be_read_in_the_file(store):
    imsi = b"001010000000042"
    for line in range(50):
        store.keep_dead_letter("source", str(line), "reason", imsi * 200)
    store.database.query("PRAGMA wal_checkpoint(TRUNCATE)")
    store.expire(retention_s=0)
    assert not any(imsi in path.read_bytes() for path in store.database.folder.iterdir())


def test_a_full_disk_is_named_and_loses_nothing(store, rows):
    store.procedures.add(rows[:5], "stream", "timeline")
    store.database.query("PRAGMA max_page_count = 1")  # SQLite raises it to the present size
    with pytest.raises(InputError, match="disk is full"):
        store.procedures.add(rows[5:], "stream", "timeline")
    store.database.query("PRAGMA max_page_count = 100000")
    store.procedures.add(rows[5:], "stream", "timeline")
    assert stored(store).equals(rows)


def test_a_file_that_a_crash_left_unlisted_is_not_read_and_goes(store, rows, monkeypatch):
    store.procedures.add(rows[:5], "stream", "timeline")
    store.procedures.gather("stream", everything=True)
    (listed,) = files(store)
    listed.with_name("stray.parquet").write_bytes(listed.read_bytes())
    assert len(stored(store)) == 5
    monkeypatch.setattr(procedures, "_STRAY_FILE_S", -1)
    store.expire(retention_s=60)
    assert files(store) == [listed]


def test_only_the_newest_dead_letters_are_kept(store, monkeypatch):
    monkeypatch.setattr(folder, "MAX_DEAD_LETTERS", 2)
    for line in "abc":
        store.keep_dead_letter("source", line, "reason", bytes(10_000))
    kept = store.database.query("SELECT place, length(content) FROM dead_letters ORDER BY 1")
    assert list(map(tuple, kept)) == [("b", 4096), ("c", 4096)]


def test_many_may_make_one_folder_at_once(tmp_path):
    folders = [tmp_path / str(number // 4) for number in range(80)]
    with ThreadPoolExecutor(4) as threads:
        stores = list(threads.map(lambda it: Store(it, create=True), folders))
    assert {store.database.query("PRAGMA user_version")[0][0] for store in stores} == {1}


def test_a_later_format_is_refused(store):
    store.database.query("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format version 99: upgrade"):
        Store(store.database.folder)


def test_another_program_s_file_is_refused_and_left_alone(tmp_path):
    sqlite3.connect(tmp_path / FILE_NAME).executescript("CREATE TABLE theirs (x)").close()
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match="is not cellsight's"):
        Store(tmp_path, create=True)
    assert (tmp_path / FILE_NAME).read_bytes() == before
