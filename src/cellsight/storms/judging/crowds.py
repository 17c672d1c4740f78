"""Many subscribers doing one thing at once, none of them accused, and the words for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cellsight.signalling.procedures import PROCEDURES
from cellsight.storms.events import SECOND
from cellsight.storms.incidents import PLACES, Incident, counted
from cellsight.storms.judging.loads import Distinct, Load
from cellsight.storms.judging.signals import CORE_FAULT, ROTATING_IDENTITIES, SIGNALS, WIDE_BOTNET
from cellsight.storms.keys import to_keys
from cellsight.storms.snapshot import saved

COLUMNS = ["key", "clock", "began", "kind", "messages", "pei", "cause", *PLACES]
"""What a crowd needs to know of its rows."""


def quiet_us(signal: str) -> int:
    """A crowd is over when it has not surged for this long."""
    return int(max(60, SIGNALS[signal].rule.fade_s) * SECOND)


@saved
@dataclass
class Crowd:
    id: str
    signal: str
    detected_at: int
    usual_per_s: float
    surged_at: int = 0
    load: Load = field(default_factory=Load)
    members: Distinct = field(default_factory=Distinct)
    devices: Distinct = field(default_factory=Distinct)
    rows_with_device: int = 0

    @property
    def closes_at(self) -> int:
        return self.surged_at + quiet_us(self.signal)

    @property
    def usual(self) -> float:
        """How many of its procedures would have come anyway."""
        return self.usual_per_s * self.load.span_us / SECOND

    def add(self, rows: pl.DataFrame) -> None:
        began, devices = rows["began"].to_numpy(), rows["pei"].drop_nulls()
        self.surged_at = rows["clock"][-1]
        self.load.add(int(began.min()), int(began.max()), len(rows), int(rows["messages"].sum()))
        self.members.add(rows["key"].to_numpy())
        self.devices.add(to_keys(devices))
        self.rows_with_device += len(devices)
        self.load.count("procedure", ((PROCEDURES[k], n) for k, n in _counts(rows["kind"])))
        for name in (*PLACES, "cause"):
            self.load.count(name, _counts(rows[name]))

    def to_incident(self) -> Incident:
        behaviour, severity, summary = self._verdict()
        return Incident(
            id=self.id,
            kind="network",
            subscriber=None,
            imsi=None,
            behaviour=behaviour,
            severity=severity,
            score=None,
            first_seen=self.load.first_seen,
            detected_at=self.detected_at,
            last_seen=self.load.last_seen,
            summary=summary,
            evidence={
                "subscribers": len(self.members),
                "usual_procedures_per_s": round(self.usual_per_s, 3),
                **self.load.evidence(),
            },
        )

    def _verdict(self) -> tuple[str, str, str]:
        """The behaviour, the severity and the sentence."""
        load, signal = self.load, self.signal
        subscribers, within = self.members.counted("subscriber"), load.when_and_where()
        cause = next((f" ({cause})" for cause in load.commonest("cause")), "")
        if signal == CORE_FAULT:
            attempts = counted(load.procedures, "attempt")
            return signal, "high", f"the network failed {attempts} by {subscribers} {within}{cause}"
        if signal == ROTATING_IDENTITIES:
            identities = self.members.counted("new identity")
            return signal, "high", f"{identities} were refused {within}{cause}"
        if signal == WIDE_BOTNET:
            repeats = f"{counted(load.procedures, 'procedure')} {within}"
            summary = f"{subscribers}, each too slow to accuse, repeated {repeats}"
            return signal, "high", f"{summary}, where {self.usual:,.0f} would be usual"
        shows_devices = 2 * self.rows_with_device > load.procedures
        if shows_devices and 3 * len(self.devices) < len(self.members):
            devices, identities = self.devices.counted("device"), self.members.counted("identity")
            return ROTATING_IDENTITIES, "high", f"{devices} attached as {identities} {within}"
        return signal, "low", f"{subscribers} attached {within}; this accuses none of them"


def _counts(column: pl.Series) -> Iterable[tuple[Any, int]]:
    """Each value and how often it occurs, in order of appearance."""
    if column.null_count() == len(column):
        return ()
    return zip(column.unique(maintain_order=True), column.unique_counts(), strict=True)
