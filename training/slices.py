"""Rebuilds the bundled slice models: `python -m training.slices [--lab DIR] [--tractor DIR]`.

The payload, block-size and paper models come from `slices-lab.parquet`, which holds the labelled
records of the srsRAN lab runs, and from the simulator. `--lab` first remakes that table from the
logs. The KPI model is fitted on TRACTOR (Groen et al., MIT licence), whose files are not ours to
ship: without `--tractor`, the one that is already bundled is kept.
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from cellsight.files import replacing
from cellsight.learning import Model
from cellsight.radio.records import SCHEMA
from cellsight.slices.recordings import Recording
from cellsight.slices.training import SIMULATED_RUNS, Training
from cellsight.slices.verbs import labelled
from cellsight.slices.verdicts import MODELS

TABLE = Path(__file__).with_name("slices-lab.parquet")

_TIME_STEP_US = 10
"""Finer digits are the host's noise, and would add a megabyte."""
_MIN_REPLAY_MBPS = 0.001
"""A multi-UE replay with less downlink than this has failed, and its label is wrong."""


def write_table(lab: Path) -> None:
    """Times and frames are stored as differences, which compress far better."""
    runs = [
        pl.concat(recording.batches()).with_columns(run=pl.lit(Path(recording.name).name))
        for recording in labelled([lab], None, {})
    ]
    steps = pl.col("time").to_physical() // _TIME_STEP_US
    table = pl.concat(runs).with_columns(
        value - value.shift(fill_value=0) for value in (steps, pl.col("frame"))
    )
    with replacing(TABLE) as file:
        table.write_parquet(
            file, compression_level=19, row_group_size=len(table), data_page_size=1 << 24
        )


def lab_recordings() -> list[Recording]:
    table = pl.read_parquet(TABLE).with_columns(
        (pl.col("time").cum_sum() * _TIME_STEP_US).cast(SCHEMA["time"]),
        pl.col("frame").cum_sum().cast(SCHEMA["frame"]),
    )
    runs = table.partition_by("run", as_dict=True, include_key=False)
    return [Recording(name, partial(list, [run]), name) for (name,), run in runs.items()]


def tractor_recordings(folder: Path) -> list[Recording]:
    return [
        replace(r, name=str(Path(r.name).relative_to(folder)), batches=partial(_sound_rows, r))
        for r in labelled([folder], None, {})
    ]


def _sound_rows(recording: Recording) -> Iterator[pl.DataFrame]:
    rows = pl.concat(recording.batches())
    if "multi-ue" in recording.name:
        # Some of these files begin with rows that are left over from months before.
        rows = rows.filter(pl.col("time") > pl.col("time").last() - pl.duration(days=1))
        rows = rows.filter(pl.col("dl_mbps").mean() >= _MIN_REPLAY_MBPS)
    if len(rows):
        yield rows


def fit_kpis(folder: Path) -> Model:
    model = Training(tractor_recordings(folder), "default", 0, seed=0).model()
    held_out = {key: value for key, value in model.held_out.items() if key != "recordings"}
    credit = "TRACTOR, by Groen et al., Northeastern University; MIT licence"
    sources = {"source": credit, "rows": model.training_data["rows"]}
    return replace(model, training_data={"kpi": sources}, held_out={"kpi": held_out})


def with_kpis(model: Model, kpis: Model) -> Model:
    """TRACTOR's "URLLC" means video calls, so its rows are never pooled with the lab's."""
    return replace(
        model,
        estimators={**model.estimators, "kpi": kpis.estimators["kpi"]},
        training_data={**model.training_data, "kpi": kpis.training_data["kpi"]},
        held_out={**model.held_out, "kpi": kpis.held_out["kpi"]},
        metadata={
            key: {**by_basis, "kpi": kpis.metadata[key]["kpi"]}
            for key, by_basis in model.metadata.items()
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lab", type=Path, help="the folder of lab runs, each with labels.csv")
    parser.add_argument("--tractor", type=Path, help="TRACTOR's KPI files, with LABELS.tsv")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if arguments.lab:
        write_table(arguments.lab)
    default, lab = MODELS.path("default"), lab_recordings()
    kpis = fit_kpis(arguments.tractor) if arguments.tractor else Model.load(default, "slices")
    with_kpis(Training(lab, "default", SIMULATED_RUNS, seed=0).model(), kpis).save(default)
    Training(lab, "paper", 0, seed=0).model().save(MODELS.path("paper"))


if __name__ == "__main__":
    main()
