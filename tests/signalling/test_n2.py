"""What NGAP and NAS alone say."""

import pytest
from pycrate_asn1dir import NGAP

from tests.core import nas, ngap
from tests.core.flows import Core, Ue

IMSI, OTHER = "001010000000042", "001010000000043"


@pytest.fixture
def ue():
    return Ue(Core())


@pytest.fixture
def rows(ue, tmp_path):
    return lambda *columns: ue.core.rows(tmp_path, *columns, interfaces=["N2"])


@pytest.mark.parametrize(
    ("imsi", "mnc_digits"), [(IMSI, 2), ("2089300007487", 2), ("310410123456789", 3)]
)
@pytest.mark.parametrize("ran_id", [0, 255, 2**32 - 1])
def test_identities_and_identifiers(ue, rows, imsi, mnc_digits, ran_id):
    ue.connect(nas.registration_request(nas.suci(imsi, mnc_digits), kind=3), ran_id)
    ue.amf_id = 2**40 - 1
    ue.hear(nas.registration_reject(11))
    assert rows("imsi", "registration_type", "outcome", "cause") == [
        (imsi, "periodic", "reject", "PLMN not allowed (5GMM #11)")
    ]


def test_every_ngap_cause_has_its_name(ue, rows):
    expected = []
    for group, choice in NGAP.NGAP_IEs.Cause._cont.items():
        for name in choice._cont if group != "choice-Extensions" else []:
            ue.connect(nas.registration_request(nas.suci(IMSI)))
            ue.up("InitialContextSetupFailure", ("Cause", (group, name)))
            expected.append((f"{name} (NGAP {group})".lower(),))
    assert [(cause.lower(),) for (cause,) in rows("cause")] == expected


def test_a_wrong_key_is_refused_but_resynchronising_is_harmless(ue, rows):
    ue.connect(nas.registration_request(nas.suci(IMSI)))
    ue.say(nas.authentication_failure(20))
    ue.hear(nas.authentication_reject())
    ue.connect(nas.registration_request(nas.suci(IMSI)))
    ue.say(nas.authentication_failure(21))
    ue.hear(nas.registration_accept(1))
    assert rows("outcome", "cause") == [
        ("reject", "authentication reject after MAC failure (5GMM #20)"),
        ("success", None),
    ]


def test_silence_is_a_timeout_until_the_capture_ends(ue, rows):
    for pause in (15, 40, 0):
        ue.connect(nas.registration_request(nas.suci(IMSI)))
        ue.core.wait(pause)
    assert rows("outcome") == [("timeout",), ("timeout",), ("unknown",)]


def test_ways_to_refuse_a_session(ue, rows):
    ue.register()
    request = nas.establishment_request(1)
    for answer in (
        nas.downlink(request, 90),
        nas.status(91),
        nas.downlink(nas.establishment_reject(1, 26)),
    ):
        ue.say(nas.uplink(request, b"ims.example"))
        ue.hear(answer)
    ue.establish()
    cause = "radioNetwork", "slice-not-supported"
    failed = ngap.session_list(
        "PDUSessionResourceFailedToSetupListSURes",
        "pDUSessionResourceSetupUnsuccessfulTransfer",
        1,
        ngap.with_cause("PDUSessionResourceSetupUnsuccessfulTransfer", cause),
    )
    ue.core.packets.pop()
    ue.up("PDUSessionResourceSetupResponse", failed)
    assert rows("outcome", "dnn", "cause")[1:] == [
        ("reject", "ims.example", "payload was not forwarded (5GMM #90)"),
        ("reject", "ims.example", "DNN not supported or not subscribed in the slice (5GMM #91)"),
        ("reject", "ims.example", "insufficient resources (5GSM #26)"),
        ("reject", "internet", "slice-not-supported (NGAP radioNetwork)"),
    ]


def test_a_modification(ue, rows):
    ue.register()
    ue.establish(3)
    ue.say(nas.uplink(nas.modification_request(3)))
    item = {
        "pDUSessionID": 3,
        "nAS-PDU": nas.downlink(nas.modification_command(3)),
        "pDUSessionResourceModifyRequestTransfer": bytes(3),
    }
    ue.down("PDUSessionResourceModifyRequest", ("PDUSessionResourceModifyListModReq", [item]))
    ue.say(nas.uplink(nas.modification_complete(3)))
    assert rows("procedure", "outcome", "dnn", "messages")[2:] == [
        ("pdu_modify", "success", "internet", 3)
    ]


