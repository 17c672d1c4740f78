"""What NGAP and NAS messages mean for attempts (TS 23.502, 4.2, 4.3 and 4.9).

Under real ciphering only the first NAS message of a connection can be read. NGAP still shows
sessions being set up and released, and why a connection ends.
"""

from collections.abc import Callable

from cellsight.capture.octets import NONE
from cellsight.signalling.correlation.connections import Connection, Connections
from cellsight.signalling.correlation.directory import Directory, end_session
from cellsight.signalling.correlation.ledger import DEADLINE, Ledger
from cellsight.signalling.correlation.model import (
    CONCLUDED,
    DEREGISTRATION,
    FOREVER,
    HANDOVER,
    N2,
    OPEN,
    REGISTRATION,
    REJECT,
    SERVICE_REQUEST,
    SUCCESS,
    UNKNOWN,
    Attempt,
    Subscriber,
)
from cellsight.signalling.correlation.n2_sessions import N2Sessions
from cellsight.signalling.correlation.roster import Index
from cellsight.signalling.decoding import causes, nas, ngap
from cellsight.signalling.decoding.causes import cause_name
from cellsight.signalling.decoding.messages import N2Message
from cellsight.signalling.procedures import address_text

_INITIAL_REGISTRATION = 1
_NO_TMSI = (0, 0xFFFFFFFF)  # what UEs send that have none

_REQUESTS = {
    nas.REGISTRATION_REQUEST: REGISTRATION,
    nas.SERVICE_REQUEST: SERVICE_REQUEST,
    nas.CONTROL_PLANE_SERVICE_REQUEST: SERVICE_REQUEST,
    nas.DEREGISTRATION_REQUEST: DEREGISTRATION,
    nas.NETWORK_DEREGISTRATION_REQUEST: DEREGISTRATION,
}
_ANSWERS = {  # the procedure that it ends (None for any), and how
    nas.REGISTRATION_ACCEPT: (REGISTRATION, SUCCESS),
    nas.REGISTRATION_COMPLETE: (REGISTRATION, SUCCESS),
    nas.REGISTRATION_REJECT: (REGISTRATION, REJECT),
    nas.SERVICE_ACCEPT: (SERVICE_REQUEST, SUCCESS),
    nas.SERVICE_REJECT: (SERVICE_REQUEST, REJECT),
    nas.DEREGISTRATION_ACCEPT: (DEREGISTRATION, SUCCESS),
    nas.NETWORK_DEREGISTRATION_ACCEPT: (DEREGISTRATION, SUCCESS),
    nas.AUTHENTICATION_REJECT: (None, REJECT),
    nas.SECURITY_MODE_REJECT: (None, REJECT),
}
_HANDOVER_ENDS = {
    ngap.HANDOVER_NOTIFY: SUCCESS,
    ngap.PATH_SWITCH_ACKNOWLEDGE: SUCCESS,
    ngap.HANDOVER_PREPARATION_FAILURE: REJECT,
    ngap.HANDOVER_FAILURE: REJECT,
    ngap.HANDOVER_CANCEL: REJECT,
    ngap.PATH_SWITCH_FAILURE: REJECT,
}
_HANDOVER_STEPS = (ngap.HANDOVER_REQUEST, ngap.HANDOVER_REQUEST_ACKNOWLEDGE, ngap.HANDOVER_COMMAND)


