import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight import demo, slices
from cellsight.live import watch
from cellsight.server.api.demand import split
from cellsight.store import Store
from cellsight.store.folder import TIMELINE_SCHEMA

NOTHING = {"ues": 0, "prbs_per_s": 0, "peak_prbs_per_s": 0, "bits_per_s": 0}


def send(store, second, ue, slice, prbs, source="gnb", cell=1):
    row = second * 10**6, source, cell, ue, slice, 1, 1.0, prbs, 10 * prbs
    store.extend_timeline(pl.DataFrame([row], TIMELINE_SCHEMA, orient="row"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, create=True)


def test_demand_covers_the_last_whole_seconds_of_each_source(store, serve):
    client = serve(store.database.folder)
    assert client.get("/api/demand").json() == {"cells": []}
    for second, prbs in (7, 5000), (8, 100), (9, 60), (10, 5000):
        send(store, second, "0x4601", "URLLC", prbs)
    send(store, 8, "0x4602", "eMBB", 1000)
    send(store, 8, "0x4603", "eMBB", 200)
    send(store, 500, "", "eMBB", 0, source="mac.pcap", cell=-1)
    store.report_source("mac.pcap", "ended", 1, 500 * 10**6, {})

    gnb, pcap = client.get("/api/demand?window_s=2&prbs=106").json()["cells"]
    urllc = {"ues": 1, "prbs_per_s": 80, "peak_prbs_per_s": 100, "bits_per_s": 6400}
    embb = {"ues": 2, "prbs_per_s": 600, "peak_prbs_per_s": 1200, "bits_per_s": 48_000}
    # Each keeps 5. The other 91 go 2 x 100 to 600.
    assert gnb == {
        "source": "gnb",
        "cell": 1,
        "start": "1970-01-01T00:00:08Z",
        "end": "1970-01-01T00:00:10Z",
        "classes": {
            "URLLC": urllc | {"suggested_prbs": 28},
            "eMBB": embb | {"suggested_prbs": 73},
            "mMTC": NOTHING | {"suggested_prbs": 5},
        },
    }
    assert (pcap["cell"], pcap["end"]) == (None, "1970-01-01T00:08:21Z")
    assert pcap["classes"]["eMBB"] == dict.fromkeys(gnb["classes"]["eMBB"]) | {"ues": 1}

    store.report_source("gnb", "flowing", 1, 30 * 10**6, {})
    assert client.get("/api/demand?source=gnb").json() == {"cells": []}
    past = "until=1970-01-01T00:00:10Z&window_s=2&prbs=106"
    assert client.get(f"/api/demand?{past}&cell=1").json() == {"cells": [gnb]}
    for query in f"{past}&cell=2", "until=0001-01-01T00:00:00Z", "until=9999-12-31T23:59:59Z":
        assert client.get(f"/api/demand?{query}").json() == {"cells": []}
    assert client.get("/api/demand?prbs=2").status_code == 400


def test_the_stream_tells_each_change(store, serve):
    with serve(store.database.folder).stream("GET", "/api/demand/stream?window_s=1") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = (json.loads(it[5:]) for it in response.iter_lines() if it.startswith("data:"))
        assert next(events) == {"cells": []}
        send(store, 1, "0x4601", "mMTC", 7)
        send(store, 2, "0x4601", "mMTC", 9)
        assert next(events)["cells"][0]["classes"]["mMTC"]["prbs_per_s"] == 7


def test_the_demand_of_a_real_log_adds_up_to_its_prbs(tmp_path, serve):
    watch(demo.LOG, data=tmp_path, exit_at_end=True)
    (cell,) = serve(tmp_path).get("/api/demand?window_s=60&prbs=52").json()["cells"]
    is_busy = slices.classify(demo.LOG)["slice"] != "idle"
    blocks = slices.records(demo.LOG).filter(is_busy, pl.col("channel").is_in(["PDSCH", "PUSCH"]))
    classes = cell["classes"].values()
    assert sum(60 * it["prbs_per_s"] for it in classes) == pytest.approx(blocks["prbs"].sum())
    # The cell has 1,000 slots a second.
    assert all(1000 * it["suggested_prbs"] >= it["prbs_per_s"] > 0 for it in classes)


@given(st.lists(st.integers(0, 10**9), min_size=3, max_size=3).filter(any), st.integers(3, 10_000))
def test_a_split_gives_out_every_prb_and_starves_no_class(needs, prbs):
    shares = split(dict(zip("abc", needs, strict=True)), prbs).values()
    assert sum(shares) == prbs
    assert min(shares) >= max(prbs // 20, 1)
