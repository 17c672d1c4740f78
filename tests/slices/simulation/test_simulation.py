import numpy as np
import polars as pl
import pytest

from cellsight import InputError, slices
from cellsight.slices.simulation.scenario import BUNDLED, draw_run
from cellsight.toml_files import scenarios_in

PING = '[[flow]]\ntraffic = "ping"\nperiod_ms = 10\nsize = 66\n'
FLOOD = '[[flow]]\ntraffic = "iperf"\nmbps = 100\n'


@pytest.fixture
def simulate(tmp_path):
    def simulate(text):
        (tmp_path / "scenario.toml").write_text(text)
        return slices.simulate(tmp_path / "scenario.toml")

    return simulate


def test_a_run_depends_only_on_its_seed(scenario):
    first, again, other = (slices.simulate(scenario, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("name", scenarios_in(BUNDLED))
def test_bundled_scenarios_offer_packets(name):
    assert sum(len(flow.packets) for flow in draw_run(name, np.random.default_rng(0)).flows) > 100


def test_a_ping_is_delivered_both_ways_in_padded_blocks(simulate):
    records = simulate(f"seconds = 2\n[cell]\nmin_dl_prbs = 16\n{PING}")
    for direction in "DL", "UL":
        payload = records.filter(direction=direction)["payload_len"].sum()
        assert payload == pytest.approx(200 * 100, rel=0.05)
    assert records.filter(channel="PDSCH")["tb_len"].min() > 1000
    assert set(records["label"].drop_nulls()) == {"URLLC"}


def test_a_full_cell_keeps_to_its_slots_and_blocks_and_retransmits(simulate):
    cell = '[cell]\nprbs = 51\ntdd = "DDSU"\nblock_errors = 0.1\n'
    blocks = simulate(f"seconds = 3\n{cell}{FLOOD}{FLOOD}").drop_nulls("tb_len")
    assert blocks.group_by("time").agg(pl.col("prbs").sum())["prbs"].max() == 51
    assert ((blocks["slot"] % 4 == 3) == (blocks["channel"] == "PUSCH")).all()
    assert (blocks["retx"] == 1).sum() / (blocks["retx"] == 0).sum() == pytest.approx(0.1, abs=0.02)
    assert set(blocks.filter(retx=1)["rv_idx"]) == {2}


def test_a_worse_channel_takes_a_lower_modulation(simulate):
    poor, good = (
        simulate(f"seconds = 1\n[cell]\ndl_snr_db = {snr}\nshadowing_db = 0\n{PING}").filter(
            channel="PDSCH"
        )
        for snr in (3, 30)
    )
    assert (set(poor["mod"]), set(good["mod"])) == ({2}, {8})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seconds = ", "is not TOML"),
        ("seconds = 1", "flow"),
        (f"seconds = 9999\n{PING}", "at most 3600"),
        (f"[cell]\nprb = 5\n{PING}", "unexpected key 'prb'"),
        (f"[cell]\nprbs = 500\n{PING}", "from 11 to 275"),
        (PING.replace('"ping"', '"chat"'), "traffic must be one of"),
        (PING.replace("10", "{ from = 9, to = 1 }"), "a range is"),
        (PING.replace("10", "1e-9"), "more than 20,000,000 packets"),
        (PING.replace("66", "-1"), "negative"),
    ],
)
def test_a_bad_scenario_names_the_cause(simulate, text, cause):
    with pytest.raises(InputError, match=cause):
        simulate(text)
