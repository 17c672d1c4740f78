"""PFCP messages, by Scapy."""

from pycrate_mobile.TS24008_IE import encode_bcd
from scapy.contrib import pfcp as p


def message(sequence, seid, body):
    return bytes(p.PFCP(S=1, seid=seid, seq=sequence) / body)


def establishment_request(sequence, ue_ip, imsi=None, is_5g=True):
    detection = [p.IE_SourceInterface(interface="Access"), p.IE_UE_IP_Address(V4=1, ipv4=ue_ip)]
    detection += [p.IE_QFI(QFI=1)] if is_5g else []
    elements = [p.IE_CreatePDR(IE_list=[p.IE_PDR_Id(id=1), p.IE_PDI(IE_list=detection)])]
    if imsi:
        elements.append(p.IE_UserId(IMSIF=1, imsi=encode_bcd(imsi)))
    return message(sequence, 0, p.PFCPSessionEstablishmentRequest(IE_list=elements))


def establishment_response(sequence, seid, upf, teid, cause=1):
    tunnel = p.IE_FTEID(
        TEID=teid, **({"V6": 1, "ipv6": upf} if ":" in upf else {"V4": 1, "ipv4": upf})
    )
    elements = [
        p.IE_Cause(cause=cause),
        p.IE_FSEID(v4=1, seid=seid, ipv4="0.0.0.0"),
        p.IE_CreatedPDR(IE_list=[p.IE_PDR_Id(id=1), tunnel]),
    ]
    return message(sequence, 1, p.PFCPSessionEstablishmentResponse(IE_list=elements))


def modification_request(sequence, seid, gnb=None):
    """Forward to a gNB, or without one buffer."""
    rules = [p.IE_FAR_Id(id=1), p.IE_ApplyAction(FORW=bool(gnb), BUFF=not gnb)]
    if gnb:
        header = p.IE_OuterHeaderCreation(GTPUUDPIPV4=1, TEID=7, ipv4=gnb)
        rules.append(p.IE_UpdateForwardingParameters(IE_list=[header]))
    body = p.PFCPSessionModificationRequest(IE_list=[p.IE_UpdateFAR(IE_list=rules)])
    return message(sequence, seid, body)


def modification_response(sequence):
    return message(sequence, 1, p.PFCPSessionModificationResponse(IE_list=[p.IE_Cause(cause=1)]))


def deletion_request(sequence, seid):
    return message(sequence, seid, p.PFCPSessionDeletionRequest())


def deletion_response(sequence):
    return message(sequence, 1, p.PFCPSessionDeletionResponse(IE_list=[p.IE_Cause(cause=1)]))
