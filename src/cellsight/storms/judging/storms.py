"""Offenders that began together, as one storm. One that began alone is a faulty device."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass, field

from cellsight.storms.events import SECOND
from cellsight.storms.incidents import Incident, counted, incident_id
from cellsight.storms.judging.alerts import News
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.judging.loads import LISTED, Load
from cellsight.storms.judging.offenders import QUIET_S, Offender
from cellsight.storms.snapshot import saved

COORDINATED_STORM = "coordinated storm"

TOGETHER_S = 60
"""Offenders whose alarms fall within this time act together, if there are enough of them."""

_LEAST_MEMBERS = 3
_ROWS_PER_CHANCE_OFFENDER = 5000
"""The larger the network, the more of its devices break in the same minute by chance."""


@saved
@dataclass
class Storm:
    id: str
    detected_at: int
    closes_at: int = NEVER
    """Known once its last member has stopped."""
    size: int = 0
    score: float = 0
    first_members: list[str] = field(default_factory=list)
    active: dict[str, Offender] = field(default_factory=dict)
    stopped: Load = field(default_factory=Load)
    """The sum of the members that have stopped, which are not kept."""

    def enrol(self, offender: Offender) -> None:
        offender.storm = self.id
        self.active[offender.id] = offender
        self.size += 1
        if len(self.first_members) < LISTED:
            self.first_members.append(offender.id)

    def release(self, offender: Offender) -> None:
        _add(self.stopped, self.active.pop(offender.id))
        self.closes_at = max(self.closes_at, offender.closes_at)
        self.score = max(self.score, offender.score)

    def to_incident(self) -> Incident:
        load = deepcopy(self.stopped)
        for offender in self.active.values():
            _add(load, offender)
        summary = (
            f"{counted(self.size, 'subscriber')} acted together "
            f"({', '.join(load.commonest('behaviour'))}) and made "
            f"{counted(load.procedures, 'procedure')} {load.when_and_where()}"
        )
        return Incident(
            id=self.id,
            kind="network",
            subscriber=None,
            imsi=None,
            behaviour=COORDINATED_STORM,
            severity="critical",
            score=round(max([self.score, *(it.score for it in self.active.values())]), 6),
            first_seen=load.first_seen,
            detected_at=self.detected_at,
            last_seen=load.last_seen,
            summary=summary,
            evidence={
                "subscribers": self.size,
                **load.evidence(),
                "incidents": [*self.first_members],
            },
        )


def _add(load: Load, offender: Offender) -> None:
    load.add(offender.first_seen, offender.last_seen, offender.procedures, offender.messages)
    for name, value in {"behaviour": offender.behaviour, **offender.places}.items():
        load.count(name, [(value, 1)])


@saved
@dataclass
class Storms:
    _lately: deque[Offender] = field(default_factory=deque)
    """Those raised in the last `TOGETHER_S`. None of them can have been quiet for long enough."""
    _open: dict[str, Storm] = field(default_factory=dict)
    _latest: str = ""
    _joined_at: int = NEVER
    """When the latest storm last gained a member, which keeps it open for `QUIET_S` at least."""

    def admit(self, offender: Offender, news: News) -> None:
        lately, now = self._lately, offender.detected_at
        while lately and now - lately[0].detected_at > TOGETHER_S * SECOND:
            lately.popleft()
        lately.append(offender)
        by_chance = (offender.position - lately[0].position) // _ROWS_PER_CHANCE_OFFENDER
        company = len(lately) - by_chance
        # A storm gathers as long as more keep coming. Those slow to be caught may still join it.
        since = now - self._joined_at
        follows = since <= TOGETHER_S * SECOND and company > 1
        straggles = since <= QUIET_S * SECOND and offender.began_at <= self._joined_at
        if follows or straggles:
            self._open[self._latest].enrol(offender)
        elif company >= _LEAST_MEMBERS:
            storm = Storm(incident_id(COORDINATED_STORM, now), now)
            self._open[storm.id], self._latest = storm, storm.id
            news.opened.append(storm)
            for member in lately:
                storm.enrol(member)
        else:
            return
        self._joined_at = now

    def release(self, offender: Offender, news: News) -> None:
        if offender.storm:
            storm = self._open[offender.storm]
            storm.release(offender)
            if not storm.active:
                news.closed.append(self._open.pop(storm.id))
