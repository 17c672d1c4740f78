import gzip
import json
import re
import time
from collections import Counter
from datetime import datetime
from statistics import median

import pytest

from cellsight import storms
from cellsight.demo import CAPTURE, LOG
from cellsight.live import watch
from cellsight.pseudonyms import Pseudonyms
from cellsight.server import uploads
from cellsight.server.api import analyses
from cellsight.store import Store
from tests.live.running import procedures_in
from tests.server.conftest import served

OFFENDER = "001010000094743"


@pytest.fixture(scope="module")
def reader(watched):
    """For tests that change nothing that is stored."""
    with served(watched) as client:
        yield client


@pytest.fixture(scope="module")
def procedures(watched):
    return procedures_in(watched).to_dicts()


def get(client, path, **query):
    return client.get(f"/api/{path}", params=query).raise_for_status().json()


def found(client, **query):
    return get(client, "incidents", **query)["incidents"]


def test_overview_counts_every_procedure_once(reader, procedures):
    view = get(reader, "overview")
    rates = view["signalling"]
    start = datetime.fromisoformat(rates["start"])
    for key in "procedure", "outcome":
        expected = Counter(
            (row[key], (row["settled_at"] - start).total_seconds() // rates["step_s"])
            for row in procedures
        )
        series = rates[f"by_{key}"].items()
        assert {(k, n): c for k, counts in series for n, c in enumerate(counts) if c} == expected
    for element, column in {"gNB": "gnb_ip", "UPF": "upf_ip", "slice": "sst"}.items():
        loads = {it["name"]: it["procedures"] for it in view["loads"][element]["busiest"]}
        assert loads == Counter(str(row[column]) for row in procedures if row[column])
    assert view["closed_incidents"][0]["behaviour"] == "coordinated storm"
    assert [it["state"] for it in view["sources"]] == ["ended", "ended"]


def test_overview_of_an_earlier_time(reader, procedures):
    view = get(reader, "overview", span_s=30, until="2027-01-02T17:32:00+01:00")
    first, end = (datetime.fromisoformat(view["signalling"][key]) for key in ("start", "end"))
    assert (f"{first:%T}", f"{end:%T}") == ("16:31:31", "16:32:01")
    count = sum(first <= row["settled_at"] < end for row in procedures)
    assert sum(map(sum, view["signalling"]["by_outcome"].values())) == count > 0
    assert view["closed_incidents"] == []


def test_a_source_whose_watch_died_is_not_shown_as_flowing(serve, tmp_path):
    store = Store(tmp_path, create=True)
    for name in "dead", "live":
        store.report_source(name, "flowing", 5, None, {"packets that were cut": 2})
    store.database.query("UPDATE sources SET stored_at = ? WHERE name = 'dead'", time.time() - 60)
    dead, live = get(serve(tmp_path), "sources")
    assert (dead["state"], live["state"]) == ("stopped", "flowing")
    assert live["losses"] == {"packets that were cut": 2}


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ({}, 17),
        ({"kind": "network"}, 1),
        ({"behaviour": "session loop"}, 15),
        ({"severity": "critical", "state": "closed"}, 1),
        ({"state": "open"}, 0),
        ({"q": "dnn EDGE"}, 2),
        ({"q": "94743"}, 1),
        ({"q": f" imsi-{OFFENDER}"}, 1),
        ({"q": "10.10.0.1_2"}, 0),
        ({"q": "%"}, 1),
        ({"q": "' OR 1=1 --"}, 0),
        ({"subscriber": OFFENDER}, 1),
        ({"since": "2027-01-02T16:40:00Z"}, 1),
        ({"until": "2027-01-02T16:40:00Z"}, 16),
        ({"mark": "none"}, 17),
        ({"mark": "any"}, 0),
    ],
)
def test_search(reader, query, count):
    assert len(found(reader, **query)) == count


def test_pages_of_incidents_hold_each_once_and_the_newest_first(reader):
    pages = [get(reader, "incidents", limit=1)]
    while older := pages[-1]["older"]:
        pages.append(get(reader, "incidents", limit=1, older=older))
    incidents = [it for page in pages for it in page["incidents"]]
    assert incidents == found(reader)
    assert [it["detected_at"] for it in incidents] == sorted(
        (it["detected_at"] for it in incidents), reverse=True
    )


def test_an_offender_stands_beside_the_innocent_only(reader, procedures):
    (listed,) = found(reader, subscriber=OFFENDER)
    whole = get(reader, f"incidents/{listed['id']}")
    first = datetime.fromisoformat(whole["first_seen"])
    counts = Counter(row["subscriber"] for row in procedures if row["settled_at"] >= first)
    accused = {it["subscriber"] for it in found(reader)} | {None}
    usual = [count for name, count in counts.items() if name not in accused]
    comparison = whole["around"]["comparison"]
    assert comparison["others"] == len(usual) > 10
    measure = comparison["measures"][0]
    assert measure == {
        "name": "procedures",
        "value": counts[OFFENDER],
        "median": pytest.approx(median(usual), abs=0.5),
        "high": max(usual),
    }
    own = [row for row in procedures if row["subscriber"] == OFFENDER]
    assert len(whole["around"]["procedures"]) == len(own)
    assert any("SMF 10.10.0.21" in step for step in whole["next_steps"])


