"""The default detector: procedures in, incidents out, the same wherever batches are cut."""

from math import inf

import numpy as np
import polars as pl

from cellsight.learning import Estimator
from cellsight.storms.episodes import Episodes
from cellsight.storms.events import to_events
from cellsight.storms.incidents import Incident
from cellsight.storms.network import Network, Storms
from cellsight.storms.windows import Windowed, Windows

BATCH_ROWS = 1 << 17
"""Bounds the feature buffer at 20 MB, however large a frame is handed in."""

PATIENCE = 15
"""Retries that the network may fail before the subscriber is judged at all.

TS 24.501 lets a UE try five times in a row, and an outage needs a moment to claim other victims.
"""


def score_rows(estimator: Estimator, windowed: Windowed) -> pl.Series:
    """Each row's probability of being part of a storm. It is 0 for a row that repeats nothing."""
    scores = np.zeros(len(windowed.events))
    scores[windowed.suspects] = estimator.probabilities(windowed.features)[:, 1]
    return pl.Series("score", scores)


class Detector:
    def __init__(self, estimator: Estimator, threshold: float) -> None:
        self._estimator = estimator
        self._threshold = threshold
        self._windows = Windows()
        self._episodes = Episodes()
        self._storms = Storms()
        self._network = Network()
        self._outage_at: int | None = None

    def push(self, procedures: pl.DataFrame) -> list[Incident]:
        """Take the next procedures, in the order they settled. Gives the incidents now over."""
        incidents = []
        for batch in procedures.iter_slices(BATCH_ROWS):
            if len(events := to_events(batch)):
                self._judge(events)
                incidents += self._close(events["clock"][-1])
        return incidents

    def finish(self) -> list[Incident]:
        return self._close(inf)

    def _judge(self, events: pl.DataFrame) -> None:
        windowed = self._windows.push(events)
        events = self._network.find_faults(windowed.events)
        outage_at = pl.when("in_outage").then("clock").forward_fill()
        if self._outage_at is not None:
            outage_at = outage_at.fill_null(self._outage_at)
        events = events.with_columns(score_rows(self._estimator, windowed), outage_at=outage_at)
        self._outage_at = events["outage_at"][-1]

        # A victim may also re-register between its retries, so its other rows are excused too.
        in_outage = (pl.col("clock") - pl.col("outage_at") < 60_000_000).fill_null(False)
        victim = pl.col("faulted") | (2 * pl.col("faults") >= pl.col("repeats"))
        events = events.with_columns(
            flagged=pl.col("score") >= self._threshold,
            excused=in_outage & victim | pl.col("faulted") & (pl.col("repeats") < PATIENCE),
        )
        accused, offenders = self._episodes.push(events)
        for offender in offenders:
            self._storms.admit(offender)
        self._network.find_crowds(events.with_columns(accused=accused), offenders)

    def _close(self, now: float) -> list[Incident]:
        return [*self._storms.close(self._episodes.close(now)), *self._network.close(now)]