def test_a_flood_inside_one_connection(ue, rows):
    ue.register()
    request = ue.encode("UplinkNASTransport", nas=nas.service_request(ue.tmsi))
    ue.core.sctp(ue.gnb, (ue.core.amf, 38412), *[request] * 20)
    flood = rows("id", "imsi", "procedure")[1:]
    assert len({row[0] for row in flood}) == 20
    assert {row[1:] for row in flood} == {(IMSI, "service_request")}


@pytest.mark.parametrize("tmsi", [0, 0xC0000001])
def test_an_identity_response_overrules_a_guti(ue, rows, tmsi):
    ue.register()
    ue.disconnect()
    ue.connect(nas.registration_request(nas.guti(tmsi)))
    ue.say(nas.identity_response(nas.suci(OTHER)))
    ue.hear(nas.registration_accept(5))
    assert rows("imsi") == [(IMSI,), (OTHER,)]


def test_identifiers_are_local_to_a_gnb_and_are_reused(ue, rows):
    others = Ue(ue.core, OTHER), Ue(ue.core, "001010000000044")
    others[0].gnb = ue.core.other_gnb
    for each in (ue, others[0]):
        each.connect(nas.registration_request(nas.suci(each.imsi)), ran_id=1)
    ue.hear(nas.registration_reject(7))
    others[1].connect(nas.registration_request(nas.suci(others[1].imsi)), ran_id=1)
    for each in others:
        each.hear(nas.registration_accept(each.amf_id))
    assert rows("imsi", "outcome") == [(IMSI, "reject"), *((o.imsi, "success") for o in others)]


@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize("by_amf", [False, True])
def test_a_reset_ends_connections(ue, rows, is_partial, by_amf):
    bystander = Ue(ue.core, OTHER)
    for each in (ue, bystander):
        each.register()
    listed = [{"aMF-UE-NGAP-ID": 70000}, {"aMF-UE-NGAP-ID": ue.amf_id, "rAN-UE-NGAP-ID": ue.ran_id}]
    scope = ("partOfNG-Interface", listed) if is_partial else ("nG-Interface", "reset-all")
    reset = ngap.message("NGReset", ("Cause", ("misc", "om-intervention")), ("ResetType", scope))
    ends = ue.gnb, (ue.core.amf, 38412)
    ue.core.sctp(*(reversed(ends) if by_amf else ends), reset)
    for each in (ue, bystander):
        each.say(nas.uplink(nas.establishment_request(1)))
    assert rows("imsi")[2:] == [(None,), (OTHER if is_partial else None,)]


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_handover_through_the_amf(ue, rows, succeeds):
    ue.register()
    container = "SourceToTarget-TransparentContainer", b"radio context"
    ue.up("HandoverRequired", container)
    target = Ue(ue.core)
    target.gnb, target.amf_id = ue.core.other_gnb, 900
    target.down("HandoverRequest", container)
    if succeeds:
        target.ran_id = 1
        target.up("HandoverRequestAcknowledge")
        ue.down("HandoverCommand")
        target.up("HandoverNotify", ngap.location(5, 78))
        ue.disconnect(("radioNetwork", "successful-handover"))
    else:
        target.up("HandoverFailure", ("Cause", ("radioNetwork", "cell-not-available")))
    (target if succeeds else ue).establish()
    place = ("10.0.0.2", 5) if succeeds else ("10.0.0.1", 0x123456789)
    assert rows("imsi", "procedure", "outcome", "gnb_ip", "cell_id")[1:] == [
        (IMSI, "handover", "success" if succeeds else "reject", *place),
        (IMSI, "pdu_establish", "success", *place),
    ]


def test_a_path_switch(ue, rows):
    ue.register()
    source, ue.amf_id, ue.ran_id, ue.gnb = ue.amf_id, None, 1, ue.core.other_gnb
    ue.up(
        "PathSwitchRequest",
        ("SourceAMF-UE-NGAP-ID", "AMF-UE-NGAP-ID", source),
        ngap.location(5, 78),
    )
    ue.amf_id = 901
    ue.down("PathSwitchRequestAcknowledge")
    ue.establish()
    assert rows("imsi", "procedure", "outcome", "gnb_ip", "tac")[1:] == [
        (IMSI, "handover", "success", "10.0.0.2", 78),
        (IMSI, "pdu_establish", "success", "10.0.0.2", 78),
    ]


def test_nas_behind_a_huge_radio_capability_and_before_padding(ue, rows):
    ue.connect(nas.registration_request(nas.suci(IMSI)))
    capability, accept = (
        ("UERadioCapability", bytes(40_000)),
        ("NAS-PDU", nas.registration_accept(1)),
    )
    request = ue.encode("InitialContextSetupRequest", capability, accept)
    ue.core.sctp((ue.core.amf, 38412), ue.gnb, request + bytes(500))
    assert rows("outcome") == [("success",)]
