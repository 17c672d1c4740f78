import re
from datetime import UTC, datetime

import polars as pl
import pytest
from xopen import xopen

from cellsight import slices


def gnb(layer, message, slot="100.3", level="I"):
    return f"2026-03-01T10:00:00.000250 [{layer:8}] [{level}] [{slot:>8}] {message}\n"


def known(records, row=0):
    values = records.drop("time").row(row, named=True)
    return {
        k: round(v, 4) if isinstance(v, float) else v for k, v in values.items() if v is not None
    }


PUSCH = (
    "PUSCH: rnti=0x4a0f h_id=3 prb=[5, 12) symb=[0, 14) "
    "mod=16QAM rv=0 tbs=301 crc=KO {}=-2.5dB t=9us"
)


@pytest.mark.parametrize(("layer", "key"), [("UL-PHY1", "snr"), ("PHY", "sinr")])
def test_reads_a_block_as_each_release_writes_it(read_trace, layer, key):
    records = read_trace(gnb(layer, PUSCH.format(key)))
    assert records["time"][0] == datetime(2026, 3, 1, 10, 0, 0, 250, UTC)
    assert known(records) == {
        "ue": "0x4a0f",
        "frame": 100,
        "slot": 3,
        "channel": "PUSCH",
        "direction": "UL",
        "harq": 3,
        "prbs": 7,
        "tb_len": 301,
        "mod": 4,
        "rv_idx": 0,
        "crc_ok": 0,
        "snr": -2.5,
    }


def test_fields_are_found_by_key_and_unknown_ones_passed_over(read_trace):
    shuffled = (
        "PUSCH: t=9us sinr=-2.5dB new_rv=3 crc=KO tbs=301 "
        "rv=0 mod=16QAM prb=[5, 12) h_id=3 rnti=0x4A0F"
    )
    assert read_trace(gnb("PHY", shuffled)).equals(read_trace(gnb("PHY", PUSCH.format("sinr"))))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            (
                "DL PDU: ue=0 rnti=0x4601 size=900: SDU: lcid=1 size=9, "
                "SDU: lcid=4 size=50, SDU: lcid=5 size=70"
            ),
            ("DL", 900, 120, 2),
        ),
        (
            (
                "DL PDU: ue=0 rnti=0x4601 size=900: TA_CMD: tag_id=0, "
                "ta_cmd=31, SDU: lcid=4 nof_sdus=6 total_size=840"
            ),
            ("DL", 900, 840, 6),
        ),
        (
            (
                "UL rnti=0x4601 ue=0 subPDUs: [lcid=4: len=40, lcid=2: "
                "len=7, SBSR: lcg=2 bs=1, PAD: len=400]"
            ),
            ("UL", 447, 40, 1),
        ),
        ("UL rnti=0x4601 subPDUs: [C-RNTI: rnti=0x4777, CCCH48: len=6]", ("UL", 6, 0, 0)),
    ],
)
def test_payload_leaves_out_signalling_and_padding(read_trace, message, expected):
    records = read_trace(gnb("MAC", message))
    assert records.select("ue", "direction", "total_len", "payload_len", "sdus").rows() == [
        ("0x4601", *expected)
    ]


def test_scheduler_lines_tell_the_cell_and_count_retransmissions(read_trace):
    grants = (
        "Slot decisions pci=7 t=3us (1 PDSCH, 1 PUSCH): DL: ue=0 c-rnti=0x4a0f h_id=3 rb=[0..2) "
        "newtx=true tbs=9, UL: ue=0 rnti=0x4a0f newtx={} h_id=3 rb=[5..12) rv=0 tbs=301"
    )
    block = gnb("PHY", PUSCH.format("sinr"))
    log = "".join(gnb("SCHED", grants.format(new)) + block for new in ["true", "false", "false"])
    assert read_trace(log + block).select("cell", "retx").rows() == [
        (7, 0),
        (7, 1),
        (7, 2),
        (7, None),
    ]


def test_debug_level_adds_fields_and_no_records(read_trace, caplog):
    records = read_trace(
        "8 CPUs available\n"
        + gnb("SCHED", "Slot decisions pci=1 t=3us (0 PDSCHs, 1 PUSCH):", level="D")
        + "- UE PUSCH: ue=0 c-rnti=0x4a0f h_id=3 rb=[5..12) tbs=301 mcs=11 rv=0 nrtx=2\n"
        + gnb("PHY", PUSCH.format("sinr"), level="D")
        + "  rnti=0x4a0f\n  tcr=0.369\n  sinr=+50.0dB\n"
        + gnb("MAC", "UL rnti=0x4a0f lcid=52 CE: Discarding remaining subPDUs", level="D")
        + gnb("PHY", "PUSCH: rnti=0x4a0f could not be processed", level="W")
    )
    assert records.select("retx", "mcs", "cr", "snr").rows() == [
        (2, 11, pytest.approx(0.369), -2.5)
    ]
    assert not caplog.records


def test_srsue_counts_slots_and_includes_its_last_block(read_trace):
    records = read_trace(
        gnb("PHY0-NR", "PUCCH: cc=0, f=2 prb=30:4 symb=0:2 rnti=0x4605 cqi=9 , tti_tx=1238", "1234")
        + gnb(
            "PHY1-NR",
            (
                "PDSCH: cc=0 pid=5 c-rnti=0x4605 prb=(3,9) CW0: mod=QPSK "
                "tbs=70 R=0.25 rv=2 CRC=OK snr=+8.5 ack_tti_tx=1243"
            ),
            "1239",
        )
        + gnb("MAC-NR", "DL 5:  newTX tbs=70, rv=2, ack=OK, ndi=1", "1239")
        + gnb("MAC-NR", "DL LCID=4 len=61 PAD: len=6", "1239")
    )
    assert records.select(
        "ue", "channel", "frame", "slot", "prbs", "crc_ok", "payload_len"
    ).rows() == [
        ("0x4605", "PUCCH", 123, 8, 4, None, None),
        ("0x4605", "PDSCH", 123, 9, 7, 1, None),
        ("0x4605", "MAC", None, None, None, None, 61),
    ]


def test_a_lab_log_agrees_with_regular_expressions(shared):
    path = shared / "ran-lab/x-iot-three-ue/gnb.log.zst"
    with xopen(path) as file:
        text = file.read()
    pattern = (
        r"(?m)^(\S+) .*\[ *(\d+)\.(\d+)\] (P[DU]SCH): rnti=(\S+) .*prb=\[(\d+), (\d+)\).* tbs=(\d+)"
    )
    expected = [
        (
            datetime.fromisoformat(time + "Z"),
            int(frame),
            int(slot),
            channel,
            ue,
            int(b) - int(a),
            int(size),
        )
        for time, frame, slot, channel, ue, a, b, size in re.findall(pattern, text)
    ]
    records = slices.records(path)
    blocks = records.filter(pl.col("tb_len").is_not_null())
    assert (
        blocks.select("time", "frame", "slot", "channel", "ue", "prbs", "tb_len").rows() == expected
    )
    payloads = re.findall(r"lcid=4(?:: len| nof_sdus=\d+ total_size)=(\d+)", text)
    assert records["payload_len"].sum() == sum(map(int, payloads))
