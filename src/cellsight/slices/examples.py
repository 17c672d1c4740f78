"""Training rows: a bounded sample of each flow in a labelled recording."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl
from numpy.random import Generator

from cellsight.errors import InputError
from cellsight.slices.bases import FEATURES, Described, Describer
from cellsight.slices.recordings import IS_LABELLED, DataRecords, Recording
from cellsight.slices.simulation import iter_simulation
from cellsight.slices.ues import ue_keys
from cellsight.slices.windows import IDLE

Examples = dict[str, pl.DataFrame]
"""For each basis: `features`, `label`, `weight`, `group` and `is_simulated`."""

_ROWS_PER_FLOW = {"payload": 1500, "blocks": 1500, "kpi": 600, "paper": 4000}
_ROWS_PER_SIMULATED_FLOW = 120
"""Neighbouring rows are near copies. More flows teach more than more rows of one."""
_FLOWS_AT_FULL_SIZE = 20
"""A recording with more flows gives fewer rows of each, down to a simulated flow's."""
_ONSET_MS, _ONSET_BOOST = 300, 4
"""The start of a burst is rare and hard, so its rows are drawn more often and weighed less."""
_FLOW = ("ue", "label")


def collect_examples(recordings: Iterable[Recording], method: str, seed: int) -> Examples:
    rng = np.random.default_rng(seed)
    samples: dict[str, list[pl.DataFrame]] = {}
    for recording in recordings:
        found = _sample(recording, method, rng)
        if not found and not recording.is_simulated:
            logging.getLogger(__name__).warning("%s: no record has a label", recording.name)
        for basis, sample in found.items():
            samples.setdefault(basis, []).append(sample)
    if not samples:
        raise no_labels()
    return {basis: pl.concat(parts) for basis, parts in samples.items()}


def no_labels() -> InputError:
    return InputError(
        "input",
        "no data record has a label: give --labels, a folder with labels.csv, or a table with a "
        "label column, and check that the labels' RNTIs and times are the recording's",
    )


def simulated_recordings(runs: int, seed: int) -> Iterator[Recording]:
    """Of every three runs, two are of the `mixed` scenario and one is a drive test."""
    for run in range(runs):
        run_seed = int(np.random.SeedSequence([seed, run]).generate_state(1)[0])
        name = f"simulated run {run}"
        simulate = partial(_simulate, run_seed, is_drive_test=run % 3 == 2)
        yield Recording(name, simulate, name, is_simulated=True)


def _simulate(seed: int, *, is_drive_test: bool) -> Iterator[pl.DataFrame]:
    """Most runs are blurred, as sniffers and drive-test tools blur a cell."""
    rng = np.random.default_rng(seed)
    clock_ms = rng.choice([0, 15, 30, 60, 120] if is_drive_test else [0, 0, 0, 0, 1, 15, 30, 60])
    missed = 0 if is_drive_test else rng.choice([0, rng.uniform(0, 0.4)])
    misses_uplink = rng.random() < 0.1
    for records in iter_simulation("drive-test" if is_drive_test else "mixed", seed=seed):
        if is_drive_test:
            records = records.filter(pl.col("channel") != "MAC")
        if clock_ms:
            time = pl.col("time").dt.truncate(f"{clock_ms}ms")
            records = records.with_columns(time, frame=pl.lit(None, pl.Int16))
        is_missed = pl.lit(pl.Series(rng.random(len(records)) < missed))
        is_missed |= (pl.col("direction") == "UL") & misses_uplink
        # Whatever logs payloads is the gNB or the UE itself, and misses nothing.
        yield records.filter((pl.col("channel") == "MAC") | ~is_missed)


def _sample(recording: Recording, method: str, rng: Generator) -> Examples:
    """A source with payloads is described twice, so that it also teaches the block-size model."""
    choices = ["paper"] if method == "paper" else [None, "blocks"]
    passes = [(choice, Describer(choice), DataRecords()) for choice in choices]
    kept: Examples = {}

    def add(choice: str | None, described: Described, data: DataRecords) -> None:
        basis, is_data = described.basis, data.among(described.records)
        if basis == "blocks":
            is_data &= described.records["channel"] != "MAC"
        if choice == basis or (choice is None and basis != "blocks"):
            rows = _rows(described, is_data, rng)
            if basis in kept:
                rows = pl.concat([kept[basis], rows])
            if len(rows):
                kept[basis] = _thin(rows, _ROWS_PER_SIMULATED_FLOW if is_simulated else None, basis)

    is_simulated = recording.is_simulated
    for records in recording.batches():
        for choice, describer, data in passes:
            for described in describer.feed(records):
                add(choice, described, data)
    for choice, describer, data in passes:
        for described in describer.finish():
            add(choice, described, data)
    return {basis: _weigh(rows, basis, recording) for basis, rows in kept.items()}


def _rows(described: Described, is_data: pl.Series, rng: Generator) -> pl.DataFrame:
    """Each row of features that labelled data records use, with how many use it."""
    records, basis, features, row_of_record = described
    uses = (
        records.select("label", ue=ue_keys(records), row=row_of_record)
        .filter(is_data, IS_LABELLED, pl.col("row") != IDLE)
        .group_by(*_FLOW, "row", maintain_order=True)
        .len()
    )
    chosen = features[uses["row"].to_numpy()]
    boost = np.ones(len(uses))
    if "burst_ms" in FEATURES[basis]:
        boost[chosen[:, FEATURES[basis].index("burst_ms")] < _ONSET_MS] = _ONSET_BOOST
    return uses.select(
        *_FLOW,
        records=pl.col("len").cast(pl.Float64),
        weight=pl.col("len") / boost,
        priority=rng.random(len(uses)) / boost,
        features=pl.Series(chosen, dtype=pl.Array(pl.Float32, chosen.shape[1])),
    )


def _thin(rows: pl.DataFrame, limit: int | None, basis: str) -> pl.DataFrame:
    """Keep each flow's rows of least priority. `records` still adds up to the whole flow's."""
    if limit is None:
        share = min(_FLOWS_AT_FULL_SIZE / rows.n_unique(_FLOW), 1)
        limit = max(int(_ROWS_PER_FLOW[basis] * share), _ROWS_PER_SIMULATED_FLOW)
    return (
        rows.with_columns(pl.col("records").sum().over(_FLOW))
        .filter(pl.col("priority").rank("ordinal").over(_FLOW) <= limit)
        .with_columns(pl.col("records") / pl.len().over(_FLOW))
    )


def _weigh(rows: pl.DataFrame, basis: str, recording: Recording) -> pl.DataFrame:
    """A flow counts as its records do in the paper. Ours lets no busy flow drown the quiet ones."""
    flow_weight = pl.col("records").sum() ** (1 if basis == "paper" else 0.5)
    return rows.select(
        "features",
        pl.col("label").to_physical().cast(pl.Int64),
        (pl.col("weight") / pl.col("weight").sum() * flow_weight).over(_FLOW),
        group=pl.lit(recording.group),
        is_simulated=pl.lit(recording.is_simulated),
    )
