import pytest

from cellsight import demo, slices

SCENARIO = """\
seconds = 4

[cell]
prbs = 51
min_dl_prbs = [1, 4]

[[flow]]
traffic = "ping"
period_ms = { from = 5.0, to = 20.0 }
size = 64

[[flow]]
traffic = "iperf"
mbps = { from = 10.0, to = 20.0 }
"""


@pytest.fixture(scope="session")
def lab_records():
    """A real log of three UEs: a sensor, a video stream and a ping."""
    return slices.records(demo.LOG)


@pytest.fixture(scope="session")
def scenario(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "small.toml"
    path.write_text(SCENARIO)
    return path


@pytest.fixture(scope="session")
def runs(tmp_path_factory, scenario):
    """Three labelled tables."""
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(3):
        slices.simulate(scenario, seed=seed).write_parquet(folder / f"{seed}.parquet")
    return sorted(folder.iterdir())
