"""One UE's stretch of traffic that does not fit its slice, and the incident that says so.

An open incident holds all that is needed to go on with it, so it is its own checkpoint.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from cellsight.live.misuse.seconds import UeSecond
from cellsight.storms.events import SECOND
from cellsight.storms.incidents import Alert, Incident, duration, incident_id

SLICE_MISUSE = "slice misuse"

QUIET_S = 30
"""An episode ends after this: longer than a video player waits between two segments."""

Ue = tuple[int | None, str]
"""A cell and an RNTI."""


@dataclass
class Episode:
    source: str
    cell: int | None
    ue: str
    assigned: str
    imsi: str | None
    first_seen: int
    last_seen: int = 0
    detected_at: int | None = None
    score: float = 0
    seconds: Counter[str] = field(default_factory=Counter)
    """Those that did not fit, by their class. The sums below are over these."""
    prbs: int = 0
    cell_prbs: int = 0
    bytes: int = 0
    lead: int = 0
    """Until it is detected: by how many its seconds that did not fit outnumber those that did."""
    told_at: int = 0

    @classmethod
    def restore(cls, row: Mapping[str, Any]) -> Self:
        """From an incident's row, with times in microseconds."""
        evidence = json.loads(row["evidence"])
        return cls(
            **{name: evidence.get(name) for name in ("source", "cell", "ue", "assigned")},
            **{name: evidence.get(name, 0) for name in ("prbs", "cell_prbs", "bytes")},
            **{n: row[n] for n in ("imsi", "first_seen", "last_seen", "detected_at", "score")},
            seconds=Counter(evidence["seconds"]),
            told_at=row["last_seen"] // SECOND,
        )

    @property
    def last_second(self) -> int:
        return self.last_seen // SECOND

    def add(self, second: UeSecond) -> None:
        self.last_seen, self.score = second.last, max(self.score, second.confidence)
        self.seconds[second.slice] += 1
        self.prbs += second.prbs
        self.cell_prbs += second.cell_prbs
        self.bytes += second.bytes
        self.lead += 1

    def tell(self, event: Literal["opened", "updated", "closed"]) -> Alert:
        self.told_at = self.last_second
        self.detected_at = detected_at = self.detected_at or (self.last_second + 1) * SECOND
        revision = self.last_second + 1 - detected_at // SECOND + (event == "closed")
        return Alert(event, revision, self._to_incident(detected_at))

    def _to_incident(self, detected_at: int) -> Incident:
        seconds = dict(sorted(self.seconds.items()))
        observed = max(seconds, key=seconds.__getitem__)
        summary = (
            f"UE {self.ue} is assigned to {self.assigned} but sent {observed} traffic "
            f"for {duration(self.seconds.total() * SECOND)}"
        )
        share = self.prbs / self.cell_prbs if self.prbs else None
        if share:
            summary += f", and took {self.prbs:,} PRBs, {share:.0%} of those in use"
        evidence = {
            "assigned": self.assigned,
            "observed": observed,
            "seconds": seconds,
            "prbs": self.prbs or None,
            "cell_prbs": self.cell_prbs or None,
            "prb_share": share and round(share, 4),
            "bytes": self.bytes or None,
            "source": self.source,
            "cell": self.cell,
            "ue": self.ue,
        }
        return Incident(
            # Not from the source's name, so that a copy of a log gives the same id.
            id=incident_id(f"{SLICE_MISUSE} {self.cell} {self.ue} {self.first_seen}", detected_at),
            kind="subscriber",
            subscriber=self.imsi or f"rnti-{self.ue}",
            imsi=self.imsi,
            behaviour=SLICE_MISUSE,
            severity="high" if self.assigned == "URLLC" else "medium",
            score=self.score,
            first_seen=self.first_seen,
            detected_at=detected_at,
            last_seen=self.last_seen,
            summary=summary,
            evidence={name: value for name, value in evidence.items() if value is not None},
        )