def test_a_storm_lists_all_its_members(reader):
    (storm,) = found(reader, kind="network")
    whole = get(reader, f"incidents/{storm['id']}")
    assert whole["members"]["incidents"] == found(reader, behaviour="session loop")
    assert any("UPF 10.10.0.31" in step for step in whole["next_steps"])


def test_a_subscriber_page_by_page(reader, procedures):
    pages = [get(reader, f"subscribers/{OFFENDER}", limit=50)]
    while older := pages[-1]["older"]:
        pages.append(get(reader, f"subscribers/{OFFENDER}", limit=50, older=older))
    times = [datetime.fromisoformat(it["time"]) for page in pages for it in page["procedures"]]
    assert times == [row["time"] for row in procedures if row["subscriber"] == OFFENDER][::-1]
    assert len(pages) == 3
    assert sum(it["count"] for it in pages[0]["causes"]) == 50


def test_slices(reader, watched):
    view = get(reader, "slices")
    classes = {it["ue"]: it["slice"] for it in view["ues"]}
    assert classes == {"0x4601": "mMTC", "0x4602": "eMBB", "0x4603": "URLLC"}
    prbs = Counter()
    for name, count in Store(watched).timeline()["slice", "prbs"].rows():
        prbs[name] += count
    assert view["prb_share"] == {name: count / prbs.total() for name, count in prbs.items()}
    assert [it["ue"] for it in get(reader, "slices", ue="0X4603")["ues"]] == ["0x4603"]
    assert [it["ue"] for it in get(reader, "slices", limit=1)["ues"]] == ["0x4602"]
    assert get(reader, "slices", cell=99)["ues"] == []


def test_models_follow_the_data_folder(serve, tmp_path):
    client = serve(tmp_path)
    storm, slices = get(client, "models")
    assert (storm["is_bundled"], slices["job"]) == (True, "slices")
    assert sum(storm["importances"]["storm"].values()) == pytest.approx(1)
    assert sum(map(sum, slices["held_out"]["confusion"])) == slices["held_out"]["rows"]
    Store(tmp_path).models.add(storms.verbs.MODELS.load())
    assert not get(client, "models")[0]["is_bundled"]


def test_members_follow_their_storms_mark_unless_they_have_their_own(serve, data):
    client = serve(data)
    (storm,), (own,) = found(client, kind="network"), found(client, subscriber=OFFENDER)

    def labels():
        return Counter(it["label"] for it in get(client, "labels"))

    client.put(f"/api/incidents/{own['id']}/mark", json={"mark": "allowed", "reason": "a probe"})
    client.put(f"/api/incidents/{storm['id']}/mark", json={"mark": "acknowledged"})
    assert labels() == {"storm": 14, "normal": 1}
    assert [it["subscriber"] for it in get(client, "allowed")] == [OFFENDER]
    client.put(f"/api/incidents/{storm['id']}/mark", json={"mark": "false"})
    assert (labels(), len(found(client, mark="false"))) == ({"normal": 15}, 15)
    assert client.delete(f"/api/incidents/{storm['id']}/mark").status_code == 204
    assert labels() == {"normal": 1}
    (line,) = get(client, f"incidents/{own['id']}")["history"]
    assert (line["action"], line["reason"], line["actor"]) == ("allowed", "a probe", "api")
    refused = client.put(f"/api/incidents/{storm['id']}/mark", json={"mark": "allowed"})
    assert refused.status_code == 409


@pytest.mark.parametrize(("enabled", "state"), [(False, "would ban"), (True, "banned")])
def test_block_list(serve, tmp_path, enabled, state):
    client = serve(tmp_path, response={"enabled": enabled, "max_bans": 1})
    ban = client.put(f"/api/bans/{OFFENDER}", json={"seconds": 60}).json()
    lasts = datetime.fromisoformat(ban["until"]) - datetime.fromisoformat(ban["since"])
    assert (ban["state"], round(lasts.total_seconds(), -1)) == (state, 60)
    assert get(client, "bans") == {"enabled": enabled, "bans": [ban]}
    assert "cap of 1" in client.put("/api/bans/001010000000001").json()["detail"]
    assert client.put("/api/bans/--help").status_code == 400
    assert client.put(f"/api/allowed/{OFFENDER}").json()["until"] is None
    assert client.put(f"/api/bans/{OFFENDER}").status_code == 409
    assert client.delete(f"/api/bans/{OFFENDER}").status_code == 404
    assert client.delete(f"/api/allowed/{OFFENDER}").status_code == 204
    actions = [line["action"] for line in get(client, "audit", subject=OFFENDER)]
    assert actions == ["disallowed", "refused", "allowed", "lifted", state]


