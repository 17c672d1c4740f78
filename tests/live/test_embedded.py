"""`watch` in one process: the same findings as a file run, and what it does besides."""

import json
import os
import resource
import signal
import socket
import subprocess
import time
from dataclasses import replace
from threading import Event
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest

from cellsight import InputError, slices, storms
from cellsight.demo import CAPTURE, LOG
from cellsight.live import watch
from cellsight.live.sources.feeds import Surroundings
from cellsight.live.tap import Tap
from cellsight.settings import load_settings
from cellsight.store import Store
from cellsight.storms.models import MODELS
from tests.live.running import (
    append,
    as_csv,
    assert_each_told_once,
    assert_same_verdicts,
    incidents_in,
    lines_of,
    loop,
    procedures_in,
    running,
    start,
    verdicts_in,
    wait_for,
)

METHODS = ["default", "paper"]
THEN = 1_630_685_516
IMSI, OTHER = "001010000000001", "001010000000002"


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "xdr.csv").write_bytes(b"imsi,time\n")
    return path


def accused(alerts, event="opened"):
    return [line["imsi"] for line in lines_of(alerts) if line["event"] == event and line["imsi"]]


@pytest.mark.parametrize("method", METHODS)
def test_incidents_are_a_file_run_s(shared, core_run, method, data, alerts):
    capture = shared / "core-lab" / core_run / "capture.pcap.zst"
    watch(capture, data=data, alerts=alerts, method=method, exit_at_end=True)
    expected = storms.detect(capture, method=method)
    assert incidents_in(data).equals(expected)
    assert procedures_in(data).drop("seq").equals(storms.records(capture))
    if len(expected):
        assert_each_told_once(alerts, expected)


@pytest.mark.parametrize("method", METHODS)
def test_verdicts_are_a_file_run_s(shared, radio_run, method, data, tmp_path):
    log, verdicts = shared / "ran-lab" / radio_run / "gnb.log.zst", tmp_path / "verdicts.jsonl"
    watch(log, data=data, verdicts=verdicts, method=method, exit_at_end=True)
    expected = slices.classify(log, method=method)
    assert_same_verdicts(verdicts_in(verdicts), expected)
    stored = Store(data).timeline().group_by("slice").agg(pl.sum("records"))
    assert dict(stored.rows()) == dict(
        expected.filter(pl.col("slice") != "idle")["slice"].value_counts().rows()
    )


def test_captures_of_one_network_are_merged(shared, data):
    paths = sorted((shared / "core-public").glob("open5gs-upf-down-*/capture.*"))
    watch(*paths, data=data, exit_at_end=True)
    assert len(paths) == 3
    assert procedures_in(data).drop("seq").equals(storms.records(*paths))


def test_a_second_run_repeats_nothing(data, alerts, demo_incidents):
    for _ in range(2):
        watch(CAPTURE, LOG, data=data, alerts=alerts, exit_at_end=True)
    assert_each_told_once(alerts, demo_incidents)
    assert procedures_in(data)["id"].is_unique().all()
    active = slices.classify(LOG).filter(pl.col("slice") != "idle")
    assert Store(data).timeline()["records"].sum() == len(active)


def test_an_older_recording_can_be_studied_after_a_newer_one(data, alerts, table):
    append(table, as_csv(loop(IMSI, THEN, 30)))
    with running(watch, CAPTURE, data=data) as until:
        until(lambda: len(procedures_in(data)))
    watch(table, data=data, alerts=alerts, exit_at_end=True)
    assert accused(alerts, "closed").count(IMSI) == 1


def test_a_stop_keeps_incidents_open_for_the_next_run(data, alerts, table):
    records = loop(IMSI, THEN, 40)
    append(table, as_csv(records[:20]))
    with running(watch, table, data=data, alerts=alerts) as until:
        until(lambda: accused(alerts))
    assert not accused(alerts, "closed")
    append(table, as_csv(records[20:]))
    watch(table, data=data, alerts=alerts, exit_at_end=True)
    assert_each_told_once(alerts, storms.detect(table))


def test_rows_of_one_instant_that_come_one_by_one_are_a_file_run_s(data, table):
    with running(watch, table, data=data, lateness_s=0) as until:
        for count in 1, 2, 3:
            append(table, as_csv(loop(IMSI, THEN, 1)))
            until(lambda count=count: len(procedures_in(data)) == count)
    assert procedures_in(data)["id"].equals(storms.records(table)["id"])


def test_a_table_that_is_written_anew_adds_only_its_new_rows(data, table):
    records = loop(IMSI, THEN, 21)
    append(table, as_csv(records[:20]))
    with running(watch, table, data=data) as until:
        until(lambda: len(procedures_in(data)) == 20)
        (export := table.with_suffix(".new")).write_bytes(b"imsi,time\n" + as_csv(records))
        export.replace(table)
        until(lambda: len(procedures_in(data)) > 20)
    assert procedures_in(data)["id"].equals(storms.records(table)["id"])


