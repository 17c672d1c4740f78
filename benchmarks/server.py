"""How long each page and API call takes on a large data folder, while `watch` writes to it.

The procedures are simulated, and stored by `watch`. Its own incidents are then copied, each onto
another subscriber and time, until there are enough. The UEs' timeline is made up.
"""

import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.harness import CELLSIGHT, Bench, Figure, cellsight
from cellsight import storms
from cellsight.store import Store
from cellsight.store.folder import TIMELINE_SCHEMA

PROCEDURES, INCIDENTS, OPEN_INCIDENTS = 10_000_000, 100_000, 2000
UES, RADIO_S = 50, 7200
WRITTEN, SPEED = 2_000_000, 10
"""What `watch` replays meanwhile: about 1,800 procedures a second."""
REQUESTS = 40
TOKEN = "for-the-benchmark"

_STORM = """
[[loops]]
does = "recreate"
subscribers = 200
start_s = {start}
seconds = 600
period_s = [1, 7]
"""
SCENARIO = """
seconds = 86400
[network]
subscribers = 625000
gnbs = 1500
amfs = 4
smfs = 4
upfs = 12
[[outages]]
node = "upf"
start_s = 20000
seconds = 300
""" + "".join(_STORM.format(start=start) for start in range(1800, 80_000, 5400))


def rows(bench: Bench) -> Iterator[Figure]:
    made = bench.made("server", _make)
    shutil.rmtree(data := bench.folder / "server-in-use", ignore_errors=True)
    shutil.copytree(made / "data", data)
    store = Store(data)
    requests = _requests(store)
    with ExitStack() as stack:
        server = stack.enter_context(_started("serve", "--data", data, "--port", 0))
        url = re.search(r"http://[\d.]+:\d+", server.stderr.readline())[0]
        stack.enter_context(
            _started("watch", made / "later.parquet", "--data", data, "--speed", SPEED)
        )
        headers = {"Authorization": f"Bearer {TOKEN}"}
        client = stack.enter_context(
            httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
        )
        began = time.perf_counter()
        client.get("/?span_s=86400").raise_for_status()
        yield Figure("First page after a start: 24 hours", f"{time.perf_counter() - began:.1f} s")

        stored = _stored(store)
        assert stored >= PROCEDURES
        deadline = time.monotonic() + 120
        while _stored(store) == stored:
            assert time.monotonic() < deadline, "watch wrote nothing"
            time.sleep(0.2)

        stored, began = _stored(store), time.perf_counter()
        taken: dict[str, list[float]] = {name: [] for name in requests}
        for turn in range(REQUESTS):
            for name, (method, paths, body) in requests.items():
                answer = client.request(method, paths[turn % len(paths)], json=body)
                taken[name].append(answer.raise_for_status().elapsed.total_seconds() * 1000)
        rate = (_stored(store) - stored) / (time.perf_counter() - began)
    yield Figure("Stored by `watch` meanwhile", f"{rate:,.0f} procedures a second")
    for name, times in taken.items():
        median, high = np.percentile(times, [50, 95])
        yield Figure(name, f"{median:.0f} ms median, {high:.0f} ms at 95%", "200 ms at 95%")
    shutil.rmtree(data)


