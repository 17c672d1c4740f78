import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from xopen import xopen

from cellsight import InputError, demo, find_misuse
from cellsight.files import Source
from cellsight.live import collect, watch
from cellsight.live.misuse.ties import read_connections, read_stays
from cellsight.live.misuse.watching import AssignedFile
from cellsight.pseudonyms import Pseudonyms
from cellsight.tables import TableOptions
from tests.core import ngap, wire
from tests.core.flows import Core, Ue
from tests.live.running import assert_each_told_once, incidents_in, unpacked

VIDEO_ON_URLLC = "rnti;SST;SUPI\n0x4601;3;\n17922;2;imsi-001010000000042\n0x4603;2;\n"
"""The demo's UEs are a sensor, a video stream and a ping."""


def table(folder, text):
    (path := folder / "assigned.csv").write_text(text)
    return path


def test_the_command_line_python_and_watch_find_the_same(tmp_path, cellsight):
    assigned = table(tmp_path, VIDEO_ON_URLLC)
    found = find_misuse(demo.LOG, assigned=assigned)
    assert found.select("subscriber", "behaviour").rows() == [("001010000000042", "slice misuse")]
    assert json.loads(found["evidence"][0])["ue"] == "0x4602"

    out = tmp_path / "incidents.parquet"
    done = cellsight("slices", "classify", demo.LOG, "--assigned", assigned, "--incidents", out)
    assert (done.returncode, "slice misuse" in done.stdout) == (0, True)
    assert pl.read_parquet(out).equals(found)

    data, alerts = tmp_path / "data", tmp_path / "alerts.jsonl"
    for _ in range(2):
        watch(demo.LOG, data=data, assigned=assigned, alerts=alerts, exit_at_end=True)
        assert incidents_in(data).equals(found)
        assert_each_told_once(alerts, found)


def test_a_cluster_finds_it_too(tmp_path, cluster):
    assigned, alerts = table(tmp_path, VIDEO_ON_URLLC), tmp_path / "alerts.jsonl"
    collect(demo.LOG, to=cluster, exit_at_end=True)
    watch(cluster, data=tmp_path / "data", assigned=assigned, alerts=alerts, exit_at_end=True)
    found = find_misuse(demo.LOG, assigned=assigned)
    assert incidents_in(tmp_path / "data").drop("evidence").equals(found.drop("evidence"))
    assert_each_told_once(alerts, found)


def test_the_ue_that_turns_to_embb_is_found(shared, tmp_path):
    run = shared / "ran-lab" / "x-role-swap"
    assigned = table(tmp_path, "ue,slice\n0x4601,URLLC\n0x4602,eMBB\n")
    (incident,) = find_misuse(run / "gnb.log.zst", assigned=assigned).iter_rows(named=True)
    labels = pl.read_csv(run / "labels.csv", try_parse_dates=True)
    turned_at = labels.filter(rnti="0x4601", slice="eMBB")["start"].item().replace(tzinfo=UTC)
    assert incident["subscriber"] == "rnti-0x4601"
    assert abs(incident["first_seen"] - turned_at) < timedelta(seconds=1)
    assert incident["detected_at"] - turned_at < timedelta(seconds=6)
    assert json.loads(incident["evidence"])["prb_share"] > 0.9


