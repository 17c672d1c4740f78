"""What service operations mean for attempts.

A request that passes an SCP or a SEPP is seen once on each leg. It counts once, and the last leg
shows who serves it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cellsight.capture.octets import NONE
from cellsight.signalling.correlation.directory import SHORT_LIFE, Directory, end_session
from cellsight.signalling.correlation.ledger import DEADLINE, Ledger
from cellsight.signalling.correlation.memory import Memory
from cellsight.signalling.correlation.model import (
    CONCLUDED,
    DEREGISTRATION,
    ESTABLISH,
    HANDOVER,
    MODIFY,
    N2,
    N4,
    OPEN,
    REGISTRATION,
    REJECT,
    RELEASE,
    SBI,
    SUCCESS,
    UNKNOWN,
    Attempt,
    Subscriber,
)
from cellsight.signalling.correlation.n2_sessions import SM_ANSWERS
from cellsight.signalling.correlation.roster import Index
from cellsight.signalling.decoding import bodies, causes, nas, sbi
from cellsight.signalling.decoding.causes import cause_name
from cellsight.signalling.decoding.messages import SbiMessage

_MAX_LEGS = 8
"""Through an SCP, a SEPP, another SEPP and an SCP there are five."""
_FIRST_ERROR = 400
_REDIRECTS = (307, 308)


@dataclass(slots=True, eq=False)
class _Exchange:
    """A request, over all its legs."""

    request: SbiMessage
    flows: list[int]
    server: bytes
    attempt: Attempt | None = None
    subscriber: Subscriber | None = None
    session: Attempt | None = None
    is_decisive: bool = False
    """Whether a good response means that the attempt succeeded."""
    is_answered: bool = False


class SbiRules:
    def __init__(self, ledger: Ledger, directory: Directory) -> None:
        self._ledger, self._directory = ledger, directory
        self._by_fingerprint = Memory[int, _Exchange](SHORT_LIFE)
        self._by_leg = Memory[int, _Exchange](SHORT_LIFE)
        self._authentications = Memory[tuple[bytes, int], Subscriber](SHORT_LIFE)
        roster = directory.roster
        self._sm_contexts: Index[tuple[bytes, int], Attempt] = roster.index(roster.sessions)
        self.memories = self._by_fingerprint, self._by_leg, self._authentications
        self._rules: dict[int, Callable[[_Exchange], None]] = {
            sbi.CREATE_SM_CONTEXT: self._create,
            sbi.UPDATE_SM_CONTEXT: self._find_context,
            sbi.RELEASE_SM_CONTEXT: self._find_context,
            sbi.N1_N2_TRANSFER: self._transfer,
            sbi.AUTHENTICATE: self._authenticate,
            sbi.CONFIRM_AUTHENTICATION: self._confirm,
            sbi.GENERATE_AUTH_DATA: self._identify,
            sbi.REGISTER_AMF: self._register,
        }

    def handle(self, message: SbiMessage) -> None:
        self._ledger.heard[SBI] = message.clock
        if message.event == sbi.RESPONSE:
            exchange = self._by_leg.take(message.origin)
            if exchange and not exchange.is_answered and message.status not in _REDIRECTS:
                self._respond(exchange, message)
            return
        exchange = self._by_fingerprint[message.fingerprint]
        if (
            exchange
            and message.flow not in exchange.flows
            and message.clock - exchange.request.clock <= DEADLINE
            and len(exchange.flows) < _MAX_LEGS
            and (message.client != exchange.request.client or _is_one_host(exchange, message))
        ):
            self._pass_on(exchange, message)
        else:
            exchange = _Exchange(message, [message.flow], message.server)
            self._by_fingerprint[message.fingerprint] = exchange
            self._rules[message.event](exchange)
        self._by_leg[message.origin] = exchange

    def _pass_on(self, exchange: _Exchange, leg: SbiMessage) -> None:
        proxy, exchange.server = exchange.server, leg.server
        exchange.flows.append(leg.flow)
        attempt, event = exchange.attempt and exchange.attempt.current(), leg.event
        if event == sbi.CREATE_SM_CONTEXT and attempt and attempt.smf == proxy:
            attempt.smf = leg.server
        elif event == sbi.N1_N2_TRANSFER and attempt and not attempt.interfaces & N2:
            attempt.place = attempt.place._replace(amf=leg.server)
        elif event in (sbi.UPDATE_SM_CONTEXT, sbi.RELEASE_SM_CONTEXT) and not exchange.session:
            self._find_context(exchange)
        elif event == sbi.CONFIRM_AUTHENTICATION:
            self._confirm(exchange)

    def _respond(self, exchange: _Exchange, response: SbiMessage) -> None:
        request, exchange.is_answered = exchange.request, True
        event = request.event
        if self._by_fingerprint[request.fingerprint] is exchange:
            del self._by_fingerprint[request.fingerprint]
        if event in (sbi.UPDATE_SM_CONTEXT, sbi.RELEASE_SM_CONTEXT) and not exchange.session:
            # The context is older than the capture.
            subscriber = Subscriber(f"sbi-{request.origin:016x}")
            session = self._directory.session(subscriber, request.psi, request)
            session.smf = exchange.server
            self._sm_contexts[exchange.server, request.reference] = session
            self._find_context(exchange)
        if exchange.subscriber and response.imsi != NONE:
            self._ledger.merge(exchange.subscriber, self._directory.roster.find(response.imsi))
        if event == sbi.AUTHENTICATE and exchange.subscriber:
            self._authentications[exchange.server, response.reference] = exchange.subscriber
        elif exchange.session and response.tunnel != NONE:
            self._show_tunnel(exchange.session.current(), response)
        if exchange.attempt is None:
            return
        attempt = exchange.attempt.current()
        attempt.note(response)
        if event == sbi.CREATE_SM_CONTEXT and response.reference != NONE:
            self._sm_contexts[exchange.server, response.reference] = attempt
        if cause := _refusal(response):
            if event != sbi.N1_N2_TRANSFER and (exchange.is_decisive or attempt.state == OPEN):
                self._ledger.conclude(attempt, SBI, response.clock, REJECT, cause)
        elif exchange.is_decisive:
            self._succeed(attempt, response)
        elif attempt.interfaces & N2:
            return
        elif response.purpose & bodies.AUTHENTICATED:
            # An AMF that knows the UE need not go on to the UDM, so this may be the last word.
            attempt.outcome, attempt.cause = SUCCESS, None
        elif event == sbi.AUTHENTICATE:
            # And so may this, if the UE does not accept the challenge.
            attempt.outcome, attempt.cause = UNKNOWN, "authentication not completed"

    def _succeed(self, attempt: Attempt, message: SbiMessage) -> None:
        self._ledger.conclude(attempt, SBI, message.clock, SUCCESS, cause_name(message.cause))
        if attempt.procedure is RELEASE and attempt.session:
            end_session(attempt.session.current())

    def _identify(self, exchange: _Exchange) -> None:
        request = exchange.request
        exchange.subscriber = self._directory.by_identity(request.imsi, request.suci)
        if exchange.subscriber and request.pei != NONE:
            exchange.subscriber.pei = request.pei

    def _begin(
        self, exchange: _Exchange, subscriber: Subscriber, procedure: str, psi: int
    ) -> Attempt:
        request = exchange.request
        attempt = exchange.attempt = self._ledger.begin(subscriber, procedure, psi, SBI, request)
        if not attempt.interfaces & N2:
            attempt.place = attempt.place._replace(amf=request.client, location=request.location)
        return attempt

    def _authenticate(self, exchange: _Exchange) -> None:
        self._identify(exchange)
        request, subscriber = exchange.request, exchange.subscriber
        if subscriber is None:
            return
        for attempt in reversed(subscriber.attempts):
            is_step = attempt.interfaces & N2 or request.purpose & bodies.RESYNCHRONISES
            if attempt.state == OPEN and attempt.psi == NONE and attempt.procedure != ESTABLISH:
                if is_step:
                    attempt.interfaces |= SBI
                    attempt.note(request)
                    exchange.attempt = attempt
                    return
                self._ledger.abandon(attempt, SBI, request.clock)
        subscriber.is_deregistered = False
        self._begin(exchange, subscriber, REGISTRATION, NONE)

    def _confirm(self, exchange: _Exchange) -> None:
        """RES* passes from N2 unchanged, and the response gives the SUPI."""
        request = exchange.request
        for subscriber in (
            self._directory.tokens[request.token],
            self._authentications[exchange.server, request.reference],
            self._directory.by_identity(request.imsi, request.suci),
        ):
            if subscriber:
                exchange.subscriber = self._ledger.merge(
                    subscriber, exchange.subscriber or subscriber
                )
        if exchange.subscriber and not exchange.attempt:
            subscriber = exchange.subscriber.current()
            exchange.attempt = self._ledger.follow(subscriber, REGISTRATION, NONE, SBI, request)

    def _register(self, exchange: _Exchange) -> None:
        self._identify(exchange)
        request, subscriber = exchange.request, exchange.subscriber
        if subscriber is None:
            return
        exchange.is_decisive = True
        if request.purpose & bodies.PURGES:
            exchange.attempt = self._ledger.follow(subscriber, DEREGISTRATION, NONE, SBI, request)
            if not exchange.attempt and not subscriber.is_deregistered:
                self._begin(exchange, subscriber, DEREGISTRATION, NONE)
            subscriber.is_deregistered = True
        elif request.purpose & bodies.REGISTERS:
            exchange.attempt = self._ledger.follow(subscriber, REGISTRATION, NONE, SBI, request)
            if not exchange.attempt:
                self._begin(exchange, subscriber, REGISTRATION, NONE)
            subscriber.is_deregistered = False

    def _create(self, exchange: _Exchange) -> None:
        self._identify(exchange)
        request = exchange.request
        subscriber = exchange.subscriber or Subscriber(f"sbi-{request.origin:016x}")
        attempt = self._begin(exchange, subscriber, ESTABLISH, request.psi)
        attempt.describe(request)
        if not attempt.interfaces & N4:
            attempt.smf = request.server

    def _transfer(self, exchange: _Exchange) -> None:
        """The SMF's word to the UE and the gNB."""
        self._identify(exchange)
        request, subscriber, kind = exchange.request, exchange.subscriber, exchange.request.sm_type
        if subscriber is None and (known := self._directory.by_tunnel(request.tunnel)):
            subscriber = known.subscriber.current()
        if subscriber is None or request.psi == NONE:
            return
        if kind in (nas.ESTABLISHMENT_ACCEPT, nas.ESTABLISHMENT_REJECT):
            attempt = self._ledger.follow(subscriber, ESTABLISH, request.psi, SBI, request)
            if attempt is None:
                return
            if not attempt.interfaces & N2:
                attempt.place = attempt.place._replace(amf=request.server)
            if kind == nas.ESTABLISHMENT_ACCEPT:
                attempt = self._directory.claim_tunnel(attempt, request.tunnel, SBI, request.clock)
                attempt.describe(request)
                attempt.upf = attempt.upf or request.upf
                self._directory.establish(attempt)
            outcome = SUCCESS if kind == nas.ESTABLISHMENT_ACCEPT else REJECT
            self._ledger.conclude(attempt, SBI, request.clock, outcome, cause_name(request.cause))
            exchange.attempt = attempt
        elif kind == nas.RELEASE_COMMAND:
            session = self._directory.session(subscriber, request.psi, request)
            exchange.attempt = self._directory.release(session, SBI, request)
            self._succeed(exchange.attempt, request)
        elif kind == nas.MODIFICATION_COMMAND:
            self._modify(exchange, self._directory.session(subscriber, request.psi, request))
        elif request.tunnel != NONE:
            self._show_tunnel(self._directory.session(subscriber, request.psi, request), request)

    def _show_tunnel(self, session: Attempt, message: SbiMessage) -> None:
        """An idle session's tunnel is on its way to the gNB, where it will name the connection."""
        session.upf = session.upf or message.upf
        known = self._directory.by_tunnel(message.tunnel)
        if known and not session.subscriber.current().is_named:
            self._ledger.merge(known.subscriber, session.subscriber)
        self._directory.keep_tunnel(session, message.tunnel)

    def _modify(self, exchange: _Exchange, session: Attempt) -> None:
        request, subscriber = exchange.request, session.subscriber.current()
        if request.sm_type != nas.MODIFICATION_REQUEST:
            exchange.attempt = self._ledger.follow(subscriber, MODIFY, session.psi, SBI, request)
        attempt = exchange.attempt or self._begin(exchange, subscriber, MODIFY, session.psi)
        attempt.session = session

    def _find_context(self, exchange: _Exchange) -> None:
        """A reference means something only to its SMF, so a proxy's leg may find nothing."""
        request = exchange.request
        session = self._sm_contexts[exchange.server, request.reference]
        if session is None:
            return
        session = exchange.session = session.current()
        session.psi = request.psi if session.psi == NONE else session.psi
        subscriber, kind, purpose = session.subscriber.current(), request.sm_type, request.purpose
        if request.event == sbi.RELEASE_SM_CONTEXT or purpose & bodies.RELEASES:
            exchange.attempt = self._directory.release(session, SBI, request)
            exchange.is_decisive = True
        elif kind == nas.RELEASE_REQUEST:
            exchange.attempt = self._directory.begin_release(session, SBI, request)
            exchange.is_decisive = True
        elif kind == nas.MODIFICATION_REQUEST:
            self._modify(exchange, session)
        elif kind in SM_ANSWERS:
            procedure, outcome = SM_ANSWERS[kind]
            if attempt := self._ledger.follow(subscriber, procedure, session.psi, SBI, request):
                self._ledger.conclude(
                    attempt, SBI, request.clock, outcome, cause_name(request.cause)
                )
        elif purpose & bodies.DEACTIVATES:
            session.idle_on |= SBI
        elif purpose & bodies.ACTIVATES or (purpose & bodies.SET_UP and session.idle_on & SBI):
            exchange.attempt, exchange.is_decisive = (
                self._directory.resume(session, SBI, request),
                True,
            )
        elif purpose & (bodies.STARTS_HANDOVER | bodies.ENDS_HANDOVER):
            exchange.attempt = self._ledger.follow(subscriber, HANDOVER, NONE, SBI, request)
            if not exchange.attempt and purpose & bodies.STARTS_HANDOVER:
                self._begin(exchange, subscriber, HANDOVER, NONE)
            exchange.is_decisive = bool(purpose & bodies.ENDS_HANDOVER)
        elif session.state <= CONCLUDED:
            session.note(request)
            if purpose & bodies.NOT_SET_UP:
                self._ledger.conclude(session, SBI, request.clock, REJECT, "the gNB refused it")
            elif purpose & bodies.SET_UP and session.bearer_time == NONE:
                session.bearer_time = request.time


def _is_one_host(exchange: _Exchange, leg: SbiMessage) -> bool:
    """Whether a request from the same client is still a proxy's, as on loopback addresses."""
    return leg.server != exchange.request.server or leg.client == leg.server


def _refusal(response: SbiMessage) -> str | None:
    """Why a response refuses its request, if it does."""
    if SM_ANSWERS.get(response.sm_type, (None, None))[1] is REJECT:
        return cause_name(response.cause) or "reject"
    if response.purpose & bodies.NOT_AUTHENTICATED:
        return "authentication reject"
    if response.status < _FIRST_ERROR:
        return None
    if response.problem:
        return f"{response.problem.decode(errors='replace')} (HTTP {response.status})"
    return cause_name(causes.HTTP | response.status)
