"""What a capture held, and what of it could not be read. Kernels count into one array."""

from enum import IntEnum

import numpy as np

from cellsight.kernels import Ints


class Seen(IntEnum):
    """An index into a tally. Members compare as integers, inside kernels too."""

    SCTP = 0
    TCP = 1
    UDP = 2
    USER_PLANE = 3
    EXPORTED = 4
    FRAGMENT = 5
    OTHER_IP = 6
    NOT_IP = 7
    UNKNOWN_LINK = 8
    BROKEN = 9
    CUT_SHORT = 10
    UNFINISHED = 11
    TCP_GAP = 12
    TLS = 13
    BROKEN_HTTP = 14
    OVERFLOW = 15
    COPY = 16
    HTTP_REQUEST = 17
    LOST_PATH = 18
    NGAP = 19
    BROKEN_NGAP = 20
    CIPHERED_NAS = 21
    PFCP = 22
    BROKEN_PFCP = 23
    PFCP_5G = 24
    SBI_REQUEST = 25


PACKET_KINDS = {
    Seen.SCTP: "SCTP",
    Seen.TCP: "TCP",
    Seen.UDP: "UDP",
    Seen.USER_PLANE: "GTP-U",
    Seen.EXPORTED: "exported PDU",
    Seen.FRAGMENT: "IP fragment",
    Seen.OTHER_IP: "other IP",
    Seen.NOT_IP: "not IP",
    Seen.UNKNOWN_LINK: "unknown link type",
    Seen.BROKEN: "broken",
}
"""Each packet is exactly one of these."""

LOSSES = {
    Seen.UNKNOWN_LINK: "packets of an unknown link type",
    Seen.BROKEN: "packets with broken headers",
    Seen.CUT_SHORT: "packets cut by the snap length",
    Seen.UNFINISHED: "messages with fragments missing",
    Seen.TCP_GAP: "gaps in TCP streams",
    Seen.TLS: "TLS streams",
    Seen.BROKEN_HTTP: "broken HTTP messages",
    Seen.OVERFLOW: "HTTP messages past the buffers' limits",
    Seen.LOST_PATH: "HTTP/2 paths indexed before the capture or in a gap",
    Seen.BROKEN_NGAP: "broken NGAP messages",
    Seen.BROKEN_PFCP: "broken PFCP messages",
}


def new_tally() -> Ints:
    return np.zeros(len(Seen), np.int64)


def named(tally: Ints, names: dict[Seen, str]) -> dict[str, int]:
    return {name: int(tally[seen]) for seen, name in names.items() if tally[seen]}
