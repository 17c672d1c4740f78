import struct
import subprocess
from io import BytesIO

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapWriter
from xopen import xopen

from cellsight import InputError, inspect, slices

SHORT_SDU, LONG_SDU = bytes([4, 40]) + bytes(40), bytes([0x45, 1, 44]) + bytes(300)
TIMING_ADVANCE, SHORT_BSR, SIGNALLING, PADDING = (
    b"\x3d\x1f",
    b"\x3d\x44",
    b"\x01\x03abc",
    b"\x3f\x04\x04",
)
DOWNLINK = TIMING_ADVANCE + SIGNALLING + SHORT_SDU + LONG_SDU + PADDING
UPLINK = SHORT_SDU + SHORT_BSR + PADDING


def framed(direction, pdu, rnti_type=3):
    tags = struct.pack(">BHBBBHH", 2, 0x4A0F, 6, 9, 7, 1000, 19)
    return bytes([2, direction, rnti_type]) + tags + b"\x01" + pdu


WRAPPINGS = {
    149: lambda frame: struct.pack(">4H", 0xBEEF, 0xDEAD, 14 + len(frame), 0) + b"mac-nr" + frame,
    157: lambda frame: frame,
    1: lambda frame: bytes(
        Ether(b"\0" * 12 + b"\x08\0") / IP(src="127.0.0.1") / UDP() / (b"mac-nr" + frame)
    ),
    252: lambda frame: struct.pack(">HH16sI", 12, 16, b"mac-nr-framed", 0) + frame,
}


def capture(link, frames, snap=None):
    file = BytesIO()
    writer = RawPcapWriter(file, linktype=link)
    writer.write_header(None)
    for frame in map(WRAPPINGS[link], frames):
        writer.write_packet(frame[:snap], sec=1_700_000_000, usec=5, wirelen=len(frame))
    return file.getvalue()


@pytest.mark.parametrize("link", WRAPPINGS)
def test_adds_up_data_sdus_behind_any_wrapping(read_trace, link):
    frames = [framed(1, DOWNLINK), framed(0, UPLINK), framed(1, SHORT_SDU, rnti_type=4)]
    records = read_trace(capture(link, frames))
    assert records.select("ue", "harq", "frame", "slot").unique().rows() == [
        ("0x4a0f", 9, 1000, 19)
    ]
    assert records.select("direction", "total_len", "payload_len", "sdus").rows() == [
        ("DL", len(DOWNLINK), 340, 2),
        ("UL", len(UPLINK), 40, 1),
        ("DL", len(SHORT_SDU), 0, 0),
    ]


@pytest.mark.parametrize("link", WRAPPINGS)
def test_it_is_never_taken_for_a_core_s_capture(tmp_path, link):
    (tmp_path / "mac.pcap").write_bytes(capture(link, [framed(1, DOWNLINK)]))
    assert inspect(tmp_path)["format"] == "mac-pcap"


def test_a_snap_length_keeps_the_size_and_is_reported(read_trace, caplog):
    pdu = LONG_SDU + SHORT_SDU
    records = read_trace(capture(149, [framed(1, pdu)], snap=128))
    assert records.select("total_len", "payload_len").rows() == [(len(pdu), 300)]
    assert "snap length: 1" in caplog.text


def test_a_capture_of_something_else_is_refused(read_trace):
    other = capture(1, [framed(1, DOWNLINK)]).replace(b"mac-nr", b"others")
    with pytest.raises(InputError, match="not a MAC-NR capture"):
        read_trace(other)


@pytest.mark.parametrize(
    "name", ["gnb_23.10.1_mac.pcap.zst", "pixel_6a.pcap", "moto_edge_30_pro.pcap"]
)
def test_every_pdu_agrees_with_tshark(shared, tshark, name):
    path = shared / "ran-public/srsran" / name
    fields = ["rnti", "direction", "dlsch.lcid", "ulsch.lcid", "subheader.sdu-length"]
    command = [tshark, "-r", "-", "-T", "fields", "--enable-heuristic", "mac_nr_udp"]
    command += ["-o", 'uat:user_dlts:"User 2 (DLT=149)","udp","0","","0",""']
    with xopen(path, "rb") as file:
        command += [f"-emac-nr.{field}" for field in fields]
        output = subprocess.run(command, input=file.read(), capture_output=True, check=True).stdout
    expected = []
    for line in output.decode().splitlines():
        rnti, direction, dl_lcids, ul_lcids, lengths = line.split("\t")
        lcids = [int(lcid, 0) for lcid in (dl_lcids or ul_lcids).split(",") if lcid]
        with_length = [lcid for lcid in lcids if 1 <= lcid <= 32 or (lcid == 0 and dl_lcids)]
        pairs = zip(with_length, lengths.split(","), strict=False)
        data = [int(length) for lcid, length in pairs if lcid >= 4]
        expected.append((rnti, "DL" if direction == "1" else "UL", sum(data), len(data)))
    assert slices.records(path).select("ue", "direction", "payload_len", "sdus").rows() == expected
