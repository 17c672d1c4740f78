"""A worker's partitions, stepped by hand against a real Kafka and Redis."""

import time
from contextlib import closing
from threading import Event
from unittest.mock import Mock

from cellsight.live.cluster.board import Board
from cellsight.live.cluster.kafka import Topics
from cellsight.live.cluster.share import Share
from cellsight.live.station import Station
from cellsight.settings import load_settings
from tests.live.running import loop, wait_for
from tests.live.test_cluster import IMSI, produce


def test_a_stall_of_the_worker_s_own_is_not_a_quiet_network(cluster, data):
    produce(cluster, *loop(IMSI, time.time() - 4, 3), partition=0)
    settings = load_settings(sources=[cluster], data=data, lateness_s=0)
    topics = Topics(cluster, settings, Event())
    board = Board(settings.cluster, topics.group, Event())
    with closing(Share(Station(settings), topics, board, 3, Mock())) as share:

        def step():
            news = share.fetch(0.05)
            for number in share.partitions:
                share.advance(news, number)
            return share.health.records and share.partitions[0].is_at_end

        def through():
            return share.partitions[0].release()[1].through

        wait_for(step)
        before = through()
        time.sleep(0.2)
        assert through() == before
        step()
        assert through() > before
