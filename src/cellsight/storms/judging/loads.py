"""What many subscribers did between them, and where it landed, in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cellsight.storms.events import SECOND
from cellsight.storms.incidents import counted, duration
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.keys import Keys
from cellsight.storms.snapshot import saved

LISTED = 10
"""Values of one kind that the evidence names, the commonest first."""

MAX_VALUES = 1 << 16
"""Values of one kind that are counted: more than any network has gNBs."""

MAX_KEYS = 1 << 16
"""Identities that are counted exactly. Past this the count is an estimate, good to about 1%."""


@saved
@dataclass
class Load:
    first_seen: int = -NEVER
    last_seen: int = NEVER
    procedures: int = 0
    messages: int = 0
    tallies: dict[str, Counter[Any]] = field(default_factory=dict)

    def add(self, first_seen: int, last_seen: int, procedures: int, messages: int) -> None:
        self.first_seen = min(self.first_seen, first_seen)
        self.last_seen = max(self.last_seen, last_seen)
        self.procedures += procedures
        self.messages += messages

    def count(self, name: str, counts: Iterable[tuple[Any, int]]) -> None:
        tally = self.tallies.setdefault(name, Counter())
        for value, count in counts:
            if value is not None and (value in tally or len(tally) < MAX_VALUES):
                tally[value] += count

    def commonest(self, name: str) -> dict[Any, int]:
        counts = self.tallies.get(name, Counter()).items()
        return dict(sorted(counts, key=lambda item: (-item[1], item[0]))[:LISTED])

    @property
    def span_us(self) -> int:
        return self.last_seen - self.first_seen

    def when_and_where(self) -> str:
        """Such as "in 14 s through gNB 10.0.0.7". It names a node that stands out."""
        when, gnbs = f"in {duration(self.span_us)}", len(self.tallies.get("gnb_ip", ()))
        for name, node in (("gnb_ip", "gNB"), ("upf_ip", "UPF"), ("amf_ip", "AMF")):
            tally = self.tallies.get(name, Counter())
            for address, count in tally.most_common(1):
                if count == tally.total() and (node == "gNB" or not gnbs):
                    return f"{when} through {node} {address}"
                if count == tally.total():
                    return f"{when} through {counted(gnbs, 'gNB')} and {node} {address}"
                if count >= 0.75 * tally.total():
                    return f"{when}, mostly through {node} {address}"
        return f"{when} through {counted(gnbs, 'gNB')}" if gnbs else when

    def evidence(self) -> dict[str, Any]:
        gnbs = len(self.tallies.get("gnb_ip", ()))
        return {
            "procedures": self.procedures,
            "procedures_per_s": round(self.procedures * SECOND / max(self.span_us, SECOND), 2),
            **({"messages": self.messages} if self.messages else {}),
            **({"gnbs": gnbs} if gnbs else {}),
            **{name: self.commonest(name) for name in sorted(self.tallies) if self.tallies[name]},
        }


@saved
@dataclass
class Distinct:
    """How many different keys have been seen, from the `MAX_KEYS` lowest of them."""

    _lowest: Keys = field(default_factory=lambda: np.empty(0, np.uint64))

    def add(self, keys: Keys) -> None:
        keys = np.unique(keys if self.is_exact else keys[keys < self._lowest[-1]])
        at = np.searchsorted(self._lowest, keys)
        is_new = at == np.searchsorted(self._lowest, keys, side="right")
        self._lowest = np.insert(self._lowest, at[is_new], keys[is_new])[:MAX_KEYS]

    @property
    def is_exact(self) -> bool:
        return len(self._lowest) < MAX_KEYS

    def __len__(self) -> int:
        if self.is_exact:
            return len(self._lowest)
        return int(round(MAX_KEYS * 2**64 / int(self._lowest[-1]), -3))

    def counted(self, noun: str) -> str:
        return ("" if self.is_exact else "about ") + counted(len(self), noun)

    def share_in(self, other: "Distinct") -> float:
        mine = self._lowest if other.is_exact else self._lowest[self._lowest <= other._lowest[-1]]
        return np.count_nonzero(np.isin(mine, other._lowest)) / max(len(mine), 1)
