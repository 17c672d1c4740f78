"""Many subscribers doing one thing at once, none of them accused, and the words for it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cellsight.signalling.procedures import PROCEDURES
from cellsight.storms.events import SECOND
from cellsight.storms.incidents import PLACES, Incident, counted
from cellsight.storms.judging.loads import Distinct, Load, add_counts
from cellsight.storms.judging.signals import (
    CORE_FAULT,
    MASS_REATTACH,
    ROTATING_IDENTITIES,
    SIGNALS,
    WIDE_BOTNET,
)
from cellsight.storms.snapshot import saved

COLUMNS = ["key", "clock", "began", "kind", "keeps_failing", "messages", "pei", "cause", *PLACES]
"""What a crowd needs to know of its rows."""

_MANY_ATTACHES = 8
"""More than a phone has SIMs."""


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
    devices: Counter[str] = field(default_factory=Counter)
    """How often each PEI has attached. It stays out of the evidence, as it names a person."""

    @property
    def closes_at(self) -> int:
        return self.surged_at + quiet_us(self.signal)

    @property
    def usual(self) -> float:
        """How many of its procedures would have come anyway."""
        return self.usual_per_s * self.load.span_us / SECOND

    def impostors(self) -> list[int]:
        """If a few devices are behind most of its identities, how often each of them attached."""
        counts = [count for count in self.devices.values() if count >= _MANY_ATTACHES]
        return counts if 2 * min(sum(counts), len(self.members)) > self.load.procedures else []

    def add(self, rows: pl.DataFrame) -> None:
        began = rows["began"].to_numpy()
        self.surged_at = rows["clock"][-1]
        self.load.add(int(began.min()), int(began.max()), len(rows), int(rows["messages"].sum()))
        self.members.add(rows["key"].to_numpy())
        if self.signal == MASS_REATTACH:
            add_counts(self.devices, _counts(rows["pei"]))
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
        if impostors := self.impostors():
            devices, times = counted(len(impostors), "device"), counted(sum(impostors), "time")
            summary = f"{devices} attached {times} under changing identities {within}"
            return ROTATING_IDENTITIES, "high", summary
        return signal, "low", f"{subscribers} attached {within}; this accuses none of them"


def _counts(column: pl.Series) -> Iterable[tuple[Any, int]]:
    """Each value and how often it occurs, in order of appearance."""
    if column.null_count() == len(column):
        return ()
    values, counts = column.unique(maintain_order=True), column.unique_counts()
    return zip(values.to_list(), counts.to_list(), strict=True)
