"""The workers' shared view, against a real Redis of its own."""

import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import polars as pl
import pytest
import redis

from cellsight.live.cluster.board import Board, Flag
from cellsight.settings import Cluster
from services import Services
from tests.live.running import wait_for

ROWS = pl.DataFrame({"seq": [10, 20]})


@pytest.fixture(scope="module")
def url(servers):
    own = Services(servers.kafka.port + 80)
    own.redis.start()
    yield own.redis_url
    own.redis.stop()


@pytest.fixture
def board(url, request):
    stop = Event()
    yield Board(Cluster(redis=url), request.node.name, stop)
    stop.set()


def test_kept_moves_only_from_where_its_writer_saw_it(board):
    assert board.keep({}, {0: 5}, None)
    assert board.keep({}, {0: 5}, None), "a write that timed out is repeated"
    assert not board.keep({}, {0: 3}, None)
    assert board.kept() == {0: 5}


def post(board, since, *seqs):
    assert board.post(0, since, Flag(seqs[-1]), pl.DataFrame({"seq": seqs}))


def read(board, after):
    flag, frames, _ = board.read({0: after})[0][0]
    return flag.through, [seq for rows in frames for seq in rows["seq"]]


def test_rows_are_read_once_whoever_posts_them_again(board):
    post(board, None, 10, 20)
    post(board, 20, 30)
    post(board, None, 10, 20)

    assert read(board, 0) == (30, [10, 20, 30])
    assert read(board, 20) == (30, [30])


def test_a_backlog_of_large_posts_is_read_a_little_at_a_time(board):
    for start in range(0, 200_000, 20_000):
        post(board, start or None, *range(start + 1, start + 20_001))

    for after in range(0, 200_000, 40_000):
        _, frames, is_all = board.read({0: after})[0][0]
        assert pl.concat(frames)["seq"].to_list() == list(range(after + 1, after + 40_001))
        assert not is_all
    assert board.read({0: 200_000})[0][0] == (Flag(200_000), [], True)


def test_no_post_follows_rows_that_redis_has_lost(board, url):
    post(board, None, 10)
    redis.Redis.from_url(url).flushall()

    assert not board.post(0, 10, Flag(20), ROWS[1:])
    assert read(board, 0) == (0, [])


@pytest.mark.parametrize("serves_stale_data", ["yes", "no"])
@pytest.mark.parametrize("write", ["post", "keep"])
def test_a_write_waits_while_the_server_is_a_replica(board, url, caplog, write, serves_stale_data):
    arguments = {"post": (0, None, Flag(20), ROWS), "keep": ({}, {0: 5}, None)}[write]
    server = redis.Redis.from_url(url)
    server.config_set("replica-serve-stale-data", serves_stale_data)
    with socket.create_server(("127.0.0.1", 0)) as master, ThreadPoolExecutor(1) as thread:
        server.replicaof(*master.getsockname())
        try:
            written = thread.submit(getattr(board, write), *arguments)
            wait_for(lambda: written.done() or "waiting for it" in caplog.text)
        finally:
            server.replicaof("NO", "ONE")
        assert written.result()
    posted, kept = board.read({0: 0})
    assert (posted[0].flag, kept) == ((Flag(20), {}) if write == "post" else (Flag(), {0: 5}))
