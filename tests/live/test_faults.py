"""Whatever is killed mid-stream, no incident is lost and none is told twice."""

import random
import signal
import time
from contextlib import contextmanager
from threading import Timer
from uuid import uuid4

import pytest

from cellsight import storms
from cellsight.store import Store
from services import Services
from tests.live.running import (
    PATIENCE_S,
    assert_each_told_once,
    incidents_in,
    procedures_in,
    start,
    wait_for,
)


@contextmanager
def processes(module="cellsight"):
    started = []

    def spawn(*arguments):
        started.append(start(*arguments, "--exit-at-end", module=module))
        return started[-1]

    try:
        yield spawn
    finally:
        for process in started:
            kill(process)


def kill(process):
    process.kill()
    process.wait()


def stored_rows(data):
    return sum(part.rows for part in Store(data, create=True).procedures.parts())


def check(hour, data, alerts):
    expected = storms.detect(hour)
    assert expected["kind"].n_unique() == 2
    assert incidents_in(data).equals(expected)
    assert_each_told_once(alerts, expected)
    assert procedures_in(data)["id"].sort().equals(storms.records(hour)["id"].sort())


def test_a_killed_watch(fault_seed, hour, data, alerts, monkeypatch):
    chance, total = random.Random(fault_seed), len(storms.records(hour))
    monkeypatch.setenv("CELLSIGHT_CHECKPOINT_S", str(chance.choice([0.05, 0.4, 60])))
    arguments = ["watch", hour, "--data", data, "--alerts", alerts]
    with processes() as spawn:
        for share in sorted(chance.uniform(0.05, 0.9) for _ in range(2)):
            process = spawn(*arguments, "--speed", chance.choice([1000, 2000]))
            wait_for(lambda share=share: stored_rows(data) > share * total)
            time.sleep(chance.uniform(0, 0.05))
            kill(process)
        assert spawn(*arguments).wait() == 0
    check(hour, data, alerts)


@pytest.fixture(scope="module")
def own_servers(servers, worker_id):
    own = Services(
        servers.kafka.port + 100 + 10 * int(worker_id[2:] if worker_id != "master" else 0)
    )
    try:
        own.start()
        yield own
    finally:
        own.stop()


def test_a_cluster_in_which_everything_fails(
    fault_seed, own_servers, hour, data, alerts, monkeypatch
):
    chance, total = random.Random(fault_seed), len(storms.records(hour))
    url = f"{own_servers.kafka_url}/faults-{uuid4().hex}"
    for name, value in {
        "CHECKPOINT_S": chance.choice([0.3, 1, 60]),
        "CLUSTER__REDIS": own_servers.redis_url,
        "CLUSTER__KAFKA_OPTIONS__HEARTBEAT_INTERVAL_MS": 300,
        "CLUSTER__KAFKA_OPTIONS__SESSION_TIMEOUT_MS": 2000,
    }.items():
        monkeypatch.setenv(f"CELLSIGHT_{name}", str(value))

    with processes("tests.live.crowded" if fault_seed % 2 else "cellsight") as spawn:

        def add_worker():
            workers.append(spawn("watch", url, "--data", data, "--alerts", alerts))

        def replace_worker():
            kill(workers.pop(chance.randrange(len(workers))))
            add_worker()

        def freeze_worker():
            """For longer than its session, so that it wakes to a share that others have taken."""
            (worker := chance.choice(workers)).send_signal(signal.SIGSTOP)
            Timer(chance.uniform(2.5, 4), worker.send_signal, [signal.SIGCONT]).start()

        def restart_collector():
            if collectors:
                kill(collectors.pop())
            collectors.append(spawn("collect", hour, "--to", url, "--speed", 400))

        def restart(server):
            server.stop(signal.SIGKILL)
            server.start()

        workers, collectors = [], []
        for step in add_worker, add_worker, restart_collector:
            step()
        faults = [add_worker, replace_worker, freeze_worker, restart_collector]
        faults += [lambda: restart(own_servers.kafka), lambda: restart(own_servers.redis)]
        chance.shuffle(faults)
        for number, fault in enumerate(faults):
            share = (number + chance.random()) / 8
            wait_for(lambda share=share: stored_rows(data) > share * total)
            # The collector waits while a server starts, or the stream would be over by then.
            (collector := collectors[0]).send_signal(signal.SIGSTOP)
            fault()
            collector.send_signal(signal.SIGCONT)
        assert [it.wait(PATIENCE_S) for it in [*collectors, *workers]] == [0] * 4
    check(hour, data, alerts)
