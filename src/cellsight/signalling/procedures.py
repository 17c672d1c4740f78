"""The procedures table: one row per attempt, however many messages, copies and legs it took."""

from functools import lru_cache
from socket import AF_INET, AF_INET6, inet_ntop

import polars as pl

PROCEDURES = (
    "registration",
    "deregistration",
    "service_request",
    "pdu_establish",
    "pdu_modify",
    "pdu_release",
    "handover",
)
OUTCOMES = ("success", "reject", "timeout", "unknown")

_TIME = pl.Datetime("us", "UTC")

SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "time": _TIME,
        "end_time": _TIME,
        "bearer_time": _TIME,
        "subscriber": pl.String(),
        "imsi": pl.String(),
        "procedure": pl.String(),
        "outcome": pl.String(),
        "cause": pl.String(),
        "pdu_session_id": pl.Int64(),
        "dnn": pl.String(),
        "sst": pl.Int64(),
        "sd": pl.String(),
        "ue_ip": pl.String(),
        "gnb_ip": pl.String(),
        "amf_ip": pl.String(),
        "smf_ip": pl.String(),
        "upf_ip": pl.String(),
        "gnb_id": pl.Int64(),
        "cell_id": pl.Int64(),
        "tac": pl.Int64(),
        "pei": pl.String(),
        "registration_type": pl.String(),
        "rrc_cause": pl.String(),
        "messages": pl.Int64(),
        "interfaces": pl.String(),
        "settled_at": _TIME,
        "aliases": pl.String(),
    }
)


_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


@lru_cache(maxsize=1 << 14)
def address_text(address: bytes) -> str | None:
    """An address as the decoders give it, as the table shows it."""
    whole = address.ljust(16, b"\0")
    if address in (b"", _MAPPED_IPV4):
        return None
    is_ipv4 = whole.startswith(_MAPPED_IPV4)
    return inet_ntop(AF_INET, whole[12:]) if is_ipv4 else inet_ntop(AF_INET6, whole)
