"""How long `watch` takes from the record that decides to the line that tells."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np
from confluent_kafka import Producer
from xopen import xopen

from benchmarks.harness import CELLSIGHT, Bench, Figure
from cellsight.demo import LOG

_OFFENDERS, _INNOCENTS_PER_TICK, _TICK_S, _RUN_S = 300, 20, 0.01, 40
_LINES, _WARM_UP_LINES = 3000, 20_000


def figures(bench: Bench, url: str) -> Iterator[Figure]:
    feed = bench.folder / "growing"

    def append(records: list[dict]) -> None:
        with feed.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    producer = Producer({"bootstrap.servers": url.split("/")[2], "linger.ms": 0})

    def produce(records: list[dict]) -> None:
        for record in records:
            producer.produce(url.split("/")[3], json.dumps(record), record["imsi"])
        producer.poll(0)

    feed.write_bytes(b"")
    for name, source, send in ("a growing table", feed, append), ("Kafka", url, produce):
        with _watching(bench, source, "--alerts") as alerts:
            delays = _alert_delays(send, alerts)
        producer.flush()
        yield Figure(f"From deciding record to alert, {name}", _percentiles(delays), "1,000 ms")
    feed.write_bytes(b"")
    with _watching(bench, feed, "--verdicts") as verdicts:
        delays = _verdict_delays(feed, verdicts)
    yield Figure("From log line to verdict", _percentiles(delays), "10 ms")


@contextmanager
def _watching(bench: Bench, source: object, option: str) -> Iterator[BinaryIO]:
    shutil.rmtree(data := bench.folder / "data", ignore_errors=True)
    (out := bench.folder / "told.jsonl").write_bytes(b"")
    command = [*CELLSIGHT, "watch", str(source), "--data", data, option, out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as watch, out.open("rb") as told:
        try:
            time.sleep(8)
            yield told
        finally:
            watch.terminate()


def _alert_delays(send: Callable[[list[dict]], None], alerts: BinaryIO) -> list[float]:
    """Offenders join one by one, each with a session a second, among 2,000 records a second."""
    delays, innocents, unread, start = [], count(450_050_000_000_000), b"", time.time()
    ticks, per_second = int(_RUN_S / _TICK_S), round(1 / _TICK_S)
    for tick in range(ticks):
        time.sleep(max(start + tick * _TICK_S - time.time(), 0))
        joined = (500 + 7 * n for n in range(_OFFENDERS))
        due = [at for at in joined if at <= tick and (tick - at) % per_second == 0]
        imsis = [450_060_000_000_000 + at for at in due]
        imsis += [next(innocents) for _ in range(_INNOCENTS_PER_TICK)]
        send([{"imsi": str(imsi), "time": round(time.time(), 6)} for imsi in imsis])
        *lines, unread = (unread + alerts.read()).split(b"\n")
        for alert in map(json.loads, lines):
            if (alert["event"], alert["kind"]) == ("opened", "subscriber"):
                decided = datetime.fromisoformat(alert["last_seen"]).timestamp()
                delays.append(time.time() - decided)
    assert len(delays) == _OFFENDERS, f"only {len(delays)} offenders were told of"
    return delays


def _verdict_delays(log: Path, verdicts: BinaryIO) -> list[float]:
    """A real log's lines, each written once the one before has its verdict."""
    with xopen(LOG, "rb") as file:
        lines = file.readlines()
    delays = []
    with log.open("ab", buffering=0) as growing:
        growing.write(b"".join(lines[:_WARM_UP_LINES]))
        time.sleep(3)
        verdicts.read()
        for line in [it for it in lines[_WARM_UP_LINES:] if b"SCH: rnti" in it][: 1 + _LINES]:
            start = time.perf_counter()
            growing.write(line)
            while not verdicts.read():
                assert time.perf_counter() - start < (5 if delays else 60), f"no verdict: {line!r}"
                time.sleep(0.0002)
            delays.append(time.perf_counter() - start)
    return delays[1:]  # the first may have waited for the warm-up's kernels to compile


def _percentiles(delays: list[float]) -> str:
    median, worst = np.percentile(delays, [50, 99]) * 1000
    return f"median {median:,.1f} ms, 99th percentile {worst:,.1f} ms"
