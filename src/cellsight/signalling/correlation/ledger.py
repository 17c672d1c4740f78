"""The life of attempts: opening them, finding the same one on other interfaces, and settling them.

Each interface opens an attempt when it sees one begin, unless it finds its *twin*: an attempt at
the same procedure, at the same time, that only other interfaces have shown. Twins that turn up
under different handles are joined once their subscribers prove to be the same.
"""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from cellsight.capture.batch import SECOND
from cellsight.capture.octets import NONE
from cellsight.signalling.correlation.model import (
    CONCLUDED,
    DEREGISTRATION,
    DROPPED,
    ESTABLISH,
    FOREVER,
    HANDOVER,
    N2,
    N4,
    OPEN,
    PUBLISHED,
    REGISTRATION,
    SBI,
    SERVICE_REQUEST,
    TIMEOUT,
    UNKNOWN,
    Attempt,
    Subscriber,
)
from cellsight.signalling.decoding.messages import Message
from cellsight.signalling.procedures import PROCEDURES

HOLD = SECOND // 2
"""From an attempt's outcome to its row, for the acknowledgements that follow."""
LONG_HOLD = 5 * SECOND
"""More, while another interface or the next procedure may yet give the IMSI."""
DEADLINE = 30 * SECOND
"""For an answer. A UE gives up or retries after 15 or 16 s (TS 24.501, 10.2 and 10.3)."""
UE_PATIENCE = 16 * SECOND
SLACK = 2 * SECOND
"""How long after one interface is done with an attempt another may begin it."""
SILENCE = 300 * SECOND
"""After which an interface no longer counts as captured."""

MAX_RECENT = 24
"""Attempts that are searched for a twin. Among more at once, none could be told to be it."""
MAX_UNSETTLED = 1 << 20
"""Past this, the oldest are settled early: 35,000 unanswered attempts a second reach it."""


