"""Answers from digests, edges and fresh parts, against plain counting over all the rows."""

from collections import Counter
from threading import Event

import polars as pl
import pytest

from cellsight.store import Store, history, radio_history
from cellsight.store.folder import TIMELINE_SCHEMA
from cellsight.store.history import History
from cellsight.store.procedures import STORED_SCHEMA

START_S, SECONDS, PART_S = 1_800_000_000, 1200, 50
ROWS = [
    {
        "seq": (START_S + n // 2) * 10**9 + n % 2,
        "id": str(n),
        "subscriber": "rare" if n == 3 else f"s{n % 7}",
        "procedure": ("registration", "pdu_establish", "handover")[n % 3],
        "outcome": ("success", "reject")[n % 5 == 0],
        "gnb_ip": f"10.0.0.{n % 4}",
    }
    for n in range(2 * SECONDS)
]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Two streams whose files overlap, and whose last parts are in no file yet."""
    store = Store(tmp_path_factory.mktemp("data"), create=True)
    for stream in 0, 1:
        rows = pl.DataFrame(ROWS[stream::2], STORED_SCHEMA)
        for number, part in enumerate(rows.iter_slices(PART_S + 7 * stream)):
            store.procedures.add(part, str(stream), "")
            store.procedures.gather(str(stream), everything=number < 19)
    assert {bool(part.file) for part in store.procedures.parts()} == {True, False}
    (kept := History(store.database)).keep_up(Event())
    return kept


def between(first_s, end_s):
    return [row for row in ROWS if first_s <= row["seq"] // 10**9 < end_s]


@pytest.mark.parametrize(("first", "end", "step"), [(0, 1200, 60), (35, 1115, 5), (120, 121, 1)])
@pytest.mark.parametrize("most", [10**6, 600])
def test_activity(stored, monkeypatch, first, end, step, most):
    monkeypatch.setattr(history, "MAX_COUNTED_ROWS", most)
    activity = stored.activity(START_S + first, START_S + end, step)
    assert (activity.first_s == START_S + first) == (most > 2 * (end - first))
    rows = between(activity.first_s, START_S + end)
    assert {row[:3]: row[3] for row in activity.rates.rows()} == Counter(
        (row["seq"] // 10**9 // step * step, row["procedure"], row["outcome"]) for row in rows
    )
    assert dict(activity.loads["name", "procedures"].rows()) == Counter(r["gnb_ip"] for r in rows)
    assert activity.loads["failed"].sum() == sum(row["outcome"] == "reject" for row in rows)


@pytest.mark.parametrize("limit", [90, 1000])
def test_paging_through_more_files_than_one_answer_reads(stored, limit):
    pages = [stored.latest_of("s1", ["id"], limit)]
    while (rest := pages[-1][1]) is not None:
        pages.append(stored.latest_of("s1", ["id"], limit, rest))
    ids = [id for rows, _ in pages for id in rows["id"]]
    assert ids == [row["id"] for row in reversed(ROWS) if row["subscriber"] == "s1"]
    assert len(pages) > 1


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_paging_through_rows_that_share_a_seq(limit, tmp_path):
    store = Store(tmp_path, create=True)
    rows = [{"seq": 1 + n // 2, "id": str(n), "subscriber": "s"} for n in range(6)]
    store.procedures.add(pl.DataFrame(rows, STORED_SCHEMA), "0", "")
    ids, rest = [], 3
    for _ in range(3):
        page, rest = History(store.database).latest_of("s", ["id"], limit, rest)
        ids += page["id"].to_list()
    assert (sorted(ids), rest) == (list("012345"), None)


def test_a_subscriber_of_long_ago_is_found_at_once(stored):
    rows, rest = stored.latest_of("rare", ["id"], 10)
    assert (rows["id"].to_list(), rest) == (["3"], None)


def test_what_is_cut_short_is_whole_as_far_as_it_goes(stored):
    first_us, last_us = (START_S + 10) * 10**6, (START_S + SECONDS) * 10**6
    own, own_reach = stored.stretch_of("s2", ["id"], first_us, last_us)
    everyone, reach = stored.sample(first_us, last_us)

    def until(end_us):
        assert first_us < end_us < last_us
        return [row for row in ROWS if first_us <= row["seq"] // 1000 <= end_us]

    assert set(everyone.collect()["id"]) == {row["id"] for row in until(reach)}
    assert own["id"].to_list() == [r["id"] for r in until(own_reach) if r["subscriber"] == "s2"]


def test_a_long_timeline_is_cut_between_two_seconds(tmp_path, monkeypatch):
    monkeypatch.setattr(radio_history, "MAX_ROWS", 7)
    store = Store(tmp_path, create=True)
    rows = [(n // 3 * 10**6, "log", -1, f"{n % 3}", "eMBB", 1, 1.0, 1, 1) for n in range(30)]
    store.extend_timeline(pl.DataFrame(rows, TIMELINE_SCHEMA, orient="row"))
    seconds, first_us = radio_history.seconds_between(store.database, 0, 10**7)
    assert (len(seconds), first_us, seconds["cell"].null_count()) == (6, 8 * 10**6, 6)
