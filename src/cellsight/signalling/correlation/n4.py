"""What PFCP messages mean for attempts.

A PFCP session is not a PDU session: uplink classifiers and home-routed roaming make several of one.
"""

from cellsight.capture.octets import NONE
from cellsight.signalling.correlation.directory import SHORT_LIFE, Directory, end_session
from cellsight.signalling.correlation.ledger import Ledger
from cellsight.signalling.correlation.memory import Memory
from cellsight.signalling.correlation.model import (
    CONCLUDED,
    ESTABLISH,
    N4,
    NOWHERE,
    REJECT,
    RELEASE,
    SUCCESS,
    Attempt,
    Place,
    Subscriber,
)
from cellsight.signalling.correlation.roster import LONG_LIFE, Index
from cellsight.signalling.decoding import causes, pfcp
from cellsight.signalling.decoding.causes import cause_name
from cellsight.signalling.decoding.messages import N4Message


class N4Rules:
    def __init__(self, ledger: Ledger, directory: Directory) -> None:
        self._ledger, self._directory = ledger, directory
        self._awaited = Memory[int, Attempt](SHORT_LIFE)
        self._by_ue_ip = Memory[bytes, Attempt](SHORT_LIFE)
        roster = directory.roster
        self._by_seid: Index[tuple[bytes, int], Attempt] = roster.index(roster.sessions)
        self._5g_smfs = Memory[bytes, bool](LONG_LIFE)
        self.memories = self._awaited, self._by_ue_ip, self._5g_smfs

    def handle(self, message: N4Message) -> None:
        self._ledger.heard[N4] = message.clock
        event = message.event
        if event == pfcp.ESTABLISHMENT_REQUEST:
            attempt: Attempt | None = self._establish(message)
        elif event == pfcp.MODIFICATION_REQUEST:
            attempt = self._modify(message)
        elif event == pfcp.DELETION_REQUEST:
            attempt = self._delete(message)
        else:
            if attempt := self._awaited.take(message.origin):
                self._respond(attempt.current(), message)
            return
        if attempt:
            self._awaited[message.origin] = attempt

    def _establish(self, message: N4Message) -> Attempt:
        subscriber = self._directory.by_identity(message.imsi, NONE)
        attempt = self._further_leg(subscriber, message)
        if attempt:
            attempt.note(message)
        else:
            subscriber = subscriber or Subscriber(f"pfcp-{message.origin:016x}")
            attempt = self._ledger.begin(subscriber, ESTABLISH, NONE, N4, message)
            attempt.smf, attempt.upf = message.smf, message.upf
            attempt.is_5g = bool(message.is_5g or attempt.interfaces > N4)
            attempt.describe(message)
        if subscriber and message.pei != NONE:
            subscriber.pei = message.pei
        if message.is_5g:
            self._5g_smfs[message.smf] = True
        if message.ue_ip:
            self._by_ue_ip[message.ue_ip] = attempt
        return self._directory.claim_tunnel(attempt, message.tunnel, N4, message.clock)

    def _further_leg(self, subscriber: Subscriber | None, message: N4Message) -> Attempt | None:
        """The establishment in progress that already has a PFCP session on another UPF."""
        same_address = self._by_ue_ip[message.ue_ip]
        candidates = subscriber.attempts if subscriber else [same_address] if same_address else []
        for candidate in candidates:
            attempt = candidate.current()
            if (
                attempt.procedure is ESTABLISH
                and attempt.state <= CONCLUDED
                and attempt.interfaces & N4
                and attempt.upf != message.upf
                and (candidate is same_address or attempt.smf != message.smf)
                and (attempt.dnn == message.dnn or not message.dnn or not attempt.dnn)
            ):
                return attempt
        return None

    def _session(self, message: N4Message) -> Attempt:
        session = self._by_seid[message.upf, message.seid]
        if session is None:
            subscriber = Subscriber(f"pfcp-{message.origin:016x}")
            session = self._directory.session(subscriber, NONE, message)
            session.smf, session.upf = message.smf, message.upf
            session.is_5g = bool(self._5g_smfs[message.smf])
            self._by_seid[message.upf, message.seid] = session
        return session.current()

    def _modify(self, message: N4Message) -> Attempt | None:
        session = self._session(message)
        attempt: Attempt | None = session
        if session.state <= CONCLUDED:
            session.note(message)
        elif message.user_plane == pfcp.FORWARDS and session.idle_on & N4:
            attempt = self._directory.resume(session, N4, message)
        else:
            attempt = None
        if message.user_plane == pfcp.BUFFERS:
            session.idle_on |= N4
        elif message.user_plane == pfcp.FORWARDS:
            session.idle_on &= ~N4
            if attempt and attempt.place is NOWHERE and attempt.interfaces == N4:
                attempt.place = Place(gnb=message.gnb)
        return attempt

    def _delete(self, message: N4Message) -> Attempt:
        session = self._session(message)
        self._by_seid.take((message.upf, message.seid))
        return self._directory.release(session, N4, message)

    def _respond(self, attempt: Attempt, message: N4Message) -> None:
        attempt.note(message)
        if message.cause >= causes.PFCP_REJECTED:
            self._ledger.conclude(attempt, N4, message.clock, REJECT, cause_name(message.cause))
            return
        if message.event == pfcp.ESTABLISHMENT_RESPONSE:
            attempt = self._directory.claim_tunnel(attempt, message.tunnel, N4, message.clock)
            attempt.ue_ip = attempt.ue_ip or message.ue_ip
            attempt.bearer_time = message.time
            self._by_seid[message.upf, message.seid] = attempt
        elif attempt.procedure is RELEASE and attempt.session:
            end_session(attempt.session.current())
        if attempt.interfaces == N4 or attempt.procedure is RELEASE:
            self._ledger.conclude(attempt, N4, message.clock, SUCCESS)
