"""One source's radio records to verdicts as they come, and to each UE's timeline."""

from collections.abc import Callable
from threading import Lock

import polars as pl

from cellsight.learning import Model
from cellsight.live.misuse.watching import Lookout
from cellsight.slices.bases import Described, Describer
from cellsight.slices.resources import resources
from cellsight.slices.verdicts import Judge
from cellsight.store import Store

MAX_UNSAVED = 1 << 20
"""Verdicts that may wait to be summed up. Past this, the source waits while they are."""

_SECOND_US = 1_000_000
_OPEN_US = 5 * _SECOND_US
"""Lines are out of order by far less, so no record can still add to a second older than this."""
_KEY = ("second", "cell", "ue", "slice")


class Slicing:
    """`feed` is for the source's thread. `save` is for another, so that no verdict waits."""

    def __init__(
        self,
        source: str,
        store: Store,
        model: Callable[[], Model],
        emit: Callable[[str, pl.DataFrame], None],
        lookout: Lookout | None = None,
    ) -> None:
        self._source, self._store, self._model, self._emit = source, store, model, emit
        self._lookout = lookout
        self._judged_by = model()
        self._judge = Judge(self._judged_by)
        self._describer = Describer(self._judge.basis)
        self._unsaved: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        self._open_seconds: list[pl.DataFrame] = []
        self._saving = Lock()

    def feed(self, records: pl.DataFrame) -> None:
        if (model := self._model()) is not self._judged_by:
            judge = Judge(model)
            if judge.basis != self._judge.basis:
                self.finish()
                self._describer = Describer(judge.basis)
            self._judge, self._judged_by = judge, model
        self._give(self._describer.feed(records))

    def finish(self) -> None:
        self._give(self._describer.finish())
        self.save()

    def end(self) -> None:
        """The source is over. After a mere `finish`, its incidents stay open for the next run."""
        self.finish()
        with self._saving:
            if self._lookout:
                self._lookout.finish()

    def save(self) -> None:
        with self._saving:
            taken = self._unsaved[:]
            del self._unsaved[: len(taken)]
            if not taken:
                if self._lookout:
                    self._lookout.rest()
                return
            verdicts, records = (
                pl.concat(frames, how="diagonal") for frames in zip(*taken, strict=True)
            )
            verdicts = verdicts.hstack(resources(records))
            if self._lookout:
                self._lookout.feed(verdicts, self._judged_by)
            seconds = pl.concat([*self._open_seconds, _by_second(verdicts)]).group_by(_KEY).sum()
            latest = verdicts["time"].to_physical()[-1] or 0
            self._open_seconds = [seconds.filter((pl.col("second") - latest).abs() <= _OPEN_US)]
            mean = pl.col("confidence") / pl.col("records")
            self._store.extend_timeline(seconds.with_columns(mean, source=pl.lit(self._source)))

    def _give(self, described: list[Described]) -> None:
        for part in described:
            if len(part.records):
                verdicts = self._judge.judge(part)
                self._emit(self._source, verdicts)
                self._unsaved.append((verdicts, part.records))
        if sum(len(verdicts) for verdicts, _ in self._unsaved) > MAX_UNSAVED:
            self.save()


def _by_second(verdicts: pl.DataFrame) -> pl.DataFrame:
    return (
        verdicts.lazy()
        .filter(pl.col("slice") != "idle", pl.col("time").is_not_null())
        .group_by(
            (pl.col("time").to_physical() // _SECOND_US * _SECOND_US).alias("second"),
            pl.col("cell").fill_null(-1),
            pl.col("ue").fill_null(""),
            "slice",
        )
        .agg(
            records=pl.len().cast(pl.Int64),
            confidence=pl.col("confidence").cast(pl.Float64).sum(),
            prbs=pl.col("prbs").sum(),
            bytes=pl.col("block_bytes").sum(),
        )
        .with_columns(pl.col("slice").cast(pl.String))
        .collect()
    )
