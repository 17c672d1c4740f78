"""The call flows of TS 23.502, on all three interfaces."""

import random
from itertools import count, pairwise

import polars as pl

from cellsight.files import Source
from cellsight.signalling.reading import CaptureReader
from tests.core import nas, ngap, pfcp
from tests.core.wire import Tap, multipart

SM_CONTEXTS = "/nsmf-pdusession/v1/sm-contexts"


def read(*paths, interfaces=None, block_bytes=1 << 20):
    """The procedures in order of their start, and what could not be read."""
    reader = CaptureReader([Source(path) for path in paths], interfaces)
    rows = pl.concat(reader.procedures(block_bytes)).sort("time", maintain_order=True)
    damage = {cause: n for source in reader.sources for cause, n in source.losses.items()}
    return rows, reader.losses() | damage


class Core(Tap):
    def __init__(self, prefix="10.0.0.", proxies=0, user_id=True):
        super().__init__()
        self.gnb, self.other_gnb = (prefix + "1", 38412), (prefix + "2", 38412)
        self.amf, self.smf, self.ausf, self.udm, self.upf = (prefix + str(n) for n in range(20, 25))
        self.proxies = [prefix + str(30 + n) for n in range(proxies)]
        self.user_id = user_id
        self.numbers = count(1)

    def call(self, client, server, path, body):
        """An SBI request through the proxies. Returns a function that sends its response back."""
        hops = [client, *self.proxies, server]
        legs = [self.request((src, 40000), (dst, 8080), path, body) for src, dst in pairwise(hops)]
        return lambda *answer: [respond(*answer) for respond in reversed(legs)]

    def n4(self, request, response):
        self.udp(self.smf, self.upf, request)
        self.udp(self.upf, self.smf, response)

    def set_up(self, gnb_id):
        request = ngap.message("NGSetupRequest", ngap.gnb_id(gnb_id, 24))
        self.sctp(self.gnb, (self.amf, 38412), request)

    def rows(self, folder, *columns, **options):
        return read(self.save(folder / "core.pcap"), **options)[0].select(columns).rows()


