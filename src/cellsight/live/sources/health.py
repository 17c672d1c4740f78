"""How a source is doing: what it gave, what was lost, and how long it has been quiet."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

Reject = Callable[[str, str, str, bytes | None], None]
"""Keeps a dead letter: its source, its place there, the reason, and any content."""


@dataclass(eq=False)
class Health:
    name: str
    records: int = 0
    latest: int | None = None
    """The event time of the newest record."""
    heard_at: float = field(default_factory=time.monotonic)
    has_ended: bool = False
    losses: Counter[str] = field(default_factory=Counter)
    counters: list[Mapping[str, int]] = field(default_factory=list)
    """The losses of readers that are still at work."""

    def hear(self, records: int, latest: int | None) -> None:
        self.records += records
        self.latest = latest or self.latest
        self.heard_at = time.monotonic()

    def quiet_s(self) -> float:
        return 0.0 if self.has_ended else time.monotonic() - self.heard_at

    def all_losses(self) -> Counter[str]:
        return sum((Counter(dict(it)) for it in [self.losses, *self.counters]), Counter[str]())

    def retire(self, counter: Mapping[str, int]) -> None:
        self.counters = [other for other in self.counters if other is not counter]
        self.losses.update(counter)
