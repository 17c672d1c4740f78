"""The signalling paper's 15 features in pandas: `storm_minutes XDR.csv OUT.parquet`."""

import sys

import numpy as np
import pandas as pd

ROW = ["minute", "imsi"]
NODES = ("smf", "amf", "upf", "gnb")


def read_xdr(path: str, columns: list[str] | None = None) -> pd.DataFrame:
    return pd.read_csv(path, engine="pyarrow", usecols=columns)


def time_features(records: pd.DataFrame, clock: str = "time") -> pd.DataFrame:
    """Sorts the records, and adds `minute` to them."""
    records.sort_values(clock, kind="stable", ignore_index=True, inplace=True)
    records["minute"] = records[clock].dt.floor("min")
    records["second"] = (records[clock] - records["minute"]).dt.total_seconds()
    groups = records.groupby(ROW, sort=False)
    records["gap"] = groups["second"].diff()
    rows = pd.DataFrame(
        {
            "t_total_time": groups["second"].max() - groups["second"].min(),
            "t_mean_time": groups["gap"].mean(),
            "t_var_time": groups["gap"].var(ddof=0),
            "t_imsi_count": groups.size(),
        }
    ).fillna(0)
    rows.insert(3, "t_std_time", np.sqrt(rows["t_var_time"]))
    rows["total_count"] = rows.groupby("minute")["t_imsi_count"].transform("sum")
    return rows


def all_features(records: pd.DataFrame, clock: str = "time") -> pd.DataFrame:
    rows = time_features(records, clock)
    rows["imsi_entropy"] = _surprise(rows["t_imsi_count"] / rows["total_count"])
    for node in NODES:
        address = ["minute", f"{node}_ip"]
        uses = records.groupby([*address, "imsi"], sort=False).size().reset_index(name="count")
        uses["own"] = _surprise(uses["count"] / uses.groupby(address)["count"].transform("sum"))
        uses["whole"] = uses.groupby(address)["own"].transform("sum") * uses["count"]
        sums = uses.groupby(ROW, sort=False)[["own", "whole", "count"]].sum().reindex(rows.index)
        rows[f"imsi_{node}_entropy"] = sums["own"]
        rows[f"{node}_entropy"] = sums["whole"] / sums["count"]
    return rows


def _surprise(share: pd.Series) -> pd.Series:
    return -share * np.log(share)


if __name__ == "__main__":
    all_features(read_xdr(sys.argv[1])).reset_index().to_parquet(sys.argv[2])