class Ue:
    def __init__(self, core, imsi="001010000000042", *, is_ciphered=False):
        self.core, self.imsi, self.is_ciphered = core, imsi, is_ciphered
        self.gnb = core.gnb
        self.ran_id = self.amf_id = self.tmsi = None
        self.sessions = {}

    def encode(self, name, *elements, nas=None):
        return ngap.message(name, *elements, amf_id=self.amf_id, ran_id=self.ran_id, nas=nas)

    def up(self, name, *elements, nas=None):
        self.core.sctp(self.gnb, (self.core.amf, 38412), self.encode(name, *elements, nas=nas))

    def down(self, name, *elements, nas=None):
        self.core.sctp((self.core.amf, 38412), self.gnb, self.encode(name, *elements, nas=nas))

    def protect(self, plain):
        return nas.protect(plain, self.is_ciphered)

    def say(self, pdu):
        self.up("UplinkNASTransport", nas=pdu)

    def hear(self, pdu):
        self.down("DownlinkNASTransport", nas=pdu)

    def connect(self, pdu, ran_id=None):
        self.ran_id = next(self.core.numbers) if ran_id is None else ran_id
        self.amf_id = None
        reason = "RRCEstablishmentCause", "mo-Signalling"
        self.up("InitialUEMessage", ngap.location(0x123456789, 77), reason, nas=pdu)
        self.amf_id = next(self.core.numbers)

    def disconnect(self, cause=("radioNetwork", "user-inactivity")):
        pair = {"aMF-UE-NGAP-ID": self.amf_id, "rAN-UE-NGAP-ID": self.ran_id}
        elements = ("UE-NGAP-IDs", ("uE-NGAP-ID-pair", pair)), ("Cause", cause)
        command = ngap.message("UEContextReleaseCommand", *elements)
        self.core.sctp((self.core.amf, 38412), self.gnb, command)
        self.up("UEContextReleaseComplete")

    def register(self, by_guti=False):
        core, number = self.core, next(self.core.numbers)
        secret = random.Random(number).randbytes(45)
        if by_guti:
            identity, name = nas.guti(self.tmsi), f"imsi-{self.imsi}"
        elif self.is_ciphered:
            identity, name = nas.concealed_suci(secret), f"suci-0-001-01-0000-1-1-{secret.hex()}"
        else:
            identity, name = nas.suci(self.imsi), f"suci-0-001-01-0000-0-0-{self.imsi[5:]}"
        request = nas.registration_request(identity)
        self.connect(request)
        path = "/nausf-auth/v1/ue-authentications"
        core.call(core.amf, core.ausf, path, {"supiOrSuci": name})(
            201, {}, f"http://a{path}/{number}"
        )
        self.say(nas.authentication_response(secret[-16:]))
        confirm = f"{path}/{number}/5g-aka-confirmation", {"resStar": secret[-16:].hex()}
        answer = {"authResult": "AUTHENTICATION_SUCCESS", "supi": f"imsi-{self.imsi}"}
        core.call(core.amf, core.ausf, *confirm)(200, answer)
        self.hear(nas.security_mode_command(cipher=2 if self.is_ciphered else 0))
        self.say(self.protect(nas.security_mode_complete("3519772958798601", request)))
        core.call(core.amf, core.udm, self._amf_registration(), {"deregCallbackUri": "u"})(201)
        self.tmsi = 0xC0000000 | number
        self.down(
            "InitialContextSetupRequest", nas=self.protect(nas.registration_accept(self.tmsi))
        )
        self.up("InitialContextSetupResponse")

    def _amf_registration(self):
        return f"/nudm-uecm/v1/imsi-{self.imsi}/registrations/amf-3gpp-access"

    def ask_for_session(self, psi):
        request = nas.establishment_request(psi)
        self.say(self.protect(nas.uplink(request, b"internet")))
        document = {
            "supi": f"imsi-{self.imsi}",
            "pduSessionId": psi,
            "dnn": "internet",
            "sNssai": {"sst": 1, "sd": "0000A1"},
            "smContextStatusUri": "http://amf/status",
        }
        return self.core.call(
            self.core.amf, self.core.smf, SM_CONTEXTS, multipart(document, request)
        )

    def establish(self, psi=1):
        core = self.core
        number = self.sessions[psi] = next(core.numbers)
        ue_ip = f"10.45.0.{number % 256}"
        self.ask_for_session(psi)(201, {}, f"http://smf{SM_CONTEXTS}/ref{number}")
        core.n4(
            pfcp.establishment_request(number, ue_ip, self.imsi if core.user_id else None),
            pfcp.establishment_response(number, number, core.upf, number),
        )
        accept = nas.establishment_accept(psi, ue_ip)
        document = {
            "pduSessionId": psi,
            "n2InfoContainer": {"n2InfoContent": {"ngapIeType": "PDU_RES_SETUP_REQ"}},
        }
        body = multipart(document, accept, ngap.setup_transfer(core.upf, number))
        core.call(
            core.smf, core.amf, f"/namf-comm/v1/ue-contexts/imsi-{self.imsi}/n1-n2-messages", body
        )()
        session = psi, self.protect(nas.downlink(accept)), core.upf, number
        self.down("PDUSessionResourceSetupRequest", ngap.sessions_to_set_up(session))
        done = "PDUSessionResourceSetupListSURes", "pDUSessionResourceSetupResponseTransfer", psi
        self.up("PDUSessionResourceSetupResponse", ngap.session_list(*done))

    def _update(self, psi, body, action="modify"):
        path = f"{SM_CONTEXTS}/urn:uuid:ref{self.sessions[psi]}/{action}"
        return self.core.call(self.core.amf, self.core.smf, path, body)

    def _delete(self, psi):
        sequence = next(self.core.numbers)
        seid = self.sessions.pop(psi)
        self.core.n4(pfcp.deletion_request(sequence, seid), pfcp.deletion_response(sequence))

    def release(self, psi=1):
        request, command = nas.release_request(psi), nas.release_command(psi)
        self.say(self.protect(nas.uplink(request)))
        respond = self._update(psi, multipart({}, request))
        self._delete(psi)
        respond(200, multipart({}, command))
        transfer = ngap.with_cause(
            "PDUSessionResourceReleaseCommandTransfer", ("nas", "normal-release")
        )
        names = "PDUSessionResourceToReleaseListRelCmd", "pDUSessionResourceReleaseCommandTransfer"
        listed = ngap.session_list(*names, psi, transfer)
        self.down(
            "PDUSessionResourceReleaseCommand", listed, nas=self.protect(nas.downlink(command))
        )

    def _switch_user_plane(self, state, gnb):
        for psi, seid in self.sessions.items():
            respond, sequence = self._update(psi, {"upCnxState": state}), next(self.core.numbers)
            self.core.n4(
                pfcp.modification_request(sequence, seid, gnb), pfcp.modification_response(sequence)
            )
            respond()

    def go_idle(self):
        self._switch_user_plane("DEACTIVATED", None)
        self.disconnect()

    def wake(self):
        self.connect(nas.service_request(self.tmsi))
        self._switch_user_plane("ACTIVATING", "10.0.0.1")
        sessions = [(psi, None, self.core.upf, teid) for psi, teid in self.sessions.items()]
        listed = [ngap.sessions_to_set_up(*sessions, in_context=True)] if sessions else []
        self.down("InitialContextSetupRequest", *listed, nas=self.protect(nas.service_accept()))

    def deregister(self):
        self.say(self.protect(nas.deregistration_request(self.tmsi, switch_off=1)))
        for psi in list(self.sessions):
            respond = self._update(psi, {}, "release")
            self._delete(psi)
            respond(204)
        self.core.call(self.core.amf, self.core.udm, self._amf_registration(), {"purgeFlag": True})(
            204
        )
        self.disconnect(("nas", "deregister"))

    def live(self):
        """One of most procedures, some seconds apart. They are listed in `LIFE`."""
        for step in (
            self.register,
            self.establish,
            self.go_idle,
            self.wake,
            self.release,
            self.deregister,
        ):
            step()
            self.core.wait(3)
        return self.core


LIFE = ["registration", "pdu_establish", "service_request", "pdu_release", "deregistration"]
