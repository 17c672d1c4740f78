import re
from pathlib import Path

import polars as pl
import pytest

from cellsight import InputError, storms
from cellsight.signalling.procedures import SCHEMA
from cellsight.storms.simulation import Core, Scenario, load_scenario
from cellsight.storms.simulation.scenario import BUNDLED, Phones

LAB = Path(__file__).parents[3] / "training" / "storms-lab"
SILENT = {
    "phones": dict.fromkeys(Phones.model_fields, 0),
    **{group: {"share": 0} for group in ("busy", "chatty", "commuters")},
}
SECONDS = pl.col("time").dt.epoch("us") / 1e6


def run(seed=0, **settings):
    return pl.concat(Core(Scenario.model_validate(settings), seed).run())


def alone(subscribers, **settings):
    return run(**SILENT | settings, network={"subscribers": subscribers, "failure_share": 0})


def test_a_seed_fixes_the_rows_which_come_in_the_order_that_they_settle():
    first, again, other = (run(seed, network={"subscribers": 500}) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not set(first["imsi"]) & set(other["imsi"])
    assert first.drop("label", "behaviour").schema == pl.Schema(SCHEMA)
    assert first["settled_at"].is_sorted()
    assert first["id"].is_unique().all()


def test_the_papers_scenario_has_the_size_of_its_table_6():
    assert load_scenario("paper").network.subscribers == 625_000
    sessions = storms.simulate("paper").filter(procedure="pdu_establish")
    attack = sessions.filter(label="storm").sort("time")
    assert len(attack) == pytest.approx(75_676, rel=0.03)
    assert len(sessions) - len(attack) == pytest.approx(14_943, rel=0.05)
    periods = attack.group_by("imsi").agg(period=SECONDS.diff().median().round())["period"]
    assert sorted(periods.value_counts().rows()) == [(2 * k, 120) for k in range(1, 6)]


def test_busy_subscribers_are_at_least_as_busy_as_the_labs():
    def per_minute(rows):
        rows = rows.sort("time")
        spell = (SECONDS.diff().fill_null(0) > 300).cum_sum().over("imsi")
        spans = rows.group_by("imsi", spell.alias("spell")).agg(s=SECONDS.max() - SECONDS.min())
        return rows.group_by("procedure").agg(rate=pl.len() * 60 / spans["s"].sum())

    lab = pl.concat(
        pl.read_parquet(labels.with_name("procedures.parquet"))
        .join(pl.read_csv(labels, infer_schema=False), on="imsi")
        .filter(behaviour="background-busy")
        .with_columns(pl.col("imsi") + labels.parent.name)
        for labels in LAB.glob("*/labels.csv")
    )
    day = load_scenario("day").busy
    assert day.share == 0.08
    simulated = alone(300, seconds=86_400, busy=day.model_dump() | {"share": 1})
    rates = per_minute(lab).join(per_minute(simulated), on="procedure")
    assert len(rates) == 5
    assert rates["rate_right"].sum() >= rates["rate"].sum()
    # The lab's short runs each begin with an attach, which a spell does not.
    assert (rates["rate_right"] / rates["rate"]).is_between(0.75, 1.4).all()


def test_load_peaks_in_the_afternoon():
    phones = SILENT["phones"] | {"service_requests": 50, "daily_swing": 0.7}
    hours = alone(1000, seconds=86_400, phones=phones)["time"].dt.hour()
    assert len(hours) == pytest.approx(50_000, rel=0.02)
    assert (hours == 16).sum() / (hours == 4).sum() == pytest.approx(1.7 / 0.3, rel=0.15)


def test_a_fleet_wakes_together():
    rows = alone(50, fleets=[{"size": 50, "every_s": 600, "spread_s": 5}])
    assert len(rows) == 50 * 6
    assert (rows["time"].dt.epoch("s") % 600).max() < 5


@pytest.mark.parametrize(
    ("does", "procedure", "outcome"),
    [
        ("recreate", "pdu_establish", "success"),
        ("reregister", "deregistration", "success"),
        ("reboot", "registration", "success"),
        ("register", "registration", "success"),
        ("refused", "registration", "reject"),
        ("refused-session", "pdu_establish", "reject"),
        ("wake", "service_request", "success"),
        ("modify", "pdu_modify", "success"),
    ],
)
def test_a_loop_does_what_it_says_at_its_period(does, procedure, outcome):
    rows = alone(1, loops=[{"does": does, "period_s": 3, "seconds": 90}])
    turns = rows.filter(procedure=procedure, outcome=outcome)
    assert len(turns) == 30
    assert turns.select(SECONDS.diff().mean()).item() == pytest.approx(3, rel=0.02)
    assert rows.select("label", "behaviour").unique().rows() == [("storm", does)]


def test_a_rotating_identity_is_never_used_twice():
    rows = alone(3, loops=[{"does": "refused", "subscribers": 3, "rotates": "identities"}])
    assert rows["imsi"].n_unique() == len(rows) == 450
    assert rows["pei"].n_unique() == 3


@pytest.mark.parametrize("node", ["gnb", "amf", "upf"])
def test_an_outage_hits_only_the_innocents_on_its_node(node):
    rows = alone(600, outages=[{"node": node, "start_s": 60}])
    assert rows[f"{node}_ip"].drop_nulls().n_unique() == 1
    assert rows["imsi"].n_unique() > 5
    assert rows["label"].unique().to_list() == ["normal"]


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.toml")), ids=lambda path: path.stem)
def test_a_bundled_scenario_loads_by_its_name_or_its_path(path):
    assert load_scenario(path.stem) == load_scenario(path) != Scenario()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seconds = ", "is not TOML"),
        ("secnds = 5", "secnds: Extra inputs"),
        ("[busy]\nshare = 2", "busy.share"),
        ("[busy]\nwait_s = [9, 3]", "the lower bound comes first"),
        ("[[loops]]\ndoes = 'dance'", "loops.1.does"),
        ("[[loops]]\ndoes = 'wake'\nsubscribers = 20000", "more than there are"),
        ("[[loops]]\ndoes = 'wake'\nperiod_s = 0.001\nseconds = 86400", "turns"),
        ("[[outages]]\nnode = 'amf'\nindex = 2", "there is no amf 2"),
    ],
)
def test_a_bad_scenario_names_its_fault(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(cause)):
        storms.simulate(tmp_path / "bad.toml")