def test_a_wild_time_and_a_spoiled_row_cost_only_themselves(data, alerts, table, tmp_path):
    records = loop(IMSI, THEN, 60)
    with running(watch, table, data=data, alerts=alerts) as until:
        append(table, as_csv(records[:20]))
        until(lambda: accused(alerts))
        append(table, as_csv(loop(OTHER, THEN + 3e8, 1)) + b"4.5E+14,1630685556\n")
        until(lambda: Store(data).database.query("SELECT 1 FROM dead_letters"))
        append(table, as_csv(records[20:]))
        until(lambda: len(procedures_in(data)) == len(records))
    assert not accused(alerts, "closed")
    spoiled, wild = Store(data).database.query("SELECT * FROM dead_letters")
    assert (spoiled["place"], spoiled["content"]) == ("line 23", b"4.5E+14,1630685556")
    assert "spreadsheet has rounded" in spoiled["reason"]
    assert json.loads(wild["content"])["imsi"] == OTHER


def test_an_idle_source_does_not_stall_another_and_raises_its_own_alert(
    data, alerts, table, tmp_path
):
    (idle := tmp_path / "idle.pcap").touch()
    with running(watch, table, idle, data=data, alerts=alerts, silence_s=1) as until:
        append(table, as_csv(loop(IMSI, THEN, 30)))
        until(lambda: accused(alerts))

        def silences(event):
            lines = [line for line in lines_of(alerts) if line["event"] == event]
            return [
                json.loads(x["evidence"])["source"]
                for x in lines
                if x["behaviour"] == "silent source"
            ]

        until(lambda: str(idle) in silences("opened") and str(table) in silences("opened"))
        later = iter(loop(OTHER, THEN + 60, 10_000, 0.01))
        until(lambda: append(table, as_csv([next(later)])) or silences("closed"))
    assert set(silences("closed")) == {str(table)}


def test_a_quiet_source_s_incidents_close_with_the_clock(data, alerts, table, monkeypatch):
    append(table, as_csv(loop(IMSI, time.time() - 60, 30)))
    with running(watch, table, data=data, alerts=alerts) as until:
        until(lambda: len(procedures_in(data)) == 30)
        assert not accused(alerts, "closed")
        for clock in time.time, time.monotonic:
            monkeypatch.setattr(time, clock.__name__, lambda clock=clock: clock() + 200)
        assert until(lambda: accused(alerts, "closed")) == [IMSI]


def test_metrics_count_records_late_ones_and_incidents(data, table):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def scraped(*lines):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as reply:
            return set(lines) <= set(reply.read().decode().splitlines())

    append(table, as_csv(loop(IMSI, THEN, 30)))
    with running(watch, table, data=data, metrics={"port": port}) as until:
        until(lambda: len(procedures_in(data)) == 30)
        append(table, as_csv(loop(OTHER, THEN + 40, 1)))
        until(
            lambda: scraped(
                f'cellsight_source_records_total{{source="{table}"}} 31.0',
                "cellsight_late_procedures_total 1.0",
                "cellsight_open_incidents 1.0",
            )
        )


def test_a_model_is_swapped_in_and_rolled_back_without_a_restart(
    data, alerts, table, tmp_path, cellsight, caplog
):
    bundled = MODELS.load()
    replace(bundled, metadata={**bundled.metadata, "threshold": 2.0}).save(tmp_path / "blind.model")
    caplog.set_level("INFO", "cellsight")
    with running(watch, table, data=data, alerts=alerts) as until:
        until(lambda: "Watching" in caplog.text)
        assert cellsight("models", "add", tmp_path / "blind.model", "--data", data).returncode == 0
        until(lambda: "model is now 20" in caplog.text)
        append(table, as_csv(loop(IMSI, THEN, 30)))
        until(lambda: len(procedures_in(data)) == 30)
        assert cellsight("models", "rollback", "storms", "--data", data).stdout == "bundled\n"
        until(lambda: "model is now the first one" in caplog.text)
        append(table, as_csv(loop(OTHER, THEN + 60, 30)))
        assert until(lambda: accused(alerts)) == [OTHER]
    assert "rolled back" in cellsight("models", "list", "--data", data).stdout


def test_a_model_that_would_accuse_everybody_is_refused(data, tmp_path, cellsight):
    bundled = MODELS.load()
    replace(bundled, metadata={**bundled.metadata, "threshold": 1e-300}).save(
        tmp_path / "rash.model"
    )
    times = [(n, THEN + n + at) for n in range(30) for at in (0, 31, 140, 185, 390)]
    records = [{"imsi": f"00101{n:010}", "time": time} for n, time in times]
    (table := tmp_path / "innocents.csv").write_bytes(b"imsi,time\n" + as_csv(records))
    watch(table, data=data, exit_at_end=True)
    done = cellsight("models", "add", tmp_path / "rash.model", "--data", data)
    assert (done.returncode, "--force" in done.stderr) == (1, True)
    assert Store(data).models.in_force("storms") is None


