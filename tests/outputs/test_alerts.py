import json
import re
from datetime import datetime

import jsonschema_rs
import polars as pl
import pycef
import pytest
from ocsf_json_schema import OcsfJsonSchema, OcsfJsonSchemaEmbedded, get_ocsf_schema

from cellsight.live.notices import gap_alerts
from cellsight.outputs.alerts import as_alerts, to_lines
from cellsight.outputs.alerts.ocsf import OCSF_VERSION
from cellsight.tables.writing import to_json_lines

AWKWARD = "a|b\\ suser=admin\r\nCEF:0|x\x1b[2J\u2028é"


def rendered(incidents, format, **changes):
    changed = incidents.with_columns(**{name: pl.lit(it) for name, it in changes.items()})
    lines = to_lines(as_alerts(changed), format).decode().splitlines()
    assert len(lines) == len(incidents)
    return list(map(pycef.parse if format == "cef" else json.loads, lines))


@pytest.fixture(scope="module")
def ocsf():
    schemas = OcsfJsonSchemaEmbedded(OcsfJsonSchema(get_ocsf_schema(OCSF_VERSION)))
    name = schemas.lookup_class_name_from_uid(2004)
    return jsonschema_rs.validator_for(schemas.get_class_schema(name))


def test_ocsf_fits_its_schema_and_says_what_the_incident_does(incidents, ocsf):
    findings = rendered(incidents, "ocsf")
    for finding, incident in zip(findings, incidents.rows(named=True), strict=True):
        ocsf.validate(finding)
        assert (finding["class_uid"], finding["type_uid"]) == (2004, 200401)
        assert finding["finding_info"]["uid"] == incident["id"]
        assert finding["time"] == int(incident["detected_at"].timestamp() * 1000)
        assert finding["evidences"][0].get("user", {}).get("uid") == incident["subscriber"]
    assert not ocsf.is_valid(findings[0] | {"severity_id": 7})


def test_ocsf_of_a_closing_and_of_an_incident_with_no_subscriber_score_or_address(ocsf):
    alerts = to_json_lines(gap_alerts("records[0]", 5, 9)).decode().splitlines()
    opened, closed = map(json.loads, to_lines(alerts, "ocsf").splitlines())
    assert ocsf.is_valid(opened)
    assert ocsf.is_valid(closed)
    assert (closed["type_uid"], closed["is_alert"]) == (200403, False)
    assert (opened["status"], closed.get("status"), closed.get("status_id")) == ("New", None, None)
    assert opened["metadata"]["uid"] != closed["metadata"]["uid"]


@pytest.mark.parametrize("format", ["ocsf", "eve", "cef"])
def test_only_a_coordinated_storm_is_given_the_technique(incidents, format):
    is_named = ["FGT1498.501" in str(alert) for alert in rendered(incidents, format)]
    assert is_named == (incidents["behaviour"] == "coordinated storm").to_list()
    assert sum(is_named) == 1
    assert "FGT1498" not in str(rendered(incidents, format, behaviour="mass re-attach"))


def test_eve_has_the_fields_and_types_of_suricata_s_alert(incidents):
    numbers, texts = ["gid", "signature_id", "rev", "severity"], ["action", "signature", "category"]
    for event, incident in zip(rendered(incidents, "eve"), incidents.rows(named=True), strict=True):
        alert = event["alert"]
        assert event.keys() == {"timestamp", "event_type", "src_ip", "dest_ip", "alert"}
        assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{6}\+0000", event["timestamp"])
        assert datetime.fromisoformat(event["timestamp"]) == incident["detected_at"]
        assert {name: type(it) for name, it in alert.items()} == {
            **dict.fromkeys(numbers, int),
            **dict.fromkeys(texts, str),
            "metadata": dict,
        }
        assert alert["metadata"]["incident"] == [incident["id"]]
        assert alert["metadata"].get("subscriber", [None]) == [incident["subscriber"]]


def test_cef_reads_back(incidents):
    storm = incidents.filter(kind="network")["id"].item()
    for fields, row in zip(rendered(incidents, "cef"), incidents.rows(named=True), strict=True):
        assert (fields["Name"], fields["msg"]) == (row["behaviour"], row["summary"])
        assert (fields["externalId"], fields.get("suser")) == (row["id"], row["subscriber"])
        assert (fields["storm"], fields["dst"]) == (storm, "10.10.0.20")
        assert fields["Severity"] == {"high": "8", "critical": "10"}[row["severity"]]


def test_text_from_packets_adds_no_field_and_no_line(incidents, ocsf):
    offender = incidents.filter(kind="subscriber").head(1)
    (fields,) = rendered(offender, "cef", summary=AWKWARD)
    assert fields["suser"] == offender["subscriber"].item()
    assert fields["msg"] == r"a|b\\ suser\=admin\r\nCEF:0|x [2J é"
    (finding,) = rendered(offender, "ocsf", summary=AWKWARD)
    assert finding["finding_info"]["desc"] == AWKWARD
    assert ocsf.is_valid(finding)


def test_a_node_may_have_an_ipv6_address_or_only_a_name(incidents, ocsf):
    evidence = json.dumps({"gnb_ip": "2001:db8::1", "amf_ip": "amf-east"})
    (fields,) = rendered(incidents.head(1), "cef", evidence=evidence)
    assert fields["Source IPv6 Address"] == "2001:db8::1"
    assert not {"src", "dst"} & fields.keys()
    assert ocsf.is_valid(rendered(incidents.head(1), "ocsf", evidence=evidence)[0])
