"""Real cores, against their own logs and against tshark."""

import json
import re
import subprocess
from collections import Counter
from importlib.resources import files

import polars as pl
import pytest
from xopen import xopen

from cellsight.capture.tally import Seen
from cellsight.files import Source
from cellsight.signalling.correlation.n4 import N4Rules
from cellsight.signalling.reading import CaptureReader
from tests.core.flows import read

LAB_RUNS = [
    *("quiet", "paper", "reregister", "slow", "flash-crowd"),
    *("unknown-subscribers", "ciphered", "midstream", "overloaded"),
]
SPLIT_RUNS = [
    ("open5gs-upf-down-n2", "open5gs-upf-down-n4", "open5gs-upf-down-sbi"),
    ("open5gs-three-ue-n2", "open5gs-three-ue-sbi"),
    ("free5gc-sctp-retransmission", "free5gc-oauth-sbi-n4"),
]


def first_showings(capture):
    """When each IMSI is first written out in any HTTP message, by a plain search."""
    times = {}
    for payloads in CaptureReader([Source(capture)]).payloads():
        for time, text in zip(payloads.http.rows["time"], payloads.http.payloads(), strict=True):
            for imsi in re.findall(rb"imsi-(\d+)", text):
                times.setdefault(imsi.decode(), time / 1e9)
    return times


@pytest.mark.parametrize("user_id", ["used", "ignored"])
@pytest.mark.parametrize("run", LAB_RUNS)
def test_lab_counts_equal_the_core_s_logs(shared, monkeypatch, run, user_id):
    if user_id == "ignored":
        handle = N4Rules.handle
        monkeypatch.setattr(N4Rules, "handle", lambda self, m: handle(self, m._replace(imsi=-1)))
    folder = shared / "core-lab" / run
    rows, losses = read(folder / "capture.pcap.zst", block_bytes=1 << 23)
    log = pl.read_csv(folder / "sessions.csv", schema_overrides={"imsi": pl.String})
    if (folder / "sessions-before-capture.csv").exists():
        shown = pl.col("imsi").replace_strict(
            first_showings(folder / "capture.pcap.zst"), default=2e9
        )
        log = log.filter(shown <= pl.col("time") + 5)
    # The SMF does not log the requests that the AMF could not pass on.
    rows = rows.filter((pl.col("procedure") != "pdu_establish") | (pl.col("outcome") == "success"))
    assert not losses
    wrong = Counter()
    for procedure in ("registration", "pdu_establish", "service_request", "deregistration"):
        ours = Counter(rows.filter(procedure=procedure)["imsi"].drop_nulls())
        theirs = Counter(log.filter(pl.col("event").str.starts_with(procedure))["imsi"])
        wrong[procedure] = (ours - theirs).total() + (theirs - ours).total()
    # There, one service request has only a TMSI, which no message has yet tied to its IMSI, and
    # one session that the SMF logged did not succeed.
    assert +wrong == ({"service_request": 1, "pdu_establish": 1} if run == "overloaded" else {})


def answers(rows, imsi):
    own = rows.filter(imsi=imsi)
    establishments = own.filter(procedure="pdu_establish")
    return {
        "registration_attempts": own.filter(procedure="registration").height,
        "pdu_session_establishments": establishments.height,
        "pdu_sessions_accepted": establishments.filter(outcome="success").height,
    }


def test_public_captures_match_tshark(shared):
    folders = sorted(path.parent for path in (shared / "core-public").glob("*/expected.json"))
    assert len(folders) == 40
    for folder in folders:
        truth = json.loads((folder / "expected.json").read_text())
        reader = CaptureReader([Source(folder / truth["capture"]["file"])])
        rows = pl.concat(reader.procedures())
        tally = reader.transport.tally
        found = (
            reader.transport.packets,
            tally[Seen.NGAP],
            tally[Seen.PFCP],
            tally[Seen.HTTP_REQUEST],
        )
        totals = [truth[protocol]["total"] for protocol in ("ngap", "pfcp", "sbi")]
        assert found == (truth["capture"]["frames"], *totals), folder.name
        assert set(rows["imsi"].drop_nulls()) <= truth["subscribers"].keys(), folder.name
        for imsi, expected in truth["subscribers"].items():
            for question, answer in answers(rows, imsi).items():
                assert expected[question] in (None, answer), (folder.name, imsi, question)
        if folder.name.startswith("control-"):
            assert rows.is_empty()
            assert not reader.messages()


@pytest.mark.parametrize("names", SPLIT_RUNS, ids=lambda names: names[0])
def test_a_run_in_several_files_gives_one_row_per_attempt(shared, names):
    paths = [next((shared / "core-public" / name).glob("capture.*")) for name in names]
    merged, n2_alone = read(*paths)[0], read(paths[0])[0]
    columns = "imsi", "procedure", "outcome", "gnb_ip"
    assert merged.select(columns).rows() == n2_alone.select(columns).rows()
    assert merged["interfaces"].str.contains("SBI").all()


def test_the_bundled_capture_s_fields_match_tshark(tmp_path, tshark):
    with xopen(files("cellsight.demo") / "core.pcap.zst", "rb") as packed:
        (tmp_path / "core.pcap").write_bytes(packed.read())
    fields = "e212.imsi", "pfcp.ue_ip_addr_ipv4", "pfcp.apn_dnn", "ip.src", "ip.dst"
    command = [
        tshark,
        "-r",
        tmp_path / "core.pcap",
        "--disable-protocol",
        "tcp",
        "-Y",
        "pfcp.msg_type == 50",
    ]
    command += ["-T", "fields", "-E", "occurrence=f", *(f"-e{field}" for field in fields)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    rows, _ = read(tmp_path / "core.pcap", interfaces=["N2", "SBI"])
    ours = rows.filter(procedure="pdu_establish", outcome="success")
    assert ours.height > 400
    sessions = ours.select("imsi", "ue_ip", "dnn", "smf_ip", "upf_ip").rows()
    assert not Counter(sessions) - Counter(tuple(line.split("\t")) for line in lines)
    assert len(lines) - len(sessions) < 10  # still unanswered where the capture was cut
