"""Core captures, against tshark and tcpdump."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
from xopen import xopen

from benchmarks.crowd_capture import write_crowd
from benchmarks.harness import CELLSIGHT, Bench, Cost, Row, call, cellsight, process
from benchmarks.long_capture import count_packets, write_copies
from cellsight import inspect, storms
from cellsight.demo import CAPTURE

_FIELDS = (
    *("frame.time_epoch", "ngap.procedureCode", "ip.src", "ip.dst", "ngap.RAN_UE_NGAP_ID"),
    *("nas_5gs.mm.message_type", "nas_5gs.sm.message_type", "e212.imsi", "pfcp.msg_type"),
    *("pfcp.seqno", "http2.streamid", "http2.headers.path", "http2.headers.status"),
)


def rows(bench: Bench) -> Iterator[Row]:
    def copies(name: str, packets: int, user_share: float = 0) -> Path:
        return bench.made(name, lambda out: write_copies(CAPTURE, out, packets, user_share))

    small, large = copies("small.pcap", 1), copies("large.pcap", 3_000_000)
    out = bench.folder / "incidents.csv"
    cellsight("storms", "detect", small)
    for capture, target in (small, "1.5 s"), (large, "30 times"):
        ours, theirs = _detect(capture, out), _tshark(capture, bench.folder / "fields.tsv")
        count = count_packets(capture)
        yield Row("Capture to incidents", count, "packets", ours, "tshark", theirs, target)
    warm = call(partial(storms.detect, large))
    work = "The same from Python, once loaded"
    yield Row(work, count, "packets", warm, "tshark", theirs, "toward 100 times")

    mixed = copies("user-plane.pcap", 4_000_000, 0.95)
    sieve = ["tcpdump", "-r", mixed, "-w", "-", "sctp or udp port 8805 or tcp"]
    # Ours goes first, so that the peer is sure to find the file in the page cache.
    work, ours = "With 95% user plane", _detect(mixed, out)
    theirs = process(*sieve, stdout=bench.folder / "sieved.pcap", repeats=3)
    yield Row(work, count_packets(mixed), "packets", ours, "tcpdump", theirs, "0.5 times")

    for work, cost in _siblings(bench, large, out):
        yield Row(work, count, "packets", cost)
    crowd = bench.made("crowd.pcap", partial(write_crowd, subscribers=200_000))
    work = "N2 alone, 200,000 subscribers (simulated)"
    yield Row(work, count_packets(crowd), "packets", cellsight("storms", "detect", crowd))
    if bench.is_huge:
        for work, capture in {
            "5 GB, with ever-new connections": copies("huge.pcap", 27_500_000),
            "N2 alone, 2 million subscribers (simulated)": bench.made(
                "huge-crowd.pcap", partial(write_crowd, subscribers=2_000_000)
            ),
        }.items():
            cost = cellsight("storms", "detect", capture, "-o", out)
            yield Row(work, count_packets(capture), "packets", cost, target="1,500 MB")


def _detect(capture: Path, out: Path) -> Cost:
    cost = cellsight("storms", "detect", capture, "-o", out, repeats=3)
    assert len(pl.read_csv(out)), "the capture holds a storm"
    return cost


def _tshark(capture: Path, out: Path) -> Cost:
    """Only the export: joining its lines into procedures would come on top."""
    decoding = ["-d", "tcp.port==7777,http2", "-o", "nas-5gs.null_decipher:TRUE"]
    export = ["-Y", "ngap or pfcp or http2", "-T", "fields", *(f"-e{it}" for it in _FIELDS)]
    cost = process("tshark", "-n", "-r", capture, *decoding, *export, stdout=out)
    with out.open() as lines:
        codes = (line.split("\t", 2)[1] for line in lines)
        messages = sum(code.count(",") + 1 for code in codes if code)
    assert messages == inspect(capture)["interfaces"]["N2"], "both read every NGAP message"
    return cost


def _siblings(bench: Bench, large: Path, out: Path) -> Iterator[tuple[str, Cost]]:
    def compress(out: Path) -> None:
        with large.open("rb") as plain, xopen(out, "wb") as packed:
            shutil.copyfileobj(plain, packed)

    def convert(out: Path) -> None:
        subprocess.run(["editcap", "-F", "pcapng", large, out], check=True)

    for suffix, make in ("pcapng", convert), ("pcap.zst", compress), ("pcap.gz", compress):
        yield f"From .{suffix}", _detect(bench.made(f"large.{suffix}", make), out)
    piped = 'capture=$1; shift; cat "$capture" | "$@" storms detect -'
    yield "From a pipe", process("sh", "-c", piped, "sh", large, *CELLSIGHT)
    yield "`--method paper`", cellsight("storms", "detect", large, "--method", "paper")
    for suffix in ".csv", ".parquet", ".jsonl":
        cost = cellsight("storms", "records", large, "-o", out.with_name(f"procedures{suffix}"))
        yield f"`storms records` to {suffix}", cost
    yield "`inspect`", cellsight("inspect", large)
    shutil.rmtree(data := bench.folder / "data", ignore_errors=True)
    yield "`watch`", cellsight("watch", large, "--data", data, "--exit-at-end")
