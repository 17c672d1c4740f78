"""Schemathesis makes requests, valid and not, from 3GPP's own description of the services."""

import json

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.server.conftest import TOKEN
from tests.server.nwdaf.consumer import ABNORMAL, EVENTS, INFO, STORM, Nf, offender, record, storm

MODES = [GenerationMode.POSITIVE, pytest.param(GenerationMode.NEGATIVE, marks=pytest.mark.thorough)]
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]
READ = {
    *("event", "tgtUe", "extraReportReq", "notificationMethod", "repetitionPeriod", "matchingDir"),
    *("pauseFlg", "dnns", "snssaia", "snssais", "exptAnaType", "excepIds", "excepRequs"),
    *("nfInstanceIds", "nfSetIds", "nfTypes", "sigStormReqs", "anySlice", "eventSubscriptions"),
    *("notificationURI", "evtReq", "notifCorrId", "supportedFeatures"),
}
"""Among the hundreds of other members, these would seldom be drawn."""
WIDE = f"{INFO}.EventFilter", f"{EVENTS}.EventSubscription", f"{EVENTS}.NnwdafEventsSubscription"


def operation_of(spec, file, path, method):
    described = spec.document(file)["paths"][path][method]
    paths = {path: {method: spec.gathered(file, described | {"callbacks": {}})}}
    components = json.loads(json.dumps(spec.components))
    for schema in filter(None, map(components["schemas"].get, WIDE)):
        schema["properties"] = {k: v for k, v in schema["properties"].items() if k in READ}
    document = {"openapi": "3.0.0", "info": spec.document(file)["info"]}
    whole = document | {"paths": paths, "components": components}
    return schemathesis.openapi.from_dict(whole)[path][method]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("file", "path", "method"),
    [
        (INFO, "/analytics", "get"),
        pytest.param(EVENTS, "/subscriptions", "post", marks=pytest.mark.thorough),
        pytest.param(EVENTS, "/subscriptions/{subscriptionId}", "put", marks=pytest.mark.thorough),
    ],
)
def test_no_request_causes_a_server_error(
    request, store, serve, spec, inbox, file, path, method, mode
):
    is_thorough = request.config.getoption("--thorough")
    record(store, offender(1, network_incident="s"), storm("s", dnn={"internet": 1}))
    nf = Nf(serve(store.database.folder, allowed_hosts=[inbox.uri.split("/")[2]]), spec)
    own = nf.subscribe(inbox.uri).rpartition("/")[2]
    root = f"{nf.client.base_url}".rstrip("/") + f"/{file[8:-5].lower().replace('_', '-')}/v1"
    fixed = {"path_parameters": {"subscriptionId": own}} if method == "put" else {}
    cases, statuses = operation_of(spec, file, path, method).as_strategy(mode, **fixed), set()

    @settings(max_examples=100 if is_thorough else 10)
    @given(cases, st.sampled_from([0, 1, 2]))
    def ask(case, turn):
        # Left to chance, hardly any request would get past the first checks.
        event = (ABNORMAL, STORM, None)[turn]
        if event and method == "get":
            case.query = {**(case.query or {}), "event-id": event}
        elif event and isinstance(case.body, dict):
            case.body["notificationURI"] = inbox.uri
            events = case.body.get("eventSubscriptions")
            for it in events if isinstance(events, list) else ():
                if isinstance(it, dict):
                    it["event"] = event
        headers = {"Authorization": f"Bearer {TOKEN}"}
        response = case.call_and_validate(root, headers=headers, checks=CHECKS)
        statuses.add(response.status_code)
        if response.status_code == 201:
            nf.client.delete(response.headers["location"][0])

    ask()
    assert statuses & ({200, 201} if mode == GenerationMode.POSITIVE else {400})
    for _ in range(inbox.bodies.qsize()):
        inbox.notification()