def test_lab_ues_that_keep_to_their_class_raise_nothing(request, shared, tmp_path):
    is_thorough = request.config.getoption("--thorough")
    recordings = sorted(shared.glob("ran-lab/*/gnb*" if is_thorough else "ran-lab/x-iot/gnb.log*"))
    assert recordings
    for recording in recordings:
        labels = pl.read_csv(recording.with_name("labels.csv")).unique(["rnti", "slice"])
        steady = labels.filter(pl.col("rnti").is_unique()).select("rnti", "slice")
        assigned = table(tmp_path, steady.write_csv()) if len(steady) else None
        found = find_misuse(recording, assigned=assigned or recording.with_name("labels.csv"))
        assert found.is_empty(), recording


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ue,slice\n", "assigns no UE"),
        ("ue,colour\n0x4601,red\n", "slice"),
        ("ue,slice\n0x4601,gold\n", "gold"),
        ("ue,slice\n0x4601,eMBB\n17921,URLLC\n", "gives 0x4601 both eMBB and URLLC"),
        ("ue,slice,start,end\n1,1,2026-01-02T00:00:00,2026-01-01T00:00:00\n", "an end before"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        find_misuse(demo.LOG, assigned=table(tmp_path, text))


def test_watch_follows_the_table_and_keeps_the_last_good_one(tmp_path, caplog):
    file = AssignedFile(table(tmp_path, "ue,slice\n0x4601,eMBB\n"), [], TableOptions())
    for text in "ue,slice\n0x4601,URLLC\n", "ue,slice\n0x4601,UR":
        table(tmp_path, text)
        file.refresh()
        assert file.assignments.find("gnb.log", 1, "0x4601", 0).slice == "URLLC"
    assert "stay assigned as they were" in caplog.text


@pytest.fixture(scope="module")
def lab_log():
    log = unpacked(demo.LOG)
    return log, datetime.fromisoformat(log[:26].decode()).replace(tzinfo=UTC)


def attach(folder, lab_log, monkeypatch, ssts, early_s=0):
    """The demo's log with a CU's lines for its video UE, and a capture in which that UE attaches.

    Another subscriber had the same ids an hour before, and a third is there at the same time.
    """
    (log, began), core = lab_log, Core()
    core.wait(began.timestamp() - wire.START - 3600 - early_s)
    for imsi, wait_s, numbers, its_ssts in (1, 3600, 0, [3]), (2, 0, 50, [3]), (3, 0, 0, ssts):
        core.numbers = iter(range(numbers, 100))
        (ue := Ue(core, f"00101000000000{imsi}")).register()
        for psi, sst in enumerate(its_ssts, 1):
            monkeypatch.setitem(ngap.SNSSAI, "sST", bytes([sst]))
            ue.establish(psi)
        core.wait(wait_s)
    lines = [
        "[CU-CP   ] [I] ue=7 c-rnti=0x4602: UE created",
        "[DU-F1   ] [I] ue=7 c-rnti=0x4603 du_ue_id=0: F1 UE context created successfully.",
        f"[NGAP    ] [I] Rx PDU ue=7 ran_ue={ue.ran_id} amf_ue={ue.amf_id}: DownlinkNASTransport",
    ]
    head = "".join(f"{began:%Y-%m-%dT%H:%M:%S.%f} {line}\n" for line in lines)
    (folder / "gnb.log").write_bytes(head.encode() + log)
    return folder / "gnb.log", core.save(folder / "core.pcap")


@pytest.mark.parametrize(("ssts", "count"), [([3, 2], 1), ([2, 1], 0), ([2, 130], 0)])
def test_a_core_capture_names_the_subscriber_and_its_heaviest_slice(
    tmp_path, lab_log, monkeypatch, ssts, count
):
    log, capture = attach(tmp_path, lab_log, monkeypatch, ssts)
    found = find_misuse(log, assigned=capture)
    assert found["imsi"].to_list() == ["001010000000003"] * count
    if count:
        assert "0x4602 is assigned to URLLC" in found["summary"].item()
        (key := tmp_path / "key").write_bytes(b"k" * 32)
        data = tmp_path / "data"
        watch(log, data=data, assigned=capture, pseudonym_key_file=key, exit_at_end=True)
        assert incidents_in(data)["imsi"].item() == Pseudonyms(b"k" * 32).name("001010000000003")


def test_a_capture_that_cannot_be_tied_is_refused(tmp_path, lab_log, monkeypatch):
    log, capture = attach(tmp_path, lab_log, monkeypatch, [2], early_s=7200)
    with pytest.raises(InputError, match="clocks must agree"):
        find_misuse(log, assigned=capture)
    assert len(find_misuse(log, assigned=capture, timezone="Africa/Johannesburg")) == 1
    with pytest.raises(InputError, match="ngap_level"):
        find_misuse(demo.LOG, assigned=capture)
    with pytest.raises(InputError, match="only to the UEs of an srsRAN log"):
        find_misuse(capture, assigned=capture)


@pytest.mark.parametrize(
    ("name", "stays"),
    [
        ("gnb_23.10.1_info.log.zst", [("0x4601", (0, 5)), ("0x4602", None)]),
        ("gnb_24.04_debug.log.zst", [("0x4601", (0, 4))]),
    ],
)
def test_real_logs_tie_their_rntis_to_ngap_ids(shared, name, stays):
    found = read_stays(Source(shared / "ran-public" / "srsran" / name), None)
    assert [(it.rnti, it.ids) for it in found] == stays


def test_a_real_capture_gives_the_subscribers_that_the_amf_logged(shared):
    run = shared / "core-lab" / "quiet"
    with xopen(run / "amf.log.zst") as log:
        logged = pl.Series([log.read()]).str.extract_all(
            r"RAN_UE_NGAP_ID\[\d+\] AMF_UE_NGAP_ID\[\d+\] TAC.*\n.*suci-0-001-01-0000-0-0-\d+"
        )
    numbers = logged.explode().str.extract_groups(r"(?s)\[(\d+)\].*?\[(\d+)\].*-(\d+)$")
    imsis = {
        (int(ran), int(amf)): f"00101{msin}" for ran, amf, msin in numbers.struct.unnest().rows()
    }
    found = read_connections(Source(run / "capture.pcap.zst"), imsis, TableOptions())
    assert len(imsis) > 20
    assert {ids: only.imsi for ids, (only,) in found.items()} == imsis
    assert {slice for (it,) in found.values() for _, slice in it.slices} == {"eMBB", "URLLC"}
