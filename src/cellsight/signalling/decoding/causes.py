"""Causes by name. A cause is coded as its family plus its number in that family."""

from functools import lru_cache
from http import HTTPStatus

MM, SM, PFCP, HTTP, NGAP = (family << 16 for family in range(1, 6))
"""NGAP's causes are numbered by group, then by value: `NGAP | group << 8 | value`."""

NGAP_DEREGISTER = NGAP | 2 << 8 | 2
PFCP_REJECTED = PFCP | 64
"""This PFCP cause and those above it refuse a request."""

_PROTOCOL_ERRORS = {
    95: "semantically incorrect message",
    96: "invalid mandatory information",
    97: "message type non-existent or not implemented",
    98: "message type not compatible with the protocol state",
    99: "information element non-existent or not implemented",
    100: "conditional IE error",
    101: "message not compatible with the protocol state",
    111: "protocol error, unspecified",
}

_MM = {  # TS 24.501, 9.11.3.2
    3: "illegal UE",
    5: "PEI not accepted",
    6: "illegal ME",
    7: "5GS services not allowed",
    9: "UE identity cannot be derived by the network",
    10: "implicitly deregistered",
    11: "PLMN not allowed",
    12: "tracking area not allowed",
    13: "roaming not allowed in this tracking area",
    15: "no suitable cells in tracking area",
    20: "MAC failure",
    21: "synch failure",
    22: "congestion",
    23: "UE security capabilities mismatch",
    24: "security mode rejected, unspecified",
    26: "non-5G authentication unacceptable",
    27: "N1 mode not allowed",
    28: "restricted service area",
    31: "redirection to EPC required",
    36: "IAB-node operation not authorized",
    43: "LADN not available",
    62: "no network slices available",
    65: "maximum number of PDU sessions reached",
    67: "insufficient resources for specific slice and DNN",
    69: "insufficient resources for specific slice",
    71: "ngKSI already in use",
    72: "non-3GPP access to 5GCN not allowed",
    73: "serving network not authorized",
    74: "temporarily not authorized for this SNPN",
    75: "permanently not authorized for this SNPN",
    76: "not authorized for this CAG or authorized for CAG cells only",
    77: "wireline access area not allowed",
    78: "PLMN not allowed to operate at the present UE location",
    79: "UAS services not allowed",
    80: "disaster roaming for the determined PLMN with disaster condition not allowed",
    81: "selected N3IWF is not compatible with the allowed NSSAI",
    82: "selected TNGF is not compatible with the allowed NSSAI",
    90: "payload was not forwarded",
    91: "DNN not supported or not subscribed in the slice",
    92: "insufficient user-plane resources for the PDU session",
    93: "onboarding services terminated",
    **_PROTOCOL_ERRORS,
}

_SM = {  # TS 24.501, 9.11.4.2
    8: "operator determined barring",
    26: "insufficient resources",
    27: "missing or unknown DNN",
    28: "unknown PDU session type",
    29: "user authentication or authorization failed",
    31: "request rejected, unspecified",
    32: "service option not supported",
    33: "requested service option not subscribed",
    34: "service option temporarily out of order",
    35: "PTI already in use",
    36: "regular deactivation",
    37: "5GS QoS not accepted",
    38: "network failure",
    39: "reactivation requested",
    41: "semantic error in the TFT operation",
    42: "syntactical error in the TFT operation",
    43: "invalid PDU session identity",
    44: "semantic errors in packet filter(s)",
    45: "syntactical error in packet filter(s)",
    46: "out of LADN service area",
    47: "PTI mismatch",
    50: "PDU session type IPv4 only allowed",
    51: "PDU session type IPv6 only allowed",
    54: "PDU session does not exist",
    57: "PDU session type IPv4v6 only allowed",
    58: "PDU session type Unstructured only allowed",
    59: "unsupported 5QI value",
    61: "PDU session type Ethernet only allowed",
    67: "insufficient resources for specific slice and DNN",
    68: "not supported SSC mode",
    69: "insufficient resources for specific slice",
    70: "missing or unknown DNN in a slice",
    81: "invalid PTI value",
    82: "maximum data rate per UE for user-plane integrity protection is too low",
    83: "semantic error in the QoS operation",
    84: "syntactical error in the QoS operation",
    85: "invalid mapped EPS bearer identity",
    **_PROTOCOL_ERRORS,
}

