"""What 5GSM messages, and the PDU sessions that NGAP lists, mean for attempts."""

from collections.abc import Callable

from cellsight.capture.octets import NONE
from cellsight.signalling.correlation.connections import Connection
from cellsight.signalling.correlation.directory import Directory, end_session
from cellsight.signalling.correlation.ledger import Ledger
from cellsight.signalling.correlation.model import (
    CONCLUDED,
    ESTABLISH,
    MODIFY,
    N2,
    OPEN,
    REJECT,
    RELEASE,
    SUCCESS,
    UNKNOWN,
    Attempt,
    Subscriber,
)
from cellsight.signalling.decoding import nas, ngap
from cellsight.signalling.decoding.causes import cause_name
from cellsight.signalling.decoding.messages import N2Message

SM_REQUESTS = {
    nas.ESTABLISHMENT_REQUEST: ESTABLISH,
    nas.MODIFICATION_REQUEST: MODIFY,
    nas.RELEASE_REQUEST: RELEASE,
}
SM_ANSWERS = {
    nas.ESTABLISHMENT_REJECT: (ESTABLISH, REJECT),
    nas.MODIFICATION_REJECT: (MODIFY, REJECT),
    nas.MODIFICATION_COMPLETE: (MODIFY, SUCCESS),
    nas.MODIFICATION_COMMAND_REJECT: (MODIFY, REJECT),
    nas.RELEASE_REJECT: (RELEASE, REJECT),
    nas.RELEASE_COMPLETE: (RELEASE, SUCCESS),
}
_RAN_ANSWERS = {
    ngap.SESSION_SET_UP: (ESTABLISH, SUCCESS),
    ngap.SESSION_NOT_SET_UP: (ESTABLISH, REJECT),
    ngap.SESSION_MODIFIED: (MODIFY, SUCCESS),
    ngap.SESSION_NOT_MODIFIED: (MODIFY, REJECT),
    ngap.SESSION_RELEASED: (RELEASE, SUCCESS),
}


