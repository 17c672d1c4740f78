"""Procedures as the detectors see them: the same rows, with numbers to compute on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from cellsight.kernels import Ints
from cellsight.signalling.procedures import PROCEDURES
from cellsight.storms.keys import Keys, to_keys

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
    r"|internal|no.?established.?pfcp|request.?rejected\W*unspecified|\b50\d\b"
)

_KIND = pl.col("procedure").cast(pl.Enum(PROCEDURES), strict=False).to_physical().cast(pl.Int64)
_outcome, _session = pl.col("outcome"), pl.col("pdu_session_id")
_about_session = pl.col("kind").is_between(ESTABLISH, RELEASE)
_network_at_fault = pl.col("cause").str.contains(_NETWORK_CAUSES).fill_null(_about_session)
_rejected, _timed_out = _outcome.eq_missing("reject"), _outcome.eq_missing("timeout")
# The SBI shows no more of a UE with the wrong key than that it gave up, and why.
_abandoned = _outcome.eq_missing("unknown") & pl.col("cause").is_not_null()
_NUMBERS = {
    "clock": SETTLED.dt.epoch("us"),
    "began": pl.col("time").dt.epoch("us"),
    "session": pl.when(_about_session, _session.is_between(1, LAST_SESSION_ID))
    .then(_session)
    .otherwise(0),
    "failed": _rejected | _timed_out | _abandoned,
    "faulted": _timed_out | _rejected & _network_at_fault,
}
_NEEDED = ("subscriber", "began", "kind")


def to_events(procedures: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that every later stage reads, and leave out rows that name nobody.

    `key` stands for the subscriber. `failed` is any attempt that did not get through, and `faulted`
    one for which the network itself is to blame.
    """
    events = procedures.with_columns(kind=_KIND).with_columns(**_NUMBERS)
    if any(events[name].has_nulls() for name in _NEEDED):
        events = events.drop_nulls(_NEEDED)
    return events.hstack([pl.Series("key", to_keys(events["subscriber"]))])


class Links(NamedTuple):
    """Earlier handles of subscribers: the row that revealed each, and its key."""

    rows: Ints
    keys: Keys


def find_links(aliases: pl.Series) -> Links:
    if aliases.null_count() == len(aliases):
        return Links(np.empty(0, np.int64), np.empty(0, np.uint64))
    links = (
        pl.DataFrame({"row": np.arange(len(aliases)), "handle": aliases})
        .drop_nulls()
        .with_columns(pl.col("handle").str.split(" "))
        .explode("handle")
    )
    return Links(links["row"].to_numpy(writable=True), to_keys(links["handle"]))
