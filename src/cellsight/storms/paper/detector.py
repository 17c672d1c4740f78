"""Incidents from any of the paper's models: each run of minutes that it calls an attack."""

from math import inf

import polars as pl

from cellsight.files import report_losses
from cellsight.learning import Estimator
from cellsight.storms.episodes import Episodes
from cellsight.storms.events import to_events
from cellsight.storms.incidents import Incident
from cellsight.storms.network import Storms
from cellsight.storms.paper.minutes import CLOCKS, MINUTE, Minutes, minute_features


class PaperDetector:
    def __init__(self, estimator: Estimator, threshold: float, dataset: str) -> None:
        self._estimator = estimator
        self._threshold = threshold
        self._minutes = Minutes(CLOCKS[dataset][0])
        self._episodes = Episodes()
        self._storms = Storms()

    def push(self, procedures: pl.DataFrame) -> list[Incident]:
        records = self._minutes.push(to_events(procedures))
        if records is None or records.is_empty():
            return []
        self._judge(records)
        return self._close(records.select(pl.max("minute")).item() + MINUTE)

    def finish(self) -> list[Incident]:
        if len(records := self._minutes.finish()):
            self._judge(records)
        report_losses("input", self._minutes.losses())
        return self._close(inf)

    def _judge(self, records: pl.DataFrame) -> None:
        minutes = minute_features(records)
        scores = minutes.select("minute", "key", score=self._estimator.probabilities(minutes)[:, 1])
        # Everybody's records go into a verdict, so it comes when the last of them has settled.
        decided = pl.max_horizontal(pl.col("minute") + MINUTE, pl.max("clock").over("minute"))
        rows = (
            records.join(scores, on=("minute", "key"))
            .sort("minute", "began", "subscriber")
            .with_columns(
                clock=decided,
                flagged=pl.col("score") > self._threshold,
                excused=False,
                aliases=pl.lit(None, pl.String),
                run_length=1,
                run_ms=0,
                run_failures=0,
            )
        )
        for offender in self._episodes.push(rows)[1]:
            self._storms.admit(offender)

    def _close(self, now: float) -> list[Incident]:
        return list(self._storms.close(self._episodes.close(now)))
