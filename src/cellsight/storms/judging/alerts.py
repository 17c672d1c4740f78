"""When to say that an incident has opened, changed or closed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, Protocol
from zlib import crc32

from cellsight.storms.events import SECOND
from cellsight.storms.incidents import Alert, Incident
from cellsight.storms.snapshot import saved

UPDATE_S = 10
"""The least event time between two updates of one incident."""


class Case(Protocol):
    """An incident in the making: an offender, a storm of them, or a crowd."""

    id: str
    detected_at: int

    @property
    def closes_at(self) -> int:
        """It is over once the clock has passed this, unless more of it comes first."""

    def to_incident(self) -> Incident: ...


class News(NamedTuple):
    """What one step did. Stages add to it, and a case can be in both lists."""

    opened: list[Case]
    closed: list[Case]


@saved
@dataclass
class Herald:
    closes_only: bool
    _open: dict[str, tuple[Case, int, int]] = field(default_factory=dict)
    """Each case, when it was last looked at, and a digest of what was told. The oldest is first."""

    def tell(self, news: News, now: int) -> list[Alert]:
        """Openings, then closes, then updates."""
        alerts = [] if self.closes_only else [self._open_case(case, now) for case in news.opened]
        for case in sorted(news.closed, key=lambda case: (case.closes_at, case.id)):
            self._open.pop(case.id, None)
            alerts.append(Alert("closed", _revision(case, case.closes_at) + 1, case.to_incident()))
        return [*alerts, *self._updates(now)]

    def _open_case(self, case: Case, now: int) -> Alert:
        incident = case.to_incident()
        self._open[case.id] = case, now, _digest(incident)
        return Alert("opened", 0, incident)

    def _updates(self, now: int) -> Iterator[Alert]:
        due = takewhile(lambda entry: now - entry[1] >= UPDATE_S * SECOND, self._open.values())
        for case, _, told in list(due):
            incident = case.to_incident()
            del self._open[case.id]
            self._open[case.id] = case, now, (digest := _digest(incident))
            if digest != told:
                yield Alert("updated", _revision(case, now), incident)


def _revision(case: Case, at: int) -> int:
    return (at - case.detected_at) // SECOND


def _digest(incident: Incident) -> int:
    return crc32(repr(incident).encode())
