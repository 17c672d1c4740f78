"""NAS for 5GS (TS 24.501): the outermost 5GMM message, and the 5GSM message that it carries.

A NAS message container is never opened. It repeats a message that was already sent.
"""

from cellsight.capture.octets import NONE, digest, put_address, u8, u16, uint
from cellsight.kernels import Bytes, Row, helper
from cellsight.signalling.decoding import causes
from cellsight.signalling.decoding.identities import (
    NO_DIGITS,
    append_bcd,
    append_digit,
    as_imsi,
    as_pei,
    first_hex_digits,
    put_dnn,
    snssai,
)

CIPHERED = 0
"""The type of a message that cannot be read."""

# Table 9.7.1
REGISTRATION_REQUEST, REGISTRATION_ACCEPT = 0x41, 0x42
REGISTRATION_COMPLETE, REGISTRATION_REJECT = 0x43, 0x44
DEREGISTRATION_REQUEST, DEREGISTRATION_ACCEPT = 0x45, 0x46
NETWORK_DEREGISTRATION_REQUEST, NETWORK_DEREGISTRATION_ACCEPT = 0x47, 0x48
SERVICE_REQUEST, SERVICE_REJECT, SERVICE_ACCEPT = 0x4C, 0x4D, 0x4E
CONTROL_PLANE_SERVICE_REQUEST, CONFIGURATION_UPDATE_COMMAND = 0x4F, 0x54
AUTHENTICATION_RESPONSE, AUTHENTICATION_REJECT, AUTHENTICATION_FAILURE = 0x57, 0x58, 0x59
IDENTITY_RESPONSE = 0x5C
SECURITY_MODE_COMMAND, SECURITY_MODE_COMPLETE, SECURITY_MODE_REJECT = 0x5D, 0x5E, 0x5F
MM_STATUS, UL_NAS_TRANSPORT, DL_NAS_TRANSPORT = 0x64, 0x67, 0x68

# Table 9.7.2
ESTABLISHMENT_REQUEST, ESTABLISHMENT_ACCEPT, ESTABLISHMENT_REJECT = 0xC1, 0xC2, 0xC3
MODIFICATION_REQUEST, MODIFICATION_REJECT, MODIFICATION_COMMAND = 0xC9, 0xCA, 0xCB
MODIFICATION_COMPLETE, MODIFICATION_COMMAND_REJECT = 0xCC, 0xCD
RELEASE_REQUEST, RELEASE_REJECT, RELEASE_COMMAND, RELEASE_COMPLETE = 0xD1, 0xD2, 0xD3, 0xD4

MM_PROTOCOL, SM_PROTOCOL = 0x7E, 0x2E

_SECURITY_HEADER_BYTES, _ENCIPHERED = 7, (2, 4)
_N1_SM_PAYLOAD = 1
_SUCI, _GUTI, _IMEI, _S_TMSI, _IMEISV = 1, 2, 3, 4, 5

# Optional elements, by IEI.
_SNSSAI, _DNN, _PDU_ADDRESS, _RES_STAR, _MM_CAUSE, _IDENTITY = 0x22, 0x25, 0x29, 0x2D, 0x58, 0x77
_ONE_BYTE_VALUES = (0x12, 0x46, 0x56, _MM_CAUSE, 0x59)
_UNIVERSAL_TIME, _LAST_VISITED_TAI = 0x47, 0x52


@helper
def _optional(message: Bytes, at: int, wanted: int) -> tuple[Bytes, bool]:
    """The value of an optional element, and whether it is there (TS 24.007, 11.2.4)."""
    while at < len(message):
        iei = u8(message, at)
        if iei >= 0x80:
            start, size = at + 1, 0
        elif iei in _ONE_BYTE_VALUES:
            start, size = at + 1, 1
        elif iei in (_UNIVERSAL_TIME, _LAST_VISITED_TAI):
            start, size = at + 1, 7 if iei == _UNIVERSAL_TIME else 6
        elif iei >> 4 == 7:
            start, size = at + 3, u16(message, at + 1)
        else:
            start, size = at + 2, u8(message, at + 1)
        if iei == wanted:
            return message[start : start + size], start < len(message) and size > 0
        at = start + size
    return message[:0], False


@helper
def _mobile_identity(value: Bytes, message: Row) -> None:
    """9.11.3.4."""
    kind = u8(value, 0) & 7
    if kind == _GUTI and len(value) >= 11:
        message.tmsi = uint(value, 5, 6)
    elif kind == _S_TMSI and len(value) >= 7:
        message.tmsi = uint(value, 1, 6)
    elif kind in (_IMEI, _IMEISV):
        message.pei = as_pei(append_bcd(append_digit(NO_DIGITS, u8(value, 0) >> 4), value[1:]))
    elif kind == _SUCI and u8(value, 0) & 0x70:  # a network access identifier, not an IMSI
        message.suci = digest(value) >> 3
    elif kind == _SUCI and len(value) > 8 and u8(value, 6) & 15:
        message.suci = first_hex_digits(value[8:])
    elif kind == _SUCI and len(value) > 8:
        mcc = append_digit(append_bcd(NO_DIGITS, value[1:2]), u8(value, 2) & 15)
        plmn = append_digit(append_bcd(mcc, value[3:4]), u8(value, 2) >> 4)
        message.imsi = as_imsi(append_bcd(plmn, value[8:]))


