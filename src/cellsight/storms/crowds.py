"""Many subscribers doing one thing at once, none of them enough to be accused.

A `Watch` follows one `Signal`, and gathers the rows of each surge of it into a `Crowd`.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.storms.events import SECOND
from cellsight.storms.incidents import PLACES
from cellsight.storms.surges import Rule, Surges

MAX_MEMBERS = 1 << 22
"""Identities told apart in one crowd, at 8 bytes each. Past this its size is a lower bound."""

MAX_LOOK_BACK = 1 << 18
"""Rows kept to find where a surge began. They matter only until it is noticed."""

TALLIED = (*PLACES, "procedure", "cause")
_KEPT = ("key", "clock", "began", "position", "kind", "messages", "pei", "counts", *TALLIED)


class Signal(NamedTuple):
    name: str
    among: pl.Expr
    """The rows that are watched."""
    member: pl.Expr
    """Those of them that do the thing. The others are what they are weighed against."""
    counted: pl.Expr
    """The members that add to the count, so that one subscriber cannot pass for many."""
    scopes: tuple[tuple[str, ...], ...]
    """Each is the columns that divide the network into parts with a past of their own."""
    rule: Rule


class Distinct:
    """How many different hashes have been seen."""

    def __init__(self) -> None:
        self._sorted: NDArray[np.uint64] = np.empty(0, np.uint64)
        self._new: list[NDArray[np.uint64]] = []
        self._waiting = 0

    def add(self, hashes: pl.Series) -> None:
        self._new.append(hashes.to_numpy())
        self._waiting += len(hashes)
        if self._waiting > len(self._sorted):
            self._merge()

    def to_numpy(self) -> NDArray[np.uint64]:
        self._merge()
        return self._sorted

    def _merge(self) -> None:
        self._sorted = np.unique(np.concatenate([self._sorted, *self._new]))[:MAX_MEMBERS]
        self._new, self._waiting = [], 0


@dataclass
class Crowd:
    signal: str
    first_seen: int
    detected_at: int
    usual_per_s: float
    last_seen: int = 0
    surged_at: int = 0
    procedures: int = 0
    messages: int = 0
    members: Distinct = field(default_factory=Distinct)
    devices: Distinct = field(default_factory=Distinct)
    with_device: int = 0
    tallies: dict[str, Counter[Any]] = field(
        default_factory=lambda: {n: Counter() for n in TALLIED}
    )

    def add(self, rows: pl.DataFrame) -> None:
        self.last_seen = max(self.last_seen, rows.select(pl.max("began")).item())
        self.surged_at = rows["clock"][-1]
        self.procedures += len(rows)
        self.messages += int(rows["messages"].sum())
        self.members.add(rows["key"])
        self.devices.add(devices := rows["pei"].drop_nulls().hash())
        self.with_device += len(devices)
        for name, tally in self.tallies.items():
            tally.update(dict(rows[name].drop_nulls().value_counts().iter_rows()))


class Watch:
    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        self._scopes = {scope: Surges(signal.rule) for scope in signal.scopes}
        self._quiet_us = int(max(60, signal.rule.fade_s) * SECOND)
        self._look_back: pl.DataFrame | None = None
        self._crowds: list[Crowd] = []

    def push(self, events: pl.DataFrame) -> pl.Series:
        """Gives the `position` of each member that came during a surge."""
        signal = self._signal
        rows = (
            events.lazy()
            .filter(signal.among)
            .with_columns(
                counts=pl.when(~signal.member).then(False).when(signal.counted).then(True)
            )
            .select(*_KEPT, "watched_since")
            .collect()
        )
        usual = [
            surges.push(rows.with_columns(key=_scope_key(scope))).alias(f"usual_{n}")
            for n, (scope, surges) in enumerate(self._scopes.items())
        ]
        members = rows.with_columns(usual).filter(pl.col("counts").ne_missing(False))
        surging = members.filter(pl.any_horizontal(pl.col("^usual_.*$").is_not_null()))
        if self._look_back is not None:
            members = pl.concat([self._look_back, members])
        if len(surging):
            self._gather(surging, members)
        if len(members):
            recent = pl.col("clock") >= pl.col("clock").last() - self._look_back_us
            self._look_back = members.filter(recent).tail(MAX_LOOK_BACK)
        return surging["position"]

    def close(self, now: float) -> list[Crowd]:
        """Take out the crowds that have been quiet for long enough."""
        over = [crowd for crowd in self._crowds if now - crowd.surged_at > self._quiet_us]
        del self._crowds[: len(over)]
        return over

    @property
    def _look_back_us(self) -> int:
        return int(3 * self._signal.rule.fade_s * SECOND)

    def _gather(self, surging: pl.DataFrame, members: pl.DataFrame) -> None:
        breaks = np.flatnonzero(np.diff(surging["clock"].to_numpy()) > self._quiet_us) + 1
        for start, end in zip([0, *breaks], [*breaks, len(surging)], strict=True):
            rows = surging[int(start) : int(end)]
            if not self._crowds or rows["clock"][0] - self._crowds[-1].surged_at > self._quiet_us:
                self._crowds.append(self._begin(rows.row(0, named=True), members))
            self._crowds[-1].add(rows)

    def _begin(self, alarm: dict[str, Any], members: pl.DataFrame) -> Crowd:
        """A crowd of the rows that led up to the alarm, from where they left the usual rate."""
        n, scope = next(
            (n, scope) for n, scope in enumerate(self._scopes) if alarm[f"usual_{n}"] is not None
        )
        usual = alarm[f"usual_{n}"]
        lead = (
            members.filter(
                pl.col("position") < alarm["position"],
                pl.col("clock") >= alarm["clock"] - self._look_back_us,
            )
            .tail(MAX_LOOK_BACK)
            .filter(True, *(pl.col(name).eq_missing(alarm[name]) for name in scope))
        )
        # Page's cumulative sum, against a rate half-way between the usual and the alarming one.
        bar = usual * (1 + self._signal.rule.ratio) / 2
        excess = np.arange(len(lead), 0, -1) - bar * (alarm["clock"] - lead["clock"]) / SECOND
        lead = lead[int(np.argmax(np.append(excess, 0))) :]
        crowd = Crowd(
            self._signal.name, min([alarm["began"], *lead["began"]]), alarm["clock"], usual
        )
        if len(lead):
            crowd.add(lead)
        return crowd


def _scope_key(columns: tuple[str, ...]) -> pl.Expr:
    return pl.struct(columns).hash() if columns else pl.lit(0, pl.UInt64)
