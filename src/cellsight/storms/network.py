"""What is happening to the network as a whole: an attack, an outage, or only a crowd."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from cellsight.storms.crowds import Crowd, Signal, Watch
from cellsight.storms.events import ESTABLISH, REGISTRATION, SECOND, SERVICE_REQUEST
from cellsight.storms.incidents import PLACES, Incident, counted, duration, incident_id
from cellsight.storms.offenders import Offender
from cellsight.storms.surges import Rule

COORDINATED_STORM = "coordinated storm"
CORE_FAULT = "core fault"
MASS_REATTACH = "mass re-attach"
ROTATING_IDENTITIES = "rotating identities"
WIDE_BOTNET = "wide botnet"

TOGETHER_S = 60
"""Offenders whose alarms fall within this time act together, if there are enough of them."""

LISTED = 10
"""Values of one kind that the evidence names, the commonest first."""

_BREAK_S = 600
"""After such a silence the input is taken to be another recording, with no known past."""

_kind, _began = pl.col("kind"), pl.col("began")
_unaccused = ~pl.col("accused")
_lost_context = pl.col("cause").str.contains(r"(?i)derived|implicit").fill_null(False)
_routine = pl.col("registration_type").str.contains("(?i)mobility|periodic").fill_null(False)
_previous = _began - pl.col("since_repeat_ms").cast(pl.Int64) * 1000
_first_this_half_minute = _began // (30 * SECOND) != _previous // (30 * SECOND)

_FAULTS = Signal(
    CORE_FAULT,
    among=pl.lit(True),
    member=pl.col("faulted"),
    # While nothing has ever worked, one subscriber's failures are all the evidence there is.
    counted=_first_this_half_minute | ~pl.col("has_worked"),
    scopes=(("kind",),),
    rule=Rule(fade_s=30, floor=3.5, ratio=8, warm_s=300, share=0.2),
)
_SIGNALS = (
    Signal(
        MASS_REATTACH,
        among=((_kind == REGISTRATION) & ~_routine | (_kind == ESTABLISH))
        & (pl.col("since_attach_ms") > 30_000)
        & (pl.col("faults") == 0)
        & ~pl.col("failed")
        & _unaccused,
        member=pl.lit(True),
        counted=pl.lit(True),
        scopes=(("gnb_ip",), ()),
        rule=Rule(fade_s=10, floor=16, ratio=4, warm_s=45),
    ),
    Signal(
        ROTATING_IDENTITIES,
        among=(_kind == REGISTRATION) & (pl.col("repeats") == 0),
        member=pl.col("failed") & ~pl.col("faulted") & ~_lost_context,
        counted=pl.lit(True),
        scopes=((),),
        rule=Rule(fade_s=60, floor=20, ratio=4, warm_s=120, share=0.5),
    ),
    Signal(
        WIDE_BOTNET,
        among=_kind.is_in([REGISTRATION, ESTABLISH, SERVICE_REQUEST])
        & (pl.col("repeats") >= 2)
        & (pl.col("since_repeat_ms") > 30_000)
        & ~pl.col("faulted")
        & _unaccused,
        member=pl.lit(True),
        counted=pl.lit(True),
        scopes=(("kind",),),
        rule=Rule(fade_s=240, floor=150, ratio=2.5, warm_s=500),
    ),
)


class Storms:
    """Groups offenders that began together. One that begins alone is a faulty device."""

    def __init__(self) -> None:
        self._lately: deque[Offender] = deque()
        self._forming: str | None = None
        self._members: dict[str, list[Offender]] = {}
        self._raised_at: dict[str, int] = {}
        self._active = Counter[str]()

    def admit(self, offender: Offender) -> None:
        lately = self._lately
        while lately and offender.detected_at - lately[0].detected_at > TOGETHER_S * SECOND:
            lately.popleft()
        if not lately:
            self._forming = None
        lately.append(offender)
        # The larger the network, the more of its devices break in the same minute by chance.
        needed = 3 + (offender.position - lately[0].position) // 5000
        if self._forming is None and len(lately) >= needed:
            self._forming = incident_id(COORDINATED_STORM, offender.detected_at)
            self._raised_at[self._forming] = offender.detected_at
            self._members[self._forming] = []
            for member in lately:
                self._enrol(member, self._forming)
        elif self._forming is not None:
            self._enrol(offender, self._forming)

    def _enrol(self, offender: Offender, storm: str) -> None:
        offender.storm = storm
        self._members.setdefault(storm, []).append(offender)
        self._raised_at.setdefault(storm, offender.detected_at)
        self._active[storm] += 1

    def close(self, offenders: Iterable[Offender]) -> Iterator[Incident]:
        """The incidents of offenders that have stopped, and of the storms that end with them."""
        for offender in offenders:
            yield offender.to_incident()
            if storm := offender.storm:
                self._active[storm] -= 1
                if not self._active[storm]:
                    del self._active[storm]
                    yield _describe_storm(
                        storm, self._raised_at.pop(storm), self._members.pop(storm)
                    )


class Network:
    """Watches the procedures that accuse nobody."""

    def __init__(self) -> None:
        self._faults = Watch(_FAULTS)
        self._watches = [Watch(signal) for signal in _SIGNALS]
        self._position = 0
        self._clock: int | None = None
        self._watched_since = 0
        self._working_kinds: list[int] = []
        self._accused: deque[tuple[int, int]] = deque(maxlen=1 << 20)
        self._arrivals: deque[tuple[int, int]] = deque(maxlen=256)

    def find_faults(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `in_outage`: whether the row is one of many that the network has just failed."""
        clock, worked = pl.col("clock"), ~pl.col("failed")
        silence = clock - clock.shift(fill_value=self._clock)
        resumed = pl.when(silence.is_null() | (silence > _BREAK_S * SECOND)).then(clock)
        events = events.with_columns(
            position=pl.int_range(pl.len()) + self._position,
            watched_since=resumed.forward_fill().fill_null(self._watched_since),
            has_worked=_kind.is_in(self._working_kinds) | worked.cum_max().over("kind"),
        )
        self._position += len(events)
        self._clock, self._watched_since = events.select("clock", "watched_since").row(-1)
        self._working_kinds = list(
            {*self._working_kinds, *events["kind"].filter(~events["failed"]).unique()}
        )
        in_outage = self._faults.push(events)
        return events.with_columns(in_outage=pl.col("position").is_in(in_outage.implode()))

    def find_crowds(self, events: pl.DataFrame, offenders: list[Offender]) -> None:
        """Take the rows from `find_faults`, now with `accused`, and the offenders among them."""
        first = events["position"][0]
        keys = events["key"].gather([offender.position - first for offender in offenders])
        self._accused.extend(zip((it.detected_at for it in offenders), keys, strict=True))
        for watch in self._watches:
            watch.push(events)

    def close(self, now: float) -> Iterator[Incident]:
        for watch in (self._faults, *self._watches):
            for crowd in watch.close(now):
                if crowd.signal == CORE_FAULT or not self._is_explained(crowd):
                    yield _describe_crowd(crowd)

    def _is_explained(self, crowd: Crowd) -> bool:
        """Whether it was only the first turn of a storm, or a fleet that keeps its timetable."""
        members = crowd.members.to_numpy()
        until = crowd.surged_at + TOGETHER_S * SECOND
        accused = [key for at, key in self._accused if crowd.first_seen <= at <= until]
        if 2 * np.isin(members, np.array(accused, np.uint64)).sum() >= len(members):
            return True
        if crowd.signal != MASS_REATTACH:
            return False
        on_time = any(
            abs((crowd.first_seen - began + 150 * SECOND) % (300 * SECOND) - 150 * SECOND)
            <= 20 * SECOND
            and abs(len(members) - size) <= size / 4
            for began, size in self._arrivals
        )
        self._arrivals.append((crowd.first_seen, len(members)))
        return on_time


