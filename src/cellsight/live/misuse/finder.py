"""One source's verdicts to alerts. It has no I/O and no clock of its own.

A slice fits traffic that is lighter than its own: a phone on eMBB also sends keep-alives and voice.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from math import inf
from typing import Any

import polars as pl

from cellsight.learning import Model
from cellsight.live.misuse.assignments import Assignments
from cellsight.live.misuse.episodes import QUIET_S, Episode, Ue
from cellsight.live.misuse.seconds import Seconds, UeSecond
from cellsight.slices.verdicts import offered
from cellsight.storms.events import SECOND
from cellsight.storms.incidents import Alert
from cellsight.storms.judging.alerts import UPDATE_S

SUSTAINED_S = 5
"""The lead at which an incident opens. Verdicts look back 2 s, so one burst spoils at most 3."""
SUSTAINED_KPI_S = 60
"""Verdicts on KPI rows look back for minutes, so their mistakes last longer too."""

_TOO_HEAVY = {"mMTC": {"URLLC", "eMBB"}, "URLLC": {"eMBB"}, "eMBB": set()}

_log = logging.getLogger(__name__)


def knows_mmtc(model: Model, classes: Sequence[str] | None = None) -> bool:
    """A model that cannot answer mMTC calls a sensor URLLC, which must not accuse it."""
    choices = offered(classes), *(it.classes for it in model.estimators.values())
    return all("mMTC" in it for it in choices)


class Finder:
    """`earlier` are the source's stored incidents: their seconds are not counted again."""

    def __init__(
        self, source: str, assignments: Assignments, earlier: Iterable[Mapping[str, Any]] = ()
    ) -> None:
        self.assignments = assignments
        self.knows_mmtc = True
        self._source, self._seconds, self._recording = source, Seconds(), 0
        self._episodes: dict[Ue, Episode] = {}
        self._counted: dict[Ue, list[range]] = defaultdict(list)
        self._left_open: list[Episode] = []
        self._stranger: str | None = None
        self._has_matched = False
        for row in earlier:
            episode = Episode.restore(row)
            span = range(episode.first_seen // SECOND, episode.last_second + 1)
            self._counted[episode.cell, episode.ue].append(span)
            if row["event"] != "closed":
                self._left_open.append(episode)

    def feed(self, verdicts: pl.DataFrame) -> list[Alert]:
        alerts = self._judge(self._seconds.feed(verdicts))
        return alerts + self._advance(self._seconds.recording, self._seconds.clock // SECOND)

    def finish(self) -> list[Alert]:
        """The source has ended, or has fallen silent: close every incident."""
        alerts = self._judge(self._seconds.finish()) + self._close(inf)
        alerts += [episode.tell("closed") for episode in self._left_open]
        self._left_open = []
        if self._stranger and not self._has_matched:
            message = "%s: none of its UEs, such as %s, has an assigned slice"
            _log.warning(message, self._source, self._stranger)
            self._has_matched = True
        return alerts

    def _judge(self, seconds: list[UeSecond]) -> list[Alert]:
        alerts = []
        for moment, its_ues in groupby(seconds, lambda it: (it.recording, it.second)):
            alerts += self._advance(*moment)
            alerts += filter(None, map(self._take, its_ues))
        return alerts

    def _advance(self, recording: int, second: int) -> list[Alert]:
        alerts = self._close(inf if recording != self._recording else second)
        self._recording = recording
        for episode in [it for it in self._left_open if it.first_seen // SECOND <= second]:
            self._left_open.remove(episode)
            rival = self._episodes.get((episode.cell, episode.ue))
            alerts += [rival.tell("closed")] if rival and rival.detected_at else []
            self._episodes[episode.cell, episode.ue] = episode
            alerts += self._close(second)
        return alerts

    def _close(self, second: float) -> list[Alert]:
        over = [it for it in self._episodes.values() if it.last_second + QUIET_S < second]
        for episode in over:
            del self._episodes[episode.cell, episode.ue]
        over.sort(key=lambda it: (it.last_seen, it.first_seen, it.ue))
        return [episode.tell("closed") for episode in over if episode.detected_at]

    def _take(self, second: UeSecond) -> Alert | None:
        ue = second.cell, second.ue
        given = self.assignments.find(self._source, *ue, second.first)
        self._stranger, self._has_matched = second.ue, self._has_matched or given is not None
        if given is None or any(second.second in span for span in self._counted.get(ue, ())):
            return None
        episode = self._episodes.get(ue)
        if episode and (episode.assigned, episode.imsi) != (given.slice, given.imsi):
            # The RNTI has passed to another UE, or the UE to another slice.
            del self._episodes[ue]
            self._take(second)
            return episode.tell("closed") if episode.detected_at else None
        is_telling = self.knows_mmtc or second.slice == "eMBB"
        if not (is_telling and second.slice in _TOO_HEAVY[given.slice]):
            if episode and not episode.detected_at:
                episode.lead -= 1
                if not episode.lead:
                    del self._episodes[ue]
            return None
        if episode is None:
            episode = Episode(self._source, *ue, given.slice, given.imsi, second.first)
            self._episodes[ue] = episode
        episode.add(second)
        if episode.detected_at:
            return episode.tell("updated") if second.second - episode.told_at >= UPDATE_S else None
        is_sustained = episode.lead >= (SUSTAINED_KPI_S if second.is_kpi else SUSTAINED_S)
        return episode.tell("opened") if is_sustained else None
