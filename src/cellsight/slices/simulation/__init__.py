"""A simulated cell, for wider training data than any lab gives. It stands in for no real result."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from cellsight.radio.records import SCHEMA, SLICE, name_rntis
from cellsight.radio.rows import to_records
from cellsight.slices.labels import label_records
from cellsight.slices.simulation.scenario import draw_run
from cellsight.slices.simulation.scheduler import FIRST_RNTI, schedule
from cellsight.toml_files import ScenarioChoice

_START_US = 946_684_800_000_000
"""The first of January 2000, which nobody will take for the date of a real 5G recording."""

IS_SIMULATED = pl.col("time").dt.date() == pl.date(2000, 1, 1)
"""Tells the simulator's records from others, also once they have been through a file."""


def iter_simulation(scenario: ScenarioChoice, *, seed: int = 0) -> Iterator[pl.DataFrame]:
    """`simulate`, in batches."""
    rng = np.random.default_rng(seed)
    run = draw_run(scenario, rng)
    labels = pl.DataFrame(
        {
            "ue": name_rntis(pl.Series([FIRST_RNTI + flow.ue for flow in run.flows])),
            "label": pl.Series([flow.slice for flow in run.flows], dtype=SLICE),
            "start": [_START_US + int(flow.start_s * 1e6) for flow in run.flows],
            "end": [_START_US + int(flow.end_s * 1e6) for flow in run.flows],
        }
    ).with_columns(pl.col("start", "end").cast(SCHEMA["time"]))
    for rows in schedule(run, rng):
        rows["time"] += _START_US
        yield label_records(to_records(rows), labels)


def simulate(scenario: ScenarioChoice, *, seed: int = 0) -> pl.DataFrame:
    """Radio records with a `label` column, from a TOML scenario or the name of a bundled one."""
    return pl.concat(iter_simulation(scenario, seed=seed))