_PFCP = {  # TS 29.244, 8.2.1
    64: "request rejected",
    65: "session context not found",
    66: "mandatory IE missing",
    67: "conditional IE missing",
    68: "invalid length",
    69: "mandatory IE incorrect",
    70: "invalid forwarding policy",
    71: "invalid F-TEID allocation option",
    72: "no established PFCP association",
    73: "rule creation or modification failure",
    74: "PFCP entity in congestion",
    75: "no resources available",
    76: "service not supported",
    77: "system failure",
    78: "redirection requested",
    79: "all dynamic addresses are occupied",
    80: "unknown pre-defined rule",
    81: "unknown application ID",
    82: "L2TP tunnel establishment failure",
    83: "L2TP session establishment failure",
    84: "L2TP tunnel release",
    85: "L2TP session release",
    86: "PFCP session restoration failure",
}

_NGAP_GROUPS = {  # TS 38.413, 9.3.1.2
    "radioNetwork": """
        unspecified txnrelocoverall-expiry successful-handover
        release-due-to-ngran-generated-reason release-due-to-5gc-generated-reason
        handover-cancelled partial-handover ho-failure-in-target-5GC-ngran-node-or-target-system
        ho-target-not-allowed tngrelocoverall-expiry tngrelocprep-expiry cell-not-available
        unknown-targetID no-radio-resources-available-in-target-cell unknown-local-UE-NGAP-ID
        inconsistent-remote-UE-NGAP-ID handover-desirable-for-radio-reason time-critical-handover
        resource-optimisation-handover reduce-load-in-serving-cell user-inactivity
        radio-connection-with-ue-lost radio-resources-not-available invalid-qos-combination
        failure-in-radio-interface-procedure interaction-with-other-procedure
        unknown-PDU-session-ID unkown-qos-flow-ID multiple-PDU-session-ID-instances
        multiple-qos-flow-ID-instances
        encryption-and-or-integrity-protection-algorithms-not-supported
        ng-intra-system-handover-triggered ng-inter-system-handover-triggered
        xn-handover-triggered not-supported-5QI-value ue-context-transfer
        ims-voice-eps-fallback-or-rat-fallback-triggered up-integrity-protection-not-possible
        up-confidentiality-protection-not-possible slice-not-supported
        ue-in-rrc-inactive-state-not-reachable redirection resources-not-available-for-the-slice
        ue-max-integrity-protected-data-rate-reason release-due-to-cn-detected-mobility
        n26-interface-not-available release-due-to-pre-emption
        multiple-location-reporting-reference-ID-instances rsn-not-available-for-the-up
        npn-access-denied cag-only-access-denied insufficient-ue-capabilities
        redcap-ue-not-supported unknown-MBS-Session-ID
        indicated-MBS-session-area-information-not-served-by-the-gNB
        inconsistent-slice-info-for-the-session misaligned-association-for-multicast-unicast
        eredcap-ue-not-supported two-rx-xr-ue-not-supported""",
    "transport": "transport-resource-unavailable unspecified",
    "nas": """
        normal-release authentication-failure deregister unspecified uE-not-in-PLMN-serving-area
        mobile-IAB-not-authorized iAB-not-authorized""",
    "protocol": """
        transfer-syntax-error abstract-syntax-error-reject abstract-syntax-error-ignore-and-notify
        message-not-compatible-with-receiver-state semantic-error
        abstract-syntax-error-falsely-constructed-message unspecified""",
    "misc": """
        control-processing-overload not-enough-user-plane-processing-resources hardware-failure
        om-intervention unknown-PLMN-or-SNPN unspecified""",
}

_FAMILIES = {
    MM: ("5GMM #", _MM),
    SM: ("5GSM #", _SM),
    PFCP: ("PFCP ", _PFCP),
    HTTP: ("HTTP ", {status.value: status.phrase.lower() for status in HTTPStatus}),
}


@lru_cache(maxsize=4096)
def cause_name(cause: int) -> str | None:
    """For example "congestion (5GMM #22)" or "user-inactivity (NGAP radioNetwork)"."""
    if cause < 0:
        return None
    family, value = cause & ~0xFFFF, cause & 0xFFFF
    if family == NGAP:
        group, listing = list(_NGAP_GROUPS.items())[value >> 8]
        name = dict(enumerate(listing.split())).get(value & 0xFF, f"value {value & 0xFF}")
        return f"{name} (NGAP {group})"
    prefix, names = _FAMILIES[family]
    return f"{names.get(value, 'unlisted cause')} ({prefix}{value})"
