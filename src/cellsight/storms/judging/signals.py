"""The things that a crowd can be seen to do, and how much of each is too much."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np
import polars as pl

from cellsight.storms.events import (
    DEREGISTRATION,
    ESTABLISH,
    REGISTRATION,
    SECOND,
    SERVICE_REQUEST,
)
from cellsight.storms.habits import HORIZON_S
from cellsight.storms.judging.batch import Batch, Mask
from cellsight.storms.judging.surges import Rule

CORE_FAULT = "core fault"
MASS_REATTACH = "mass re-attach"
ROTATING_IDENTITIES = "rotating identities"
WIDE_BOTNET = "wide botnet"

LONG_STREAK = 3
"""After the network has failed so many attempts in a row, the next failure is no accident."""

TRAITS = {
    "keeps_failing": pl.col("faulted") & (pl.col("streak") >= LONG_STREAK),
    # 5GMM causes 9 and 10: the network has forgotten the UE, as after an AMF's restart.
    "lost_context": pl.col("cause").str.contains("(?i)derived|implicit").fill_null(False),
    "is_routine": pl.col("registration_type")
    .str.contains_any(["mobility", "periodic"], ascii_case_insensitive=True)
    .fill_null(False),
}
"""What the signals need to know of a row. Scorers work it out, since there can be many of them."""


class Sighting(NamedTuple):
    """A batch's rows, as one signal sees them."""

    members: Mask
    """They do the thing."""
    counts: Mask
    """The members that add to the count, so that one subscriber cannot pass for many."""
    others: Mask
    """What the members are weighed against."""
    explains: Mask
    """They show that their subscriber is no part of such a crowd after all."""


class Signal(NamedTuple):
    sight: Callable[[Batch], Sighting]
    rules: dict[str | None, Rule]
    """By the column that divides the network into parts with a past of their own, or by None."""
    trial_s: int = 60
    """How long a surge is watched for an explanation before it is reported."""

    @property
    def rule(self) -> Rule:
        """The first, which sets the signal's pace."""
        return next(iter(self.rules.values()))


def _nobody(rows: Batch) -> Mask:
    return np.zeros_like(rows["failed"])


def _faults(rows: Batch) -> Sighting:
    """Attempts that the network failed, against those that it did not."""
    began, faulted, turn = rows["began"], rows["faulted"], 30 * SECOND
    previous = began - rows["since_repeat_ms"].astype(np.int64) * 1000
    # While nothing has ever worked, one subscriber's failures are all the evidence there is.
    is_news = (began // turn != previous // turn) | ~rows["has_worked"]
    counts = faulted & (is_news | (rows["streak"] == LONG_STREAK))
    return Sighting(faulted, counts, ~faulted, _nobody(rows))


def _arrivals(rows: Batch) -> Sighting:
    """Subscribers that attach after a while without. Loops and sensors soon leave again."""
    kind = rows["kind"]
    # Where registrations are not shown, a UE that restarts looks just like one that re-creates.
    recreates = (rows["since_release_ms"] <= 30_000) & rows["shows_registrations"]
    attaches = (kind == REGISTRATION) & ~rows["is_routine"] | (kind == ESTABLISH) & ~recreates
    is_fresh = (rows["since_attach_ms"] > 30_000) & (rows["faults"] == 0)
    members = attaches & is_fresh & ~rows["failed"] & ~rows["taken"]
    return Sighting(members, members, _nobody(rows), rows["accused"] | (kind == DEREGISTRATION))


def _strangers(rows: Batch) -> Sighting:
    """First registrations that are refused, against those that are not."""
    first = (rows["kind"] == REGISTRATION) & (rows["repeats"] == 0)
    members = first & rows["failed"] & ~rows["faulted"] & ~rows["lost_context"]
    return Sighting(members, members, first & ~members, rows["accused"])


def _slow_repeats(rows: Batch) -> Sighting:
    """Procedures that a subscriber repeats, too slowly to be accused."""
    kind = rows["kind"]
    asks = (kind == REGISTRATION) | (kind == ESTABLISH) | (kind == SERVICE_REQUEST)
    is_slow = (rows["repeats"] >= 2) & (rows["since_repeat_ms"] > 30_000)
    # A bot wakes at most once for each turn. A busy person does more besides.
    is_idle_otherwise = rows["wakes"] <= rows["repeats"] + 1
    members = asks & is_slow & is_idle_otherwise & ~rows["faulted"] & ~rows["taken"]
    return Sighting(members, members, _nobody(rows), rows["accused"])


_FAULTS = Rule(fade_s=30, floor=3.5, ratio=8, warm_s=300, least_odds=0.05, sure_odds=0.25)
# A fault that strikes few is lost among the rest, until its victims fail time after time.
_LASTING_FAULTS = _FAULTS._replace(floor=6, sure_odds=inf)
_STRANGERS = Rule(fade_s=60, floor=20, ratio=4, warm_s=120, sure_odds=1)
# Until the windows have filled, repeats are undercounted and would make too low a past.
_SLOW_REPEATS = Rule(fade_s=240, floor=150, ratio=2.5, warm_s=400, blind_s=HORIZON_S)
_ARRIVALS = Rule(fade_s=10, floor=16, ratio=4, warm_s=45)

SIGNALS = {
    CORE_FAULT: Signal(_faults, {"kind": _FAULTS, "keeps_failing": _LASTING_FAULTS}, trial_s=0),
    ROTATING_IDENTITIES: Signal(_strangers, {None: _STRANGERS}),
    WIDE_BOTNET: Signal(_slow_repeats, {"kind": _SLOW_REPEATS}),
    MASS_REATTACH: Signal(_arrivals, {None: _ARRIVALS, "gnb_ip": _ARRIVALS}),
}
"""In order of precedence: the rows of one surge count towards no later one."""
