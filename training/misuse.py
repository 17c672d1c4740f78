"""Scores slice misuse on unseen recordings: `python -m training.misuse [--tractor DIR]`.

Each UE that keeps to one class is assigned each slice in turn. Its recording is judged by a model
that was fitted, as the bundled one is, on the other half of the recordings.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from cellsight.live.misuse.assignments import Assignment, Assignments
from cellsight.live.misuse.finder import Finder
from cellsight.slices.bases import describe
from cellsight.slices.recordings import Recording
from cellsight.slices.resources import resources
from cellsight.slices.training import SIMULATED_RUNS, Training
from cellsight.slices.verdicts import Judge
from cellsight.storms.events import SECOND
from training.slices import lab_recordings, tractor_recordings

FOLDS = 2


def trials(recordings: list[Recording], simulated_runs: int) -> Iterator[dict[str, object]]:
    training = Training(recordings, "default", simulated_runs, seed=0)
    for unseen, model in training.fold_models(FOLDS):
        for recording in recordings:
            if recording.group in unseen and (batches := list(recording.batches())):
                judge = Judge(model)
                verdicts = pl.concat(
                    judge.judge(it).hstack(resources(it.records)).with_columns(it.records["label"])
                    for it in describe(iter(batches), judge.basis)
                )
                yield from _assign_each_slice(verdicts)


def _assign_each_slice(verdicts: pl.DataFrame) -> Iterator[dict[str, object]]:
    ues = (
        verdicts.filter(pl.col("label") != "idle")
        .group_by("ue")
        .agg(pl.col("label").unique(), began=pl.col("time").to_physical().min())
        .filter(pl.col("label").list.len() == 1)
    )
    for ue, (sends,), began in ues.iter_rows():
        for assigned in "URLLC", "mMTC":
            finder = Finder("", Assignments([Assignment(ue, assigned)]))
            alerts = finder.feed(verdicts) + finder.finish()
            delay_s = (alerts[0].incident.detected_at - began) / SECOND if alerts else None
            yield {"sends": sends, "assigned": assigned, "delay_s": delay_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tractor", type=Path, help="score TRACTOR's KPI files, not the lab's")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    folder = parser.parse_args().tractor
    recordings = tractor_recordings(folder) if folder else lab_recordings()
    rows = list(trials(recordings, 0 if folder else SIMULATED_RUNS))
    delay = pl.col("delay_s")
    scores = (
        pl.DataFrame(rows, infer_schema_length=None)
        .group_by("sends", "assigned")
        .agg(ues=pl.len(), raised=delay.count(), median_s=delay.median(), longest_s=delay.max())
    )
    print(scores.sort("sends", "assigned"))


if __name__ == "__main__":
    main()
