"""Storms, faulty devices, crowds and faults are told apart, in sentences that are true."""

import json
import re
from datetime import timedelta
from functools import cache
from pathlib import Path

import polars as pl
import pytest

from cellsight import storms
from cellsight.storms.simulation import Core
from cellsight.storms.simulation.scenario import Scenario

LAB = Path(__file__).parents[3] / "training" / "storms-lab"
STORMY = {
    **dict.fromkeys(("paper", "ciphered", "midstream", "overloaded", "slow"), "session loop"),
    "reregister": "registration loop",
    "unknown-subscribers": "rejected retries",
}
# A run's start is remembered to the millisecond.
MILLISECOND = timedelta(milliseconds=1)

towns = pytest.mark.parametrize(("subscribers", "seed"), [(3000, 0), (30_000, 1)])


@cache
def lab(name):
    procedures = pl.read_parquet(LAB / name / "procedures.parquet")
    labels = pl.read_csv(LAB / name / "labels.csv", infer_schema=False)
    return procedures, labels, storms.find_incidents(procedures)


def simulate(subscribers, seed, seconds=1500, network=(), **events):
    # Whether a few refusals are an offence is for the model, and is scored with it.
    events.setdefault("phones", {"refusals": 0})
    network = {"subscribers": subscribers, "gnbs": subscribers // 300, **dict(network)}
    scenario = Scenario(start="2025-03-03T09:00:00Z", seconds=seconds, network=network, **events)
    procedures = pl.concat(Core(scenario, seed).run())
    return procedures, storms.find_incidents(procedures)


def only(incidents):
    assert len(incidents) == 1, incidents["summary"].to_list()
    incident = incidents.row(0, named=True)
    return incident, json.loads(incident["evidence"])


def during(procedures, incident):
    start, end = incident["first_seen"] - MILLISECOND, incident["last_seen"]
    return procedures.filter(pl.col("time").is_between(start, end))


@pytest.mark.parametrize("name", STORMY)
def test_lab_offenders_each_have_an_incident_and_share_one_storm(name):
    _, labels, incidents = lab(name)
    offenders = incidents.filter(kind="subscriber")
    assert sorted(offenders["imsi"]) == sorted(labels.filter(label="storm")["imsi"])
    # One UE in `overloaded` gets stuck, and from then on is refused.
    assert len(offenders.filter(pl.col("behaviour") != STORMY[name])) == (name == "overloaded")

    storm, evidence = only(incidents.filter(kind="network"))
    members = list(map(json.loads, offenders["evidence"]))
    assert (storm["behaviour"], storm["severity"]) == ("coordinated storm", "critical")
    assert {member["network_incident"] for member in members} == {storm["id"]}
    assert evidence["subscribers"] == sum(evidence["gnb_ip"].values()) == len(offenders)
    assert evidence["procedures"] == sum(sum(it["procedures"].values()) for it in members)
    assert evidence["messages"] > evidence["procedures"]
    assert evidence["gnbs"] == 3
    assert evidence["amf_ip"]
    assert STORMY[name] != "session loop" or {"sst", "dnn", "smf_ip", "upf_ip"} <= set(evidence)


@pytest.mark.parametrize("name", STORMY)
def test_lab_sentences_agree_with_the_procedures(name):
    procedures, _, incidents = lab(name)
    kinds = {"regist": "registration", "creat": "pdu_establish", "releas": "pdu_release"}
    for incident in incidents.filter(kind="subscriber").iter_rows(named=True):
        verb, session, times, span_s, period_s = re.search(
            r"(regist|creat|releas)\w+ (?:PDU session (\d+) on DNN \w+ )?"
            r"(\d+) times in (\d+) s, about every ([\d.]+) s",
            incident["summary"],
        ).groups()
        own = during(procedures, incident).filter(imsi=incident["imsi"], procedure=kinds[verb])
        own = own.filter(pdu_session_id=int(session)) if session else own
        # What the network failed before the alarm is not counted, nor is everyday use.
        assert len(own) - 2 <= int(times) <= len(own)
        span = (own["time"].max() - own["time"].min()).total_seconds()
        assert int(span_s) <= span + 1
        assert float(period_s) == pytest.approx(span / (len(own) - 1), rel=0.2)


@pytest.mark.parametrize("name", [*STORMY, "flash-crowd"])
def test_an_incident_needs_nothing_that_settled_after_its_detection(name):
    procedures, _, incidents = lab(name)
    for incident in incidents.gather_every(4).iter_rows(named=True):
        so_far = procedures.filter(pl.col("settled_at") <= incident["detected_at"])
        assert incident["id"] in storms.find_incidents(so_far)["id"]
        assert incident["first_seen"] <= min(incident["detected_at"], incident["last_seen"])


def test_a_quiet_lab_raises_nothing():
    assert lab("quiet")[2].is_empty()


@pytest.mark.parametrize("procedure", [".", "pdu_", "pdu_establish"])
def test_the_lab_crowd_accuses_nobody_whatever_the_input_shows(procedure):
    procedures, labels, _ = lab("flash-crowd")
    shown = procedures.filter(pl.col("procedure").str.contains(procedure))
    crowd, evidence = only(storms.find_incidents(shown))
    assert (crowd["kind"], crowd["behaviour"]) == ("network", "mass re-attach")
    returned = labels.filter(behaviour="flash-crowd")
    assert evidence["subscribers"] == pytest.approx(len(returned), abs=5)
    assert "gNB 10.10.0.101" in crowd["summary"]


@pytest.mark.parametrize(
    ("loop", "behaviour", "words"),
    [
        ({"does": "recreate"}, "session loop", r"re-created PDU session \d on DNN \w+ 60 times"),
        ({"does": "recreate", "rotates": "sessions"}, "session loop", "re-created PDU sessions"),
        ({"does": "modify"}, "session loop", "modified PDU session"),
        ({"does": "reboot", "period_s": 6}, "registration loop", "registered 20 times"),
        ({"does": "wake"}, "service-request flood", "requested service 60 times"),
        ({"does": "refused", "period_s": 0.3}, "rejected retries", "400 times.*every 300 ms"),
        ({"does": "refused-session"}, "rejected retries", r"each time \(Missing or unknown DNN"),
    ],
)
def test_a_lone_offender_is_a_faulty_device(loop, behaviour, words):
    loops = [{"start_s": 400, "seconds": 120, **loop}]
    procedures, incidents = simulate(1000, 2, 900, {"failure_share": 0}, loops=loops)
    incident, evidence = only(incidents)
    assert incident["imsi"] == procedures.filter(label="storm")["imsi"][0]
    assert (incident["behaviour"], evidence["likely"]) == (behaviour, "a faulty device")
    assert re.search(words, incident["summary"])


def test_devices_that_break_one_after_another_are_no_storm():
    loops = [{"does": "refused", "start_s": 300 + 100 * n, "seconds": 600} for n in range(5)]
    _, incidents = simulate(3000, 7, loops=loops)
    assert incidents["kind"].to_list() == ["subscriber"] * 5


def test_an_offender_that_is_slow_to_be_caught_still_joins_its_storm():
    loops = [
        {"does": "recreate", "subscribers": 5, "start_s": 330},
        {"does": "recreate", "start_s": 300, "period_s": 25, "jitter": 0.3, "seconds": 600},
    ]
    _, incidents = simulate(3000, 8, loops=loops)
    *_, before, last = incidents.filter(kind="subscriber")["detected_at"]
    assert last - before > timedelta(seconds=60)
    assert only(incidents.filter(kind="network"))[1]["subscribers"] == 6


@towns
@pytest.mark.parametrize("does", ["recreate", "reregister", "reboot", "refused"])
def test_a_storm_is_neither_a_crowd_nor_a_fault(subscribers, seed, does):
    loops = [{"does": does, "subscribers": 80, "start_s": 600, "seconds": 120, "period_s": [4, 9]}]
    _, incidents = simulate(subscribers, seed, 900, loops=loops)
    storm, evidence = only(incidents.filter(kind="network"))
    assert storm["behaviour"] == "coordinated storm"
    assert evidence["subscribers"] == 80


@towns
@pytest.mark.parametrize(
    ("outage", "behaviour", "node"),
    [
        ({"node": "gnb"}, "mass re-attach", "gNB 10.1.0.1"),
        ({"node": "amf", "return_s": 100}, "mass re-attach", "AMF 10.2.0.1"),
        ({"node": "upf", "seconds": 90, "retry_s": [1, 15]}, "core fault", "UPF 10.4.0.1"),
    ],
)
def test_an_outage_is_one_incident_that_accuses_nobody(subscribers, seed, outage, behaviour, node):
    procedures, incidents = simulate(subscribers, seed, outages=[{"start_s": 900, **outage}])
    incident, evidence = only(incidents)
    assert (incident["kind"], incident["behaviour"]) == ("network", behaviour)
    assert node in incident["summary"]
    victims = procedures.filter(behaviour=f"{outage['node']}-outage")["imsi"].n_unique()
    assert evidence["subscribers"] == pytest.approx(victims, rel=0.15)


def test_a_fault_that_strikes_few_is_seen_through_the_successes_of_many():
    outage = {"node": "upf", "start_s": 900, "seconds": 120, "retry_s": [1, 4]}
    procedures, incidents = simulate(
        3000, 3, network={"upfs": 250}, phones={"session_changes": 500}, outages=[outage]
    )
    victims = procedures.filter(behaviour="upf-outage")["imsi"].implode()
    assert only(incidents.filter(kind="network"))[0]["behaviour"] == "core fault"
    assert incidents.filter(pl.col("imsi").is_in(victims)).is_empty()


def test_a_storm_is_not_excused_by_an_outage_beside_it():
    procedures, incidents = simulate(
        3000,
        4,
        loops=[{"does": "recreate", "subscribers": 10, "start_s": 920, "seconds": 60}],
        outages=[{"node": "upf", "start_s": 900, "seconds": 120}],
    )
    assert set(incidents["imsi"].drop_nulls()) == set(procedures.filter(label="storm")["imsi"])
    assert sorted(incidents.filter(kind="network")["behaviour"]) == [
        "coordinated storm",
        "core fault",
    ]


def test_a_core_that_drops_a_third_of_everything_excuses_no_loop():
    loops = [
        {"does": does, "subscribers": 20, "start_s": 700, "period_s": [4, 8]}
        for does in ("recreate", "reregister")
    ]
    procedures, incidents = simulate(3000, 5, network={"failure_share": 0.3}, loops=loops)
    assert set(incidents["imsi"].drop_nulls()) == set(procedures.filter(label="storm")["imsi"])
    assert "core fault" in incidents["behaviour"]


def test_victims_that_register_again_between_retries_are_excused():
    loops = [{"does": "reboot", "subscribers": 30, "start_s": 700, "period_s": 8}]
    procedures, _ = simulate(3000, 6, network={"sessions": 1}, loops=loops)
    is_loop, procedure = pl.col("label") == "storm", pl.col("procedure")
    fails = is_loop & (procedure == "pdu_establish")
    incidents = storms.find_incidents(
        procedures.filter(~is_loop | (procedure != "pdu_release")).with_columns(
            outcome=pl.when(fails).then(pl.lit("reject")).otherwise("outcome"),
            cause=pl.when(fails).then(pl.lit("Network failure")).otherwise("cause"),
        )
    )
    assert "core fault" in incidents["behaviour"]
    assert incidents.filter(kind="subscriber").is_empty()


@towns
@pytest.mark.parametrize(
    ("does", "words"), [("refused", "new identities were refused"), ("register", "5 devices")]
)
def test_rotating_identities_are_caught_together(subscribers, seed, does, words):
    loop = {"does": does, "rotates": "identities", "subscribers": 5, "start_s": 900, "period_s": 1}
    incident, evidence = only(simulate(subscribers, seed, loops=[loop])[1])
    assert incident["behaviour"] == "rotating identities"
    assert words in incident["summary"]
    assert evidence["subscribers"] == pytest.approx(1500, rel=0.1)


@towns
@pytest.mark.parametrize("does", ["recreate", "reregister", "wake"])
def test_a_wide_quiet_botnet_is_caught_together(subscribers, seed, does):
    loop = {"does": does, "subscribers": 1000, "start_s": 1500, "seconds": 1200}
    loop |= {"stagger_s": 180, "period_s": [100, 200], "jitter": 0.6, "pause": 0.05}
    _, incidents = simulate(subscribers, seed, 3600, loops=[loop])
    incident, evidence = only(incidents.filter(kind="network"))
    assert incident["behaviour"] == "wide botnet"
    assert evidence["subscribers"] == pytest.approx(1000, rel=0.25)


@towns
def test_fleets_that_wake_together_raise_nothing(subscribers, seed):
    fleets = [
        {"size": subscribers // 5, "every_s": 1800, "spread_s": 60},
        {"size": subscribers // 10, "every_s": 280, "spread_s": 5, "attaches": True},
        {"size": subscribers // 10, "every_s": 2000, "spread_s": 120, "attaches": True},
    ]
    assert simulate(subscribers, seed, 7200, fleets=fleets)[1].filter(kind="network").is_empty()
