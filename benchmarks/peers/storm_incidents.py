"""XDRs to incidents with pandas and scikit-learn: `storm_incidents XDR.csv FOREST OUT.csv`.

FOREST is a fitted classifier of the paper's kind, from joblib. Only the features that it needs are
computed. A run of flagged minutes is one incident, with the nodes that it hit.
"""

import sys

import joblib
import pandas as pd

from benchmarks.peers.storm_minutes import NODES, all_features, read_xdr, time_features


def main(table: str, model: str, out: str) -> None:
    forest, records = joblib.load(model), read_xdr(table)
    needed = list(forest.feature_names_in_)
    has_entropy = any(name.endswith("entropy") for name in needed)
    rows = (all_features if has_entropy else time_features)(records)
    flagged = rows[forest.predict(rows[needed])].reset_index()[["minute", "imsi"]]
    hits = records[records["imsi"].isin(flagged["imsi"])].merge(flagged)
    pauses = hits.groupby("imsi")["time"].diff() > pd.Timedelta(minutes=3)
    hits["episode"] = pauses.groupby(hits["imsi"]).cumsum()
    hits.groupby(["imsi", "episode"]).agg(
        first_seen=("time", "min"),
        last_seen=("time", "max"),
        sessions=("time", "size"),
        **{node: (f"{node}_ip", "first") for node in NODES},
    ).to_csv(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