class N2Sessions:
    def __init__(
        self,
        ledger: Ledger,
        directory: Directory,
        recognise: Callable[[Connection, Subscriber], None],
    ) -> None:
        self._ledger, self._directory, self._recognise = ledger, directory, recognise
        self.rules: dict[int, Callable[[Connection, N2Message], None]] = {
            ngap.SESSION_TO_SET_UP: self._set_up,
            ngap.SESSION_TO_HAND_OVER: self._resume,
            ngap.SESSION_TO_MODIFY: self._modify,
            ngap.SESSION_TO_RELEASE: self._release,
            **dict.fromkeys(_RAN_ANSWERS, self._ran_answer),
        }

    def nas(self, connection: Connection, message: N2Message) -> None:
        """A 5GSM message in a NAS transport."""
        kind = message.sm_type
        if kind in SM_REQUESTS and message.is_uplink:
            self._begin(connection, SM_REQUESTS[kind], message)
        elif kind in SM_REQUESTS:  # the AMF hands back what it could not forward
            self._answer(connection, SM_REQUESTS[kind], REJECT, message)
        elif kind in SM_ANSWERS:
            self._answer(connection, *SM_ANSWERS[kind], message)
        elif kind == nas.ESTABLISHMENT_ACCEPT:
            self._accept(connection, message)
        elif kind == nas.MODIFICATION_COMMAND:
            self._modify(connection, message)
        elif kind == nas.RELEASE_COMMAND:
            self._release(connection, message)

    def status(self, connection: Connection, message: N2Message) -> None:
        """Some AMFs refuse a session with a 5GMM Status, which does not say which."""
        for attempt in connection.subscriber.attempts:
            if attempt.state == OPEN and attempt.psi != NONE and attempt.interfaces == N2:
                attempt.note(message)
                self._ledger.conclude(attempt, N2, message.clock, REJECT, cause_name(message.cause))
                return

    def _begin(self, connection: Connection, procedure: str, message: N2Message) -> Attempt:
        subscriber, psi = connection.subscriber, message.psi
        if procedure is RELEASE:
            session = self._directory.session(subscriber, psi, message)
            attempt = self._directory.begin_release(session, N2, message)
        else:
            attempt = self._ledger.begin(subscriber, procedure, psi, N2, message)
            if procedure is MODIFY:
                attempt.session = self._directory.session(subscriber, psi, message)
        attempt.describe(message)
        attempt.place = connection.place
        return attempt

    def _continue(self, connection: Connection, procedure: str, message: N2Message) -> Attempt:
        """The attempt that a command belongs to. The request may be ciphered, or there was none."""
        for attempt in reversed(connection.subscriber.attempts):
            if attempt.procedure is procedure and attempt.psi == message.psi:
                if attempt.state == OPEN and attempt.interfaces & N2:
                    attempt.note(message)
                    return attempt
                break
        return self._begin(connection, procedure, message)

    def _answer(
        self, connection: Connection, procedure: str, outcome: str, message: N2Message
    ) -> Attempt | None:
        attempt = self._ledger.follow(connection.subscriber, procedure, message.psi, N2, message)
        if attempt and attempt.state <= CONCLUDED:
            self._ledger.conclude(attempt, N2, message.clock, outcome, cause_name(message.cause))
        return attempt

    def _ran_answer(self, connection: Connection, message: N2Message) -> None:
        procedure, outcome = _RAN_ANSWERS[message.event]
        attempt = self._answer(connection, procedure, outcome, message)
        if attempt and message.event == ngap.SESSION_SET_UP and attempt.bearer_time == NONE:
            attempt.bearer_time = message.time

    def _set_up(self, connection: Connection, message: N2Message) -> None:
        """With NAS, a session is new; without, one from before an idle period is resumed."""
        if message.mm_type == nas.CIPHERED or message.sm_type == nas.ESTABLISHMENT_ACCEPT:
            self._accept(connection, message)
        else:
            self._resume(connection, message)
        # Whatever a ciphered answer to the connection's request said, it was not a refusal.
        request = connection.attempt and connection.attempt.current()
        if request and request.state == OPEN and request.outcome is UNKNOWN:
            self._ledger.conclude(request, N2, message.clock, SUCCESS)

    def _accept(self, connection: Connection, message: N2Message) -> None:
        attempt = self._continue(connection, ESTABLISH, message)
        attempt = self._directory.claim_tunnel(attempt, message.tunnel, N2, message.clock)
        attempt.describe(message)
        attempt.place, attempt.upf = connection.place, attempt.upf or message.upf
        connection.subscriber = connection.subscriber.current()
        self._directory.establish(attempt)
        self._ledger.conclude(attempt, N2, message.clock, SUCCESS)

    def _resume(self, connection: Connection, message: N2Message) -> None:
        known = self._directory.by_tunnel(message.tunnel)
        if known and known.psi in (message.psi, NONE):
            self._recognise(connection, known.subscriber)
            if known.psi == NONE:
                known.psi, connection.subscriber.sessions[message.psi] = message.psi, known
        session = self._directory.session(connection.subscriber, message.psi, message)
        session.describe(message)
        session.upf = session.upf or message.upf
        self._directory.keep_tunnel(session, message.tunnel)

    def _modify(self, connection: Connection, message: N2Message) -> None:
        self._continue(connection, MODIFY, message)

    def _release(self, connection: Connection, message: N2Message) -> None:
        if message.mm_type == NONE:  # only the radio resources go, or the UE is not being told
            self._ledger.follow(connection.subscriber, RELEASE, message.psi, N2, message)
            return
        attempt = self._continue(connection, RELEASE, message)
        self._ledger.conclude(attempt, N2, message.clock, SUCCESS, cause_name(message.cause))
        if attempt.session:
            end_session(attempt.session.current())
