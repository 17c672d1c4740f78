"""Two workers that both believe they judge, stepped by hand against a real Kafka and Redis."""

from contextlib import closing
from threading import Event

import polars as pl
import pytest
import redis

from cellsight import storms
from cellsight.live.cluster import checkpoints
from cellsight.live.cluster.alerts import AlertReader
from cellsight.live.cluster.board import Board, Flag
from cellsight.live.cluster.judging import Judging
from cellsight.live.cluster.kafka import Sender, Topics
from cellsight.live.cluster.relay import Relay
from cellsight.live.ordering import BEGINNING, Sequencer
from cellsight.live.sources.health import Health
from cellsight.live.station import Station
from cellsight.settings import load_settings
from cellsight.storms.detector import Scorer
from tests.live.running import assert_each_told_once

BEFORE_A_STORM, WITHIN_IT = 890, 1020
"""Seconds into the hour."""


class Court:
    """The hour in one partition, whose owner posts as far as it is told to."""

    def __init__(self, url, hour, data, alerts):
        settings = load_settings(sources=[url], data=data, alerts=alerts, checkpoint_s=3600)
        self.station, self.topics = Station(settings), Topics(url, settings, Event())
        self.topics.create(self.topics.alerts, self.topics.state)
        self.board = Board(settings.cluster, self.topics.group, Event())
        (sequencer := Sequencer()).add(storms.records(hour))
        self.scored = Scorer(self.station.models["storms"]).push(sequencer.take(None))
        self.start, self.posted = self.scored["seq"][0], None
        self.owner = Relay(self.board)

    def judge(self, *, is_owner=False):
        sender, relay = Sender(self.topics), self.owner if is_owner else Relay(self.board)
        self.owner.may_withhold = is_owner
        return Judging(self.station, self.topics, relay, sender, 1, Health("test"))

    def post(self, seconds, state="flowing"):
        """If Redis has lost what came before, the next call starts again."""
        through = self.start + seconds * 10**9
        is_new = pl.col("seq").is_between(self.posted or BEGINNING, through, "right")
        flag, rows = Flag(through, through, state), self.scored.filter(is_new)
        self.posted = through if self.owner.post(0, self.posted, flag, rows, False) else None

    def hear(self, judge, seconds):
        self.post(seconds)
        while judge.step():
            pass

    def advance(self, judge, seconds):
        self.hear(judge, seconds)
        judge.checkpoint()

    def finish(self, judge):
        for _ in range(5):
            self.post(3700, "ended")
            judge.step()
        assert self.board.is_finished()
        with closing(AlertReader(self.topics, "", self.station.store)) as reader:
            while not reader.is_at_end():
                reader.pass_on(self.station.publish, 0.05)


@pytest.fixture
def court(cluster, hour, data, alerts):
    return Court(cluster, hour, data, alerts)


def test_a_checkpoint_that_lands_while_the_next_judge_starts(court, hour, alerts, monkeypatch):
    old, read_last = court.judge(), checkpoints.read_last
    court.advance(old, BEFORE_A_STORM)

    def read_too_early(*arguments):
        monkeypatch.setattr(checkpoints, "read_last", read_last)
        values = read_last(*arguments)
        court.advance(old, WITHIN_IT)
        return values

    monkeypatch.setattr(checkpoints, "read_last", read_too_early)
    court.finish(court.judge())
    assert_each_told_once(alerts, storms.detect(hour))


@pytest.mark.parametrize("is_redis_emptied", [False, True])
def test_a_judge_that_wakes_up_behind_its_successor(court, servers, hour, alerts, is_redis_emptied):
    old = court.judge()
    court.advance(old, BEFORE_A_STORM)
    court.advance(court.judge(), WITHIN_IT)
    if is_redis_emptied:
        server = redis.Redis.from_url(servers.redis_url)
        server.delete(*server.keys(f"{court.topics.group}:*"))
        # The partition's owner starts again from the offset that it has committed.
        court.scored, court.posted = court.scored.filter(pl.col("seq") > court.posted), None
    old.checkpoint()
    court.finish(old)
    assert_each_told_once(alerts, storms.detect(hour))


@pytest.mark.parametrize("is_killed", [False, True])
def test_rows_that_went_by_hand_to_a_judge_that_is_gone(court, hour, alerts, is_killed):
    old = court.judge(is_owner=True)
    court.advance(old, BEFORE_A_STORM)
    court.hear(old, WITHIN_IT)
    if is_killed:
        court.owner, court.posted = Relay(court.board), None
    court.finish(court.judge())
    assert_each_told_once(alerts, storms.detect(hour))


def test_a_replay_that_ends_before_the_flag_that_went_by_hand(court, hour, alerts):
    """A quiet partition's flag runs on with the clock, so a replay's may stop short of it."""
    judge = court.judge(is_owner=True)
    court.hear(judge, WITHIN_IT)
    court.hear(judge, 3705)
    court.posted = None
    court.finish(judge)
    assert_each_told_once(alerts, storms.detect(hour))


@pytest.mark.parametrize("is_owner", [False, True])
def test_checkpoints_that_kafka_has_lost_make_the_partition_replay(court, hour, alerts, is_owner):
    old = court.judge(is_owner=is_owner)
    court.advance(old, BEFORE_A_STORM)
    court.advance(old, WITHIN_IT)
    court.topics.state += "-empty"
    court.topics.create(court.topics.state)
    court.finish(court.judge(is_owner=is_owner))
    assert_each_told_once(alerts, storms.detect(hour))
