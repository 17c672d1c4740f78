"""`watch`: its rate from Kafka, and its memory. All inputs here are simulated."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import polars as pl
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks import latency
from benchmarks.harness import Bench, Cost, Figure, Row, cellsight, process
from cellsight import storms, tables
from cellsight.store import Store
from services import Services

_SCENARIO = """
seconds = 43200
[network]
subscribers = 625000
gnbs = 1500
[[loops]]
does = "recreate"
subscribers = 200
start_s = 600
seconds = 600
period_s = [1, 7]
"""
_XDR = ("imsi", "gnb_ip", "amf_ip", "smf_ip", "upf_ip")
_JSON_RECORDS = 3_000_000
_REPEATS = 3
"""The best counts, as in the other groups: the first run may have kernels to compile."""
_QUIX = "quixstreams==3.28.2"


def rows(bench: Bench) -> Iterator[Row | Figure]:
    servers = Services()
    if not (servers.kafka.is_up() and servers.redis.is_up()):
        print("\nLeft out, since Kafka and Redis are not running: run `make services` first.")
        return
    os.environ["CELLSIGHT_CLUSTER__REDIS"] = servers.redis_url
    table = bench.made("half-day.parquet", _simulate)
    count = pl.scan_parquet(table).select(pl.len()).collect().item()
    cost = min(_watch(bench, table, count) for _ in range(_REPEATS))
    yield Row("Embedded, from a table", count, "records", cost)

    url = f"{servers.kafka_url}/bench-{uuid4().hex}"
    cost = cellsight("collect", table, "--to", url, "--exit-at-end")
    yield Row("A collector", count, "records", cost)
    cost = _work(bench, url, count)
    yield Row("A worker, batched messages", count, "records", cost, target="500,000/s")

    # A collector that keeps up with its source sends what it has, and so fills no message.
    url = f"{servers.kafka_url}/bench-{uuid4().hex}"
    cellsight("collect", table, "--to", url, "--speed", 1000, "--exit-at-end")
    yield Row("A worker, small batches", count, "records", _work(bench, url, count))

    url = _json_topic(servers, table, _JSON_RECORDS)
    ours, theirs = _work(bench, url, _JSON_RECORDS), _quix(bench, url)
    work, target = "A worker, JSON messages", "150,000/s; 5 times"
    yield Row(work, _JSON_RECORDS, "records", ours, "Quix Streams", theirs, target)

    yield from _memory(bench)
    yield from latency.figures(bench, f"{servers.kafka_url}/bench-{uuid4().hex}")


def _simulate(out: Path) -> None:
    (scenario := out.with_suffix(".toml")).write_text(_SCENARIO)
    tables.write_table(storms.iter_simulation(scenario, seed=11), out)


def _watch(bench: Bench, source: object, count: int) -> Cost:
    shutil.rmtree(data := bench.folder / "data", ignore_errors=True)
    cost = cellsight("watch", source, "--data", data, "--exit-at-end")
    assert sum(part.rows for part in Store(data).procedures.parts()) == count
    return cost


def _work(bench: Bench, url: str, count: int) -> Cost:
    """Each group reads the topic from its start, and has a state of its own."""
    return min(_watch(bench, f"{url}?group=run-{run}", count) for run in range(_REPEATS))


def _json_topic(servers: Services, table: Path, count: int) -> str:
    name, options = f"bench-{uuid4().hex}", {"bootstrap.servers": servers.kafka_url[8:]}
    admin, producer = AdminClient(options), Producer(options)
    admin.create_topics([NewTopic(name, 6)])[name].result()
    records = pl.read_parquet(table, n_rows=count)
    seconds = pl.col("settled_at").dt.epoch("us") / 1e6
    for part in records.select(*_XDR, "procedure", "outcome", time=seconds).iter_slices(50_000):
        for key, line in zip(part["imsi"], part.write_ndjson().splitlines(), strict=True):
            producer.produce(name, line, key)
        producer.flush()
    return f"{servers.kafka_url}/{name}"


def _quix(bench: Bench, url: str) -> Cost:
    """In an environment of its own, since it pins the Kafka client."""
    python = bench.folder / "quix" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", _QUIX], check=True)
    return process(python, "-m", "benchmarks.peers.quix_count", *url.split("/")[2:], _JSON_RECORDS)


def _memory(bench: Bench) -> Iterator[Figure]:
    def peak(name: str, records: int, seconds: int, subscribers: int) -> str:
        write = partial(_write_sessions, records, seconds, subscribers)
        return f"{_watch(bench, bench.made(name, write), records).peak_mb:,.0f} MB"

    active = peak("active.parquet", 6_000_000, 600, 1_000_000)
    yield Figure("Peak memory, 1 million subscribers, each every 100 s", active, "1,000 MB")
    peaks = [peak(f"new-{n}.parquet", n * 720_000, n * 3600, n * 720_000) for n in (6, 12, 24)]
    yield Figure("Peak after 6, 12 and 24 hours, 200 new IMSIs a second", ", ".join(peaks), "flat")


def _write_sessions(records: int, seconds: int, subscribers: int, out: Path) -> None:
    def frame(numbers: np.ndarray) -> pl.DataFrame:
        micros = 1_700_000_000_000_000 + numbers * (seconds * 1_000_000 // records)
        imsis = pl.Series(450_050_000_000_000 + numbers % subscribers).cast(pl.String)
        return pl.DataFrame(
            {"imsi": imsis, "time": pl.Series(micros, dtype=pl.Datetime("us", "UTC"))}
        )

    tables.write_table(map(frame, np.array_split(np.arange(records), records // 200_000)), out)
