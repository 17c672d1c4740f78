"""What the decoders tell about each message.

Kernels fill structured arrays that have these fields; correlation reads them as tuples. An absent
number is `NONE` and absent bytes are empty. An IMSI or PEI is a number with a 1 before its digits,
which keeps leading zeros. An address has 16 bytes, less any trailing zeros.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, get_type_hints

import numpy as np

from cellsight.capture.octets import NONE
from cellsight.kernels import Ints, Rows

Address = Annotated[bytes, 16]
Dnn = Annotated[bytes, 100]  # TS 23.003, 9.1

NO_SD = 0xFFFFFF  # TS 23.003, 28.4.2

_ROWS_AT_ONCE = 512
"""Few enough to stay in the processor's cache while each of their columns is read."""


class N2Message(NamedTuple):
    """An NGAP message and its NAS, or one PDU session that it lists."""

    time: int
    clock: int
    origin: int
    """A hash of the message's place in its transport: the same on every replay."""
    event: int
    flow: int
    is_uplink: int
    ports: int
    """The gNB's, then the AMF's."""
    gnb: Address
    amf: Address
    ran_ue_ngap_id: int
    amf_ue_ngap_id: int
    location: int
    """The cell identity, then 24 bits of TAC."""
    rrc_cause: int
    mm_type: int
    sm_type: int
    is_enciphered: int
    """The security header says so, which it also does under the null algorithm."""
    detail: int
    """The registration type, switch-off flag, ciphering algorithm or gNB ID, by message."""
    cause: int
    imsi: int
    suci: int
    """The first 15 hexadecimal digits of a concealed SUCI's scheme output."""
    tmsi: int
    """The 5G-S-TMSI: AMF set, AMF pointer and 5G-TMSI."""
    pei: int
    token: int
    """Part of a value that passes unchanged to another message: RES* or a handover container."""
    psi: int
    snssai: int
    """The SST, then 24 bits of SD."""
    dnn: Dnn
    ue_ip: Address
    upf: Address
    tunnel: int
    """A hash of the UPF's N3 address and TEID."""


class N4Message(NamedTuple):
    """A PFCP session message."""

    time: int
    clock: int
    origin: int
    """The same for a request and its response."""
    event: int
    smf: Address
    upf: Address
    seid: int
    """The UPF's: from a request's header, or from the F-SEID of an establishment response."""
    is_5g: int
    user_plane: int
    cause: int
    imsi: int
    pei: int
    snssai: int
    dnn: Dnn
    ue_ip: Address
    gnb: Address
    tunnel: int


class SbiMessage(NamedTuple):
    """A request of a procedure, on one leg of its way, or the response to it."""

    time: int
    clock: int
    origin: int
    """The same for a request and its response."""
    event: int
    flow: int
    client: Address
    server: Address
    status: int
    reference: int
    """A hash of the context's name, from a request's path or a response's location."""
    fingerprint: int
    """The same on each leg of a request."""
    purpose: int
    imsi: int
    suci: int
    pei: int
    token: int
    location: int
    sm_type: int
    cause: int
    problem: Annotated[bytes, 48]
    psi: int
    snssai: int
    dnn: Dnn
    ue_ip: Address
    upf: Address
    tunnel: int


Message = N2Message | N4Message | SbiMessage
_Message = TypeVar("_Message", N2Message, N4Message, SbiMessage)


class Layout(Generic[_Message]):
    """The array form of a kind of message. Its extra field `order` is that of the packet."""

    def __init__(self, kind: type[_Message]) -> None:
        hints: dict[str, Any] = get_type_hints(kind, include_extras=True)
        sizes = {name: hint.__metadata__[0] for name, hint in hints.items() if hint is not int}
        numbers = [(name, "i8") for name in ("order", *hints) if name not in sizes]
        self._kind: type[_Message] = kind
        self._dtype = np.dtype(numbers + [(n, "u1", size) for n, size in sizes.items()], align=True)
        self._as_text = np.dtype(
            numbers + [(n, f"S{size}") for n, size in sizes.items()], align=True
        )
        self.blank: Rows = np.zeros(1, self._dtype)
        for name, _ in numbers:
            self.blank[name] = NONE

    def empty(self, count: int) -> Rows:
        return np.empty(count, self._dtype)

    def read(self, rows: Rows) -> tuple[Ints, Iterator[_Message]]:
        """The packet order of the rows, and the messages in them."""
        view = rows.view(self._as_text)
        parts = (view[at : at + _ROWS_AT_ONCE] for at in range(0, len(view), _ROWS_AT_ONCE))
        return rows["order"], chain.from_iterable(map(self._messages, parts))

    def _messages(self, rows: Rows) -> Iterator[_Message]:
        columns = [rows[name].tolist() for name in self._kind._fields]
        return map(partial(tuple.__new__, self._kind), zip(*columns, strict=True))