class Ledger:
    def __init__(self, publish: Callable[[Attempt, Subscriber, int], None]) -> None:
        self.next_due = FOREVER
        self.heard = {N2: -SILENCE, SBI: -SILENCE, N4: -SILENCE}
        """The clock at each interface's last message."""
        self.unplaced = 0
        """Attempts that gave no row, because only SBI or N4 showed them and named nobody."""
        self._publish = publish
        self._timers: list[tuple[int, int, Attempt]] = []
        self._serial = count()
        self._recent = {procedure: deque[Attempt](maxlen=MAX_RECENT) for procedure in PROCEDURES}

    def begin(
        self, subscriber: Subscriber, procedure: str, psi: int, interface: int, message: Message
    ) -> Attempt:
        """The attempt that a message begins on its interface. One that it repeats is over."""
        clock, attempts = message.clock, subscriber.attempts
        twin = None
        for attempt in reversed(attempts):
            if attempt.procedure is not procedure or attempt.state == DROPPED:
                continue
            if attempt.psi != psi and attempt.psi != NONE and psi != NONE:
                continue
            if attempt.interfaces & interface:
                if attempt.state == OPEN and (psi != NONE or interface == N2):
                    self.abandon(attempt, interface, clock)
            elif attempt.state == OPEN or clock - attempt.last_clock <= SLACK:
                if twin and psi == NONE and attempt.psi != twin.psi:
                    twin = None  # which session it is will show by its tunnel
                    break
                twin = twin or attempt
        if twin:
            if twin.state == CONCLUDED and interface > twin.interfaces:
                self._schedule(twin, OPEN, clock + DEADLINE)
            twin.interfaces |= interface
            twin.psi, twin.time = max(twin.psi, psi), min(twin.time, message.time)
            twin.note(message)
            return twin
        time = message.time
        opened = Attempt(
            procedure, subscriber, psi, interface, message.origin, time, time, clock, clock
        )
        opened.messages = 1
        while attempts and (
            len(attempts) >= MAX_RECENT or clock - attempts[0].last_clock > DEADLINE
        ):
            del attempts[0]
        attempts.append(opened)
        self._recent[procedure].append(opened)
        self._schedule(opened, OPEN, clock + DEADLINE)
        return opened

    def follow(
        self, subscriber: Subscriber, procedure: str, psi: int, interface: int, message: Message
    ) -> Attempt | None:
        """The attempt in progress that a message continues, if there is one."""
        for attempt in reversed(subscriber.attempts):
            if attempt.procedure is procedure and attempt.psi == psi and attempt.state != DROPPED:
                if attempt.state != OPEN and message.clock - attempt.last_clock > SLACK:
                    return None
                attempt.interfaces |= interface
                attempt.note(message)
                return attempt
        return None

    def conclude(
        self, attempt: Attempt, interface: int, clock: int, outcome: str, cause: str | None = None
    ) -> None:
        """Record an outcome. It is final if no higher interface is following the attempt."""
        if attempt.interfaces < 2 * interface:
            if outcome is not UNKNOWN or attempt.outcome is None:
                is_repeat = outcome is attempt.outcome
                attempt.outcome, attempt.cause = (
                    outcome,
                    cause or (attempt.cause if is_repeat else None),
                )
            if attempt.state == OPEN:
                self._schedule(attempt, CONCLUDED, clock + HOLD)
        elif attempt.outcome is None or attempt.outcome is UNKNOWN:
            attempt.outcome, attempt.cause = outcome, cause

    def abandon(
        self, attempt: Attempt, interface: int, clock: int, cause: str | None = None
    ) -> None:
        """No answer will come any more."""
        if attempt.state == OPEN and attempt.interfaces < 2 * interface:
            if attempt.outcome is None:
                attempt.outcome, attempt.cause = TIMEOUT, attempt.cause or cause
            self._schedule(attempt, CONCLUDED, clock + HOLD)

    def join(self, first: Attempt, second: Attempt) -> Attempt:
        """Make one attempt of two interfaces' views of it. Returns the one that remains."""
        kept, other = sorted(
            (first, second), key=lambda a: (a.state != PUBLISHED, a.state == DROPPED, -a.interfaces)
        )
        kept.absorb(other)
        return kept

    def merge(self, first: Subscriber, second: Subscriber) -> Subscriber:
        """Two subscribers are one. Returns it, or `first` if they have different IMSIs."""
        first, second = first.current(), second.current()
        if first is second or (first.is_named and second.is_named):
            return first
        kept, other = (second, first) if _standing(second) > _standing(first) else (first, second)
        other.successor = kept
        former = [other.name] * (other.is_published and other.name != kept.name)
        kept.aliases = (*kept.aliases, *other.aliases, *former)[-MAX_RECENT:]
        kept.sessions = other.sessions | kept.sessions
        kept.pei = max(kept.pei, other.pei)
        if other.watched_until >= kept.watched_until and other.watched_until != NONE:
            kept.watched_until, kept.place = other.watched_until, other.place
        for attempt in other.attempts:
            if twins := [twin for twin in kept.attempts if _are_twins(attempt, twin)]:
                self.join(attempt, _nearest(attempt, twins))
        attempts = [a for a in kept.attempts + other.attempts if a.state != DROPPED]
        kept.attempts = sorted(attempts, key=lambda attempt: attempt.first_clock)[-MAX_RECENT:]
        other.attempts, other.sessions = [], {}
        return kept

    def advance(self, clock: int) -> None:
        """Settle what is due by `clock`."""
        timers = self._timers
        while timers and (timers[0][0] <= clock or len(timers) > MAX_UNSETTLED):
            due, _, attempt = heappop(timers)
            if attempt.due == due and attempt.state <= CONCLUDED:
                self._settle(attempt, due, may_wait=due <= clock)
        self.next_due = timers[0][0] if timers else FOREVER

    def finish(self, clock: int) -> None:
        """The capture ends here, so what is still open within a UE's patience is unknown."""
        self.advance(clock)
        for due, _, attempt in sorted(self._timers):
            if attempt.due == due and attempt.state <= CONCLUDED:
                if attempt.outcome is None and clock - attempt.last_clock <= UE_PATIENCE:
                    attempt.outcome = UNKNOWN
                self._settle(attempt, clock, may_wait=False)
        self._timers.clear()

    def _schedule(self, attempt: Attempt, state: int, due: int) -> None:
        attempt.state, attempt.due = state, due
        heappush(self._timers, (due, next(self._serial), attempt))
        if len(self._timers) > MAX_UNSETTLED:
            self.next_due = 0
        elif due < self.next_due:
            self.next_due = due

    def _settle(self, attempt: Attempt, clock: int, *, may_wait: bool) -> None:
        heard, since = self.heard, clock - SILENCE
        captured = N2 * (heard[N2] > since) | SBI * (heard[SBI] > since) | N4 * (heard[N4] > since)
        if captured & ~attempt.interfaces:
            self._seek_twin(attempt)
            if attempt.state == DROPPED:
                return
        subscriber = attempt.subscriber.current()
        if may_wait and _may_learn_more(attempt, subscriber, captured, clock):
            self._schedule(attempt, CONCLUDED, clock + HOLD)
            return
        attempt.state = DROPPED
        if attempt.interfaces < N2:
            if not attempt.is_5g or _n2_would_have_shown(attempt, subscriber):
                return
            if not subscriber.is_named and captured >= (N2 if attempt.interfaces & SBI else SBI):
                self.unplaced += 1
                return
        attempt.state, subscriber.is_published = PUBLISHED, True
        attempt.outcome = attempt.outcome or TIMEOUT
        self._publish(attempt, subscriber, clock)

    def _seek_twin(self, attempt: Attempt) -> None:
        """Join a twin that no identifier led to: its own subscriber's, or the only one there is."""
        subscriber = attempt.subscriber.current()
        if own := [twin for twin in subscriber.attempts if _are_twins(attempt, twin)]:
            self.join(attempt, _nearest(attempt, own))
            return
        recent = self._recent[attempt.procedure]
        is_crowded = len(recent) == MAX_RECENT and recent[0].first_clock > attempt.first_clock
        twins = [twin for twin in recent if _could_be_one(attempt, twin)]
        for kind in {twin.interfaces for twin in twins} if not is_crowded else ():
            [twin, *rivals] = [twin for twin in twins if twin.interfaces & kind]
            if rivals or not _could_be_one(attempt.current(), twin):
                continue
            rivals = [
                a for a in recent if a.interfaces & attempt.interfaces and _could_be_one(a, twin)
            ]
            if len(rivals) <= 1:
                subscribers = attempt.subscriber, twin.subscriber
                self.join(attempt.current(), twin)
                self.merge(*subscribers)


