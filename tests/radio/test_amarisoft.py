import json
from datetime import UTC, datetime

import pytest

BLOCK = (
    "harq=6 prb=10:20,40,50:3 symb=1:13 CW0: tb_len=700 "
    "mod=6 rv_idx=2 cr=0.55 retx=1 crc=FAIL snr=9.5"
)
PDU = "LCID:1 len=10 LCID:5 len=300 LCID:5 len=200 SBSR:lcg=1 bs=4 PAD:len=170"
NATIVE = f"""\
# lteue version 2025-03-14
# Started on 2026-03-01 09:59:58
10:00:00.125 [PHY] DL 001a 01 4a0f   77.18 PDCCH: ss_id=2 dci=1_1
\tmcs1=17
\trv_idx1=2
10:00:00.125 [PHY] DL 001a 01 4a0f   77.18 PDSCH: {BLOCK}
        Link: re@100
10:00:00.126 [MAC] DL 001a 01 {PDU}
10:00:00.126 [RLC] DL 001a DRB1 D/C=1 len=300
"""
SCRIPTED = f"""\
# Logs streamed on 2026-03-01T09:59:58.123456 from 192.0.2.1:9002
10:00:00.125 [PHY] DL 0026 01 18959   PDCCH ss_id=2 dci=1_1 \tmcs1=17 \trv_idx1=2
10:00:00.125 [PHY] DL 0026 01 18959   PDSCH {BLOCK}
10:00:00.126 [MAC] DL 0026 01 ---- {PDU}
"""
_ENTRY = {"timestamp": 1772359200125, "layer": "PHY", "dir": "DL", "ue_id": 26, "cell": 1}
_PHY = _ENTRY | {"rnti": 18959, "frame": 77, "slot": 18}
ENTRIES = [
    _PHY | {"channel": "PDCCH", "data": ["ss_id=2 dci=1_1", "\tmcs1=17", "\trv_idx1=2"]},
    _PHY | {"channel": "PDSCH", "data": [BLOCK]},
    _ENTRY | {"timestamp": 1772359200126, "layer": "MAC", "data": [PDU]},
    _ENTRY | {"layer": "RRC", "data": ["DCCH: RRC reconfiguration"]},
]


def reply(entries):
    return {"message": "log_get", "logs": entries}


def test_reads_the_native_log(read_trace):
    records = read_trace(NATIVE)
    assert records["time"][0] == datetime(2026, 3, 1, 10, 0, 0, 125_000, UTC)
    assert records.select("ue", "ue_id", "cell").unique().rows() == [("0x4a0f", 26, 1)]
    assert records.select("channel", "frame", "slot", "mcs", "rv_idx").rows() == [
        ("PDCCH", 77, 18, 17, None),
        ("PDSCH", 77, 18, None, 2),
        ("MAC", None, None, None, None),
    ]
    block = records.select("harq", "prbs", "tb_len", "mod", "cr", "retx", "crc_ok", "snr").row(1)
    assert block == pytest.approx((6, 24, 700, 6, 0.55, 1, 0, 9.5))
    assert records.select("total_len", "payload_len", "sdus").row(2) == (680, 500, 2)


def test_the_scripted_dialect_is_decimal(read_trace):
    native = read_trace(NATIVE).drop("frame", "slot")
    assert read_trace(SCRIPTED).drop("frame", "slot").equals(native)


def test_the_2016_dialect_has_no_cell_and_data_on_channel_3(read_trace):
    records = read_trace("08:00:00.001 [MAC] UL 000c PHR: ph=40 LCID:3 len=88 PAD: len=5 \n")
    assert records.select("ue", "ue_id", "cell", "total_len", "payload_len").rows() == [
        (None, 12, None, 93, 88)
    ]


def test_the_clock_runs_through_midnight_with_lines_out_of_order(read_trace):
    clocks = ["23:59:59.999", "00:00:00.001", "23:59:59.998", "00:00:00.002"]
    lines = [f"{clock} [MAC] UL 0001 01 PAD:len=1\n" for clock in clocks]
    records = read_trace("# Rotated on 2024-02-28 23:00:00\n" + "".join(lines))
    assert records["time"].dt.strftime("%m-%d").to_list() == ["02-28", "02-29", "02-28", "02-29"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(reply(ENTRIES), indent=1),
        json.dumps([reply(ENTRIES[:1]), reply(ENTRIES[1:])]),
        "\n".join(map(json.dumps, [{"message": "ready"}, reply(ENTRIES[:2]), reply(ENTRIES[2:])])),
        "\n".join(map(json.dumps, ENTRIES)),
    ],
    ids=["reply", "list", "lines", "entries"],
)
def test_log_get_gives_what_the_log_gives(read_trace, text):
    assert read_trace(text, timezone="Asia/Seoul").equals(read_trace(NATIVE))


def test_a_damaged_reply_costs_only_itself(read_trace, caplog):
    whole = json.dumps(reply(ENTRIES))
    assert len(read_trace(f"{whole}\n{whole[:90]}\n{whole}\n{whole[:200]}")) == 6
    assert "cut or damaged: 2" in caplog.text


def test_timestamps_that_a_script_made_seconds_of(read_trace):
    rewritten = [entry | {"timestamp": entry["timestamp"] / 1000} for entry in ENTRIES]
    assert read_trace(json.dumps(reply(rewritten))).equals(read_trace(json.dumps(reply(ENTRIES))))
