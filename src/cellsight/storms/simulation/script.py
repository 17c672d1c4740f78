"""The things that simulated subscribers do, each as the procedures that it takes.

Every method takes one array element for each time that the thing is done.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints
from cellsight.storms import events
from cellsight.storms.simulation.scenario import Network

Floats = NDArray[np.float64]

CAUSES = (
    None,
    "5GS services not allowed",
    "Missing or unknown DNN",
    "Network failure",
    "UE identity cannot be derived by the network",
)
NOT_ALLOWED, UNKNOWN_DNN, NETWORK_FAILURE, UNKNOWN_GUTI = range(1, len(CAUSES))
REGISTRATION_TYPES = (None, "initial", "mobility", "periodic")
INITIAL, MOBILITY, PERIODIC = range(1, len(REGISTRATION_TYPES))

_DEFAULTS = {"session": 0, "cause": 0, "registration_type": 0, "moved": 0, "role": 0, "identity": 0}


class Script:
    """Collects procedures: `who` does one of a `kind`, `at` seconds into the scenario."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self.random = random
        self.network = network
        self.sessions = random.integers(*network.sessions, network.subscribers, endpoint=True)
        self._parts: list[pl.DataFrame] = []

    def take(self) -> pl.DataFrame:
        """What has been written since the last call."""
        parts, self._parts = self._parts, []
        return pl.concat(parts)

    def give(self, procedures: pl.DataFrame) -> None:
        self._parts.append(procedures)

    def add(self, kind: Ints | int, who: Ints, at: Floats, **details: Ints | int) -> None:
        columns = {
            name: np.broadcast_to(np.asarray(value, np.int32), len(who))
            for name, value in {"who": who, "kind": kind, **_DEFAULTS, **details}.items()
        }
        self.give(pl.DataFrame({"at": np.asarray(at, np.float64), **columns}))

    def draw(self, bounds: tuple[float, float], like: NDArray[np.generic]) -> Floats:
        return self.random.uniform(*bounds, len(like))

    def any_session(self, who: Ints) -> Ints:
        return self.random.integers(1, self.sessions[who], endpoint=True)

    def attach(self, who: Ints, at: Floats) -> None:
        self.add(events.REGISTRATION, who, at, registration_type=INITIAL)
        self.open_sessions(who, at)

    def open_sessions(self, who: Ints, at: Floats) -> None:
        for session in range(1, self.network.sessions[1] + 1):
            more = self.sessions[who] >= session
            who, at = who[more], at[more]
            # Most follow at once; some wait for an application or a retry timer.
            waits = self.random.random(len(who)) < 0.3
            at = at + np.where(waits, self.draw((0.6, 2.3), who), self.draw((0.1, 0.5), who))
            self.add(events.ESTABLISH, who, at, session=session)

    def detach(self, who: Ints, at: Floats) -> None:
        self.add(events.DEREGISTRATION, who, at)
        self.drop_sessions(who, at)

    def drop_sessions(self, who: Ints, at: Floats) -> None:
        for session in range(1, self.network.sessions[1] + 1):
            has = self.sessions[who] >= session
            soon = at[has] + self.draw((0.005, 0.08), who[has])
            self.add(events.RELEASE, who[has], soon, session=session)

    def reregister(self, who: Ints, at: Floats) -> None:
        self.detach(who, at)
        self.attach(who, at + self.draw((0.1, 0.9), who))

    def reboot(self, who: Ints, at: Floats) -> None:
        """Register afresh without having left: the core removes the old sessions."""
        self.drop_sessions(who, at)
        self.attach(who, at)

    def recreate(self, who: Ints, at: Floats, session: Ints, pause_s: Floats) -> None:
        self.add(events.RELEASE, who, at, session=session)
        self.add(events.ESTABLISH, who, at + pause_s, session=session)

    def give_up(self, who: Ints, at: Floats) -> None:
        """Be refused twice in a row, or up to five times at T3511's pace (TS 24.501, 5.5.1.2.7).

        Half then get through at the next attempt.
        """
        hasty = self.random.random(len(who)) < 0.5
        period = np.where(hasty, self.draw((0.05, 8), who), self.draw((10, 16), who))
        refusals = np.where(hasty, 2, self.random.integers(1, 6, len(who)))
        case, turn = spread(refusals + self.random.integers(0, 2, len(who)))
        whole = case % 2 == 0
        self.add(
            np.where(whole, events.REGISTRATION, events.ESTABLISH),
            who[case],
            at[case] + turn * period[case] + self.draw((0, 0.1), case),
            registration_type=whole * INITIAL,
            session=1 - whole,
            cause=np.where(whole, NOT_ALLOWED, UNKNOWN_DNN) * (turn < refusals[case]),
        )

    def call(self, who: Ints, at: Floats) -> None:
        """Voice adds a QoS flow to a session, adjusts it on answer, and removes it."""
        self.add(events.SERVICE_REQUEST, who, at)
        for wait_s in (0.5, 4, 60):
            at = at + self.random.exponential(wait_s, len(who))
            self.add(events.MODIFY, who, at, session=np.minimum(self.sessions[who], 2))


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths laid end to end: each element's run, and its place in the run.

    >>> spread(np.array([2, 0, 1]))
    (array([0, 0, 2]), array([0, 1, 0]))
    """
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def elapsed(gaps: Floats, place: Ints) -> Floats:
    """The sum of the gaps before each element, within its run."""
    before = np.cumsum(gaps) - gaps
    return np.asarray(before - before[np.arange(len(place)) - place])
