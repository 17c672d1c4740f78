"""Who and what an identifier stands for, across interfaces."""

from cellsight.capture.octets import NONE
from cellsight.signalling.correlation.ledger import DEADLINE, Ledger
from cellsight.signalling.correlation.memory import Memory
from cellsight.signalling.correlation.model import (
    DROPPED,
    ESTABLISH,
    N2,
    RELEASE,
    SERVICE_REQUEST,
    Attempt,
    Subscriber,
)
from cellsight.signalling.correlation.roster import Index, Roster
from cellsight.signalling.decoding.messages import Message

SHORT_LIFE = 2 * DEADLINE
"""Of what only one attempt needs."""


class Directory:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.roster = roster = Roster()
        self._sucis = Memory[int, Subscriber](SHORT_LIFE)
        self._tunnels: Index[int, Attempt] = roster.index(roster.sessions)
        self.tokens = Memory[int, Subscriber](SHORT_LIFE)
        self.memories = roster, self._sucis, self.tokens

    def by_identity(self, imsi: int, suci: int) -> Subscriber | None:
        """The subscriber with this IMSI or else this concealed SUCI, if either is given."""
        if imsi != NONE:
            return self.roster.find(imsi)
        if suci == NONE:
            return None
        subscriber = self._sucis[suci]
        if subscriber is None:
            subscriber = self._sucis[suci] = Subscriber(f"suci-{suci:015x}")
        return subscriber.current()

    def session(self, subscriber: Subscriber, psi: int, message: Message) -> Attempt:
        """The subscriber's session with this ID, or a record for one that the capture missed."""
        if session := subscriber.sessions.get(psi):
            return session.current()
        session = Attempt(ESTABLISH, subscriber, psi, 0, message.origin, 0, 0, 0, 0, DROPPED)
        if psi != NONE:
            subscriber.sessions[psi] = session
        return session

    def establish(self, session: Attempt) -> None:
        """The session takes the place of any that had its ID."""
        if session.psi != NONE:
            session.subscriber.current().sessions[session.psi] = session

    def by_tunnel(self, tunnel: int) -> Attempt | None:
        """The live session that uses a tunnel."""
        session = self._tunnels[tunnel]
        return session.current() if session and session.current().is_live else None

    def claim_tunnel(self, session: Attempt, tunnel: int, interface: int, clock: int) -> Attempt:
        """A new session was given a tunnel. If another interface just showed that, join the two."""
        if tunnel == NONE:
            return session
        other = self.by_tunnel(tunnel)
        if other is session:
            return session
        if other and not other.interfaces & interface and clock - other.last_clock <= DEADLINE:
            one, two = session.subscriber.current(), other.subscriber.current()
            if one is two or not (one.is_named and two.is_named):
                if not session.interfaces & other.interfaces:
                    session = self._ledger.join(session, other)
                self._ledger.merge(one, two)
                session = session.current()
        self._tunnels[tunnel] = session
        return session

    def keep_tunnel(self, session: Attempt, tunnel: int) -> None:
        if tunnel != NONE:
            self._tunnels[tunnel] = session

    def resume(self, session: Attempt, interface: int, message: Message) -> Attempt:
        """The service request that switches a session's user plane on, maybe with others'."""
        subscriber = session.subscriber.current()
        session.idle_on &= ~interface
        attempt = self._ledger.follow(subscriber, SERVICE_REQUEST, NONE, interface, message)
        if (
            attempt
            and session.resumed_by == (attempt.origin, interface)
            and attempt.interfaces < N2
        ):
            attempt.messages -= 1  # it has been through this session, so this is the next one
            attempt = None
        if attempt is None:
            attempt = self._ledger.begin(subscriber, SERVICE_REQUEST, NONE, interface, message)
            attempt.is_5g = session.is_5g
        session.resumed_by = attempt.origin, interface
        return attempt

    def release(self, session: Attempt, interface: int, message: Message) -> Attempt:
        """The release that a message begins or continues. A session has one, whoever shows it."""
        release = session.release.current() if session.release else None
        if release and message.clock - release.last_clock <= DEADLINE:
            release.interfaces |= interface
            release.note(message)
            return release
        return self.begin_release(session, interface, message)

    def begin_release(self, session: Attempt, interface: int, message: Message) -> Attempt:
        subscriber = session.subscriber.current()
        release = self._ledger.begin(subscriber, RELEASE, session.psi, interface, message)
        release.session = release.session or session
        release.is_5g = session.is_5g
        session.release = release
        return release


def end_session(session: Attempt) -> None:
    """Its tunnel and its ID may now be given to another."""
    session.is_live = False
    sessions = session.subscriber.current().sessions
    if session.psi in sessions and sessions[session.psi].current() is session:
        del sessions[session.psi]
