"""NAS messages, by pycrate."""

import random
from ipaddress import ip_address

from pycrate_mobile import TS24501_FGMM as MM
from pycrate_mobile import TS24501_FGSM as SM


def suci(imsi, mnc_digits=2):
    plmn, msin = imsi[: 3 + mnc_digits], imsi[3 + mnc_digits :]
    return {"Type": 1, "Fmt": 0, "Value": {"PLMN": plmn, "ProtSchemeID": 0, "Output": msin}}


def concealed_suci(output):
    parts = {"ECCEphemPK": output[:32], "CipherText": output[32:-8], "MAC": output[-8:]}
    return {"Type": 1, "Fmt": 0, "Value": {"PLMN": "00101", "ProtSchemeID": 1, "Output": parts}}


def guti(tmsi):
    return {"Type": 2, "PLMN": "00101", "AMFSetID": 1, "AMFPtr": 2, "5GTMSI": tmsi}


def s_tmsi(tmsi):
    return {"Type": 4, "AMFSetID": 1, "AMFPtr": 2, "5GTMSI": tmsi}


def registration_request(identity, kind=1, **optional):
    values = {"5GSRegType": {"Value": kind}, "5GSID": identity, **optional}
    return MM.FGMMRegistrationRequest(val=values).to_bytes()


def registration_accept(tmsi):
    return MM.FGMMRegistrationAccept(val={"GUTI": guti(tmsi)}).to_bytes()


def registration_reject(cause):
    return MM.FGMMRegistrationReject(val={"5GMMCause": cause}).to_bytes()


def identity_response(identity):
    return MM.FGMMIdentityResponse(val={"5GSID": identity}).to_bytes()


def authentication_response(res_star):
    return MM.FGMMAuthenticationResponse(val={"RES": res_star}).to_bytes()


def authentication_failure(cause):
    return MM.FGMMAuthenticationFailure(val={"5GMMCause": cause}).to_bytes()


def authentication_reject():
    return MM.FGMMAuthenticationReject().to_bytes()


def security_mode_command(cipher):
    return MM.FGMMSecurityModeCommand(val={"NASSecAlgo": {"CiphAlgo": cipher}}).to_bytes()


def _carrying(kind, values, container, payload):
    message = kind(val=values)
    message[container].set_trans(False)
    message[container]["V"].set_val(payload)
    return message.to_bytes()


def security_mode_complete(imeisv, replayed):
    identity = {"Type": 5, "Digit1": int(imeisv[0]), "Odd": 0, "Digits": imeisv[1:]}
    return _carrying(MM.FGMMSecurityModeComplete, {"IMEISV": identity}, "NASContainer", replayed)


def service_request(tmsi):
    return MM.FGMMServiceRequest(val={"5GSID": s_tmsi(tmsi)}).to_bytes()


def service_accept():
    return MM.FGMMServiceAccept().to_bytes()


def deregistration_request(tmsi, switch_off):
    values = {"DeregistrationType": {"SwitchOff": switch_off}, "5GSID": guti(tmsi)}
    return MM.FGMMMODeregistrationRequest(val=values).to_bytes()


def status(cause):
    return MM.FGMMStatus(val={"5GMMCause": cause}).to_bytes()


def uplink(payload, dnn=None):
    values = {"PDUSessID": payload[1]}
    if dnn:
        values |= {"SNSSAI": {"SST": 1}, "DNN": [{"Value": label} for label in dnn.split(b".")]}
    return _carrying(MM.FGMMULNASTransport, values, "PayloadContainer", payload)


def downlink(payload, cause=None):
    values = {"PDUSessID": payload[1]}
    values |= {"5GMMCause": cause} if cause else {}
    return _carrying(MM.FGMMDLNASTransport, values, "PayloadContainer", payload)


def _sm(kind, psi, **values):
    return kind(val={"5GSMHeader": {"PDUSessID": psi}, **values}).to_bytes()


def establishment_request(psi):
    return _sm(SM.FGSMPDUSessionEstabRequest, psi)


def establishment_accept(psi, ue_ip):
    address = {"Type": 1, "Addr": ip_address(ue_ip).packed}
    dnn = [{"Value": label} for label in b"internet.mnc001.mcc001.gprs".split(b".")]
    return _sm(SM.FGSMPDUSessionEstabAccept, psi, PDUAddress=address, DNN=dnn)


def establishment_reject(psi, cause):
    return _sm(SM.FGSMPDUSessionEstabReject, psi, **{"5GSMCause": cause})


def modification_request(psi):
    return _sm(SM.FGSMPDUSessionModifRequest, psi)


def modification_command(psi):
    return _sm(SM.FGSMPDUSessionModifCommand, psi)


def modification_complete(psi):
    return _sm(SM.FGSMPDUSessionModifComplete, psi)


def release_request(psi):
    return _sm(SM.FGSMPDUSessionReleaseRequest, psi)


def release_command(psi):
    return _sm(SM.FGSMPDUSessionReleaseCommand, psi, **{"5GSMCause": 36})


def protect(plain, ciphered=False):
    """Behind the header that says "ciphered". Noise stands in for a real cipher."""
    body = random.Random(plain).randbytes(len(plain)) if ciphered else plain
    values = {"5GMMHeaderSec": {"SecHdr": 2}, "MAC": b"mac!", "NASMessage": body}
    return MM.FGMMSecProtNASMessage(val=values).to_bytes()
