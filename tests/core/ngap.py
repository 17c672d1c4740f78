"""NGAP messages, by pycrate from 3GPP's ASN.1."""

from ipaddress import ip_address

from pycrate_asn1dir import NGAP

PLMN = bytes.fromhex("00f110")
SNSSAI = {"sST": b"\x01", "sD": bytes.fromhex("0000a1")}
_KINDS = {
    "initiatingMessage": "InitiatingMessage",
    "successfulOutcome": "SuccessfulOutcome",
    "unsuccessfulOutcome": "UnsuccessfulOutcome",
}
_MESSAGES = {
    procedure[field]._typeref.called[1]: (kind, procedure["procedureCode"])
    for procedure in NGAP.NGAP_PDU_Descriptions.NGAP_ELEMENTARY_PROCEDURES().getv()
    for kind, field in _KINDS.items()
    if field in procedure
}


def _elements(elements):
    """Each is (name, value), or (name, type, value) where the type has another name."""
    return [
        {
            "id": getattr(NGAP.NGAP_Constants, "id_" + name.replace("-", "_"))(),
            "criticality": "reject",
            "value": (rest[0] if len(rest) == 2 else name, rest[-1]),
        }
        for name, *rest in elements
    ]


def message(name, *elements, amf_id=None, ran_id=None, nas=None):
    common = [("AMF-UE-NGAP-ID", amf_id), ("RAN-UE-NGAP-ID", ran_id), ("NAS-PDU", nas)]
    listed = _elements([*(element for element in common if element[1] is not None), *elements])
    kind, code = _MESSAGES[name]
    value = name, {"protocolIEs": listed}
    pdu = NGAP.NGAP_PDU_Descriptions.NGAP_PDU
    pdu.set_val((kind, {"procedureCode": code, "criticality": "reject", "value": value}))
    return pdu.to_aper()


def location(cell, tac):
    value = {
        "nR-CGI": {"pLMNIdentity": PLMN, "nRCellIdentity": (cell, 36)},
        "tAI": {"pLMNIdentity": PLMN, "tAC": tac.to_bytes(3)},
    }
    return "UserLocationInformation", ("userLocationInformationNR", value)


def gnb_id(number, bits):
    value = {"pLMNIdentity": PLMN, "gNB-ID": ("gNB-ID", (number, bits))}
    return "GlobalRANNodeID", ("globalGNB-ID", value)


def setup_transfer(upf, teid):
    address = ip_address(upf)
    tunnel = {
        "transportLayerAddress": (int(address), address.max_prefixlen),
        "gTP-TEID": teid.to_bytes(4),
    }
    elements = [
        ("PDUSessionType", "ipv4"),
        ("UL-NGU-UP-TNLInformation", "UPTransportLayerInformation", ("gTPTunnel", tunnel)),
    ]
    transfer = NGAP.NGAP_IEs.PDUSessionResourceSetupRequestTransfer
    transfer.set_val({"protocolIEs": _elements(elements)})
    return transfer.to_aper()


def sessions_to_set_up(*sessions, in_context=False):
    """Each session is (ID, NAS or None, UPF address, TEID)."""
    nas_field = "nAS-PDU" if in_context else "pDUSessionNAS-PDU"
    items = [
        {
            "pDUSessionID": psi,
            **({nas_field: nas} if nas else {}),
            "s-NSSAI": SNSSAI,
            "pDUSessionResourceSetupRequestTransfer": setup_transfer(upf, teid),
        }
        for psi, nas, upf, teid in sessions
    ]
    return f"PDUSessionResourceSetupList{'Cxt' if in_context else 'SU'}Req", items


def session_list(name, field, psi, transfer=b"\x00"):
    return name, [{"pDUSessionID": psi, field: transfer}]


def with_cause(transfer_name, cause):
    transfer = getattr(NGAP.NGAP_IEs, transfer_name)
    transfer.set_val({"cause": cause})
    return transfer.to_aper()
