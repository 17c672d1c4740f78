"""Settled attempts to rows of the procedures table."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from cellsight.signalling.correlation.model import N2, N4, NOWHERE, SBI, Attempt, Subscriber
from cellsight.signalling.decoding.messages import NO_SD
from cellsight.signalling.procedures import SCHEMA, address_text

_REGISTRATION_TYPES = {  # TS 24.501, 9.11.3.7
    1: "initial",
    2: "mobility",
    3: "periodic",
    4: "emergency",
    5: "snpn_onboarding",
    6: "disaster_mobility",
    7: "disaster_initial",
}
_RRC_CAUSES = dict(  # TS 38.413, 9.3.1.111
    enumerate(
        [
            *("emergency", "highPriorityAccess", "mt-Access", "mo-Signalling", "mo-Data"),
            *("mo-VoiceCall", "mo-VideoCall", "mo-SMS", "mps-PriorityAccess"),
            *("mcs-PriorityAccess", "notAvailable", "mo-ExceptionData"),
        ]
    )
)
_OPERATOR_IDENTIFIER = re.compile(r"\.mnc\d+\.mcc\d+\.gprs$")
_INTERFACES = {
    mask: "+".join(name for bit, name in ((N2, "N2"), (N4, "N4"), (SBI, "SBI")) if mask & bit)
    for mask in range(8)
}


class Rows:
    """Collects rows as attempts settle. A row is never rewritten."""

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, attempt: Attempt, subscriber: Subscriber, clock: int) -> None:
        session = attempt.session.current() if attempt.session else attempt
        place = attempt.place
        if not attempt.interfaces & N2 and subscriber.watched_until >= attempt.first_clock:
            place = subscriber.place
        elif place is NOWHERE:
            place = session.place
        self._rows.append(
            (
                attempt.origin,
                attempt.time,
                attempt.end_time,
                attempt.bearer_time,
                attempt.end_time + max(clock - attempt.last_clock, 0),
                subscriber.name,
                subscriber.name if subscriber.is_named else None,
                " ".join(subscriber.aliases) or None,
                subscriber.pei,
                attempt.procedure,
                attempt.outcome,
                attempt.cause,
                attempt.psi,
                attempt.registration_type,
                attempt.messages,
                attempt.interfaces,
                session.snssai,
                session.dnn,
                session.ue_ip,
                session.smf,
                session.upf,
                *place,
            )
        )
        subscriber.aliases = ()

    def take(self) -> pl.DataFrame:
        """The rows since the last call."""
        if not self._rows:
            return pl.DataFrame(schema=SCHEMA)
        columns, self._rows = list(zip(*self._rows, strict=True)), []
        origin, time, end_time, bearer_time, settled_at = map(_array, columns[:5])
        subscriber, imsi, aliases, pei, procedure, outcome, cause, psi = columns[5:13]
        registration_type, messages, interfaces, snssai, dnn, ue_ip, smf, upf = columns[13:21]
        gnb, amf, gnb_id, location, rrc_cause = columns[21:]
        table = {
            "id": _ids(origin, time, _array(psi)),
            "time": _known(time // 1000),
            "end_time": _known(end_time // 1000),
            "bearer_time": _known(bearer_time // 1000),
            "subscriber": subscriber,
            "imsi": imsi,
            "procedure": procedure,
            "outcome": outcome,
            "cause": cause,
            "pdu_session_id": _known(_array(psi)),
            "dnn": _texts(dnn, _dnn_text),
            "sst": _known(_array(snssai) >> 24),
            "sd": _texts(snssai, _sd_text),
            "ue_ip": _texts(ue_ip, address_text),
            "gnb_ip": _texts(gnb, address_text),
            "amf_ip": _texts(amf, address_text),
            "smf_ip": _texts(smf, address_text),
            "upf_ip": _texts(upf, address_text),
            "gnb_id": _known(_array(gnb_id)),
            "cell_id": _known(_array(location) >> 24),
            "tac": _known(np.where(_array(location) < 0, -1, _array(location) & 0xFFFFFF)),
            "pei": _texts(pei, lambda digits: str(digits)[1:] if digits > 0 else None),
            "registration_type": _texts(registration_type, _REGISTRATION_TYPES.get),
            "rrc_cause": _texts(rrc_cause, _RRC_CAUSES.get),
            "messages": _array(messages),
            "interfaces": _texts(interfaces, _INTERFACES.get),
            "settled_at": _known(settled_at // 1000),
            "aliases": aliases,
        }
        return pl.DataFrame(table, schema=SCHEMA)


def _array(numbers: Sequence[int]) -> np.ndarray:
    return np.fromiter(numbers, np.int64, len(numbers))


def _known(numbers: np.ndarray) -> pl.Series:
    return pl.Series(numbers).scatter(np.flatnonzero(numbers < 0), None)


def _texts(values: Sequence[Any], describe: Callable[[Any], str | None]) -> list[str | None]:
    texts = {value: describe(value) for value in set(values)}
    return list(map(texts.__getitem__, values))


def _dnn_text(dnn: bytes) -> str | None:
    """The network identifier alone, so that every interface gives one spelling (TS 23.003, 9.1)."""
    return _OPERATOR_IDENTIFIER.sub("", dnn.decode(errors="replace").lower()) or None


def _sd_text(snssai: int) -> str | None:
    return f"{snssai & NO_SD:06x}" if snssai >= 0 and snssai & NO_SD != NO_SD else None


def _ids(origin: np.ndarray, time: np.ndarray, psi: np.ndarray) -> pl.Series:
    mixed = (origin ^ time).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + psi.view(np.uint64)
    digits = np.frombuffer(mixed.astype(">u8").tobytes().hex().encode(), "S16")
    return pl.Series(digits).cast(pl.String)
