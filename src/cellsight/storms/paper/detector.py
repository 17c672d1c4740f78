"""Incidents from any of the paper's models: each run of minutes that it calls an attack."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cellsight.learning import Estimator
from cellsight.storms.judging.alerts import News
from cellsight.storms.judging.batch import Batch
from cellsight.storms.judging.clock import NEVER
from cellsight.storms.judging.episodes import Episodes
from cellsight.storms.paper.minutes import MINUTE, Minutes, minute_features
from cellsight.storms.snapshot import saved


@saved
@dataclass
class PaperNetwork:
    minutes: Minutes
    episodes: Episodes = field(default_factory=Episodes)
    _decided_at: int = NEVER

    @property
    def now(self) -> int:
        """No verdict to come will be dated earlier. It lags the input, as minutes are held open."""
        return max(self._decided_at, self.minutes.complete_before + MINUTE)

    def judge(
        self, records: pl.DataFrame | None, estimator: Estimator, threshold: float, news: News
    ) -> None:
        """Take the records of whole minutes."""
        if records is None or records.is_empty():
            return
        summed = minute_features(records, estimator.features)
        scores = pl.Series(estimator.probabilities(summed.rows)[summed.row_of_record, 1])
        # Everybody's records go into a verdict, so it dates from when the last of them settled.
        decided = pl.max_horizontal(pl.col("minute") + MINUTE, pl.max("clock").over("minute"))
        rows = summed.records.with_columns(
            score=scores,
            clock=decided.cum_max().clip(self._decided_at),
            flagged=scores > threshold,
            aliases=pl.lit(None, pl.String),
            run_length=1,
            run_ms=0,
            run_failures=0,
        )
        self._decided_at = rows["clock"][-1]
        self.episodes.push(Batch(rows), np.zeros(len(rows), np.bool_), news)