class N2Rules:
    def __init__(self, ledger: Ledger, directory: Directory) -> None:
        self._ledger, self._directory = ledger, directory
        self._connections = Connections(roster := directory.roster)
        self._tmsis: Index[tuple[bytes, int], Subscriber] = roster.index(roster.subscribers)
        self.memories = self._connections.memories
        self._sessions = N2Sessions(ledger, directory, self._recognise)
        self._rules: dict[int, Callable[[Connection, N2Message], None]] = {
            ngap.CONTEXT_SETUP_REQUEST: self._context_setup,
            ngap.CONTEXT_SETUP_RESPONSE: self._context_set_up,
            ngap.CONTEXT_SETUP_FAILURE: self._context_not_set_up,
            ngap.CONTEXT_RELEASE_COMMAND: self._context_release,
            ngap.HANDOVER_REQUIRED: self._handover_begins,
            ngap.PATH_SWITCH_REQUEST: self._handover_begins,
            **dict.fromkeys([*_HANDOVER_STEPS, *_HANDOVER_ENDS], self._handover_goes_on),
            **self._sessions.rules,
        }

    def handle(self, message: N2Message) -> None:
        event, connections = message.event, self._connections
        self._ledger.heard[N2] = message.clock
        if event in ngap.FROM_EITHER_END:
            self._reset(message)
            return
        association = connections.association(message)
        if event == ngap.NG_SETUP_REQUEST:
            association.gnb_id = message.detail
            association.resets += 1
            return
        if message.ran_ue_ngap_id == NONE and message.amf_ue_ngap_id == NONE:
            return
        is_first = event == ngap.INITIAL_UE_MESSAGE or event == ngap.PATH_SWITCH_REQUEST
        connection = None if is_first else connections.find(association, message)
        if event == ngap.CONTEXT_RELEASE_COMPLETE:
            if connection:
                connections.close(connection, message.clock)
            return
        if connection is None:
            connection = self._connect(message)
        elif connection.subscriber.successor:
            connection.subscriber = connection.subscriber.current()
        if message.location != connection.place.location and message.location != NONE:
            connection.place = connection.place._replace(location=message.location)
            connection.subscriber.place = connection.place
        if connection.is_ciphered and message.is_enciphered == 1 and message.mm_type > 0:
            # Ciphertext that happens to look like NAS.
            message = message._replace(mm_type=nas.CIPHERED, sm_type=NONE)
        if rule := self._rules.get(event):
            rule(connection, message)
        elif message.sm_type != NONE:
            self._sessions.nas(connection, message)
        elif message.mm_type != NONE:
            self._mobility(connection, message)

    def _connect(self, message: N2Message) -> Connection:
        """Open a connection, for whoever its first message shows."""
        association = self._connections.association(message)
        subscriber = self._directory.by_identity(message.imsi, message.suci)
        amf_id, is_named_by_tmsi = message.amf_ue_ngap_id, False
        if message.event == ngap.PATH_SWITCH_REQUEST:
            if source := self._connections.by_amf_id(association, amf_id):
                subscriber = source.subscriber
                self._connections.close(source, message.clock)
            amf_id = NONE  # the AMF may give it another
        elif message.token != NONE and not message.is_uplink:
            subscriber = self._directory.tokens[message.token]
        elif not subscriber and message.tmsi != NONE and message.tmsi & 0xFFFFFFFF not in _NO_TMSI:
            key = association.amf, message.tmsi
            subscriber, is_named_by_tmsi = self._tmsis[key], True
            if subscriber is None:
                handle = f"tmsi-{message.tmsi:012x}@{address_text(association.amf) or 'amf'}"
                subscriber = self._tmsis[key] = Subscriber(handle)
        subscriber = (
            subscriber.current() if subscriber else Subscriber(f"ngap-{message.origin:016x}")
        )
        connection = self._connections.open(association, message, subscriber, amf_id)
        connection.is_named_by_tmsi = is_named_by_tmsi
        return connection

    def _recognise(self, connection: Connection, subscriber: Subscriber) -> None:
        """The connection is this subscriber's. That outweighs a TMSI, which may be reused."""
        former, subscriber = connection.subscriber.current(), subscriber.current()
        if not (former.is_named and subscriber.is_named):
            connection.subscriber = self._ledger.merge(subscriber, former)
        elif former is not subscriber and connection.is_named_by_tmsi:
            self._move(connection, subscriber)

    def _move(self, connection: Connection, subscriber: Subscriber) -> None:
        former = connection.subscriber.current()
        connection.subscriber, connection.is_named_by_tmsi = subscriber, False
        subscriber.watched_until, subscriber.place = FOREVER, connection.place
        former.watched_until = NONE
        attempt = connection.attempt and connection.attempt.current()
        if attempt and attempt.state <= CONCLUDED and attempt in former.attempts:
            former.attempts.remove(attempt)
            subscriber.attempts.append(attempt)
            attempt.subscriber = subscriber

    def _identities(self, connection: Connection, message: N2Message) -> None:
        if shown := self._directory.by_identity(message.imsi, message.suci):
            former = connection.subscriber
            is_asked = message.mm_type == nas.IDENTITY_RESPONSE and connection.is_named_by_tmsi
            if shown is not former and former.is_named and (shown.is_named or is_asked):
                self._move(connection, shown)
            else:
                connection.subscriber = self._ledger.merge(shown, former)
        if message.tmsi != NONE and message.tmsi & 0xFFFFFFFF not in _NO_TMSI:
            key = connection.association.amf, message.tmsi
            owner = self._tmsis[key] if message.is_uplink else None
            if owner and not connection.subscriber.is_named:
                connection.subscriber = self._ledger.merge(owner, connection.subscriber)
            self._tmsis[key] = connection.subscriber
        if message.pei != NONE:
            connection.subscriber.pei = message.pei
        if message.token != NONE:
            self._directory.tokens[message.token] = connection.subscriber

    def _mobility(self, connection: Connection, message: N2Message) -> None:
        """A 5GMM message."""
        kind = message.mm_type
        if kind != nas.CIPHERED:
            self._identities(connection, message)
        elif message.is_uplink:
            connection.last_ciphered_uplink = message
        if procedure := _REQUESTS.get(kind):
            self._request(connection, procedure, message)
            return
        if kind == nas.SECURITY_MODE_COMMAND:
            connection.is_ciphered = message.detail != 0
        elif kind == nas.MM_STATUS and not message.is_uplink:
            self._sessions.status(connection, message)
        attempt = connection.attempt and connection.attempt.current()
        if attempt is None or attempt.state > CONCLUDED:
            return
        procedure, outcome = _ANSWERS.get(kind, (None, None))
        if procedure and procedure is not attempt.procedure:
            return
        if attempt.state == OPEN or outcome:
            attempt.note(message)
        if outcome:
            cause = cause_name(message.cause)
            if kind == nas.AUTHENTICATION_REJECT:
                cause = "authentication reject" + (
                    f" after {attempt.cause}" if attempt.cause else ""
                )
            self._conclude(connection, attempt, message, outcome, cause)
        elif kind == nas.AUTHENTICATION_FAILURE:
            attempt.cause = cause_name(message.cause)  # the network may yet try again
        elif kind == nas.CIPHERED and not message.is_uplink and attempt.state == OPEN:
            attempt.outcome = attempt.outcome or UNKNOWN

    def _request(self, connection: Connection, procedure: str, message: N2Message) -> Attempt:
        subscriber = connection.subscriber
        attempt = connection.attempt = self._ledger.begin(subscriber, procedure, NONE, N2, message)
        attempt.place, attempt.cause = connection.place, cause_name(message.cause)
        subscriber.is_deregistered = procedure is DEREGISTRATION
        if procedure is REGISTRATION:
            attempt.registration_type = message.detail
        elif procedure is DEREGISTRATION and message.detail > 0:
            self._conclude(connection, attempt, message, SUCCESS, "switch off")  # gets no answer
        return attempt

    def _conclude(
        self,
        connection: Connection,
        attempt: Attempt,
        message: N2Message,
        outcome: str,
        cause: str | None = None,
    ) -> None:
        is_fresh_start = attempt.registration_type == _INITIAL_REGISTRATION
        ends_sessions = is_fresh_start or attempt.procedure is DEREGISTRATION
        if outcome is SUCCESS and attempt.state == OPEN and ends_sessions:
            for session in list(connection.subscriber.sessions.values()):
                if session.first_clock < attempt.first_clock:
                    end_session(session.current())
        self._ledger.conclude(attempt, N2, message.clock, outcome, cause)

    def _context_setup(self, connection: Connection, message: N2Message) -> None:
        """The AMF sets up a context only for a UE that it accepts."""
        attempt = connection.attempt and connection.attempt.current()
        if message.mm_type > nas.CIPHERED:
            self._mobility(connection, message)
        elif attempt and attempt.state == OPEN and attempt.procedure is not DEREGISTRATION:
            attempt.note(message)
            is_answer = attempt.procedure is SERVICE_REQUEST or message.mm_type == nas.CIPHERED
            if is_answer or connection.is_ciphered:
                self._conclude(connection, attempt, message, SUCCESS)

    def _context_set_up(self, connection: Connection, message: N2Message) -> None:
        if connection.attempt and (attempt := connection.attempt.current()).state <= CONCLUDED:
            attempt.note(message)

    def _context_not_set_up(self, connection: Connection, message: N2Message) -> None:
        if connection.attempt and (attempt := connection.attempt.current()).state <= CONCLUDED:
            attempt.note(message)
            self._ledger.conclude(attempt, N2, message.clock, REJECT, cause_name(message.cause))

    def _context_release(self, connection: Connection, message: N2Message) -> None:
        attempt = connection.attempt and connection.attempt.current()
        is_leaving = attempt is not None and attempt.procedure is DEREGISTRATION
        request = connection.last_ciphered_uplink
        if message.cause == causes.NGAP_DEREGISTER and not is_leaving:
            is_refused = attempt is not None and (
                attempt.state == OPEN or attempt.outcome is REJECT
            )
            if request and message.clock - request.clock <= DEADLINE and not is_refused:
                attempt, is_leaving = self._request(connection, DEREGISTRATION, request), True
        if attempt and attempt.state <= CONCLUDED and (is_leaving or attempt.state == OPEN):
            attempt.note(message)
            if is_leaving:
                self._conclude(connection, attempt, message, SUCCESS)
        self._abandon(connection, message)

    def _abandon(self, connection: Connection, message: N2Message) -> None:
        """Nothing that is open on the connection can be answered any more."""
        for attempt in connection.subscriber.current().attempts:
            if attempt.place is connection.place and attempt.procedure is not HANDOVER:
                self._ledger.abandon(attempt, N2, message.clock, cause_name(message.cause))

    def _reset(self, message: N2Message) -> None:
        association = self._connections.known_association(message)
        if association and message.event == ngap.NG_RESET:
            association.resets += 1
        elif association and (connection := self._connections.find(association, message)):
            self._abandon(connection, message)
            self._connections.close(connection, message.clock)

    def _handover_begins(self, connection: Connection, message: N2Message) -> None:
        attempt = self._ledger.begin(connection.subscriber, HANDOVER, NONE, N2, message)
        attempt.place = connection.place
        if message.token != NONE:
            self._directory.tokens[message.token] = connection.subscriber

    def _handover_goes_on(self, connection: Connection, message: N2Message) -> None:
        attempt = self._ledger.follow(connection.subscriber, HANDOVER, NONE, N2, message)
        if attempt is None and message.event == ngap.HANDOVER_REQUEST:
            attempt = self._ledger.begin(connection.subscriber, HANDOVER, NONE, N2, message)
        if attempt and (outcome := _HANDOVER_ENDS.get(message.event)):
            if outcome is SUCCESS:
                attempt.place = connection.subscriber.place = connection.place
                connection.subscriber.watched_until = FOREVER
            self._ledger.conclude(attempt, N2, message.clock, outcome, cause_name(message.cause))
