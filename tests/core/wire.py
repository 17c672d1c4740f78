"""Packets by Scapy, HTTP/2 headers by hpack, and a tap that records them."""

import json
import struct
import zlib
from collections import Counter, defaultdict

import hpack
from scapy.contrib.http2 import H2Frame
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.layers.sctp import SCTP, SCTPChunkData
from scapy.packet import Raw

START = 1_700_000_000
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def ip(src, dst):
    return IPv6(src=src, dst=dst) if ":" in src else IP(src=src, dst=dst)


def ethernet(**fields):
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02", **fields)


def frame(kind, flags, stream, payload):
    header = bytearray(bytes(H2Frame(type=kind, stream_id=stream, len=len(payload))))
    header[4] = flags
    return bytes(header) + payload


def multipart(document, *binaries):
    parts = [(b"application/json", json.dumps(document).encode())]
    parts += [(b"application/vnd.3gpp.5gnas", binary) for binary in binaries]
    return b"".join(b"--b=1\r\nContent-Type: %s\r\n\r\n%s\r\n" % p for p in parts) + b"--b=1--\r\n"


def write_pcap(path, packets, link=1, order="<", nanoseconds=False, snap=65535):
    """`packets` are (seconds from START, bytes or a Scapy packet)."""
    magic, ticks = (0xA1B23C4D, 10**9) if nanoseconds else (0xA1B2C3D4, 10**6)
    records = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap, link)]
    for time, packet in packets:
        data = bytes(packet)
        seconds, fraction = divmod(round(time * 10**6) * (ticks // 10**6), ticks)
        sizes = len(data[:snap]), len(data)
        records.append(struct.pack(order + "IIII", START + seconds, fraction, *sizes) + data[:snap])
    path.write_bytes(b"".join(records))
    return path


class Tap:
    """Collects IP packets, a millisecond apart."""

    def __init__(self):
        self.packets = []
        self.time = 0.0
        self._sequences = Counter()
        self._encoders = defaultdict(hpack.Encoder)
        self._streams = Counter()

    def add(self, packet):
        self.time += 0.001
        self.packets.append((self.time, packet))

    def wait(self, seconds):
        self.time += seconds

    def save(self, path, **options):
        return write_pcap(path, [(time, ethernet() / p) for time, p in self.packets], **options)

    def chunk(self, src, dst, payload, ppid=60, first=1, last=1):
        self._sequences["sctp", src, dst] += 1
        tsn = self._sequences["sctp", src, dst]
        return SCTPChunkData(tsn=tsn, proto_id=ppid, data=payload, beginning=first, ending=last)

    def sctp(self, src, dst, *chunks, path=None):
        """`src` and `dst` are (address, port). `path` gives other addresses of the same ends."""
        packet = ip(*path or (src[0], dst[0]))
        packet /= SCTP(sport=src[1], dport=dst[1], tag=zlib.crc32(repr((src, dst)).encode()))
        for chunk in chunks:
            packet /= self.chunk(src, dst, chunk) if isinstance(chunk, bytes) else chunk
        self.add(packet)

    def udp(self, src, dst, payload, port=8805):
        self.add(ip(src, dst) / UDP(sport=port, dport=port) / Raw(payload))

    def tcp(self, src, dst, payload, segment=1400):
        for start in range(0, len(payload), segment):
            piece = payload[start : start + segment]
            # These start just below the wrap, so that most tests cross it.
            seq, ack = ((self._sequences[ends] - 300) % 2**32 for ends in ((src, dst), (dst, src)))
            header = TCP(sport=src[1], dport=dst[1], seq=seq, ack=ack, flags="PA")
            self.add(ip(src[0], dst[0]) / header / Raw(piece))
            self._sequences[src, dst] += len(piece)

    def http2(self, src, dst, stream, headers, body=b""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        data = frame(1, 4 if body else 5, stream, self._encoders[src, dst].encode(headers))
        self.tcp(src, dst, data + (frame(0, 1, stream, body) if body else b""))

    def request(self, client, server, path, body=b""):
        """Send an HTTP/2 request. Returns a function that sends its response."""
        if not self._streams[client, server]:
            self.tcp(client, server, PREFACE + frame(4, 0, 0, b""))
        self._streams[client, server] += 1
        stream = 2 * self._streams[client, server] - 1
        headers = {":method": "POST", ":scheme": "http", ":authority": server[0], ":path": path}
        self.http2(client, server, stream, headers | {"user-agent": "test"}, body)

        def respond(status=200, body=b"", location=None):
            headers = {":status": str(status)} | ({"location": location} if location else {})
            self.http2(server, client, stream, headers, body)

        return respond
