"""One partition, with its messages cut into fetches in the ways that a replay may cut them."""

import json

import polars as pl
import pytest
from confluent_kafka import Message

from cellsight import storms
from cellsight.demo import CAPTURE
from cellsight.live.cluster.delivery import Delivery
from cellsight.live.cluster.messages import HEADER, Envelope, Packer
from cellsight.live.cluster.partition import Partition, Resume
from cellsight.live.sources.health import Health
from cellsight.live.station import Station
from cellsight.settings import load_settings
from tests.live.running import loop, procedures_in

THEN, IMSI = 1_630_685_516, "001010000000001"


@pytest.fixture
def station(data):
    return Station(load_settings(data=data, lateness_s=0, idle_s=600))


@pytest.fixture
def new_partition(station):
    return lambda: Partition("topic[0]", Resume(0), station, Health("topic"))


@pytest.fixture(scope="module")
def batch():
    """A collector's message, with a row at each of some seconds after THEN."""
    template = storms.records(CAPTURE).drop_nulls("imsi")

    def message(sender, seconds, through_s, *, is_last=False):
        micros = pl.Series([(THEN + second) * 10**6 for second in seconds])
        times = micros.cast(template.schema["time"])
        rows = template.head(len(times)).with_columns(
            id=sender + micros.cast(pl.String), time=times, settled_at=times, seq=micros * 1000
        )
        ((_, value),) = Packer().pack(rows)
        through = (THEN + through_s) * 10**9
        envelope = Envelope(holds="procedures", sender=sender, through=through, is_last=is_last)
        return as_message(value, [(HEADER, envelope.header_for(value))])

    return message


def as_message(value, headers=None):
    return Message(value=value, headers=headers, offset=0)


def as_json(records):
    return [as_message(json.dumps(record).encode()) for record in records]


def read(partition, *fetches):
    """Gives the last fetch's scored rows and flag."""
    for messages in fetches:
        (delivery := Delivery(end_offset=1)).add(messages)
        partition.take(delivery)
        released = partition.release()
    partition.storing.save()
    return released


def test_rows_from_behind_an_ended_collector_are_late_and_not_lost(new_partition, batch, station):
    partition = new_partition()
    _, flag = read(partition, [batch("east", [0, 1], 20, is_last=True)])
    scored, _ = read(partition, [batch("west", [5, 6, 7], 15)])
    assert (scored["seq"] > flag.through).sum() == station.metrics.late == 3
    assert partition.was_late


def test_only_so_many_rows_wait_for_a_slow_collector(new_partition, batch, monkeypatch):
    monkeypatch.setattr("cellsight.live.cluster.partition.MAX_WAITING_ROWS", 10)
    partition = new_partition()
    scored, _ = read(partition, [batch("slow", [0], 0), batch("fast", range(100, 109), 109)])
    assert len(scored) == 1
    scored, _ = read(partition, [batch("fast", [110, 111], 111)])
    assert len(scored) == 11


@pytest.mark.parametrize("sizes", [(1, 4), (4, 1), (3, 2)])
def test_json_records_of_one_instant_are_each_stored_once(sizes, new_partition, data):
    messages = as_json(loop(IMSI, THEN, 4, period_s=0))
    for count, size in zip((3, 4), sizes, strict=True):
        read(new_partition(), *(messages[:count][at : at + size] for at in range(0, count, size)))
        ids = procedures_in(data)["id"]
        assert len(ids) == ids.n_unique() == count


def test_a_spelling_means_the_same_in_every_fetch(new_partition, data):
    outcomes = [["OK", "Failed"], ["timeout", "nonsense", "OK"], [None], ["Failed"]]
    times = iter(range(THEN, THEN + 10))
    fetches = [
        as_json({"imsi": IMSI, "time": next(times), "outcome": it} for it in fetch)
        for fetch in outcomes
    ]
    read(new_partition(), *fetches)
    expected = ["success", "reject", "timeout", "success", None, "reject"]
    assert procedures_in(data)["outcome"].to_list() == expected


def test_very_late_json_records_are_stored_once(new_partition, batch, data):
    fetches = [batch("tap", [0, 1, 2], 2)], as_json(loop(IMSI, THEN - 300, 5))
    read(new_partition(), *fetches)
    read(new_partition(), fetches[0] + fetches[1])
    assert len(procedures_in(data)) == 8
