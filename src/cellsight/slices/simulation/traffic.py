"""The packets that each kind of application offers to the cell.

TCP is imitated without feedback: a handshake, a ramp that doubles every round trip up to a rate,
and acknowledgements. Where the cell is slower than that rate its queue stays full and drops.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from cellsight.kernels import Rows
from cellsight.radio.rows import DL, UL

PACKET = np.dtype([("time_s", "f8"), ("direction", "i8"), ("size", "i8"), ("reply", "i8")])
"""`reply` is the size of the packet that its delivery causes in the other direction, or 0."""

MAX_PACKETS = 20_000_000
"""For one flow: four minutes at 1 Gbit/s, in 640 MB."""

_HEADERS = 34  # IPv4 and UDP or ICMP, PDCP and RLC
_SEGMENT, _ACK, _REQUEST = 1460, 58, 300
_FIRST_WINDOW = 10  # RFC 6928


def ping(
    rng: Generator, seconds: float, period_ms: float, size: int, downlink: bool = False
) -> Rows:
    times = _periodic(rng, seconds, period_ms)
    return _packets(times, DL if downlink else UL, size + _HEADERS, size + _HEADERS)


def udp(
    rng: Generator,
    seconds: float,
    period_ms: float,
    size: int,
    dl_size: int | None = None,
    bursts_per_s: float = 0,
) -> Rows:
    """Periodic packets both ways, with bursts of a few more."""
    flows = []
    for direction, payload in (UL, size), (DL, dl_size or size):
        bursts = _poisson(rng, seconds, bursts_per_s)
        extra = np.repeat(bursts, rng.integers(3, 12, len(bursts)))
        times = np.concatenate([_periodic(rng, seconds, period_ms), extra])
        flows.append(_packets(times, direction, payload + _HEADERS))
    return np.concatenate(flows)


def voice(rng: Generator, seconds: float, size: int = 61, spurt_s: float = 2) -> Rows:
    """A frame every 20 ms from whoever speaks, and comfort noise every 160 ms from the other."""
    times = _periodic(rng, seconds, 20)
    speaker = np.searchsorted(_poisson(rng, seconds, 1 / spurt_s), times) % 2
    speech = _packets(times, speaker, size + 12 + _HEADERS)
    return np.concatenate([speech, _packets(times[::8], 1 - speaker[::8], 19 + _HEADERS)])


def iot(rng: Generator, seconds: float, period_s: float, size: int) -> Rows:
    times = _poisson(rng, seconds, 1 / period_s)
    return _packets(times, UL, rng.integers(size // 2, size + 1, len(times)) + _HEADERS, 50)


def download(
    rng: Generator, seconds: float, megabytes: float, mbps: float, rtt_ms: float = 25
) -> Rows:
    return _transfer(rng, 0, min(megabytes * 1e6, seconds * mbps * 125e3), mbps, rtt_ms, DL)


def iperf(
    rng: Generator,
    seconds: float,
    mbps: float,
    uplink: bool = False,
    udp_size: int = 0,
    rtt_ms: float = 25,
) -> Rows:
    """TCP or, with `udp_size`, datagrams of that size."""
    direction = UL if uplink else DL
    if not udp_size:
        return _transfer(rng, 0, seconds * mbps * 125e3, mbps, rtt_ms, direction)
    return _packets(_periodic(rng, seconds, udp_size / mbps / 125), direction, udp_size + _HEADERS)


def video(
    rng: Generator, seconds: float, mbps: float, segment_s: float, peak_mbps: float = 100
) -> Rows:
    starts = _periodic(rng, seconds, segment_s * 1000)
    sizes = mbps * 125e3 * segment_s * rng.lognormal(0, 0.3, len(starts))
    return _transfers(rng, starts - starts[:1], sizes, peak_mbps)


def web(rng: Generator, seconds: float, page_s: float = 5, peak_mbps: float = 50) -> Rows:
    """Pages of a few objects each, whose sizes have a heavy tail."""
    pages = np.append(0, _poisson(rng, seconds, 1 / page_s))
    starts = np.repeat(pages, rng.integers(3, 20, len(pages)))
    starts = starts + rng.exponential(0.2, len(starts))
    return _transfers(rng, starts, np.minimum(rng.lognormal(11, 1.4, len(starts)), 1e7), peak_mbps)


def chatter(rng: Generator, seconds: float, per_s: float) -> Rows:
    """What a phone's other apps send meanwhile: a short request and its answer."""
    times = _poisson(rng, seconds, per_s)
    return _packets(times, UL, *rng.integers(_ACK, _SEGMENT, (2, len(times))))


PROFILES: dict[str, tuple[str, Callable[..., Rows]]] = {
    "ping": ("URLLC", ping),
    "udp": ("URLLC", udp),
    "voice": ("URLLC", voice),
    "download": ("eMBB", download),
    "iperf": ("eMBB", iperf),
    "video": ("eMBB", video),
    "web": ("eMBB", web),
    "iot": ("mMTC", iot),
}
"""Each kind of traffic, with its class."""


def _packets(times: ArrayLike, direction: ArrayLike, size: ArrayLike, reply: ArrayLike = 0) -> Rows:
    packets = np.empty(np.size(times), PACKET)
    packets["time_s"], packets["direction"] = times, direction
    packets["size"], packets["reply"] = size, reply
    return packets


def _count(packets: float) -> int:
    if packets > MAX_PACKETS:
        raise ValueError(f"it would send more than {MAX_PACKETS:,} packets")
    return int(np.ceil(packets))


def _periodic(rng: Generator, seconds: float, period_ms: float) -> Rows:
    count = _count(seconds * 1000 / period_ms)
    return ((np.arange(count) + rng.random()) * period_ms + rng.exponential(0.2, count)) / 1000


def _poisson(rng: Generator, seconds: float, per_s: float) -> Rows:
    return np.sort(rng.uniform(0, seconds, rng.poisson(_count(seconds * per_s))))


def _transfers(rng: Generator, starts: Rows, sizes: Rows, mbps: float) -> Rows:
    _count(sizes.sum() / _SEGMENT)
    rtt_ms = rng.uniform(15, 60)
    pairs = zip(starts, sizes, strict=True)
    return np.concatenate([_transfer(rng, start, size, mbps, rtt_ms, DL) for start, size in pairs])


def _transfer(
    rng: Generator, start_s: float, size: float, mbps: float, rtt_ms: float, direction: int
) -> Rows:
    rtt_s = rtt_ms / 1000
    segment = np.arange(_count(size / _SEGMENT))
    ramp = np.floor(np.log2(segment / _FIRST_WINDOW + 1)) * rtt_s
    # Servers hand their network cards several segments at once.
    together = rng.choice([1, 2, 8, 32])
    paced = segment // together * together * _SEGMENT / (mbps * 125e3)
    is_acked = segment % rng.choice([2, 2, 4, 10]) == 1
    times = start_s + 2 * rtt_s + np.maximum(ramp, paced)
    opening = _packets([start_s, start_s + rtt_s], UL, [_ACK + 8, _REQUEST], _ACK)
    return np.concatenate([opening, _packets(times, direction, _SEGMENT + 46, is_acked * _ACK)])
