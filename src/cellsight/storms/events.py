"""Procedures as the detectors see them: the same rows, with numbers to compute on."""

import polars as pl

from cellsight.signalling.procedures import PROCEDURES

SECOND = 1_000_000
"""Times are microseconds since 1970."""

REGISTRATION = PROCEDURES.index("registration")
DEREGISTRATION = PROCEDURES.index("deregistration")
SERVICE_REQUEST = PROCEDURES.index("service_request")
ESTABLISH = PROCEDURES.index("pdu_establish")
MODIFY = PROCEDURES.index("pdu_modify")
RELEASE = PROCEDURES.index("pdu_release")
HANDOVER = PROCEDURES.index("handover")

LAST_SESSION_ID = 15
"""TS 24.007, 11.2.3.1b. Session 0 stands for none, or for one that the input does not show."""

SETTLED = pl.coalesce("settled_at", "end_time", "time")
"""When a row became known. Detectors take rows in this order, and it is their only clock."""

# Words in the 5GMM, 5GSM, NGAP, PFCP and SBI causes that put the blame on the network.
_NETWORK_CAUSES = (
    r"(?i)(network|system|nf).?failure|congest|overload|insufficient|no.?resources|not.?forwarded"
    r"|out.?of.?order|timed?.?out|not.?(responding|reachable)|unreachable|unavailable|gateway"
    r"|internal|no.?established.?pfcp|rejected\W*unspecified|\b50\d\b"
)


def to_events(procedures: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that every later stage reads.

    `key` stands for the subscriber within this process. `failed` is any attempt that did not get
    through, and `faulted` one for which the network itself is to blame.
    """
    kind = pl.col("procedure").cast(pl.Enum(PROCEDURES), strict=False).to_physical()
    outcome, cause, session = pl.col("outcome"), pl.col("cause"), pl.col("pdu_session_id")
    about_session = kind.is_between(ESTABLISH, RELEASE)
    network_at_fault = cause.str.contains(_NETWORK_CAUSES).fill_null(about_session)
    return (
        procedures.lazy()
        .with_columns(
            key=pl.when(pl.col("subscriber").is_not_null()).then(pl.col("subscriber").hash()),
            clock=SETTLED.dt.epoch("us"),
            began=pl.col("time").dt.epoch("us"),
            kind=kind.cast(pl.Int64),
            session=pl.when(about_session, session.is_between(1, LAST_SESSION_ID))
            .then(session)
            .otherwise(0),
            failed=outcome.eq_missing("reject") | outcome.eq_missing("timeout"),
            faulted=outcome.eq_missing("timeout") | outcome.eq_missing("reject") & network_at_fault,
        )
        .drop_nulls(["key", "began", "kind"])
        .collect()
    )


def find_links(events: pl.DataFrame) -> pl.DataFrame:
    """Each earlier handle of a subscriber: the `row` that revealed it, its `key` and `clock`."""
    return (
        events.select("aliases", "clock", row=pl.int_range(pl.len()))
        .drop_nulls("aliases")
        .with_columns(pl.col("aliases").str.split(" "))
        .explode("aliases")
        .select("row", "clock", key=pl.col("aliases").hash())
    )
