"""The NWDAF's services and the cells' demand, from a full store that is being written to."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, product
from threading import Event

import httpx
import numpy as np
import polars as pl

from benchmarks.harness import CELLSIGHT, ROOT, Bench, Figure
from cellsight.store import Store
from cellsight.store.folder import TIMELINE_SCHEMA
from tests.server.nwdaf.consumer import (
    ABNORMAL,
    ANALYTICS,
    STORM,
    SUBSCRIPTIONS,
    listening,
    offender,
    record,
    storm,
    supi,
)

INCIDENTS, STORM_SIZE, UES, CALLS = 100_000, 20, 500, 40
ONE_UE = {"tgt-ue": json.dumps({"supis": [supi(77)]})}
AN_HOUR = {"ana-req": '{"startTs": "2026-01-01T13:00:00Z", "endTs": "2026-01-01T14:00:00Z"}'}


def rows(bench: Bench) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        store, numbers = _filled(folder), count(INCIDENTS)
        with _served(folder) as client:
            with _meanwhile(lambda: record(store, offender(next(numbers), "closed"))):
                scopes = {"one UE": ONE_UE, "an hour": AN_HOUR, "everything": {}}
                for event, (scope, query) in product((ABNORMAL, STORM), scopes.items()):
                    yield _calls(
                        f"{event}, {scope}", client, ANALYTICS, **query, **{"event-id": event}
                    )
                yield _calls(f"Demand of {UES} UEs", client, "/api/demand")
            yield _notifications(store, client, numbers)


def _filled(folder: str) -> Store:
    """Each storm is followed by its members, and all of them are different subscribers."""
    store, alerts = Store(folder, create=True), []
    for number in range(INCIDENTS):
        id, dnn = f"s{number // STORM_SIZE}", f"dnn{number % 3}"
        if number % STORM_SIZE:
            evidence = {"network_incident": id, "dnn": dnn, "period_s": 0.5 + number % 97 / 10}
            alerts.append(offender(number, "closed", at_s=number, **evidence))
        else:
            alerts.append(storm(id, "closed", at_s=number, amf_ip={"10.0.0.1": STORM_SIZE}))
    record(store, *alerts)
    seconds = [
        (second * 10**6, "gnb", ue % 4, f"{ue:#x}", ("URLLC", "eMBB")[ue % 2], 9, 1.0, 99, 999)
        for second, ue in product(range(600), range(UES))
    ]
    store.extend_timeline(pl.DataFrame(seconds, TIMELINE_SCHEMA, orient="row"))
    return store


@contextmanager
def _served(folder: str) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*CELLSIGHT, "serve", "--data", folder, "--port", str(port)]
    options = {"headers": {"Authorization": "Bearer bench"}, "trust_env": False, "timeout": 60}
    with (
        subprocess.Popen(
            command, cwd=ROOT, env=os.environ | {"CELLSIGHT_TOKEN": "bench"}
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", http1=False, http2=True, **options) as it,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    it.get("/health")
                    break
                time.sleep(0.1)
            yield it
        finally:
            server.terminate()


@contextmanager
def _meanwhile(write: Callable[[], None]) -> Iterator[None]:
    def keep_writing() -> None:
        while not stop.wait(0.2):
            write()

    stop = Event()
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(keep_writing)
        try:
            yield
        finally:
            stop.set()
        writing.result()


def _calls(work: str, client: httpx.Client, path: str, **query: str) -> Figure:
    responses = [client.get(path, params=query) for _ in range(CALLS)]
    assert {it.status_code for it in responses} == {200}
    slow_s = np.percentile([it.elapsed.total_seconds() for it in responses], 95)
    value = f"{slow_s * 1000:.0f} ms, for {len(responses[-1].content) / 1000:,.1f} kB"
    return Figure(f"{work}, {INCIDENTS:,} incidents stored (95th percentile)", value, "200 ms")


def _notifications(store: Store, client: httpx.Client, numbers: Iterator[int]) -> Figure:
    delays_s = []
    with listening(None) as inbox:
        order = {"eventSubscriptions": [{"event": ABNORMAL}], "notificationURI": inbox.uri}
        location = client.post(SUBSCRIPTIONS, json=order).headers["location"]
        for _ in range(CALLS):
            number, start = next(numbers), time.perf_counter()
            record(store, offender(number))
            assert supi(number).encode() in inbox.bodies.get(timeout=60)
            delays_s.append(time.perf_counter() - start)
        client.delete(location)
    work = f"From an incident to its NWDAF notification (the slowest of {CALLS})"
    return Figure(work, f"{max(delays_s) * 1000:.0f} ms", "1 s")
