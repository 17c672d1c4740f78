"""One row per attempt, for the right subscriber, from any mix of interfaces."""

from datetime import UTC, datetime

import pytest

from tests.core import nas, ngap, pfcp
from tests.core.flows import LIFE, SM_CONTEXTS, Core, Ue, read
from tests.core.wire import START, multipart

IMSI, OTHER = "001010000000042", "001010000000043"


def test_every_column_of_an_establishment(tmp_path):
    core = Core()
    core.set_up(gnb_id=0xABCDE)
    ue = Ue(core)
    ue.register()
    core.time = 10
    ue.establish(psi=5)
    rows, losses = read(core.save(tmp_path / "core.pcap"))
    registration, row = rows.to_dicts()

    def at(milliseconds):
        return datetime.fromtimestamp(START + 10 + milliseconds / 1000, UTC)

    assert not losses
    assert (registration["registration_type"], registration["outcome"]) == ("initial", "success")
    assert row.pop("id") != registration["id"]
    assert row == {
        "time": at(1),
        "bearer_time": at(6),
        "end_time": at(11),
        "settled_at": at(11),
        "subscriber": IMSI,
        "imsi": IMSI,
        "procedure": "pdu_establish",
        "outcome": "success",
        "cause": None,
        "pdu_session_id": 5,
        "dnn": "internet",
        "sst": 1,
        "sd": "0000a1",
        "ue_ip": "10.45.0.4",
        "gnb_ip": "10.0.0.1",
        "amf_ip": "10.0.0.20",
        "smf_ip": "10.0.0.21",
        "upf_ip": "10.0.0.24",
        "gnb_id": 0xABCDE,
        "cell_id": 0x123456789,
        "tac": 77,
        "pei": "3519772958798601",
        "registration_type": None,
        "rrc_cause": "mo-Signalling",
        "messages": 9,
        "interfaces": "N2+N4+SBI",
        "aliases": None,
    }


@pytest.mark.parametrize("is_ciphered", [False, True])
@pytest.mark.parametrize("user_id", [False, True])
@pytest.mark.parametrize("proxies", [0, 1, 3])
def test_a_life_on_all_interfaces(tmp_path, is_ciphered, user_id, proxies):
    core = Ue(Core(proxies=proxies, user_id=user_id), is_ciphered=is_ciphered).live()
    rows = core.rows(tmp_path, "imsi", "procedure", "outcome", "amf_ip")
    assert rows == [(IMSI, procedure, "success", core.amf) for procedure in LIFE]
    assert (core.smf, core.upf) in core.rows(tmp_path, "smf_ip", "upf_ip")


@pytest.mark.parametrize("interfaces", ["N2", "SBI", "N2 N4", "N2 SBI", "N4 SBI", "N4"])
def test_any_mix_of_interfaces(tmp_path, interfaces):
    core = Ue(Core(proxies=1)).live()
    expected = LIFE[1:-1] if interfaces == "N4" else LIFE
    rows = core.rows(tmp_path, "imsi", "procedure", "outcome", interfaces=interfaces.split())
    assert rows == [(IMSI, procedure, "success") for procedure in expected]


def test_sbi_alone_finds_the_functions_behind_a_proxy(tmp_path):
    core = Ue(Core(proxies=2), is_ciphered=True).live()
    rows = core.rows(tmp_path, "imsi", "amf_ip", "smf_ip", "upf_ip", interfaces=["SBI"])
    assert rows[1] == (IMSI, core.amf, core.smf, core.upf)


def test_ipv6_everywhere(tmp_path):
    core = Ue(Core("fd00::", user_id=False)).live()
    rows = core.rows(tmp_path, "procedure", "gnb_ip", "upf_ip", "interfaces")
    assert [row[0] for row in rows] == LIFE
    assert rows[1][1:] == ("fd00::1", "fd00::24", "N2+N4+SBI")


def test_ciphered_n2_alone_keeps_one_handle(tmp_path):
    core = Core()
    ue, bystander = Ue(core, is_ciphered=True), Ue(core, OTHER, is_ciphered=True)
    ue.register()
    bystander.register()
    for _ in range(3):
        for step in (ue.establish, ue.go_idle, ue.wake, ue.release):
            step()
            core.wait(1)
    rows = core.rows(tmp_path, "subscriber", "imsi", "procedure", interfaces=["N2"])
    (handle, _, _), (other, _, _) = rows[:2]
    assert handle.startswith("suci-")
    assert other != handle
    assert rows[2:] == [(handle, None, procedure) for procedure in LIFE[1:4]] * 3


def test_a_hidden_guti_is_tied_to_its_imsi_by_authentication(tmp_path):
    core = Core()
    ues = [Ue(core, imsi, is_ciphered=True) for imsi in (IMSI, OTHER)]
    for by_guti in (False, True):
        for ue in ues:
            ue.register(by_guti)
            ue.disconnect()
    assert core.rows(tmp_path, "imsi", "interfaces") == [(IMSI, "N2+SBI"), (OTHER, "N2+SBI")] * 2


def test_a_capture_that_starts_late_links_the_handle_to_the_imsi(tmp_path):
    core = Core(user_id=False)
    ue = Ue(core)
    for step in (ue.register, ue.establish, ue.go_idle, core.packets.clear, ue.wake):
        step()
    core.wait(10)
    ue.register(by_guti=True)
    handle = f"tmsi-0042{0xC0000001:08x}@10.0.0.20"
    assert core.rows(tmp_path, "procedure", "subscriber", "aliases") == [
        ("service_request", handle, None),
        ("registration", IMSI, handle),
    ]