def _requests(store: Store) -> dict[str, tuple[str, list[str], object]]:
    """Each turn asks about another incident or subscriber."""
    incidents = store.incidents.table().sample(fraction=1, shuffle=True, seed=0)
    real = incidents.filter(~pl.col("id").str.starts_with("copy"))
    offences = real.filter(kind="subscriber")[:REQUESTS]
    ordinary = incidents.filter(pl.col("id").str.starts_with("copy"))[:REQUESTS]
    both = {
        "Overview, 15 minutes": ["overview"],
        "Overview, 24 hours": ["overview?span_s=86400"],
        "Incidents": ["incidents"],
        "Incidents, search for an IMSI": [f"incidents?q={it}" for it in ordinary["imsi"]],
        "Incidents, text that is in none": ["incidents?q=no+such+DNN"],
        "Incidents, filters that find none": ["incidents?severity=low&mark=none&state=open"],
        "Offender's incident": [f"incidents/{id}" for id in offences["id"]],
        "Network incident": [f"incidents/{id}" for id in real.filter(kind="network")["id"]],
        "Offender": [f"subscribers/{it}" for it in offences["imsi"]],
        "Ordinary subscriber": [f"subscribers/{it}" for it in ordinary["imsi"]],
        "Slices": ["slices"],
        "Models": ["models"],
    }
    requests: dict[str, tuple[str, list[str], object]] = {}
    for name, paths in both.items():
        pages = ["/" + path.removeprefix("overview") for path in paths]
        requests[f"{name}: page"] = "GET", pages, None
        requests[f"{name}: API"] = "GET", [f"/api/{path}" for path in paths], None
    for path in "block-list", "upload", "docs":
        requests[f"`/{path}`"] = "GET", [f"/{path}"], None
    for path in "sources", "bans", "allowed", "audit", "labels", "demand":
        requests[f"`/api/{path}`"] = "GET", [f"/api/{path}"], None
    marks = [f"/api/incidents/{id}/mark" for id in ordinary["id"]]
    bans = [f"/api/bans/{imsi}" for imsi in ordinary["imsi"]]
    return requests | {"Mark": ("PUT", marks, {"mark": "false"}), "Ban": ("PUT", bans, None)}


def _stored(store: Store) -> int:
    return sum(part.rows for part in store.procedures.parts())


@contextmanager
def _started(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    is_read = arguments[0] == "serve"
    with subprocess.Popen(
        [*CELLSIGHT, *map(str, arguments)],
        env=os.environ | {"CELLSIGHT_TOKEN": TOKEN},
        stderr=subprocess.PIPE if is_read else subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def _make(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (earlier := folder / "earlier").mkdir(parents=True)
    (scenario := folder / "scenario.toml").write_text(SCENARIO)
    count, later, victims = 0, [], []
    for number, frame in enumerate(storms.iter_simulation(scenario)):
        frame = frame.drop("label", "behaviour")
        if count < PROCEDURES:
            frame.write_parquet(earlier / f"{number:05}.parquet")
            victims.append(frame.drop_nulls("imsi").select("imsi", "time").gather_every(90))
        else:
            later.append(frame)
        count += len(frame)
        if sum(map(len, later)) >= WRITTEN:
            break
    pl.concat(later).write_parquet(folder / "later.parquet")
    pl.scan_parquet(earlier).sink_parquet(whole := folder / "earlier.parquet")
    shutil.rmtree(earlier)
    cellsight("watch", whole, "--data", folder / "data", "--exit-at-end")
    whole.unlink()
    store = Store(folder / "data")
    _copy_incidents(store, pl.concat(victims))
    store.extend_timeline(_timeline(int(later[0]["time"].dt.epoch("s")[0])))
    store.database.query("PRAGMA wal_checkpoint(TRUNCATE)")


def _copy_incidents(store: Store, victims: pl.DataFrame) -> None:
    real = store.incidents.table()
    count = INCIDENTS - len(real)
    chosen = victims.sample(count, seed=0).sort("time")
    copies = real.filter(kind="subscriber").sample(count, with_replacement=True, seed=0)
    number = pl.int_range(count)
    store.incidents.record(
        copies.with_columns(
            pl.col("first_seen", "detected_at", "last_seen")
            - pl.col("first_seen")
            + chosen["time"],
            id=pl.format("copy{}", number.shuffle(0)),
            subscriber=chosen["imsi"],
            imsi=chosen["imsi"],
            event=pl.when(number < count - OPEN_INCIDENTS)
            .then("event")
            .otherwise(pl.lit("opened")),
        )
    )


def _timeline(end_s: int) -> pl.DataFrame:
    luck = random.Random(0)
    seconds = [
        (second * 10**6, "gnb.log", ue % 3, f"{0x4601 + ue:#x}", name, 400, 0.99, prbs, 80 * prbs)
        for ue in range(UES)
        for name in [("URLLC", "eMBB", "mMTC")[ue % 3]]
        for second in range(end_s - RADIO_S, end_s)
        if (prbs := luck.randrange(-100, 1000)) > 0
    ]
    return pl.DataFrame(seconds, TIMELINE_SCHEMA, orient="row")
