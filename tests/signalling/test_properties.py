"""Batch cuts change nothing, and no damage makes a stage crash or hang."""

import random
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight import InputError
from cellsight.capture.batch import Batch
from cellsight.capture.packets import read_packets
from cellsight.files import Source
from cellsight.signalling.correlation import ledger, memory
from cellsight.signalling.reading import CaptureReader
from tests.core.flows import Core, Ue, read

DEMO = files("cellsight.demo") / "core.pcap.zst"


@pytest.fixture(scope="module")
def packets():
    """Some seconds of a real core at work."""
    data, rows = next(read_packets(Source(DEMO)))
    return Batch(data[: rows["end"][5999]], rows[:6000])


def run(data, pieces):
    reader = CaptureReader([Source(DEMO)])

    def step(payloads):
        return reader.correlator.feed(reader.decoder.feed(payloads), payloads.clock)

    frames = [step(reader.transport.feed(Batch(data.copy(), rows))) for rows in pieces]
    frames += [step(reader.transport.finish()), reader.correlator.finish()]
    return pl.concat(frames), reader.transport.tally.tolist()


@given(st.lists(st.integers(0, 6000), max_size=12), st.integers(0, 99), st.sampled_from([0, 0.05]))
def test_batch_cuts_change_nothing(packets, cuts, seed, disorder):
    rng = np.random.default_rng(seed)
    jostled = np.argsort(np.arange(6000) + (rng.random(6000) < disorder) * rng.integers(0, 9, 6000))
    rows = packets.rows[jostled][rng.random(6000) >= disorder]
    whole, tally = run(packets.data, [rows])
    assert whole.height > 10
    pieces, pieces_tally = run(packets.data, np.split(rows, sorted(cuts)))
    assert (pieces.rows(), pieces_tally) == (whole.rows(), tally)


def test_rows_come_in_the_order_that_they_settle():
    rows = pl.concat(CaptureReader([Source(DEMO)]).procedures())
    assert rows["settled_at"].is_sorted()
    assert rows["id"].is_unique().all()
    assert (rows["time"] <= rows["end_time"]).all()
    assert (rows["end_time"] <= rows["settled_at"]).all()


@given(st.integers(0, 2**32), st.sampled_from([0.0005, 0.005, 0.05]))
def test_mutated_packets_are_survived(packets, seed, rate):
    rng, data = np.random.default_rng(seed), packets.data.copy()
    places = rng.integers(0, len(data), int(rate * len(data)))
    data[places] = rng.choice([0, 1, 0x7F, 0x80, 0xC1, 0xFF, *rng.integers(0, 256, 6)], len(places))
    rows = packets.rows.copy()
    rows["end"] -= (rng.random(len(rows)) < rate) * rng.integers(0, 40, len(rows))
    procedures, _ = run(data, np.array_split(rows, 2))
    assert procedures["subscriber"].null_count() == 0
    assert procedures["imsi"].drop_nulls().str.contains(r"^\d{6,15}$").all()


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return Ue(Core(proxies=1)).live().save(tmp_path_factory.mktemp("small") / "core.pcap")


@given(st.integers(0, 2**32))
def test_mutated_files_are_survived(small_file, seed):
    rng, data = random.Random(seed), bytearray(small_file.read_bytes())
    for _ in range(rng.randrange(1, 30)):
        start = rng.randrange(len(data))
        data[start : start + rng.randrange(8)] = rng.randbytes(rng.randrange(8))
    path = small_file.with_name("mutated")
    path.write_bytes(data)
    if data[:4] != small_file.read_bytes()[:4]:
        with pytest.raises(InputError):
            read(path)
    else:
        whole, pieces = read(path), read(path, block_bytes=rng.randrange(1, 2000))
        assert (whole[0].rows(), whole[1]) == (pieces[0].rows(), pieces[1])


def test_small_limits_lose_no_attempt(monkeypatch):
    def registrations():
        rows = pl.concat(CaptureReader([Source(DEMO)], ["N2"]).procedures())
        return rows.filter(procedure="registration").height

    expected = registrations()
    monkeypatch.setattr(ledger, "MAX_UNSETTLED", 8)
    monkeypatch.setattr(memory, "MAX_ENTRIES", 8)
    assert registrations() == expected


def test_a_memory_forgets_only_what_is_not_used():
    names = memory.Memory(lifetime=10)
    names["used"], names["unused"] = 1, 2
    for clock in (10, 20, 30):
        names.age(clock)
        assert names["used"] == 1
    assert names["unused"] is None