def _standing(subscriber: Subscriber) -> tuple[bool, bool, bool]:
    """The best name is an IMSI, then one that rows already carry, then one that the UE sent."""
    is_its_own = subscriber.name.startswith(("suci-", "tmsi-"))
    return subscriber.is_named, subscriber.is_published, is_its_own


def _are_twins(first: Attempt, second: Attempt) -> bool:
    return (
        first.procedure is second.procedure
        and not first.interfaces & second.interfaces
        and (first.psi == second.psi or first.psi == NONE or second.psi == NONE)
        and first.state != DROPPED
        and second.state != DROPPED
        and (first.state == OPEN or second.first_clock - first.last_clock <= SLACK)
        and (second.state == OPEN or first.first_clock - second.last_clock <= SLACK)
    )


def _could_be_one(first: Attempt, second: Attempt) -> bool:
    """Whether these are twins, and nothing shows their subscribers to be different."""
    if not _are_twins(first, second):
        return False
    one, other = first.subscriber.current(), second.subscriber.current()
    both_on_n2 = min(one.watched_until, other.watched_until) > max(
        first.first_clock, second.first_clock
    )
    return not (one.is_named and other.is_named) and not both_on_n2


def _nearest(attempt: Attempt, others: list[Attempt]) -> Attempt:
    return min(others, key=lambda other: abs(other.first_clock - attempt.first_clock))


def _may_learn_more(attempt: Attempt, subscriber: Subscriber, captured: int, clock: int) -> bool:
    if attempt.state != CONCLUDED or clock - attempt.last_clock >= LONG_HOLD:
        return False
    if not subscriber.is_named:
        # With N2 alone, a subscriber that already has rows has no name to wait for.
        return bool(captured & ~attempt.interfaces) or not subscriber.is_published
    # Ciphered N2 shows a deregistration only when the connection is released.
    is_unconfirmed = attempt.procedure is DEREGISTRATION and attempt.interfaces < N2
    return is_unconfirmed and subscriber.watched_until == FOREVER


def _n2_would_have_shown(attempt: Attempt, subscriber: Subscriber) -> bool:
    """Whether a lower interface's attempt is only a step of some other procedure."""
    if subscriber.watched_until < attempt.first_clock:
        return False
    if attempt.procedure is ESTABLISH:
        return attempt.interfaces == N4
    return attempt.procedure in (REGISTRATION, SERVICE_REQUEST, HANDOVER)
