"""Rows that go to a worker's own judge by hand, and what a real Redis knows of them meanwhile."""

from threading import Event

import polars as pl
import pytest

from cellsight.live.cluster.board import Board, Flag
from cellsight.live.cluster.relay import Relay
from cellsight.settings import load_settings


@pytest.fixture
def board(cluster):
    return Board(load_settings().cluster, cluster, Event())


@pytest.fixture
def relay(board):
    """Its partition 0 has sent 10 through Redis, and 20 and 30 by hand."""
    relay = Relay(board)
    relay.reset(has_judge=True)
    assert post(relay, None, 10, state="resting")
    assert post(relay, 10, 20, 30)
    return relay


def post(relay, since, *seqs, state="flowing"):
    return relay.post(0, since, Flag(seqs[-1], state=state), pl.DataFrame({"seq": seqs}))


def read(reader, after):
    flag, frames, _ = reader.read({0: after})[0][0]
    return flag, [seq for rows in frames for seq in rows["seq"]]


def test_the_judge_reads_redis_and_then_what_is_at_hand(relay):
    assert relay.unread(0) == 2
    assert read(relay, 0) == (Flag(30), [10, 20, 30])
    assert relay.unread(0) == 0
    assert read(relay, 30) == (Flag(30), [])


def test_what_is_at_hand_waits_for_a_long_backlog_in_redis(board):
    relay = Relay(board)
    for seq in range(1, 41):
        if seq == 30:
            relay.reset(has_judge=True)
        assert post(relay, seq - 1 or None, seq)

    assert read(relay, 0)[1] == list(range(1, 17))
    assert read(relay, 16) == (Flag(40), list(range(17, 41)))


def test_it_is_replayed_if_redis_drops_the_rows_before_it(relay, board):
    assert board.keep({}, {0: 5}, None)
    assert board.keep({0: 5}, {0: 0}, None)

    assert read(relay, 0) == (Flag(), [])
    assert not post(relay, 30, 40)


def test_a_successor_would_wait_for_the_rows_that_redis_never_had(relay, board):
    assert post(relay, 30, 40, state="ended")
    assert read(board, 0) == (Flag(10, state="flowing"), [10])

    assert relay.keep({}, {0: 20}, None)
    assert read(board, 20) == (Flag(20, state="flowing"), [])
    assert not board.is_finished()

    assert relay.keep({0: 20}, {0: 40}, finished_at=40)
    assert board.is_finished()


@pytest.mark.parametrize("has_judge", [False, True], ids=["has left", "starts again"])
@pytest.mark.parametrize(("kept", "is_taken"), [(9, False), (20, False), (30, True)])
def test_only_a_checkpoint_spares_the_replay(relay, board, has_judge, kept, is_taken):
    assert board.keep({}, {0: kept}, None)
    relay.reset(has_judge=has_judge)

    assert post(relay, 30, 40) == is_taken
    assert read(board, 30)[1] == [40] * is_taken


def test_a_partition_that_has_moved_is_read_from_its_new_owner(relay, board):
    relay.forget(0)
    assert post(Relay(board), None, 10, 20, 30, 40)

    assert read(relay, 10) == (Flag(40), [10, 20, 30, 40])