def _describe_storm(id: str, raised_at: int, members: list[Offender]) -> Incident:
    incidents = [member.to_incident() for member in members]
    first = min(incident.first_seen for incident in incidents)
    last = max(incident.last_seen for incident in incidents)
    behaviours = _commonest(Counter(incident.behaviour for incident in incidents))
    procedures = sum(member.procedures for member in members)
    messages = sum(member.messages for member in members)
    places = {
        name: Counter(member.places[name] for member in members if name in member.places)
        for name in PLACES
    }
    summary = (
        f"{counted(len(members), 'subscriber')} began together ({', '.join(behaviours)}) and made "
        f"{counted(procedures, 'procedure')} in {duration(last - first)}{_where(places)}"
    )
    evidence = {"behaviours": behaviours, "incidents": [it.id for it in incidents[:LISTED]]}
    return Incident(
        *(id, "network", None, None, COORDINATED_STORM, "critical"),
        max(member.score for member in members),
        *(first, raised_at, last, summary),
        _load(len(members), procedures, messages, last - first, places) | evidence,
    )


def _describe_crowd(crowd: Crowd) -> Incident:
    size, behaviour, tallies = len(crowd.members.to_numpy()), crowd.signal, crowd.tallies
    span_us = crowd.last_seen - crowd.first_seen
    subscribers, within = counted(size, "subscriber"), f"in {duration(span_us)}{_where(tallies)}"
    attempts = counted(crowd.procedures, f"{next(iter(_commonest(tallies['procedure'])))} attempt")
    cause = next((f" ({cause})" for cause in _commonest(tallies["cause"])), "")
    devices = len(crowd.devices.to_numpy())
    if behaviour == CORE_FAULT:
        attempts = counted(crowd.procedures, "attempt")
        severity, summary = (
            "high",
            f"the network failed {attempts} by {subscribers} {within}{cause}",
        )
    elif behaviour == ROTATING_IDENTITIES:
        severity, summary = "high", f"{counted(size, 'new identity')} were refused {within}{cause}"
    elif behaviour == WIDE_BOTNET:
        severity = "high"
        summary = (
            f"{subscribers}, each too slow to accuse, repeated {attempts} {within}, "
            f"where {crowd.usual_per_s * span_us / SECOND:,.0f} are usual"
        )
    elif 2 * crowd.with_device > crowd.procedures and 3 * devices < size:
        behaviour, severity = ROTATING_IDENTITIES, "high"
        summary = f"{counted(devices, 'device')} attached as {counted(size, 'identity')} {within}"
    else:
        severity, summary = "low", f"{subscribers} attached {within}; none of them is accused"
    return Incident(
        *(incident_id(crowd.signal, crowd.detected_at), "network", None, None, behaviour, severity),
        *(None, crowd.first_seen, crowd.detected_at, crowd.last_seen, summary),
        _load(size, crowd.procedures, crowd.messages, span_us, tallies)
        | {"usual_procedures_per_s": round(crowd.usual_per_s, 3)},
    )