def test_sigterm_drains_a_pipe(data, alerts, pcap):
    with start(
        "watch",
        "-",
        "--data",
        data,
        "--alerts",
        alerts,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdin.write(pcap)
        process.stdin.flush()
        wait_for(lambda: accused(alerts))
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
        log = [json.loads(line) for line in process.stderr]
    assert procedures_in(data)["id"].sort().equals(storms.records(CAPTURE)["id"].sort())
    assert any(line.get("behaviour") == "session loop" for line in log)
    assert not any(imsi in json.dumps(log) for imsi in accused(alerts))


def test_a_full_disk_is_a_clear_error_and_spoils_nothing(data, alerts, demo_incidents):
    watch(CAPTURE, data=data.with_name("warm"), exit_at_end=True)  # so that nothing is compiled
    arguments = ["watch", CAPTURE, "--data", data, "--alerts", alerts, "--exit-at-end"]
    for limit in 40_000, 150_000, 300_000:
        process = start(
            *arguments,
            stderr=subprocess.PIPE,
            preexec_fn=lambda limit=limit: resource.setrlimit(
                resource.RLIMIT_FSIZE, (limit, limit)
            ),
        )
        last_words = process.communicate()[1].decode().splitlines()[-1]
        assert (process.returncode, last_words.startswith(f"cellsight: {data}")) == (1, True)
    assert start(*arguments).wait() == 0
    assert_each_told_once(alerts, demo_incidents)
    assert len(procedures_in(data)) == len(storms.records(CAPTURE))


def test_only_the_owner_can_read_what_is_stored(data, alerts):
    before = os.umask(0)
    try:
        watch(CAPTURE, data=data, alerts=alerts, exit_at_end=True)
    finally:
        os.umask(before)
    assert any(data.rglob("*.parquet"))
    assert not [path for path in [alerts, data, *data.rglob("*")] if path.stat().st_mode & 0o077]


def test_a_folder_takes_one_watch_at_a_time(data, table, caplog):
    caplog.set_level("INFO", "cellsight")
    with running(watch, table, data=data) as until:
        until(lambda: "Watching" in caplog.text)
        with pytest.raises(InputError, match="in use by another"):
            watch(table, data=data, exit_at_end=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is no file, folder or network interface"),
        (b"", "is empty"),
        (b"\0\1\2" * 99, "is binary"),
    ],
)
def test_a_source_that_cannot_be_read_is_named(tmp_path, data, content, cause):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    with pytest.raises(InputError, match=f"input: {cause}"):
        watch(tmp_path / "input", data=data, exit_at_end=True)


def test_a_replay_is_flowing_until_it_is_played_out(data):
    def states():
        rows = Store(data, create=True).database.query("SELECT state FROM sources WHERE records")
        return [row["state"] for row in rows]

    with running(watch, CAPTURE, data=data, speed=1, silence_s=1.5) as until:
        until(lambda: len(procedures_in(data)) and states())
        time.sleep(3)
        assert states() == ["flowing"]


@pytest.mark.parametrize("speed", [None, 1e9])
def test_a_replay_promises_no_time_past_its_last_row(tmp_path, speed):
    """A collector that is started again must come as far, or its partitions wait for ever."""
    (table := tmp_path / "xdr.csv").write_bytes(b"imsi,time\n" + as_csv(loop(IMSI, THEN, 10)))
    settings = load_settings(sources=[str(table)], exit_at_end=True, speed=speed)
    tap = Tap(Surroundings(settings, None, None, Event()), None)
    while not tap.has_ended:
        *_, stretch = tap.poll()
    assert stretch.through == (THEN + 18) * 10**9


def test_a_log_that_is_not_there_yet_stops_nothing(log, data, tmp_path):
    late, verdicts = tmp_path / "gnb.log", tmp_path / "verdicts.jsonl"
    with running(watch, CAPTURE, late, data=data, verdicts=verdicts) as until:
        until(lambda: len(procedures_in(data)))
        late.write_bytes(log[:2_000_000])
        until(lambda: lines_of(verdicts))


@pytest.mark.parametrize("is_growing", [False, True])
def test_an_xdr_with_a_type_is_no_radio_table(is_growing, data, tmp_path):
    (table := tmp_path / "xdr.csv").write_text(f"imsi,time,Type\n{IMSI},{THEN},create\n")
    with running(watch, table, data=data, exit_at_end=not is_growing) as until:
        until(lambda: len(procedures_in(data)))
    assert procedures_in(data)["imsi"].to_list() == [IMSI]