def test_requests_are_known_by_their_bodies_where_paths_were_indexed_earlier(tmp_path):
    core = Core()
    ue = Ue(core)
    ue.register()
    ue.establish(1)
    core.packets.clear()
    ue.establish(2)
    rows, losses = read(core.save(tmp_path / "core.pcap"), interfaces=["SBI"])
    assert rows.select("imsi", "procedure", "pdu_session_id").rows() == [(IMSI, "pdu_establish", 2)]
    assert losses == {"HTTP/2 paths indexed before the capture or in a gap": 2}


def test_sessions_asked_for_together_keep_their_own_tunnels(tmp_path):
    core = Core(user_id=False)
    ue = Ue(core)
    ue.register()
    for psi in (1, 2):
        ue.say(nas.uplink(nas.establishment_request(psi)))
    for teid, upf in ((2, "10.0.0.92"), (1, "10.0.0.91")):
        core.udp(core.smf, upf, pfcp.establishment_request(teid, f"10.45.0.{teid}"))
        core.udp(upf, core.smf, pfcp.establishment_response(teid, 1, "10.9.9.9", teid))
    sessions = [
        (psi, nas.downlink(nas.establishment_accept(psi, f"10.45.0.{psi}")), "10.9.9.9", psi)
        for psi in (1, 2)
    ]
    ue.down("PDUSessionResourceSetupRequest", ngap.sessions_to_set_up(*sessions))
    assert core.rows(tmp_path, "pdu_session_id", "upf_ip")[1:] == [
        (1, "10.0.0.91"),
        (2, "10.0.0.92"),
    ]


def test_several_pfcp_sessions_of_one_pdu_session(tmp_path):
    core = Core()
    for upf in ("10.0.0.91", "10.0.0.92"):
        core.udp(core.smf, upf, pfcp.establishment_request(1, "10.45.0.9"))
        core.udp(upf, core.smf, pfcp.establishment_response(1, 1, upf, 1))
    assert core.rows(tmp_path, "procedure", "messages") == [("pdu_establish", 4)]


def test_pfcp_retransmissions_refusals_and_silence(tmp_path):
    core = Core()
    for _ in range(3):
        core.udp(core.smf, core.upf, pfcp.establishment_request(1, "10.45.0.1", IMSI))
        core.wait(3)
    refusal = pfcp.establishment_response(2, 0, core.upf, 0, cause=75)
    core.n4(pfcp.establishment_request(2, "10.45.0.2", OTHER), refusal)
    core.wait(40)
    core.udp(core.smf, core.upf, pfcp.establishment_request(3, "10.45.0.3", IMSI))
    assert core.rows(tmp_path, "imsi", "outcome", "cause") == [
        (IMSI, "timeout", None),
        (OTHER, "reject", "no resources available (PFCP 75)"),
        (IMSI, "unknown", None),
    ]


def test_an_epc_s_pfcp_gives_no_procedures(tmp_path):
    core = Core()
    request = pfcp.establishment_request(1, "10.45.0.1", IMSI, is_5g=False)
    core.n4(request, pfcp.establishment_response(1, 9, core.upf, 1))
    core.n4(pfcp.deletion_request(2, 9), pfcp.deletion_response(2))
    assert core.rows(tmp_path, "procedure") == []


def test_a_refusal_that_only_sbi_can_read(tmp_path):
    core = Core(proxies=1)
    ue = Ue(core, is_ciphered=True)
    ue.register()
    ue.ask_for_session(1)(403, multipart({}, nas.establishment_reject(1, 27)))
    ue.ask_for_session(1)(500, {"error": {"status": 500, "cause": "INSUFFICIENT_RESOURCES"}})
    assert core.rows(tmp_path, "outcome", "cause", "gnb_ip")[1:] == [
        ("reject", "missing or unknown DNN (5GSM #27)", "10.0.0.1"),
        ("reject", "INSUFFICIENT_RESOURCES (HTTP 500)", "10.0.0.1"),
    ]


def test_two_smfs_behind_one_proxy_may_use_the_same_reference(tmp_path):
    core = Core(proxies=1)
    smfs = {IMSI: "10.0.0.81", OTHER: "10.0.0.82"}
    for imsi, smf in smfs.items():
        document = {"supi": f"imsi-{imsi}", "pduSessionId": 1}
        core.call(core.amf, smf, SM_CONTEXTS, document)(201, {}, f"{SM_CONTEXTS}/1")
    for smf in smfs.values():
        core.call(core.amf, smf, f"{SM_CONTEXTS}/1/release", {})(204)
    assert core.rows(tmp_path, "imsi", "smf_ip") == [*smfs.items()] * 2


@pytest.mark.parametrize(
    ("spelling", "imsi"),
    [
        ("imsi-2089300007487", "2089300007487"),
        ("001010000000042", IMSI),
        ("suci-0-460-100-0064-0-0-000000005", "460100000000005"),
    ],
)
def test_spellings_of_a_supi(tmp_path, spelling, imsi):
    core = Core()
    body = b'{ "note": "a \\"supi\\": 1", "pei": null,\n "supiOrSuci" : "%s" }' % spelling.encode()
    core.call(core.amf, core.ausf, "/prefix/nausf-auth/v1/ue-authentications?x=1", body)(404)
    assert core.rows(tmp_path, "imsi", "cause") == [(imsi, "not found (HTTP 404)")]
