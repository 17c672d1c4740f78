"""The slice paper's 26 features by Polars' and by pandas' rolling windows."""

import pandas as pd
import polars as pl

from cellsight.radio.records import PAPER_FIELDS


def by_polars(records: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("time").cum_max()
    gap = time.diff().dt.total_nanoseconds()
    windows = (
        records.lazy()
        .with_columns(time)
        .rolling("time", period="5ms", offset="-2500us")
        .agg(
            statistic.alias(f"{field}_rolling_{name}")
            for field in PAPER_FIELDS
            for name, statistic in (("mean", pl.mean(field)), ("std", pl.std(field)))
        )
    )
    return windows.with_columns(
        inter_packet_time_ns=gap, time_to_next_packet_ns=gap.shift(-1)
    ).collect()


def by_pandas(records: pd.DataFrame) -> pd.DataFrame:
    time = records["time"].cummax()
    windows = records[list(PAPER_FIELDS)].set_index(time).rolling("5ms", center=True)
    gap = time.diff() / pd.Timedelta(1, "ns")
    parts = windows.mean().add_suffix("_rolling_mean"), windows.std().add_suffix("_rolling_std")
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1).assign(
        inter_packet_time_ns=gap, time_to_next_packet_ns=gap.shift(-1)
    )
