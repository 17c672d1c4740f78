"""The paper's 15 features, against sums done by hand and against pandas with SciPy."""

from math import log, sqrt

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr
from scipy.stats import entropy

from cellsight import storms
from cellsight.storms.paper.minutes import FEATURES

NODES = ("smf", "amf", "upf", "gnb")
MINUTE = 1_630_685_460  # 2021-09-03 16:11:00
A, B, C = (f"45005100100000{n}" for n in (1, 2, 3))


def h(*shares):
    return -sum(p * log(p) for p in shares)


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    """A has four sessions in the minute and B two. C has one, and another in the next minute."""
    path = tmp_path_factory.mktemp("worked") / "xdr.csv"
    rows = [
        # IMSI, second, and the last byte of the SMF's, AMF's, UPF's and gNB's address
        (A, 2, 1, 1, 1, 1),
        (A, 4, 1, 1, 1, 1),
        (A, 8, 1, 1, 2, 1),
        (A, 20, 1, 1, 2, 2),
        (B, 10, 1, 1, 1, 2),
        (B, 15, 1, 2, 1, 2),
        (C, 59.5, 1, 2, 1, 3),
        (C, 61, 1, 2, 1, 3),
    ]
    lines = ["IMSI,XdrCreatedTime,BearerCreatedTime,Smf IP,Amf IP,Upf IP,gNB IP"]
    for imsi, second, *nodes in rows:
        addresses = ",".join(f"10.0.{kind}.{node}" for kind, node in enumerate(nodes))
        lines.append(f"{imsi},{MINUTE + second},{MINUTE + second + 1},{addresses}")
    path.write_text("\n".join(lines))
    return path


# For A, B and C. A's gaps are 2, 4 and 12 s.
BY_HAND = {
    "t_total_time": (18, 5, 0),
    "t_mean_time": (6, 5, 0),
    "t_var_time": (56 / 3, 0, 0),
    "t_std_time": (sqrt(56 / 3), 0, 0),
    "t_imsi_count": (4, 2, 1),
    "total_count": (7, 7, 7),
    "imsi_entropy": (h(4 / 7), h(2 / 7), h(1 / 7)),
    "imsi_smf_entropy": (h(4 / 7), h(2 / 7), h(1 / 7)),
    "imsi_amf_entropy": (h(4 / 5), h(1 / 5) + h(1 / 2), h(1 / 2)),
    "imsi_upf_entropy": (h(2 / 5) + h(1), h(2 / 5), h(1 / 5)),
    "imsi_gnb_entropy": (h(1) + h(1 / 3), h(2 / 3), 0),
    "smf_entropy": (h(4 / 7, 2 / 7, 1 / 7),) * 3,
    "amf_entropy": (h(4 / 5, 1 / 5), (h(4 / 5, 1 / 5) + log(2)) / 2, log(2)),
    "upf_entropy": (h(2 / 5, 2 / 5, 1 / 5) / 2, *(h(2 / 5, 2 / 5, 1 / 5),) * 2),
    "gnb_entropy": (h(1 / 3, 2 / 3) / 4, h(1 / 3, 2 / 3), 0),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_worked_example(worked, feature):
    rows = storms.features(worked, method="paper")
    assert rows["subscriber"].to_list() == [A, B, C, C]
    assert rows[feature][:3].to_list() == pytest.approx(BY_HAND[feature], abs=1e-9)


def test_the_bearer_clock_moves_a_record_over_the_minute_and_total_stacks_both(worked):
    xdr, bearer, total = (
        storms.features(worked, method="paper", dataset=name) for name in ("xdr", "bearer", "total")
    )
    assert bearer.select("t_imsi_count", "total_count").rows() == [(4, 6), (2, 6), (2, 2)]
    assert sorted(total.rows()) == sorted(xdr.rows() + bearer.rows())


def reference(table, clock):
    for minute, records in table.groupby(table[clock] // 60):
        for imsi, own in records.groupby("imsi"):
            gaps = np.diff(np.sort(own[clock])) if len(own) > 1 else np.zeros(1)
            row = {
                "minute": minute * 60,
                "subscriber": imsi,
                "t_total_time": gaps.sum(),
                "t_mean_time": gaps.mean(),
                "t_var_time": gaps.var(),
                "t_std_time": gaps.std(),
                "t_imsi_count": len(own),
                "total_count": len(records),
                "imsi_entropy": entr(len(own) / len(records)),
            }
            for node in NODES:
                uses = own[node].value_counts()
                users = [records["imsi"][records[node] == a].value_counts() for a in uses.index]
                row[f"imsi_{node}_entropy"] = sum(entr(u[imsi] / u.sum()) for u in users)
                row[f"{node}_entropy"] = np.average([entropy(u) for u in users], weights=uses)
            yield row


@pytest.mark.parametrize(("dataset", "clock"), [("xdr", "time"), ("bearer", "bearer_time")])
def test_every_feature_equals_an_independent_reference(tmp_path, dataset, clock):
    random, size = np.random.default_rng(4), 200
    table = pd.DataFrame(
        {
            "imsi": [f"00101{n:010}" for n in random.geometric(0.25, size)],
            "time": MINUTE + random.integers(0, 420 * 8, size) / 8,
            **{
                node: [f"10.{count}.0.{n + 1}" for n in random.integers(0, count, size)]
                for count, node in enumerate(NODES, 1)
            },
        }
    )
    table["bearer_time"] = table["time"] + random.integers(0, 24, size) / 8
    table.to_csv(tmp_path / "xdr.csv", index=False)
    expected = pd.DataFrame(reference(table, clock))

    rows = storms.features(tmp_path / "xdr.csv", method="paper", dataset=dataset)
    rows = rows.sort("minute", "subscriber")
    assert rows["minute"].dt.epoch("s").to_list() == expected["minute"].tolist()
    assert rows["subscriber"].to_list() == expected["subscriber"].tolist()
    for feature in FEATURES:
        np.testing.assert_allclose(rows[feature], expected[feature], atol=1e-8, err_msg=feature)
