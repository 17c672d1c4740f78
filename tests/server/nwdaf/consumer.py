"""A network function that holds all that it sends and gets against 3GPP's OpenAPI files."""

import asyncio
import json
import socket
from contextlib import contextmanager
from functools import cache
from queue import Empty, Queue
from threading import Event, Thread

import jsonschema_rs
import yaml
from hypercorn import Config
from hypercorn.asyncio import serve
from starlette.requests import Request
from starlette.responses import Response

from cellsight.store.incidents import alert_table
from cellsight.storms.incidents import Alert, Incident

INFO, EVENTS = "TS29520_Nnwdaf_AnalyticsInfo.yaml", "TS29520_Nnwdaf_EventsSubscription.yaml"
ANALYTICS = "/nnwdaf-analyticsinfo/v1/analytics"
SUBSCRIPTIONS = "/nnwdaf-eventssubscription/v1/subscriptions"
ABNORMAL, STORM = "ABNORMAL_BEHAVIOUR", "SIGNALLING_STORM"
TOO_FREQUENT = "TOO_FREQUENT_SERVICE_ACCESS"

NOON_S = 1_767_268_800
"""2026-01-01T12:00:00Z."""


def supi(number):
    return f"imsi-00101{number:010}"


def offender(number, event="opened", revision=0, at_s=0, **evidence):
    """A loop that lasts for a minute from `at_s` after noon."""
    imsi, first = supi(number)[5:], (NOON_S + at_s) * 10**6
    evidence = {"period_s": 2.0, "dnn": "internet", "sst": 1} | evidence
    times = first, first + 10**6, first + 60 * 10**6
    facts = "subscriber", imsi, imsi, "session loop", "high", 1.0, *times, "", evidence
    return Alert(event, revision, Incident(f"o{number}-{at_s}", *facts))


def storm(id, event="opened", revision=0, at_s=0, **evidence):
    evidence = {"subscribers": 3, "procedures": 600, "messages": 6000} | evidence
    alert = offender(0, event, revision, at_s)
    network = {"kind": "network", "subscriber": None, "imsi": None, "evidence": evidence}
    return changed(alert, id=id, behaviour="coordinated storm", **network)


def changed(alert, **fields):
    return alert._replace(incident=alert.incident._replace(**fields))


def record(store, *alerts):
    store.incidents.record(alert_table(alerts))


def named(report):
    groups = [*(report or {}).get("abnorBehavrs", ()), *(report or {}).get("signalStormInfos", ())]
    return sorted(it for group in groups for it in group.get("supis", group.get("srcSupis", ())))


