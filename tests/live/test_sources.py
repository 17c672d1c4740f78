"""Each kind of source gives what its whole file would."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
from contextlib import contextmanager
from threading import Thread

import polars as pl
import pytest
from scapy.utils import RawPcapReader, RawPcapWriter
from websockets.sync.server import serve

from cellsight import slices, storms
from cellsight.demo import CAPTURE, LOG
from cellsight.live import watch
from cellsight.live.sources import folders
from cellsight.store import Store
from tests.conftest import missing
from tests.live.running import (
    append,
    assert_each_told_once,
    assert_same_verdicts,
    incidents_in,
    lines_of,
    procedures_in,
    running,
    start,
    verdicts_in,
    wait_for,
)

_PCAP_HEADER = 24


def in_pieces(content, count):
    cuts = sorted(random.Random(0).sample(range(len(content)), count - 1))
    return [content[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


def packet_offsets(pcap):
    at = _PCAP_HEADER
    while at < len(pcap):
        yield at
        at += 16 + int.from_bytes(pcap[at + 8 : at + 12], "little")


def rotated(pcap, count):
    offsets = list(packet_offsets(pcap))
    cuts = [*offsets[:: len(offsets) // count + 1], None]
    return [pcap[:_PCAP_HEADER] + pcap[a:b] for a, b in itertools.pairwise(cuts)]


def records_read(data):
    return sum(
        row[0] for row in Store(data, create=True).database.query("SELECT records FROM sources")
    )


def test_a_capture_on_standard_input(cellsight, pcap, data, alerts, demo_incidents):
    done = cellsight("watch", "-", "--data", data, "--alerts", alerts, "--exit-at-end", stdin=pcap)
    assert (done.returncode, done.stdout) == (0, "")
    assert_each_told_once(alerts, demo_incidents)


def test_a_capture_that_grows_and_is_rotated(pcap, tmp_path, data):
    path, (first, second) = tmp_path / "core.pcap", rotated(pcap, 2)
    path.touch()
    with running(watch, path, data=data) as until:
        for piece in in_pieces(first, 20):
            append(path, piece)
        until(lambda: records_read(data))
        path.rename(tmp_path / "core.pcap.1")
        append(path, second)
        until(lambda: records_read(data) == len(list(packet_offsets(pcap))))
    stored, whole = procedures_in(data).drop("seq"), storms.records(CAPTURE)
    assert len(stored) > 0.95 * len(whole)  # the last are still waiting for their answers
    assert stored.equals(whole[: len(stored)])


def test_a_log_that_grows_and_is_truncated(log, tmp_path, data):
    path, verdicts = tmp_path / "gnb.log", tmp_path / "verdicts.jsonl"
    half = log.index(b"\n", len(log) * 3 // 4) + 1
    path.write_bytes(log[:half])
    before, expected = len(slices.records(path)), slices.classify(LOG)
    path.write_bytes(b"")
    with running(watch, path, data=data, verdicts=verdicts) as until:
        for piece in in_pieces(log[:half], 50):
            append(path, piece)
        until(lambda: records_read(data) == before)
        path.write_bytes(log[half:])
        until(lambda: records_read(data) == len(expected))
    assert_same_verdicts(verdicts_in(verdicts), expected)


def test_a_folder_of_rotated_captures_and_other_files(pcap, tmp_path, data, demo_incidents):
    (folder := tmp_path / "drop").mkdir()
    for number, content in enumerate(rotated(pcap, 12)):
        (folder / f"core{number}").write_bytes(content)
        os.utime(folder / f"core{number}", (number, number))
    (folder / "notes.txt").write_text("last night's outage\n")
    shutil.copy(LOG, folder)
    watch(folder, data=data, exit_at_end=True)
    assert incidents_in(data).equals(demo_incidents)
    assert len(Store(data).timeline())
    ((source, reason),) = Store(data).database.query("SELECT source, reason FROM dead_letters")
    assert (source, reason.startswith("is not a table")) == (str(folder / "notes.txt"), True)
    watch(folder, data=data, exit_at_end=True)
    assert records_read(data) == 0


def test_files_are_taken_up_as_they_are_dropped(pcap, tmp_path, data, monkeypatch):
    monkeypatch.setattr(folders, "SETTLE_S", 0.3)
    (folder := tmp_path / "drop").mkdir()
    packets = 0
    with running(watch, folder, data=data) as until:
        for number, content in enumerate(rotated(pcap, 3)):
            for piece in in_pieces(content, 3):
                append(folder / f"{number}.pcap", piece)
            packets += len(list(packet_offsets(content)))
            until(lambda packets=packets: records_read(data) == packets)
    stored = procedures_in(data).drop("seq")
    assert len(stored) > 1000
    assert stored.equals(storms.records(CAPTURE)[: len(stored)])


def test_a_packet_with_a_wild_time_ends_nothing(pcap, tmp_path, data, demo_incidents):
    at = list(packet_offsets(pcap))[-5000]
    wild = (2**31).to_bytes(4, "little") + bytes(4) + (60).to_bytes(4, "little") * 2 + bytes(60)
    (tmp_path / "core.pcap").write_bytes(pcap[:at] + wild + pcap[at:])
    watch(tmp_path / "core.pcap", data=data, exit_at_end=True)
    assert incidents_in(data).equals(demo_incidents)
    assert "wild time" in Store(data).database.query("SELECT losses FROM sources")[0][0]


def test_a_replay_at_a_speed_finds_the_same(data, alerts, tmp_path, demo_incidents):
    verdicts = tmp_path / "verdicts.jsonl"
    watch(CAPTURE, LOG, data=data, alerts=alerts, verdicts=verdicts, speed=80, exit_at_end=True)
    assert_each_told_once(alerts, demo_incidents)
    assert_same_verdicts(verdicts_in(verdicts), slices.classify(LOG))


def test_a_replay_holds_back_what_is_not_due(data):
    with running(watch, CAPTURE, data=data, speed=1, exit_at_end=True) as until:
        until(lambda: len(procedures_in(data)))
    assert len(procedures_in(data)) < len(storms.records(CAPTURE)) / 2


@contextmanager
def stand_in(handler):
    with serve(handler, "127.0.0.1", 0) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def test_srsran_s_metrics(data, tmp_path):
    def gnb(client):
        assert json.loads(client.recv()) == {"cmd": "metrics_subscribe"}
        client.send('{"timestamp": "2026-01-05T10:00:00.000", "du": {}}')
        client.send("not JSON")
        for second in range(8):
            busy = {"dl_brate": 2e7, "ul_brate": 3e5, "dl_nof_ok": 900, "ul_nof_ok": 50}
            ues = [
                {"pci": 1, "rnti": rnti, "dl_nof_nok": 0, "ul_nof_nok": 0, **rates}
                for rnti, rates in ((0x4601, busy), (0x4602, dict.fromkeys(busy, 0)))
            ]
            time = f"2026-01-05T10:00:{second:02}.250"
            client.send(json.dumps({"timestamp": time, "cells": [{"ue_list": ues}, {}]}))

    with stand_in(gnb) as url:
        watch(f"srsran+{url}", data=data, verdicts=tmp_path / "v.jsonl", exit_at_end=True)
    *_, busy, idle = lines_of(tmp_path / "v.jsonl")
    assert (busy["time"], busy["ue"], busy["cell"]) == ("2026-01-05T10:00:07.250000Z", "0x4601", 1)
    assert (busy["slice"] != "idle", idle["slice"]) == (True, "idle")
    ((records, losses),) = Store(data).database.query("SELECT records, losses FROM sources")
    assert (records, sum(json.loads(losses).values())) == (16, 1)


def test_amarisoft_s_log_get_across_a_lost_connection(data):
    served = []

    def gnb(client):
        assert client.request.headers["Origin"]
        client.send('{"message": "ready", "type": "ENB"}')
        for _ in range(3):
            request = json.loads(client.recv())
            assert (request["message"], request["max"] <= 4096) == ("log_get", True)
            entry = {"layer": "PHY", "dir": "DL", "ue_id": 1, "cell": 1, "rnti": 0x4601}
            entry |= {"timestamp": 1767607200000 + len(served), "channel": "PDSCH"}
            served.append(entry | {"data": ["harq=0 prb=0:5 tb_len=200 mod=4"]})
            client.send(json.dumps({"message": "log_get", "logs": served[-1:]}))

    with stand_in(gnb) as url, running(watch, f"amarisoft+{url}", data=data) as until:
        until(lambda: records_read(data) > 3)
    ue, size, records = Store(data).timeline().select("ue", "bytes", "records").row(0)
    assert (ue, size) == ("0x4601", 200 * records)


@pytest.fixture
def namespaces():
    """Two of them, joined by the veth pair `mirror` and `tap`, and to nothing else."""
    if os.geteuid() or not all(map(shutil.which, ("ip", "tcpdump", "tcpreplay"))):
        missing("root, iproute2, tcpdump and tcpreplay")
    sender, monitor = names = [f"cellsight-{role}-{os.getpid()}" for role in ("core", "tap")]
    try:
        for command in (
            *(f"netns add {name}" for name in names),
            f"-n {sender} link add mirror type veth peer name tap netns {monitor}",
            f"-n {sender} link set mirror up",
            f"-n {monitor} link set tap up",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_a_capture_replayed_onto_an_interface(
    namespaces, pcap, tmp_path, data, alerts, demo_incidents
):
    """The replay is in real time from just before the storm, since its rhythm is the evidence."""
    sender, monitor = namespaces
    offenders = demo_incidents.drop_nulls("imsi")
    begins, ends = (
        offenders["first_seen"].min().timestamp(),
        offenders["detected_at"].max().timestamp(),
    )
    (tmp_path / "whole.pcap").write_bytes(pcap)
    with RawPcapWriter(str(tmp_path / "storm.pcap"), linktype=1) as storm:
        storm.write_header(None)
        for packet, about in RawPcapReader(str(tmp_path / "whole.pcap")):
            if begins - 2 <= about.sec <= ends + 15:
                storm.write_packet(packet, about.sec, about.usec)
    expected = set(storms.detect(tmp_path / "storm.pcap")["imsi"].drop_nulls())
    assert expected == set(offenders["imsi"])

    with start("watch", "tap", "--data", data, "--alerts", alerts, prefix=monitor) as process:
        try:
            wait_for(
                lambda: (
                    "promiscuity 1"
                    in subprocess.check_output([*monitor, "ip", "-d", "link"], text=True)
                )
            )
            replay = [
                "tcpreplay",
                "--quiet",
                "--timer=nano",
                "--intf1=mirror",
                tmp_path / "storm.pcap",
            ]
            subprocess.run([*sender, *replay], check=True)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert set(pl.DataFrame(lines_of(alerts))["imsi"].drop_nulls()) == expected
    losses = json.loads(Store(data).database.query("SELECT losses FROM sources")[0][0])
    assert "packets that the kernel dropped" not in losses
