"""Keeps `watch` and `collect` running while a test feeds them, and reads what they found."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import polars as pl
from xopen import xopen

from cellsight.store import Store
from cellsight.storms.incidents import SCHEMA

PATIENCE_S = 180
"""Only a failing test waits this long."""


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextmanager
def running(verb, *sources, **options):
    """On a thread. Gives a `wait_for` that also raises the run's own error."""
    stop = Event()
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(verb, *sources, stop=stop, **options)

        def until(condition=run.done):
            return wait_for(lambda: (run.done() and run.result()) or condition())

        try:
            yield until
        finally:
            stop.set()
        run.result()


def start(*arguments, prefix=(), module="cellsight", **options):
    command = [*prefix, sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, **options)


def unpacked(path):
    with xopen(path, "rb") as file:
        return file.read()


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def lines_of(path):
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole]


def incidents_in(folder):
    return Store(folder).incidents.table().select(*SCHEMA)


def procedures_in(folder):
    return Store(folder, create=True).procedures.between(0, 2**63 - 1).sort("seq").collect()


def assert_each_told_once(alerts, incidents):
    """Every incident opens once, is updated in order, and closes once as `incidents` has it."""
    told = pl.DataFrame(lines_of(alerts), infer_schema_length=None)
    assert set(told["id"]) == set(incidents["id"])
    summaries = dict(incidents.select("id", "summary").rows())
    for (id,), own in told.group_by("id"):
        assert own["event"].to_list() == ["opened", *["updated"] * (len(own) - 2), "closed"]
        assert own["revision"].to_list() == sorted(set(own["revision"]))
        assert own["summary"][-1] == summaries[id]


def verdicts_in(*paths):
    columns = {"source": pl.String, "ue": pl.String, "slice": pl.String, "confidence": pl.Float32}
    return pl.concat(pl.read_ndjson(path, schema=columns) for path in paths if path.stat().st_size)


def assert_same_verdicts(live, from_file):
    names = ["ue", "slice", "confidence"]
    assert live.select(names).equals(from_file.select(names).cast({"slice": pl.String}))


def loop(imsi, start_s, turns, period_s=2):
    """One subscriber's XDRs."""
    return [{"imsi": imsi, "time": round(start_s + n * period_s, 3)} for n in range(turns)]


def as_csv(records):
    return "".join(f"{record['imsi']},{record['time']}\n" for record in records).encode()
