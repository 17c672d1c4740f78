"""The things that a crowd can be seen to do, and how much of each is too much."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cellsight.storms.events import (
    DEREGISTRATION,
    ESTABLISH,
    REGISTRATION,
    SECOND,
    SERVICE_REQUEST,
)
from cellsight.storms.judging.batch import Batch, Mask
from cellsight.storms.judging.surges import Rule

CORE_FAULT = "core fault"
MASS_REATTACH = "mass re-attach"
ROTATING_IDENTITIES = "rotating identities"
WIDE_BOTNET = "wide botnet"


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
    scopes: tuple[str | None, ...]
    """Each is a column that divides the network into parts with a past of their own, or None."""
    rule: Rule
    trial_s: int
    """How long a surge is watched for an explanation before it is reported."""


def _nobody(rows: Batch) -> Mask:
    return np.zeros_like(rows["failed"])


def _faults(rows: Batch) -> Sighting:
    """Attempts that the network failed, against those that it did not."""
    began, faulted, turn = rows["began"], rows["faulted"], 30 * SECOND
    previous = began - rows["since_repeat_ms"].astype(np.int64) * 1000
    # While nothing has ever worked, one subscriber's failures are all the evidence there is.
    counts = faulted & ((began // turn != previous // turn) | ~rows["has_worked"])
    return Sighting(faulted, counts, ~faulted, _nobody(rows))


def _arrivals(rows: Batch) -> Sighting:
    """Subscribers that attach after a while without. Loops and sensors soon leave again."""
    kind = rows["kind"]
    attaches = (kind == REGISTRATION) & ~rows["is_routine"] | (kind == ESTABLISH)
    is_fresh = (rows["since_attach_ms"] > 30_000) & (rows["faults"] == 0)
    members = attaches & is_fresh & ~rows["failed"] & ~rows["accused"]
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
    members = asks & is_slow & ~rows["faulted"] & ~rows["accused"]
    return Sighting(members, members, _nobody(rows), rows["accused"])


SIGNALS = {
    CORE_FAULT: Signal(
        _faults, ("kind",), Rule(fade_s=30, floor=3.5, ratio=8, warm_s=300, share=0.2), trial_s=0
    ),
    MASS_REATTACH: Signal(
        _arrivals, (None, "gnb_ip"), Rule(fade_s=10, floor=16, ratio=4, warm_s=45), trial_s=60
    ),
    ROTATING_IDENTITIES: Signal(
        _strangers, (None,), Rule(fade_s=60, floor=20, ratio=4, warm_s=120, share=0.5), trial_s=60
    ),
    WIDE_BOTNET: Signal(
        _slow_repeats, ("kind",), Rule(fade_s=240, floor=150, ratio=2.5, warm_s=500), trial_s=60
    ),
}