def test_uploads_are_analysed_and_leave_nothing(serve, tmp_path, reader):
    client = serve(tmp_path)
    before = set(tmp_path.rglob("*"))
    core = client.post("/api/analyses?name=n2.pcap", content=CAPTURE.read_bytes()).json()
    assert {it["id"] for it in core["incidents"]} == {
        it["id"] for it in found(reader, until="2027-01-02T16:40:00Z")
    }
    radio = client.post("/api/analyses", content=LOG.read_bytes()[:-99]).json()
    assert [it["slice"] for it in radio["ues"]] == ["mMTC", "eMBB", "URLLC"]
    assert "cut or damaged" in radio["warnings"][0]
    assert [it["name"] for it in get(client, "analyses")] == ["upload", "n2.pcap"]
    assert get(client, f"analyses/{core['id']}") == core
    assert (found(client), set(tmp_path.rglob("*"))) == ([], before)


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"", 422, "is empty"),
        (b"colour,size\nred,1\n", 422, "a.bin"),
        (bytes(1_000_001), 413, "1 MB"),
        (b"imsi,time\n" + b"001010000000001,1800000000\n" * 11, 422, "over 10 records"),
        (gzip.compress(b"imsi,time\n" + b"\n" * 21_000_000), 422, "unpacks to over 20 MB"),
    ],
    ids=["empty", "other table", "large", "many rows", "expanding"],
)
def test_a_bad_upload_is_refused_with_its_cause(
    serve, tmp_path, monkeypatch, content, status, cause
):
    monkeypatch.setitem(uploads.MAX_ROWS, "storms", 10)
    client = serve(tmp_path, server={"max_upload_mb": 1})
    answer = client.post("/api/analyses?name=a.bin", content=content)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text


def test_a_stalled_upload_gives_way(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(analyses, "_STALL_S", 0.2)
    client = serve(tmp_path)

    def stalling():
        yield b"imsi,time\n"
        time.sleep(1)

    assert "stalled" in client.post("/api/analyses", content=stalling()).json()["detail"]
    assert client.post("/api/analyses").json()["detail"] == "upload: is empty"


def test_with_a_key_no_answer_holds_an_identity(serve, tmp_path, procedures):
    (key := tmp_path / "key").write_text("a key that is long enough")
    watch(CAPTURE, data=tmp_path / "data", pseudonym_key_file=key, exit_at_end=True)
    client = serve(tmp_path / "data", pseudonym_key_file=key)
    (incident,) = found(client, q=OFFENDER)
    assert incident["subscriber"] == Pseudonyms.find(key).name(OFFENDER)
    upload = client.post("/api/analyses", content=CAPTURE.read_bytes())
    answers = [upload, client.put(f"/api/bans/{OFFENDER}"), client.put(f"/api/allowed/{OFFENDER}")]
    shared = [f"incidents?q={OFFENDER}", f"incidents/{incident['id']}", f"subscribers/{OFFENDER}"]
    paths = [*shared, "", "block-list", f"upload/{upload.json()['id']}"]
    paths += [f"api/{it}" for it in (*shared, "overview", "allowed", f"audit?subject={OFFENDER}")]
    answers += [client.get(f"/{path}", follow_redirects=True) for path in paths]
    identities = {row[key] for row in procedures for key in ("imsi", "pei") if row[key]}
    for answer in answers:
        assert "anon-" in answer.raise_for_status().text
        assert not identities & set(re.findall(r"\d{15,16}", answer.text)), answer.url
    assert answers[-1].json()[0]["action"] == "allowed"


def test_a_key_does_not_serve_a_folder_of_plain_identities(cellsight, watched, monkeypatch):
    monkeypatch.setenv("CELLSIGHT_PSEUDONYM_KEY", "a key that is long enough")
    done = cellsight("serve", "--data", watched, "--port", 0)
    assert done.returncode == 1
    assert "was begun with no pseudonym key" in done.stderr


def test_a_damaged_file_is_named_and_the_rest_is_served(serve, data):
    (file,) = data.rglob("*.parquet")
    file.write_bytes(file.read_bytes()[:999])
    client = serve(data)
    for path in "overview", f"subscribers/{OFFENDER}":
        answer = client.get(f"/api/{path}")
        assert (answer.status_code, file.name in answer.text) == (503, True)
    assert len(found(client)) == 17


def test_any_evidence_can_be_shown(serve, data):
    """Whatever can write to a cluster's alerts topic decides what the evidence is."""
    client, database = serve(data), Store(data).database
    keys = "cell", "ue", "source", "assigned", "procedure", "subscribers", "prb_share", "amf_ip"
    odd = [json.dumps(dict.fromkeys(keys, value)) for value in ([1], {"a": None}, 10**30, "x")]
    ids = {it["behaviour"]: it["id"] for it in found(client)}.values()
    for evidence in "", "[1]", *odd:
        database.query("UPDATE incidents SET evidence = ?", evidence)
        assert [client.get(f"/incidents/{id}").status_code for id in ids] == [200] * 3, evidence
