"""Captures of any length, made of copies of a real one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from xopen import xopen

from cellsight.capture.packets import read_packets
from cellsight.files import Source

_FILE_HEADER, _RECORD_HEADER, _IP, _SCTP = 24, 16, 14, 132
_GAP_S = 900
"""Between copies: long enough for one copy's incidents to close."""
_USER_PAYLOAD = 1200


def write_copies(original: Path, out: Path, packets: int, user_share: float = 0) -> None:
    """Each copy is later, and has addresses and SCTP tags of its own.

    So neither side can pass over it as a retransmission. `original` is a little-endian pcap of
    IPv4 on Ethernet. With `user_share`, GTP-U packets are mixed in up to that share.
    """
    with xopen(original, "rb") as file:
        content = file.read()
    (batch,) = read_packets(Source(original), len(content) + 1)
    starts, ends = batch.rows["start"], batch.rows["end"]
    if user_share:
        each = round(user_share / (1 - user_share))
        content, starts = _with_user_plane(content, starts, ends, each)
    with out.open("wb") as file:
        file.write(content[:_FILE_HEADER])
        for copy in _copies(content, starts, -(-packets // len(starts))):
            file.write(copy[_FILE_HEADER:])


def count_packets(path: Path) -> int:
    return sum(len(batch.rows) for batch in read_packets(Source(path)))


def _copies(content: bytes, starts: np.ndarray, count: int) -> Iterator[np.ndarray]:
    data = np.frombuffer(content, np.uint8).copy()
    stamp_bytes = (starts - _RECORD_HEADER)[:, None] + np.arange(4)
    seconds = data[stamp_bytes].view("<u4")
    ipv4 = starts[(data[starts + 12] == 8) & (data[starts + 13] == 0)] + _IP
    tags = ipv4[data[ipv4 + 9] == _SCTP] + 24
    own = np.concatenate([ipv4 + 13, ipv4 + 17, tags])
    for number in range(count):
        yield data
        seconds += np.ptp(seconds) + _GAP_S
        data[stamp_bytes] = seconds.view(np.uint8)
        data[own + (number % 256 == 255)] += 1


def _with_user_plane(
    content: bytes, starts: np.ndarray, ends: np.ndarray, each: int
) -> tuple[bytes, np.ndarray]:
    from scapy.contrib.gtp import GTP_U_Header
    from scapy.layers.inet import IP, UDP
    from scapy.layers.l2 import Ether

    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    tunnel = IP(src="10.9.0.1", dst="10.9.0.2") / UDP(sport=2152, dport=2152) / GTP_U_Header()
    inner = IP(src="10.45.0.2", dst="192.0.2.1") / UDP()
    # As on a real N3, half are full packets and half are acknowledgements.
    frames = [bytes(link / tunnel / inner / bytes(size)) for size in (_USER_PAYLOAD, 12)]
    records, places, at = [content[:_FILE_HEADER]], [], _FILE_HEADER
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        signalling = content[start - _RECORD_HEADER : end]
        users = [
            signalling[:8] + len(frame).to_bytes(4, "little") * 2 + frame
            for frame in (frames * each)[:each]
        ]
        for record in signalling, *users:
            records.append(record)
            places.append(at + _RECORD_HEADER)
            at += len(record)
    return b"".join(records), np.array(places)
