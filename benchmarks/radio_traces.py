"""Radio traces of any length in each format, made by repeating the demo's real gNB log."""

import json
import struct
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import polars as pl
from xopen import xopen

from cellsight import demo, slices

_STEP = timedelta(minutes=2)
"""Between copies. The demo's log is shorter, and its UEs are forgotten before the next copy."""
_IS_MAC, _IS_DL = pl.col("channel") == "MAC", pl.col("direction") == "DL"
_IS_BLOCK = pl.col("channel").is_in(["PDSCH", "PUSCH"])
_RNTI = pl.col("ue").str.slice(2).str.to_integer(base=16)
_FIELDS = pl.concat_str(
    *(pl.format(f"{name}={{}}", name) for name in ("harq", "tb_len", "mod", "rv_idx", "snr")),
    pl.format("prb=0:{}", "prbs"),
    pl.format(
        "LCID:4 len={} PAD:len={}", "payload_len", pl.col("total_len") - pl.col("payload_len")
    ),
    separator=" ",
    ignore_nulls=True,
)


@cache
def demo_records() -> pl.DataFrame:
    return slices.records(demo.LOG)


def srsran(path: Path, copies: int) -> None:
    with xopen(demo.LOG, "rb") as file:
        log = file.read()
    minutes = {line[:16] for line in log.splitlines()}
    with xopen(path, "wb") as out:
        for copy in range(copies):
            lines = b"\n" + log
            for minute in sorted(minutes, reverse=True):
                moved = datetime.fromisoformat(minute.decode()) + copy * _STEP
                lines = lines.replace(b"\n" + minute, f"\n{moved:%FT%R}".encode())
            out.write(lines[1:])


def amarisoft(path: Path, copies: int) -> None:
    ue = pl.col("ue").str.slice(2)
    start = pl.col("time").dt.to_string("%T%.3f"), "direction", ue
    phy = pl.format(
        "{} [PHY] {} {} 01 {} {}.{} {}: {}", *start, ue, "frame", "slot", "channel", _FIELDS
    )
    line = pl.when(_IS_MAC).then(pl.format("{} [MAC] {} {} 01 {}", *start, _FIELDS)).otherwise(phy)
    lines = _repeated(copies).select(line.alias(f"# Started on {demo_records()['time'][0]:%F %T}"))
    lines.write_csv(path, quote_style="never")


def log_get(path: Path, copies: int) -> None:
    entries = _repeated(copies).select(
        "cell",
        "frame",
        "slot",
        "channel",
        timestamp=pl.col("time").dt.epoch("ms"),
        layer=pl.when(_IS_MAC).then(pl.lit("MAC")).otherwise(pl.lit("PHY")),
        dir="direction",
        ue_id=_RNTI,
        rnti=_RNTI,
        data=pl.concat_list(_FIELDS),
    )
    with path.open("w") as out:
        for reply in entries.iter_slices(2048):
            print(json.dumps({"message": "log_get", "logs": reply.to_dicts()}), file=out)


def mac_pcap(path: Path, copies: int) -> None:
    """Each PDU has one SDU. Packets are cut to 128 bytes, as a long capture's would be."""
    pdus = _repeated(copies, _IS_MAC).select(
        pl.col("time").to_physical(), _IS_DL, _RNTI, "frame", "slot", "payload_len"
    )
    with path.open("wb") as out:
        out.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 128, 149))
        for time_us, is_dl, rnti, frame, slot, size in pdus.iter_rows():
            head = struct.pack(">4BHBHHBBH", 1, is_dl, 3, 2, rnti, 7, frame, slot, 1, 0x44, size)
            length = 8 + len(b"mac-nr") + len(head) + size
            packet = struct.pack(">4H", 0xBEEF, 0xDEAD, length, 0) + b"mac-nr" + head
            packet = packet.ljust(min(length, 128), b"\0")
            out.write(struct.pack("<4I", *divmod(time_us, 10**6), len(packet), length) + packet)


def nr_scope(path: Path, copies: int) -> None:
    _repeated(copies, _IS_BLOCK).select(
        timestamp=pl.col("time").to_physical() / 1e6,
        system_frame_index="frame",
        slot_index="slot",
        rnti=_RNTI,
        dci_format=pl.when(_IS_DL).then(pl.lit("1_1")).otherwise(pl.lit("0_1")),
        frequency_length="prbs",
        harq_id="harq",
        transport_block_size=pl.col("tb_len") * 8,
    ).write_csv(path, float_precision=6)


def romes(path: Path, copies: int) -> None:
    _repeated(copies, _IS_BLOCK).select(
        pl.col("time").dt.to_string("%T%.3f-%Y/%m/%d").alias("Dev. Time"),
        Source="channel",
        SFN="frame",
        Slot="slot",
        Mod=pl.lit("64Q"),
        TBS="tb_len",
        RB="prbs",
        CRC=pl.lit("PASS"),
        ReTx=pl.lit("New"),
    ).write_csv(path, separator=";", line_terminator="\r\n")


def kpi(path: Path, copies: int) -> None:
    """A report for each MAC PDU, as if it were all of its UE's traffic for 250 ms."""
    mbps = pl.col("payload_len") * 32e-6
    _repeated(copies, _IS_MAC).select(
        (pl.col("time").first().dt.epoch("ms") + 250 * pl.int_range(pl.len())).alias("Timestamp"),
        _RNTI.alias("RNTI"),
        (mbps * _IS_DL).alias("tx_brate downlink [Mbps]"),
        (pl.col("sdus") * _IS_DL).alias("tx_pkts downlink"),
        (mbps * ~_IS_DL).alias("rx_brate uplink [Mbps]"),
        (pl.col("sdus") * ~_IS_DL).alias("rx_pkts uplink"),
    ).write_csv(path, float_precision=6)


def records_csv(path: Path, copies: int) -> None:
    _repeated(copies).write_csv(path, datetime_format="%FT%T%.6fZ")


def records_parquet(path: Path, copies: int) -> None:
    _repeated(copies).write_parquet(path)


def _repeated(copies: int, kept: pl.Expr | None = None) -> pl.DataFrame:
    """As many rows as `copies` of the log have records, of the kind that is `kept`."""
    rows = demo_records() if kept is None else demo_records().filter(kept)
    wanted = copies * len(demo_records())

    def moved() -> Iterator[pl.DataFrame]:
        for copy in range(-(-wanted // len(rows))):
            yield rows.with_columns(pl.col("time") + copy * _STEP)

    return pl.concat(moved(), rechunk=True).head(wanted)


FORMATS: dict[str, tuple[str, Callable[[Path, int], None]]] = {
    "srsRAN log": ("srsran.log", srsran),
    "srsRAN log, zstd": ("srsran.log.zst", srsran),
    "Amarisoft log": ("amarisoft.log", amarisoft),
    "log_get replies": ("log-get.json", log_get),
    "MAC-NR capture": ("mac.pcap", mac_pcap),
    "NR-Scope trace": ("nr-scope.csv", nr_scope),
    "ROMES export": ("romes.csv", romes),
    "KPI table": ("kpi.csv", kpi),
    "Records in CSV": ("records.csv", records_csv),
    "Records in Parquet": ("records.parquet", records_parquet),
}
"""Each format's file name, and what writes it."""
