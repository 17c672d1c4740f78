"""One alert, with what all the formats want to know of it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, Self

import polars as pl

from cellsight.epoch import to_us
from cellsight.storms.judging.storms import COORDINATED_STORM
from cellsight.tables.writing import to_json_lines

VERSION = version("cellsight")

FLOODING = "FGT1498.501"
"""MITRE FiGHT: Network Denial of Service, Flooding Core Network Component."""


@dataclass(frozen=True, slots=True)
class Message:
    line: str
    id: str
    event: str
    revision: int
    kind: str
    subscriber: str | None
    imsi: str | None
    behaviour: str
    severity: str
    score: float | None
    first_seen: datetime
    detected_at: datetime
    last_seen: datetime
    summary: str
    evidence: dict[str, Any]

    @classmethod
    def parse(cls, line: str) -> Self:
        row = json.loads(line)
        for name in "first_seen", "detected_at", "last_seen":
            row[name] = datetime.fromisoformat(row[name])
        # Anything may have written to a cluster's alerts topic.
        try:
            evidence = json.loads(row["evidence"])
        except ValueError:
            evidence = None
        return cls(line, **row | {"evidence": evidence if isinstance(evidence, dict) else {}})

    @property
    def key(self) -> str:
        """The same for a repeat, and for no other alert."""
        return f"{self.id}-{self.revision}"

    @property
    def time(self) -> datetime:
        return self.detected_at if self.event == "opened" else max(self.detected_at, self.last_seen)

    @property
    def sentence(self) -> str:
        return f"{self.subscriber} {self.summary}" if self.subscriber else self.summary

    @property
    def is_attack(self) -> bool:
        """One device in a loop is most often broken, and a crowd is innocent."""
        return self.behaviour == COORDINATED_STORM

    @property
    def storm(self) -> str | None:
        """The id of the coordinated storm that it is, or is part of."""
        return self.id if self.is_attack else self.evidence.get("network_incident")

    def address(self, *nodes: str) -> IPv4Address | IPv6Address | None:
        """Of the first of these nodes that the evidence places. Of several, the busiest."""
        for node in nodes:
            known = self.evidence.get(f"{node}_ip")
            text = next(iter(known), None) if isinstance(known, dict) else known
            # A table may give a node's name in place of its address.
            with suppress(ValueError):
                return ip_address(str(text).partition("%")[0])
        return None

    @property
    def ends(self) -> tuple[IPv4Address | IPv6Address | None, IPv4Address | IPv6Address | None]:
        """Where its signalling came from, and where it went."""
        return self.address("gnb"), self.address("amf", "smf", "upf")


def milliseconds(time: datetime) -> int:
    return to_us(time) // 1000


def as_alerts(incidents: pl.DataFrame) -> list[str]:
    """A file run's incidents, each whole and as an opening: a SIEM files a closed one unseen."""
    alerts = incidents.with_columns(event=pl.lit("opened"), revision=pl.lit(0))
    return to_json_lines(alerts).decode().split("\n")[:-1]
