"""Follows one signal, and gathers the rows of each surge of it into a crowd.

A crowd begins on trial. When the trial ends it becomes an incident, or is explained away; if the
surge still goes on, a new trial begins.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints
from cellsight.storms.events import SECOND
from cellsight.storms.incidents import incident_id
from cellsight.storms.judging.alerts import News
from cellsight.storms.judging.batch import Batch, Mask
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.judging.crowds import COLUMNS, Crowd, quiet_us
from cellsight.storms.judging.loads import Distinct
from cellsight.storms.judging.signals import SIGNALS, Sighting
from cellsight.storms.judging.surges import Surges
from cellsight.storms.keys import Keys, to_keys
from cellsight.storms.snapshot import saved

MAX_LOOK_BACK = 1 << 16
"""Rows kept to find where a surge began. They matter only until it is noticed."""

_MOST_PARTS = 32
"""The look-back is trimmed and joined when it has been added to this often."""


@saved
@dataclass
class Watch:
    name: str
    _surges: dict[str | None, Surges] = field(default_factory=dict)
    _look_back: list[pl.DataFrame] = field(default_factory=list)
    _crowd: Crowd | None = None
    _explained: Distinct | None = None
    """While the crowd is on trial: the subscribers that have shown another reason."""
    _judged_until: int = NEVER
    """Rows up to here belonged to an earlier crowd."""

    def push(self, batch: Batch, news: News) -> Ints:
        """Gives the rows of the members that came during a surge."""
        sighting = SIGNALS[self.name].sight(batch)
        members, usual = self._weigh(batch, sighting)
        surging = np.flatnonzero(~np.isnan(usual).all(axis=0))
        self._hear(batch, sighting.explains, 0)
        if not len(members):
            return members
        if not len(surging):  # then only the look-back needs any
            times = batch["clock"][members]
            members = members[times > times[-1] - self._look_back_us]
        rows, clock = batch.frame[COLUMNS][members], batch["clock"][members[surging]]
        pauses = np.flatnonzero(np.diff(clock) > quiet_us(self.name)) + 1
        start = 0
        for end in [*pauses, len(surging)]:
            while start < end:
                self.close(int(clock[start]), news)
                if (crowd := self._crowd) is None:
                    alarm = int(surging[start])
                    crowd = self._begin(rows[: alarm + 1], usual[:, alarm].tolist(), news)
                    self._hear(batch, sighting.explains, members[alarm])
                stop = end
                if self._explained is not None:
                    stop = min(end, int(np.searchsorted(clock, crowd.detected_at, side="right")))
                crowd.add(rows[surging[start:stop]])
                start = stop
        self._remember(rows)
        return members[surging]

    def close(self, now: int, news: News) -> None:
        """End the trial, and then the crowd, if their times have passed."""
        if (crowd := self._crowd) is None:
            return
        if self._explained is not None and now > crowd.detected_at:
            explained, self._explained = self._explained, None
            if not self._stands(crowd, explained):
                self._crowd, self._judged_until = None, crowd.detected_at
                return
            news.opened.append(crowd)
        if now > crowd.closes_at:
            news.closed.append(crowd)
            self._crowd, self._judged_until = None, crowd.surged_at

    def _stands(self, crowd: Crowd, explained: Distinct) -> bool:
        """Whether most of it is unexplained, and it is more than the fading tail of a surge."""
        left = 1 if crowd.impostors() else 1 - crowd.members.share_in(explained)
        least = max(SIGNALS[self.name].rule.floor / 2, 1.5 * crowd.usual)
        return left > 0.5 and left * crowd.load.procedures >= least

    def _weigh(self, batch: Batch, sighting: Sighting) -> tuple[Ints, NDArray[np.float64]]:
        """The members' rows, and for each scope their usual rate there if it is surging, or NaN."""
        signal = SIGNALS[self.name]
        rows = np.flatnonzero(sighting.members | sighting.others)
        usual = np.empty((len(signal.rules), len(rows)))
        if len(rows):
            clock, since = batch["clock"][rows], batch["watched_since"][rows]
            counts, others = sighting.counts[rows], sighting.others[rows]
            for rates, (scope, rule) in zip(usual, signal.rules.items(), strict=True):
                surges = self._surges.get(scope) or self._surges.setdefault(scope, Surges())
                keys = _scope_keys(batch, scope, rows)
                rates[:] = surges.push(rule, keys, clock, since, counts, others)
        is_member = sighting.members[rows]
        return rows[is_member], usual[:, is_member]

    def _hear(self, batch: Batch, explains: Mask, start: int) -> None:
        if self._crowd and self._explained is not None:
            heard = slice(start, np.searchsorted(batch["clock"], self._crowd.detected_at, "right"))
            self._explained.add(batch["key"][heard][explains[heard]])

    def _begin(self, rows: pl.DataFrame, rates: list[float], news: News) -> Crowd:
        """A crowd of what led up to the alarm in the last row, from where it left the usual."""
        signal, alarm = SIGNALS[self.name], rows.row(-1, named=True)
        scope, usual = next(x for x in zip(signal.rules, rates, strict=True) if not np.isnan(x[1]))
        since = max(alarm["clock"] - self._look_back_us, self._judged_until)
        lead = pl.concat([*self._look_back, rows[:-1]]).tail(MAX_LOOK_BACK)
        lead = lead.filter(pl.col("clock") > since)
        if scope:
            lead = lead.filter(pl.col(scope).eq_missing(alarm[scope]))
        # Page's cumulative sum, against a rate half-way between the usual and the alarming one.
        bar = usual * (1 + signal.rule.ratio) / 2
        before_s = (alarm["clock"] - lead["clock"].to_numpy()) / SECOND
        lead = lead[int(np.argmax(np.append(np.arange(len(lead), 0, -1) - bar * before_s, 0))) :]

        detected_at = alarm["clock"] + signal.trial_s * SECOND
        self._crowd = Crowd(incident_id(self.name, detected_at), self.name, detected_at, usual)
        if len(lead):
            self._crowd.add(lead)
        if signal.trial_s:
            self._explained = Distinct()
        else:
            news.opened.append(self._crowd)
        return self._crowd

    def _remember(self, rows: pl.DataFrame) -> None:
        parts, now = self._look_back, rows["clock"][-1]
        parts.append(rows)
        while parts[0]["clock"][-1] <= now - self._look_back_us:
            del parts[0]
        if len(parts) > _MOST_PARTS or sum(map(len, parts)) > 2 * MAX_LOOK_BACK:
            # Through Arrow's oldest layout, or its strings would keep every batch's buffers alive.
            recent = pl.concat(parts).tail(MAX_LOOK_BACK)
            recent = recent.filter(pl.col("clock") > now - self._look_back_us)
            copy = recent.write_ipc(None, compat_level=pl.CompatLevel.oldest())
            self._look_back = [pl.read_ipc(copy.getvalue())]

    @property
    def _look_back_us(self) -> int:
        return int(3 * SIGNALS[self.name].rule.fade_s * SECOND)


def _scope_keys(batch: Batch, scope: str | None, rows: Ints) -> Keys:
    if scope is None:
        return np.zeros(len(rows), np.uint64)
    column = batch.frame[scope]
    return to_keys(column[rows]) if column.dtype == pl.String else batch[scope][rows].astype("u8")