class Spec:
    """The parts of the files that have been needed, in memory, as one document's components."""

    def __init__(self, folder):
        self.components = {"schemas": {}, "responses": {}}
        self.document = cache(lambda it: yaml.load((folder / it).read_bytes(), yaml.CSafeLoader))
        self._validator = cache(self._compile)

    def gathered(self, file, node):
        """`node`, with what it refers to in any file brought into `components`."""
        if isinstance(node, list):
            return [self.gathered(file, item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" not in node:
            return {key: self.gathered(file, member) for key, member in node.items()}
        other, _, kind, name = node["$ref"].replace("#", "").split("/")
        file = other or file
        if (key := f"{file}.{name}") not in self.components[kind]:
            self.components[kind][key] = None
            self.components[kind][key] = self.gathered(
                file, self.document(file)["components"][kind][name]
            )
        return {"$ref": f"#/components/{kind}/{key}"}

    def _compile(self, file, name):
        schema = self.gathered(file, {"$ref": f"#/components/schemas/{name}"})
        whole = {"allOf": [schema], "components": self.components}
        return schema, jsonschema_rs.Draft4Validator(whole, validate_formats=True)

    def check(self, file, name, value):
        schema, validator = self._validator(file, name)
        validator.validate(value)
        self._check_names(schema, value)
        return value

    def _check_names(self, schema, value):
        """The schemas allow any further member, and so would pass one that is misspelt."""
        while "$ref" in schema:
            schema = self.components["schemas"][schema["$ref"].rpartition("/")[2]]
        if isinstance(value, dict):
            for name, member in value.items():
                self._check_names(schema["properties"][name], member)
        elif isinstance(value, list):
            for item in value:
                self._check_names(schema["items"], item)

    def problem(self, response, status):
        assert response.status_code == status, response.text
        assert response.headers["content-type"] == "application/problem+json"
        problem = self.check("TS29571_CommonData.yaml", "ProblemDetails", response.json())
        assert problem["status"] == status
        return problem.get("cause"), [it["param"] for it in problem.get("invalidParams", ())]


class Nf:
    def __init__(self, client, spec):
        self.client, self.spec = client, spec

    def ask(self, event=ABNORMAL, ue=None, extent=None, features=None, **filter):
        """The report without its time stamp, or None for 204."""
        parts = {
            "tgt-ue": ue and self.spec.check(EVENTS, "TargetUeInformation", ue),
            "ana-req": extent and self.spec.check(EVENTS, "EventReportingRequirement", extent),
            "event-filter": filter and self.spec.check(INFO, "EventFilter", filter),
        }
        query = {name: json.dumps(part) for name, part in parts.items() if part}
        query |= {"supported-features": features} if features else {}
        response = self.client.get(ANALYTICS, params={"event-id": event, **query})
        if response.status_code == 204:
            assert not response.content
            return None
        assert response.status_code == 200, response.text
        report = self.spec.check(INFO, "AnalyticsData", response.json())
        del report["timeStampGen"]
        return report

    def order(self, uri, *events, at=None, **further):
        """The response to a new subscription or, `at` its location, to a change."""
        events = [{"event": ABNORMAL, **event} for event in events or [{"tgtUe": {"anyUe": True}}]]
        body = {"eventSubscriptions": events, "notificationURI": uri, **further}
        self.spec.check(EVENTS, "NnwdafEventsSubscription", body)
        response = self.client.request("PUT" if at else "POST", at or SUBSCRIPTIONS, json=body)
        if response.is_success:
            assert response.status_code == (200 if at else 201)
            self.spec.check(EVENTS, "NnwdafEventsSubscription", response.json())
        return response

    def subscribe(self, uri, *events, **further):
        """The path of the subscription, which is the same after a restart on another port."""
        location = self.order(uri, *events, **further).raise_for_status().headers["location"]
        return "/" + location.removeprefix(str(self.client.base_url)).lstrip("/")


class Inbox:
    """`answers` are given first, and then 204."""

    def __init__(self, spec, port):
        self.spec, self.uri = spec, f"http://127.0.0.1:{port}/notify"
        self.answers, self.requests, self.bodies = [], [], Queue()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.requests.append(request := Request(scope, receive))
            answer = self.answers.pop(0) if self.answers else Response(status_code=204)
            self.bodies.put(await request.body())
            await answer(scope, receive, send)

    def notification(self, timeout_s=20):
        (notification,) = json.loads(self.bodies.get(timeout=timeout_s))
        return self.spec.check(EVENTS, "NnwdafEventsSubscriptionNotification", notification)

    def report(self, timeout_s=20):
        (report,) = self.notification(timeout_s)["eventNotifications"]
        del report["timeStampGen"]
        return report

    def stays_empty(self):
        try:
            return not self.bodies.get(timeout=0.3)
        except Empty:
            return True


@contextmanager
def listening(spec, **tls):
    listener, config, stop = socket.create_server(("127.0.0.1", 0)), Config(), Event()
    inbox = Inbox(spec, listener.getsockname()[1])
    config.bind, config.graceful_timeout = [f"fd://{listener.detach()}"], 0.05
    config.errorlog, config.certfile, config.keyfile = None, tls.get("certificate"), tls.get("key")
    run = serve(inbox, config, shutdown_trigger=lambda: asyncio.to_thread(stop.wait))
    thread = Thread(target=asyncio.run, args=[run])
    thread.start()
    try:
        yield inbox
    finally:
        stop.set()
        thread.join()
