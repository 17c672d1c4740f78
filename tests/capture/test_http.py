"""HTTP messages out of TCP, however the streams were cut, shuffled and joined."""

import random
import string

import hpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import TCP

from cellsight.capture.packets import read_packets
from cellsight.capture.tally import LOSSES, named
from cellsight.capture.transport import Transport
from cellsight.files import Source
from tests.core.wire import PREFACE, Tap, frame

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 29502)


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    path = tmp_path_factory.mktemp("http") / "http.pcap"

    def decode(tap, block_bytes=1 << 20):
        """(status or 0, path or location, body) of each message, and the losses."""
        transport = Transport()
        batches = read_packets(Source(tap.save(path)), block_bytes)
        outputs = [*(transport.feed(batch).http for batch in batches), transport.finish().http]
        messages = [
            (row["code"], text[: row["head"]].decode(), text[row["head"] :])
            for http in outputs
            for row, text in zip(http.rows, http.payloads(), strict=True)
        ]
        return messages, named(transport.tally, LOSSES)

    return decode


def stream_of(requests, huffman=True):
    """One piece of an HTTP/2 stream for each (path, body)."""
    encoder = hpack.Encoder()
    return [
        frame(
            1,
            4,
            2 * n + 1,
            encoder.encode([(":scheme", "http"), (":path", path), ("x", path[::-1])], huffman),
        )
        + frame(0, 1, 2 * n + 1, body)
        for n, (path, body) in enumerate(requests)
    ]


def sent(*pieces, segment=1400):
    tap = Tap()
    for piece in pieces:
        tap.tcp(CLIENT, SERVER, piece, segment)
    return tap


URI_CHARACTERS = string.ascii_letters + string.digits + "-._~:/@!$&'()*+,;=%[]"
paths = st.text(URI_CHARACTERS, min_size=1, max_size=200).map("/n".__add__)


