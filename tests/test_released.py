"""What a release stored opens, whole, in this one. The files under released/ never change."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from cellsight import slices, storms
from cellsight.demo import CAPTURE, LOG
from cellsight.live import watch
from cellsight.live.cluster.checkpoints import Checkpoint
from cellsight.live.cluster.messages import unpack
from cellsight.store import Store
from cellsight.storms.detector import Judge
from cellsight.storms.models import MODELS
from tests.live.running import incidents_in, procedures_in

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.name)


def expected(release, name):
    return pl.read_parquet(release / f"expected-{name}.parquet")


def assert_holds(now, then):
    """A later release may add columns."""
    assert now.select(then.columns).equals(then)


@pytest.fixture
def data(release, tmp_path):
    """From a `watch` of the demo's recordings that was stopped in the middle of their storm."""
    return shutil.copytree(release / "data", tmp_path / "data")


def test_the_data_folder_is_whole(release, data):
    assert_holds(incidents_in(data), expected(release, "incidents"))
    assert_holds(procedures_in(data), expected(release, "procedures"))
    assert_holds(Store(data).timeline(), expected(release, "timeline"))
    assert [it.subject for it in Store(data).decisions.in_force("allow")] == ["001010000000001"]


def test_watch_goes_on_with_its_open_incidents(data, caplog):
    before = Store(data).incidents.still_open().sort("id")
    watch(CAPTURE, data=data, exit_at_end=True, retention_days=1e6)
    after = incidents_in(data).join(before.select("id"), on="id").sort("id")
    assert len(before) == len(after) > 0
    assert (after["last_seen"] > before["last_seen"]).all()
    assert "closed as they stand" not in caplog.text


def test_the_models_give_their_answers(release):
    found = storms.detect(CAPTURE, model=release / "storms.model")["imsi"].drop_nulls()
    assert set(found) == set(expected(release, "incidents")["imsi"].drop_nulls())
    verdicts = slices.classify(LOG, model=release / "slices.model").filter(
        pl.col("slice") != "idle"
    )
    classes = verdicts.group_by("ue").agg(pl.col("slice").mode().first()).sort("ue")
    assert classes["slice"].to_list() == ["mMTC", "eMBB", "URLLC"]


@pytest.mark.parametrize("holds", ["procedures", "radio"])
def test_a_collector_s_message_is_read(release, holds):
    header, _, value = (release / f"{holds}.message").read_bytes().partition(b"\n")
    envelope, rows = unpack(header, value)
    assert envelope.holds == holds
    assert_holds(rows, pl.read_parquet(value))


def test_a_cluster_s_checkpoint_holds_its_open_incidents(release):
    checkpoint = Checkpoint.parse((release / "checkpoint.message").read_bytes(), "state")
    assert checkpoint.cursors == {0: checkpoint.through}
    closed = Judge.restore(MODELS.load(), checkpoint.state).finish()
    assert {it.incident.id for it in closed} == set(expected(release, "incidents")["id"])
