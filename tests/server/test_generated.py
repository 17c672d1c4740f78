"""Schemathesis makes requests, valid and not, from the server's own OpenAPI description."""

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.server.conftest import TOKEN
from tests.server.nwdaf.test_generated import CHECKS, MODES


@pytest.mark.parametrize("mode", MODES)
def test_no_request_causes_a_server_error_or_an_undescribed_answer(request, serve, data, mode):
    is_thorough = request.config.getoption("--thorough")
    client = serve(data)
    incidents = client.get("/api/incidents").json()["incidents"]
    real = {key: [it[key] for it in incidents if it[key]] for key in ("id", "subscriber")}
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    # The stream never ends, and the NWDAF is tested against 3GPP's own description.
    chosen = schema.include(path_regex="^/api/").exclude(path_regex="/stream$")
    operations = [result.ok() for result in chosen.get_all_operations()]
    assert len(operations) >= 20
    statuses = set()

    def send(case, draw):
        for name in set(case.path_parameters or ()) & set(real):
            case.path_parameters[name] = draw(
                st.sampled_from([case.path_parameters[name], *real[name][:2]])
            )
        headers = {"Authorization": f"Bearer {TOKEN}"}
        answer = case.call(str(client.base_url), headers=headers, timeout=60)
        statuses.add(answer.status_code)
        case.validate_response(answer, checks=CHECKS)

    for operation in operations:
        if mode == GenerationMode.NEGATIVE and not (operation.query or operation.body):
            continue
        if mode == GenerationMode.NEGATIVE and operation.path == "/api/analyses":
            continue

        @settings(max_examples=200 if is_thorough else 6)
        @given(operation.as_strategy(generation_mode=mode), st.data())
        def run(case, more):
            send(case, more.draw)

        run()
    assert {200 if mode == GenerationMode.POSITIVE else 400} <= statuses
