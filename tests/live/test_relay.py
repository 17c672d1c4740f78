"""Rows that go to a worker's own judge by hand, and what a real Redis knows of them meanwhile."""

import polars as pl
import pytest

from cellsight.live.cluster.board import Flag
from cellsight.live.cluster.relay import Relay


@pytest.fixture
def relay(board):
    """Its partition 0 has sent 10 through Redis, and withholds 20 and 30."""
    relay = Relay(board)
    relay.may_withhold = True
    assert post(relay, None, 10, state="resting")
    assert post(relay, 10, 20)
    assert post(relay, 20, 30)
    return relay


def post(relay, since, *seqs, state="flowing", is_late=False):
    return relay.post(0, since, Flag(seqs[-1], state=state), pl.DataFrame({"seq": seqs}), is_late)


def read(reader, after):
    flag, frames, _ = reader.read({0: after})[0][0]
    return flag, [seq for rows in frames for seq in rows["seq"]]


def test_the_judge_reads_redis_and_then_what_is_withheld(relay):
    assert read(relay, 0) == (Flag(30), [10, 20, 30])
    assert read(relay, 20) == (Flag(30), [30])


def test_a_successor_would_wait_for_the_rows_that_redis_never_had(relay, board):
    assert read(board, 0) == (Flag(10, state="flowing"), [10])


def test_what_is_withheld_waits_for_a_long_backlog_in_redis(board):
    relay = Relay(board)
    for seq in range(1, 41):
        relay.may_withhold = seq > 30
        assert post(relay, seq - 1 or None, seq)

    assert read(relay, 0)[1] == list(range(1, 17))
    assert read(relay, 16) == (Flag(40), list(range(17, 41)))


@pytest.mark.parametrize("cause", ["calm", "late", "full", "resting", "ended"])
def test_redis_gets_all_that_was_withheld(relay, board, monkeypatch, cause):
    relay.may_withhold = cause != "calm"
    monkeypatch.setattr("cellsight.live.cluster.relay.MAX_WITHHELD_ROWS", 2 - (cause == "full"))
    state = cause if cause in ("resting", "ended") else "flowing"

    assert post(relay, 30, 40, state=state, is_late=cause == "late")
    assert read(board, 0) == read(relay, 0) == (Flag(40, state=state), [10, 20, 30, 40])


def test_no_frame_that_the_judge_may_be_reading_is_locked_for_writing(relay, monkeypatch):
    shared, written, write = relay.read({0: 10})[0][0].rows, [], pl.DataFrame.write_ipc_stream
    monkeypatch.setattr(
        pl.DataFrame,
        "write_ipc_stream",
        lambda rows, *rest, **options: written.append(rows) or write(rows, *rest, **options),
    )
    assert post(relay, 30, 40, state="ended")

    assert (len(shared), len(written)) == (2, 3)
    assert not {id(rows) for rows in shared} & {id(rows) for rows in written}


def test_but_not_what_a_checkpoint_has_covered(relay, board):
    assert board.keep({}, {0: 25}, None)
    read(relay, 25)
    assert post(relay, 30, 40)
    assert read(board, 0) == (Flag(25), [])

    assert post(relay, 40, 50, state="ended")
    assert read(board, 0) == (Flag(50, state="ended"), [30, 40, 50])


@pytest.mark.parametrize("may_withhold", [False, True])
def test_it_is_replayed_if_redis_drops_the_rows_before_it(relay, board, may_withhold):
    assert board.keep({}, {0: 5}, None)
    assert board.keep({0: 5}, {0: 0}, None)
    relay.may_withhold = may_withhold

    assert read(relay, 0) == (Flag(), [])
    assert not post(relay, 30, 40)


def test_a_partition_that_has_moved_is_read_from_its_new_owner(relay, board):
    relay.forget(0)
    assert post(Relay(board), None, 10, 20, 30, 40, state="ended")

    assert read(relay, 30) == (Flag(40, state="ended"), [10, 20, 30, 40])