@given(
    st.lists(paths, min_size=1, max_size=6).flatmap(
        lambda known: st.lists(
            st.tuples(st.sampled_from(known), st.binary(max_size=80)), min_size=1, max_size=8
        )
    ),
    st.booleans(),
    st.integers(20, 400),
    st.randoms(use_true_random=False),
)
def test_segments_may_be_cut_repeated_and_swapped(decode, requests, huffman, segment, rng):
    tap = sent(PREFACE + b"".join(stream_of(requests, huffman)), segment=segment)
    times, packets = zip(*tap.packets, strict=True)
    later = [*packets[1:], *rng.sample(packets, len(packets) // 3)]
    rng.shuffle(later)
    tap.packets = [(times[0], packet) for packet in (packets[0], *later)]
    assert decode(tap, rng.choice([1, 1 << 20])) == ([(0, *request) for request in requests], {})


def test_single_bytes_and_overlapping_retransmissions(decode):
    requests = [("/nsmf/v1/a", b"first"), ("/nsmf/v1/a", b"second")]
    data = PREFACE + b"".join(stream_of(requests))
    tap = sent(data, segment=1)
    tap.packets[40:50] = sent(data, segment=35).packets[1:2]
    assert decode(tap) == ([(0, *request) for request in requests], {})


def test_a_long_connection_outlives_its_table(decode):
    rng = random.Random(1)
    requests = [(f"/nsmf/v1/{rng.randrange(60):040}", b"{}") for _ in range(1500)]
    assert decode(sent(b"".join(stream_of(requests)))) == ([(0, *r) for r in requests], {})


def test_joining_late_never_gives_a_wrong_path(decode):
    old, new = ("/nsmf/v1/old", b"1"), ("/nsmf/v1/new", b"2")
    first, *rest = stream_of([old, old, new, old, new])
    messages, losses = decode(sent(first[-13:] + b"".join(rest), segment=7))
    assert messages == [(0, "", b"1"), (0, *new), (0, "", b"1"), (0, *new)]
    assert losses == {"HTTP/2 paths indexed before the capture or in a gap": 2}


@pytest.mark.parametrize("is_acknowledged", [False, True])
def test_a_gap_loses_its_own_messages_and_the_table(decode, is_acknowledged):
    requests = [
        ("/nsmf/v1/a", b"1"),
        ("/nsmf/v1/b", b"2"),
        ("/nsmf/v1/a", b"3"),
        ("/nsmf/v1/c", b"4"),
    ]
    tap = sent(*stream_of(requests))
    del tap.packets[1]
    if is_acknowledged:
        tap.http2(SERVER, CLIENT, 7, {":status": "201", "location": "http://smf/c/1"})
    messages, losses = decode(tap)
    assert messages[:3] == [(0, *requests[0]), (0, "", b"3"), (0, *requests[3])]
    assert messages[3:] == [(201, "http://smf/c/1", b"")] * is_acknowledged
    assert losses["gaps in TCP streams"] == 1


def test_padding_priority_continuation_trailers_and_interleaving(decode):
    encoder = hpack.Encoder()
    encoder.header_table_size = 256
    one = encoder.encode({":scheme": "http", ":path": "/nsmf/v1/one?query=left-out"})
    two = encoder.encode([hpack.NeverIndexedHeaderTuple(":path", "/nsmf/v1/two")])
    tap = sent(
        PREFACE,
        frame(1, 0x28, 1, b"\x02" + bytes(5) + one[:6] + bytes(2)) + frame(9, 4, 1, one[6:]),
        frame(1, 4, 3, two) + frame(0, 8, 1, b"\x03ab" + bytes(3)) + frame(0, 0, 3, b"xy"),
        frame(6, 0, 0, bytes(8)) + frame(0, 0, 1, b"cd") + frame(0, 1, 3, b""),
        frame(1, 5, 1, encoder.encode({"trailer": "1"})),
    )
    assert decode(tap) == ([(0, "/nsmf/v1/two", b"xy"), (0, "/nsmf/v1/one", b"abcd")], {})


@pytest.mark.parametrize("segment", [1, 9, 1400])
def test_http_1_and_its_upgrade(decode, segment):
    tap = sent(
        b'the end of an earlier body"}',
        b"POST /nsmf/v1/a?b HTTP/1.1\r\nHost: smf\r\ncontent-LENGTH: \t4\r\n\r\nPUT ",
        b"PATCH /nsmf/v1/b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"a\r\n0123456789\r\n1;x\r\n!\r\n0\r\n\r\n",
        b"GET /nsmf/v1/c HTTP/1.1\r\nUpgrade: h2c\r\n\r\n",
        PREFACE + stream_of([("/nsmf/v1/d", b"2")])[0],
        segment=segment,
    )
    tap.tcp(SERVER, CLIENT, b"HTTP/1.1 201 Created\r\nLocation: /c/1\r\n\r\n", segment)
    assert decode(tap) == (
        [
            (0, "/nsmf/v1/a", b"PUT "),
            (0, "/nsmf/v1/b", b"0123456789!"),
            (0, "/nsmf/v1/c", b""),
            (0, "/nsmf/v1/d", b"2"),
            (201, "/c/1", b""),
        ],
        {},
    )


def test_frames_of_unknown_types_are_skipped(decode):
    requests = [("/nsmf/v1/a", b"1"), ("/nsmf/v1/a", b"2")]
    first, second = stream_of(requests)
    tap = sent(PREFACE, first, frame(0x4D, 4, 1, b"metadata"), second)
    assert decode(tap) == ([(0, *request) for request in requests], {})


def test_a_reused_port_starts_afresh(decode):
    requests = [("/nsmf/v1/a", b"1")]
    tap = Tap()
    for _ in range(2):
        connection = sent(PREFACE, *stream_of(requests))
        syn = connection.packets[0][1].copy()
        syn[TCP].remove_payload()
        syn[TCP].flags, syn[TCP].seq = "S", syn[TCP].seq - 1
        for packet in (syn, syn, *(packet for _, packet in connection.packets)):
            tap.add(packet)
        tap.wait(60)
    assert decode(tap) == ([(0, *requests[0])] * 2, {})


def test_tls_is_counted_and_the_rest_carries_on(decode):
    tap = sent(*stream_of([("/nsmf/v1/a", b"1")]))
    for _ in range(3):
        tap.tcp(
            ("10.0.0.3", 50000), SERVER, b"\x17\x03\x03\x01\x00" + random.Random(1).randbytes(256)
        )
    assert decode(tap) == ([(0, "/nsmf/v1/a", b"1")], {"TLS streams": 1})
