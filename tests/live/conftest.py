from threading import Event

import polars as pl
import pytest

from cellsight import storms
from cellsight.demo import CAPTURE, LOG
from cellsight.live.cluster.board import Board
from cellsight.settings import load_settings
from tests.live.running import unpacked
from tests.signalling.test_recordings import LAB_RUNS

RADIO_RUNS = [
    *("t1-ping", "t2-udp", "t3-download", "t4-iperf", "t5-ping-download-a", "t5-ping-download-b"),
    *("t6-ping-iperf-a", "t6-ping-iperf-b", "x-iot-three-ue", "x-iot", "x-noisy-a", "x-noisy-b"),
    *("x-role-swap", "x-small-packet-embb", "x-udp-uplink", "x-udp-video"),
]


def pytest_generate_tests(metafunc):
    is_thorough = metafunc.config.getoption("--thorough")
    if "core_run" in metafunc.fixturenames:
        metafunc.parametrize("core_run", LAB_RUNS if is_thorough else ["midstream", "flash-crowd"])
    if "radio_run" in metafunc.fixturenames:
        metafunc.parametrize("radio_run", RADIO_RUNS if is_thorough else ["x-iot"])
    if "fault_seed" in metafunc.fixturenames:
        metafunc.parametrize("fault_seed", range(50 if is_thorough else 2))


@pytest.fixture(scope="session")
def pcap():
    return unpacked(CAPTURE)


@pytest.fixture(scope="session")
def log():
    return unpacked(LOG)


@pytest.fixture(scope="session")
def demo_incidents():
    return storms.detect(CAPTURE)


@pytest.fixture
def board(cluster):
    return Board(load_settings().cluster, cluster, Event())


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def alerts(tmp_path):
    return tmp_path / "alerts.jsonl"


@pytest.fixture(scope="session")
def hour(tmp_path_factory):
    """A simulated hour with storms and an outage, in which some subscribers are named late."""
    folder = tmp_path_factory.mktemp("hour")
    loops = "".join(
        f'[[loops]]\ndoes = "{does}"\nsubscribers = 6\nstart_s = {start}\nseconds = 700\n'
        f"period_s = [{period}, {2 * period}]\n"
        for does, start, period in (
            *(("recreate", 200, 2), ("refused", 900, 3), ("recreate", 1500, 12)),
            *(("reregister", 2200, 4), ("wake", 3100, 1)),
        )
    )
    network = (
        '[network]\nsubscribers = 4000\ngnbs = 10\n[[outages]]\nnode = "gnb"\nstart_s = 1900\n'
    )
    (folder / "hour.toml").write_text(f"seconds = 3600\n{network}{loops}")
    rows = storms.simulate(folder / "hour.toml", seed=3)
    nth = (pl.col("label") == "storm").cum_sum().over("imsi")
    handle, naming = (
        "tmsi-" + pl.col("imsi").str.reverse(),
        pl.col("imsi").str.tail(1).cast(int) + 2,
    )
    is_nameless = (pl.col("label") == "storm") & (nth < naming)
    rows.with_columns(
        subscriber=pl.when(is_nameless).then(handle).otherwise("imsi"),
        imsi=pl.when(~is_nameless).then("imsi"),
        aliases=pl.when(pl.col("label") == "storm", nth == naming).then(handle),
    ).write_parquet(folder / "hour.parquet")
    return folder / "hour.parquet"