@helper
def _slice_and_dnn(pdu: Bytes, options: int, message: Row) -> None:
    value, is_there = _optional(pdu, options, _SNSSAI)
    if is_there:
        message.snssai = snssai(u8(value, 0), value[1:])
    put_dnn(message.dnn, _optional(pdu, options, _DNN)[0])


@helper
def decode_sm(pdu: Bytes, message: Row) -> None:
    """8.3."""
    if u8(pdu, 0) != SM_PROTOCOL or len(pdu) < 4:
        return
    message.psi, message.sm_type = u8(pdu, 1), u8(pdu, 3)
    kind = u8(pdu, 3)
    if kind == ESTABLISHMENT_ACCEPT:
        session_ambr = 7 + u16(pdu, 5)
        options = session_ambr + 1 + u8(pdu, session_ambr)
        _slice_and_dnn(pdu, options, message)
        # 9.11.4.10: IPv4 comes last. Of IPv6 there is only the interface identifier.
        address = _optional(pdu, options, _PDU_ADDRESS)[0]
        if u8(address, 0) & 7 in (1, 3):
            start = 1 if u8(address, 0) & 7 == 1 else 9
            put_address(message.ue_ip, address[start : start + 4])
    elif len(pdu) > 4 and kind in (
        ESTABLISHMENT_REJECT,
        MODIFICATION_REJECT,
        MODIFICATION_COMMAND_REJECT,
        RELEASE_REJECT,
        RELEASE_COMMAND,
    ):
        message.cause = causes.SM | u8(pdu, 4)


@helper
def decode_mm(pdu: Bytes, message: Row) -> None:
    """8.2. An enciphered message is tried too, because the algorithm may be the null one."""
    header = u8(pdu, 1) & 15
    message.mm_type, message.is_enciphered = CIPHERED, header in _ENCIPHERED
    plain = pdu[_SECURITY_HEADER_BYTES:] if header else pdu
    kind = u8(plain, 2)
    if u16(plain, 0) != MM_PROTOCOL << 8 or not REGISTRATION_REQUEST <= kind <= DL_NAS_TRANSPORT:
        return
    message.mm_type = kind
    identity = plain[:0]
    if kind in (REGISTRATION_REQUEST, DEREGISTRATION_REQUEST):
        message.detail = u8(plain, 3) & (7 if kind == REGISTRATION_REQUEST else 8)
        identity = plain[6 : 6 + u16(plain, 4)]
        if u8(identity, 0) & 7 == _GUTI:
            # A UE that comes from 4G leads with a mapped GUTI, and adds the AMF's own (8.2.6).
            native, is_there = _optional(plain, 6 + len(identity), _IDENTITY)
            identity = native if is_there else identity
    elif kind == SERVICE_REQUEST:
        identity = plain[6 : 6 + u16(plain, 4)]
    elif kind == IDENTITY_RESPONSE:
        identity = plain[5 : 5 + u16(plain, 3)]
    elif kind in (REGISTRATION_ACCEPT, CONFIGURATION_UPDATE_COMMAND, SECURITY_MODE_COMPLETE):
        options = 4 + u8(plain, 3) if kind == REGISTRATION_ACCEPT else 3
        identity = _optional(plain, options, _IDENTITY)[0]
    elif kind == SECURITY_MODE_COMMAND:
        message.detail = u8(plain, 3) >> 4
    elif kind == AUTHENTICATION_RESPONSE:
        res_star, is_there = _optional(plain, 3, _RES_STAR)
        message.token = first_hex_digits(res_star) if is_there else NONE
    elif kind in (UL_NAS_TRANSPORT, DL_NAS_TRANSPORT, NETWORK_DEREGISTRATION_REQUEST):
        options = 4 if kind == NETWORK_DEREGISTRATION_REQUEST else 6 + u16(plain, 4)
        if kind != NETWORK_DEREGISTRATION_REQUEST and u8(plain, 3) & 15 == _N1_SM_PAYLOAD:
            decode_sm(plain[6:options], message)
            _slice_and_dnn(plain, options, message)
        cause, is_there = _optional(plain, options, _MM_CAUSE)
        if is_there:
            message.cause = causes.MM | u8(cause, 0)
    elif len(plain) > 3 and kind in (
        REGISTRATION_REJECT,
        SERVICE_REJECT,
        AUTHENTICATION_FAILURE,
        SECURITY_MODE_REJECT,
        MM_STATUS,
    ):
        message.cause = causes.MM | u8(plain, 3)
    _mobile_identity(identity, message)
