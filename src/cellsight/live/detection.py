"""Storm detection in one process, which carries on exactly where a crash or a stop left it.

Rows are stored before they are judged. A checkpoint holds the judge and its place among them; the
subscribers' windows are rebuilt from the stored rows, and repeated alerts are dropped by the store.
"""

import logging
from uuid import uuid4

import polars as pl

from cellsight.errors import InputError
from cellsight.live import notices
from cellsight.live.misuse.episodes import SLICE_MISUSE
from cellsight.live.ordering import BEGINNING, NS_PER_US
from cellsight.live.sieve import JUMP_US
from cellsight.live.station import Station
from cellsight.live.tap import Stretch
from cellsight.store.incidents import alert_table
from cellsight.store.procedures import Known
from cellsight.storms.detector import Judge, Scorer
from cellsight.storms.incidents import Alert

STREAM = "local"
MEMORY_NS = int(Scorer.MEMORY_S * 1e9)
HEARTBEAT_NS = 10**9

_BOOKMARK = "detection"

_log = logging.getLogger(__name__)


def abandoned(station: Station, error: InputError) -> pl.DataFrame:
    """With no checkpoint to go on from, the alerts that close its incidents as they stand."""
    _log.warning("%s; the open incidents are closed as they stand", error)
    still_open = station.store.incidents.still_open()
    is_not_its_own = pl.col("behaviour").is_in([*notices.BEHAVIOURS, SLICE_MISUSE])
    return notices.closed(still_open.filter(~is_not_its_own))


class Detection:
    def __init__(self, station: Station) -> None:
        self._station, self._store = station, station.store
        self.repeats = 0
        """Rows that were stored by an earlier run, and so are not judged again."""
        self._begin()
        place, state = self._store.database.bookmark(_BOOKMARK)
        if state:
            self._resume(place["timeline"], place["through"], state)
        self._known = Known(self._store.procedures, STREAM)

    def _begin(self) -> None:
        self._model = self._station.models["storms"]
        self._scorer, self._judge = Scorer(self._model), Judge(self._model)
        self._timeline: str | None = None
        self._through = BEGINNING

    def take(self, stretch: Stretch) -> None:
        if stretch.steps_back:
            self._known = Known(self._store.procedures, STREAM)
        rows = self._known.unseen(stretch.rows)
        self.repeats += len(stretch.rows) - len(rows)
        if (model := self._station.models["storms"]) is not self._model:
            self._model = model
            self._scorer.use(model)
            self._judge.use(model)
        if len(rows):
            if rows["seq"][0] < self._through - JUMP_US * NS_PER_US:
                self.finish()
            if self._timeline is None:
                self._timeline = uuid4().hex
                self.checkpoint()
            self._store.procedures.add(rows, STREAM, self._timeline)
            self._station.metrics.procedures += len(rows)
            self._judge_rows(self._scorer.push(rows), rows["seq"][-1])
        # Repeats may be of another time altogether.
        is_heartbeat = len(rows) == len(stretch.rows) and self._timeline is not None
        if is_heartbeat and stretch.through >= self._through + HEARTBEAT_NS:
            self._through = stretch.through
            self._publish(self._judge.advance(stretch.through // NS_PER_US))

    def checkpoint(self) -> None:
        if self._timeline is not None:
            place = {"timeline": self._timeline, "through": self._through}
            self._store.database.leave_bookmark(_BOOKMARK, place, self._judge.save())

    def finish(self) -> None:
        """The recording is over: close its incidents. The next row begins another timeline."""
        if self._timeline is not None:
            self._publish(self._judge.finish())
            self._store.database.leave_bookmark(_BOOKMARK, None)
            self._begin()

    def _resume(self, timeline: str, through: int, state: bytes) -> None:
        try:
            self._judge = Judge.restore(self._model, state)
        except InputError as error:
            self._station.publish(abandoned(self._station, error))
            self._store.database.leave_bookmark(_BOOKMARK, None)
            return
        self._timeline, self._through = timeline, through
        for rows in self._store.procedures.in_order(through - MEMORY_NS, timeline=timeline):
            if len(rows):
                scored = self._scorer.push(rows)
                self._judge_rows(scored.filter(pl.col("seq") > through), rows["seq"][-1])

    def _judge_rows(self, scored: pl.DataFrame, through: int) -> None:
        self._publish(self._judge.push(scored))
        self._through = max(self._through, through)

    def _publish(self, alerts: list[Alert]) -> None:
        if alerts:
            self._station.publish(alert_table(alerts))
