"""A gNB log to verdicts by a regular expression, pandas' rolling windows and LightGBM.

`python -m benchmarks.peers.slice_verdicts LOG MODEL OUT.parquet`
"""

import re
import sys

import lightgbm
import numpy as np
import pandas as pd

CLASSES = ["URLLC", "eMBB", "mMTC"]
WINDOWS = ["50ms", "200ms", "1s", "5s"]

RECORD = re.compile(
    r"(\S+) \[(?:PHY|MAC) *\] \[I\] \[[ \d.]+\] (P[DU][SC]CH|DL PDU|UL)\b.*?rnti=(0x\w+)(.*)"
)
DOWNLINK_SDUS = re.compile(r"lcid=(\d+) nof_sdus=(\d+) total_size=(\d+)")
UPLINK_SDU = re.compile(r"lcid=(\d+): len=(\d+)")


def read(path: str) -> pd.DataFrame:
    rows = []
    with open(path) as lines:  # noqa: PTH123
        for line in lines:
            if not (match := RECORD.match(line)):
                continue
            time, channel, ue, rest = match.groups()
            dl = ul = packets = 0
            if channel == "DL PDU":
                for lcid, count, size in DOWNLINK_SDUS.findall(rest):
                    if int(lcid) >= 4:
                        dl, packets = dl + int(size), packets + int(count)
            elif channel == "UL":
                for lcid, size in UPLINK_SDU.findall(rest):
                    if int(lcid) >= 4:
                        ul, packets = ul + int(size), packets + 1
            rows.append((time, ue, channel, dl, ul, packets))
    records = pd.DataFrame(rows, columns=["time", "ue", "channel", "dl", "ul", "packets"])
    return records.assign(time=pd.to_datetime(records["time"], format="ISO8601"))


def features(records: pd.DataFrame) -> np.ndarray:
    matrix = np.empty((len(records), 5 * len(WINDOWS)), np.float32)
    for _, ue in records.groupby("ue"):
        traffic = ue[["dl", "ul", "packets"]].set_index(ue["time"].cummax())
        columns = []
        for window in WINDOWS:
            dl, ul, packets = traffic.rolling(window).sum().to_numpy().T
            columns += [dl, ul, packets, dl / (dl + ul + 1), (dl + ul) / (packets + 1)]
        matrix[ue.index] = np.column_stack(columns)
    return matrix


def main(log: str, model: str, out: str) -> None:
    records = read(log)
    scores = lightgbm.Booster(model_file=model).predict(features(records))
    verdicts = records[["time", "ue", "channel"]].assign(
        slice=pd.Categorical.from_codes(scores.argmax(axis=1), CLASSES),
        confidence=scores.max(axis=1),
    )
    verdicts.to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
