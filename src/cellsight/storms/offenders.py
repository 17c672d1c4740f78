"""One offender's episode: what it did, what that is called, and the sentence that says so."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from cellsight.signalling.procedures import PROCEDURES
from cellsight.storms import events
from cellsight.storms.events import SECOND
from cellsight.storms.incidents import Incident, duration, incident_id

SESSION_LOOP = "session loop"
REGISTRATION_LOOP = "registration loop"
REJECTED_RETRIES = "rejected retries"
SERVICE_REQUEST_FLOOD = "service-request flood"

# For each kind of procedure: the behaviour, what it does, and what it tries to do.
_WORDS = {
    events.REGISTRATION: (REGISTRATION_LOOP, "registered", "register"),
    events.DEREGISTRATION: (REGISTRATION_LOOP, "deregistered", "deregister"),
    events.SERVICE_REQUEST: (SERVICE_REQUEST_FLOOD, "requested service", "get service"),
    events.ESTABLISH: (SESSION_LOOP, "re-created", "create"),
    events.MODIFY: (SESSION_LOOP, "modified", "modify"),
    events.RELEASE: (SESSION_LOOP, "released", "release"),
}


@dataclass(slots=True)
class Tally:
    """An offender's procedures of one kind on one session."""

    earlier: int
    """Those of the same run that came before the first one counted."""
    earlier_failures: int
    first: int
    last: int
    count: int
    failures: int
    messages: int
    cause: str | None
    dnn: str | None

    @property
    def total(self) -> int:
        return self.earlier + self.count

    @property
    def total_failures(self) -> int:
        return self.earlier_failures + self.failures

    def extend(self, later: "Tally") -> None:
        self.last = max(self.last, later.last)
        self.count += later.count
        self.failures += later.failures
        self.messages += later.messages
        self.cause = self.cause or later.cause
        self.dnn = self.dnn or later.dnn


Tallies = dict[tuple[int, int], Tally]
"""By kind and session."""


def add_tally(tallies: Tallies, what: tuple[int, int], tally: Tally) -> None:
    if tallies.setdefault(what, tally) is not tally:
        tallies[what].extend(tally)


@dataclass(slots=True)
class Offender:
    subscriber: str
    first_seen: int
    detected_at: int
    position: int
    """How many procedures, of anybody, came before the one that raised it."""
    id: str = field(init=False)
    imsi: str | None = None
    score: float = 0
    flagged_at: int = 0
    places: dict[str, Any] = field(default_factory=dict)
    tallies: Tallies = field(default_factory=dict)
    undecided: Tallies = field(default_factory=dict)
    """What came after the last flagged procedure. It counts only if another is flagged."""
    storm: str | None = None
    """The id of the network incident that it is part of."""

    def __post_init__(self) -> None:
        self.id = incident_id(self.subscriber, self.detected_at)

    def resume(self) -> None:
        for what, tally in self.undecided.items():
            add_tally(self.tallies, what, tally)
        self.undecided = {}

    @property
    def procedures(self) -> int:
        return sum(tally.total for tally in self.tallies.values())

    @property
    def messages(self) -> int:
        """Those before the alarm are reckoned at the mean of those after."""
        return sum(tally.messages * tally.total // tally.count for tally in self.tallies.values())

    def to_incident(self) -> Incident:
        by_kind = Counter[int]()
        for (kind, _), tally in self.tallies.items():
            by_kind[kind] += tally.total
        kind = self._leading_kind(by_kind)
        session, tally = self._leading_tally(kind)
        behaviour, did, tried = _WORDS[kind]
        if events.ESTABLISH <= kind <= events.RELEASE:
            target = f" PDU session {session}" if session else " PDU sessions"
            target += f" on DNN {tally.dnn}" if tally.dnn and session else ""
            did, tried = did + target, tried + target
        period = (tally.last - tally.first) / max(tally.total - 1, 1)
        often = "once"
        if tally.total > 1:
            span = duration(tally.last - tally.first)
            often = f"{tally.total:,} times in {span}, about every {duration(period)}"
        summary = f"{did} {often}"
        if 2 * tally.total_failures > tally.total:
            behaviour = REJECTED_RETRIES
            failed = "each time" if tally.total_failures == tally.total else "most times"
            summary = f"tried to {tried} {often}, and failed {failed}"
            summary += f" ({tally.cause})" if tally.cause else ""
        evidence = {
            "procedures": {PROCEDURES[kind]: count for kind, count in sorted(by_kind.items())},
            "failures": sum(tally.total_failures for tally in self.tallies.values()),
            "cause": tally.cause,
            "period_s": round(period / SECOND, 3),
            "messages": self.messages or None,
            **dict(sorted(self.places.items())),
            "network_incident": self.storm,
        }
        return Incident(
            self.id,
            "subscriber",
            self.subscriber,
            self.imsi,
            behaviour,
            "high" if self.storm or 0 < period < SECOND else "medium",
            round(self.score, 6),
            self.first_seen,
            self.detected_at,
            max(tally.last for tally in self.tallies.values()),
            summary,
            {name: value for name, value in evidence.items() if value is not None},
        )

    def _leading_kind(self, by_kind: Counter[int]) -> int:
        """The procedure that drives the loop: sessions follow registrations, not the reverse."""
        most = max(tally.total for tally in self.tallies.values())
        return next(kind for kind in _WORDS if 3 * by_kind[kind] >= 2 * most)

    def _leading_tally(self, kind: int) -> tuple[int, Tally]:
        """The one session that the loop is about, or else 0 and the sum of them all."""
        tallies = {session: t for (k, session), t in sorted(self.tallies.items()) if k == kind}
        session, top = max(tallies.items(), key=lambda item: item[1].total)
        total = sum(tally.total for tally in tallies.values())
        if 4 * top.total >= 3 * total:
            return session, top
        return 0, Tally(
            earlier=0,
            earlier_failures=0,
            first=min(tally.first for tally in tallies.values()),
            last=max(tally.last for tally in tallies.values()),
            count=total,
            failures=sum(tally.total_failures for tally in tallies.values()),
            messages=0,
            cause=top.cause,
            dnn=None,
        )
