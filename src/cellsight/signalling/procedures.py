"""The procedures table: one row per attempt, however many messages, copies and legs it took."""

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
