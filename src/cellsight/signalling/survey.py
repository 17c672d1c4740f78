"""What some core captures hold, and what to capture to see more."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from cellsight.capture.batch import Batch, select
from cellsight.capture.hpack import REQUEST
from cellsight.capture.layers import LINK_NAMES
from cellsight.capture.packets import capture_format
from cellsight.capture.tally import PACKET_KINDS, Seen, named
from cellsight.capture.transport import Payloads
from cellsight.epoch import from_us
from cellsight.files import Source
from cellsight.signalling.decoding import ngap
from cellsight.signalling.decoding.messages import Message, N2Message, N4Message
from cellsight.signalling.procedures import address_text
from cellsight.signalling.reading import CaptureReader

MAX_ADDRESSES = 10_000
"""Listed for one kind of function. A national network has about as many gNBs."""

_PATH_PREFIX_BYTES = 32
_SERVICE = re.compile(rb"/n([a-z0-9]+)-(?!callback)[\w-]+/v\d/(?!.*noti)")
_PROXY_SERVICES = 3


def survey(sources: Sequence[Source]) -> dict[str, Any]:
    """Read the captures through, and describe them in terms that JSON can hold."""
    reader, seen = CaptureReader(sources), _Sightings()
    for payloads in reader.payloads():
        seen.add_payloads(payloads)
        messages = seen.pass_through(reader.decoder.feed(payloads))
        seen.add_procedures(reader.correlator.feed(messages, payloads.clock))
    seen.add_procedures(reader.correlator.finish())
    tally, interfaces = reader.transport.tally, reader.messages()
    losses = sum((source.losses for source in sources), Counter(reader.losses()))
    unattributed = {
        "procedures without an IMSI": seen.nameless,
        "ciphered NAS messages": int(tally[Seen.CIPHERED_NAS]),
        "attempts on N4 or SBI that could not be placed": reader.correlator.ledger.unplaced,
    }
    return {
        "format": ", ".join(sorted({str(capture_format(source.head)) for source in sources})),
        "links": sorted({LINK_NAMES.get(link, f"type {link}") for link in seen.links}),
        "first_time": _moment(seen.times[0]) if seen.times else None,
        "last_time": _moment(seen.times[-1]) if seen.times else None,
        "packets": named(tally, PACKET_KINDS),
        "interfaces": interfaces,
        "repeated_messages": int(tally[Seen.COPY]),
        "functions": seen.functions() if interfaces else {},
        "subscribers": {"by IMSI": len(seen.imsis), "by another handle": len(seen.handles)},
        "procedures": {name: dict(outcomes) for name, outcomes in sorted(seen.outcomes.items())},
        "unreadable": dict(losses),
        "unattributed": {what: count for what, count in unattributed.items() if count},
        "advice": list(_advise(interfaces, tally, seen.nameless)),
    }


class _Sightings:
    def __init__(self) -> None:
        self.links: set[int] = set()
        self.times: list[int] = []
        self.imsis: set[str] = set()
        self.handles: set[str] = set()
        self.nameless = 0
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._addresses: dict[str, set[bytes]] = defaultdict(set)
        self._services: dict[tuple[bytes, int], set[str]] = defaultdict(set)

    def add_payloads(self, payloads: Payloads) -> None:
        packets = payloads.packets.rows
        if len(packets):
            self.links.update(np.unique(packets["link"]).tolist())
            times = [*self.times, int(packets["time"].min()), int(packets["time"].max())]
            self.times = [min(times), max(times)]
        self._add_servers(payloads.http)

    def _add_servers(self, http: Batch) -> None:
        """A path names the function that serves it, such as /nudm-sdm/v2/ (TS 29.501, 4.4.1)."""
        requests = select(http.rows, (http.rows["code"] == REQUEST) & (http.rows["head"] > 0))
        offsets = np.minimum(np.arange(_PATH_PREFIX_BYTES), requests["head"][:, None] - 1)
        ports = requests["dst_port"].astype(">u2")[:, None].view(np.uint8)
        keys = np.hstack([requests["dst"], ports, http.data[requests["start"][:, None] + offsets]])
        for key in set(keys.view(f"V{keys.shape[1]}").ravel().tolist()):
            if (service := _SERVICE.match(key, 18)) and len(self._services) < MAX_ADDRESSES:
                address, port = key[:16], int.from_bytes(key[16:18])
                self._services[address, port].add(service[1].decode().upper())

    def pass_through(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            if isinstance(message, N4Message):
                self._add_address("SMF", message.smf)
                self._add_address("UPF", message.upf)
            elif isinstance(message, N2Message) and message.event not in ngap.FROM_EITHER_END:
                self._add_address("gNB", message.gnb)
                self._add_address("AMF", message.amf)
                self._add_address("UPF", message.upf)
            yield message

    def _add_address(self, function: str, address: bytes) -> None:
        if address and len(self._addresses[function]) < MAX_ADDRESSES:
            self._addresses[function].add(address.ljust(16, b"\0"))

    def add_procedures(self, procedures: pl.DataFrame) -> None:
        nameless = procedures.filter(pl.col("imsi").is_null())
        self.nameless += nameless.height
        self.imsis.update(procedures["imsi"].drop_nulls().unique())
        self.handles.update(nameless["subscriber"].unique())
        self.handles.difference_update(" ".join(procedures["aliases"].drop_nulls()).split())
        for name, outcome, count in (
            procedures.group_by("procedure", "outcome").len().sort("outcome").rows()
        ):
            self.outcomes[name][outcome] += count

    def functions(self) -> dict[str, list[str]]:
        for (address, _), services in self._services.items():
            for function in ["SCP or SEPP"] if len(services) >= _PROXY_SERVICES else services:
                self._add_address(function, address)
        core_first = ["gNB", "AMF", "SMF", "UPF", *sorted(self._addresses)]
        return {
            function: list(filter(None, map(address_text, sorted(self._addresses[function]))))
            for function in core_first
            if self._addresses[function]
        }


def _moment(time_ns: int) -> str:
    return f"{from_us(time_ns // 1000):%Y-%m-%dT%H:%M:%S.%fZ}"


def _advise(interfaces: dict[str, int], tally: np.ndarray, nameless: int) -> Iterator[str]:
    if not interfaces:
        yield (
            "There is no 5G signalling here. Capture on the core's host or a mirror port with: "
            "tcpdump -i any -w core.pcap 'sctp or udp port 8805 or tcp'"
        )
    elif "N2" not in interfaces:
        yield "Add N2 (SCTP port 38412) to see every registration, its outcome, and the gNB."
    if interfaces and "SBI" not in interfaces and (nameless or tally[Seen.CIPHERED_NAS]):
        yield "Add the AMF's SBI traffic, in clear text, to learn more IMSIs and causes."
    elif nameless:
        yield "Capture for longer: an IMSI shows when its UE next registers or opens a session."
    if interfaces and not interfaces.keys() & {"N4", "SBI"}:
        yield "Add N4 (UDP port 8805) or SBI to see the SMF."
    if tally[Seen.TLS] and "SBI" not in interfaces:
        yield "If the TLS is SBI, capture it in clear text, as between a pod and its sidecar."
    if tally[Seen.CUT_SHORT]:
        yield "Packets were cut. Capture them whole, with tcpdump -s 0."
    if tally[Seen.TCP_GAP] or tally[Seen.UNFINISHED]:
        yield "Packets are missing. Look for drops, and for a filter that splits a connection."