def _commonest(tally: Counter[Any]) -> dict[Any, int]:
    return dict(sorted(tally.items(), key=lambda item: (-item[1], item[0]))[:LISTED])


def _where(places: Mapping[str, Counter[Any]]) -> str:
    """The node that nine in ten share, where that singles it out; else how many gNBs."""
    gnbs = places["gnb_ip"]
    for name, node in (("gnb_ip", "gNB"), ("upf_ip", "UPF")):
        for address, count in places[name].most_common(1):
            if count >= 0.9 * places[name].total():
                others = f" and {counted(len(gnbs), 'gNB')}" if node != "gNB" and gnbs else ""
                return f" through {node} {address}{others}"
    return f" through {counted(len(gnbs), 'gNB')}" if gnbs else ""


def _load(
    subscribers: int,
    procedures: int,
    messages: int,
    span_us: int,
    tallies: Mapping[str, Counter[Any]],
) -> dict[str, Any]:
    return {
        "subscribers": subscribers,
        "procedures": procedures,
        "procedures_per_s": round(procedures * SECOND / max(span_us, SECOND), 2),
        **({"messages": messages} if messages else {}),
        "gnbs": len(tallies["gnb_ip"]),
        **{name: _commonest(tally) for name, tally in tallies.items() if tally},
    }
