"""How far simulated traffic is from real logs, class by class."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from cellsight.radio.records import IS_BLOCK
from cellsight.slices import windows
from cellsight.slices.recordings import IS_LABELLED, Recording

_SAMPLE = 20_000
"""Values of each measure and class. That fixes a share to about half a point."""
_QUANTILES = np.linspace(0, 1, 101)

_CHANNEL, _DIRECTION = pl.col("channel"), pl.col("direction")
_HAS_DATA = pl.col("payload_len") > 0
MEASURES = {
    "Downlink block, bytes": pl.when(_CHANNEL == "PDSCH").then("tb_len"),
    "Uplink block, bytes": pl.when(_CHANNEL == "PUSCH").then("tb_len"),
    "Downlink payload, bytes": pl.when(_HAS_DATA, _DIRECTION == "DL").then("payload_len"),
    "Uplink payload, bytes": pl.when(_HAS_DATA, _DIRECTION == "UL").then("payload_len"),
    "Blocks per second": pl.when(IS_BLOCK).then("packets_per_s_320ms"),
    "Block rate, kbit/s": pl.when(IS_BLOCK).then("kbit_per_s_320ms"),
}


def compare_distributions(
    simulated: Sequence[Recording], real: Sequence[Recording], seed: int
) -> list[dict[str, Any]]:
    """For each class and measure that both show: percentiles, and the Kolmogorov distance."""
    rng = np.random.default_rng(seed)
    ours, theirs = (_sample(recordings, rng) for recordings in (simulated, real))
    comparisons = []
    for key in sorted(ours.keys() & theirs.keys()):
        values = {"simulated": np.sort(ours[key]), "real": np.sort(theirs[key])}
        points = np.concatenate(list(values.values()))
        one, other = (np.searchsorted(v, points, "right") / len(v) for v in values.values())
        comparisons.append(
            {
                "slice": key[0],
                "measure": key[1],
                "distance": float(np.abs(one - other).max()),
                **{name: np.quantile(v, _QUANTILES).tolist() for name, v in values.items()},
            }
        )
    return comparisons


def _sample(recordings: Iterable[Recording], rng: Generator) -> dict[Any, Any]:
    kept = pl.DataFrame()
    for recording in recordings:
        history = windows.Windows(by_payload=False)
        for records in recording.batches():
            features, rows = history.feed(records)
            rates = pl.DataFrame(features, windows.FEATURES, orient="row").select("^.*_s_320ms$")
            values = (
                records.hstack(windows.by_record(rates, rows))
                .filter(IS_LABELLED)
                .select("label", **{name: e.cast(pl.Float64) for name, e in MEASURES.items()})
                .unpivot(index="label")
                .drop_nulls()
            )
            kept = pl.concat([kept, values.with_columns(priority=rng.random(len(values)))]).filter(
                pl.col("priority").rank("ordinal").over("label", "variable") <= _SAMPLE
            )
    groups = kept.partition_by("label", "variable", as_dict=True) if len(kept) else {}
    return {key: group["value"].to_numpy() for key, group in groups.items()}
