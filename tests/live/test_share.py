"""A worker's partitions, stepped by hand against a real Kafka and Redis."""

import time
from contextlib import closing
from threading import Event
from unittest.mock import Mock

import pytest

from cellsight.live.cluster.kafka import Topics
from cellsight.live.cluster.relay import Relay
from cellsight.live.cluster.share import Share
from cellsight.live.station import Station
from cellsight.settings import load_settings
from tests.live.running import loop, wait_for
from tests.live.test_cluster import IMSI, produce


@pytest.fixture
def relay(board):
    return Relay(board)


@pytest.fixture
def share(cluster, data, relay):
    """Its partition 0 has been read to the end."""
    produce(cluster, *loop(IMSI, time.time() - 4, 3), partition=0)
    settings = load_settings(sources=[cluster], data=data, lateness_s=0, idle_s=600)
    topics = Topics(cluster, settings, Event())
    with closing(Share(Station(settings), topics, relay, 3, Mock())) as share:
        wait_for(lambda: step(share) and share.health.records)
        yield share


def step(share):
    news = share.fetch(0.05)
    share.conclude(news, {number: share.advance(news, number) for number in share.partitions}, 0)
    return 0 in share.partitions and share.partitions[0].is_at_end


def through(share):
    return share.partitions[0].release()[1].through


def test_a_stall_of_the_worker_s_own_is_not_a_quiet_network(share):
    before = through(share)
    time.sleep(0.2)
    assert through(share) == before
    step(share)
    assert through(share) > before


def test_nor_is_a_partition_that_is_held_back(share, board, monkeypatch):
    monkeypatch.setattr("cellsight.live.cluster.share.MAX_UNKEPT_ROWS", 0)
    step(share)
    assert share.is_held_back
    before = through(share)
    step(share)
    assert through(share) == before

    board.keep({}, {0: before}, None)
    share.follow_checkpoint()
    wait_for(lambda: step(share))
    assert through(share) > before


def test_late_records_are_never_withheld_from_redis(share, relay, board, cluster):
    def rows_in_redis_after(seconds):
        heard = share.health.records
        produce(cluster, {"imsi": IMSI, "time": time.time() + seconds}, partition=0)
        wait_for(lambda: step(share) and share.health.records > heard and not waiting())
        return sum(map(len, board.read({0: 0})[0][0].rows))

    def waiting():
        return len(share.partitions[0]._sequencer)

    relay.may_withhold = True
    before = rows_in_redis_after(3)
    assert rows_in_redis_after(30) == before
    assert rows_in_redis_after(-20) == 6


def test_a_fetch_of_several_parts(share, cluster, monkeypatch):
    monkeypatch.setattr("cellsight.live.cluster.share._CACHED_MESSAGES", 3)
    produce(cluster, *loop(IMSI, time.time(), 7, 0.01), partition=0, headers={"trace": "1"})
    produce(cluster, *loop(IMSI, time.time() + 1, 7, 0.01), partition=0)
    wait_for(lambda: step(share) and share.partitions[0].next_offset == 17)
    assert share.health.records == 17


def test_a_client_that_hangs_in_closing_does_not_keep_the_worker(share, monkeypatch):
    is_over = Event()
    with monkeypatch.context() as patch:
        patch.setattr("cellsight.live.cluster.kafka._LEAVING_S", 0.1)
        patch.setattr(share, "_consumer", Mock(close=is_over.wait))
        share.close()
    is_over.set()
    assert not share.partitions


def test_librdkafka_s_one_option_with_an_underscore(cluster):
    options = {"kafka_options": {"log_level": 3, "client_id": "tap"}}
    topics = Topics(cluster, load_settings(cluster=options), Event())
    assert list(topics.create(topics.records)) == [topics.records]
