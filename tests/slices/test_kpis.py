import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from cellsight.radio.records import KPI_FIELDS
from cellsight.slices import kpis
from tests.slices.builders import cut, judge, table


def reports(packets, **columns):
    packets = np.array(packets, float)
    rates = {"dl_packets": packets, "dl_mbps": packets / 50, "ul_packets": 0, "ul_mbps": 0.1}
    return table(np.arange(len(packets)) * 250, KPI_FIELDS, channel="KPI", **rates, **columns)


def test_a_rate_is_pandas_fading_mean():
    packets = np.random.default_rng(0).integers(1, 200, 100)
    found = pd.DataFrame(kpis.KpiHistory().feed(reports(packets)).features, columns=kpis.FEATURES)
    expected = pd.Series(packets / 50).ewm(alpha=1 / 16).mean()
    np.testing.assert_allclose(found["dl_mbps_4s"], expected, rtol=2e-3)
    assert not found["ul_mbps_4s"].any()


def test_twenty_empty_reports_make_a_ue_idle():
    verdicts = judge(reports([0, 9, *[0] * 20, 9]))
    assert (verdicts["slice"] == "idle").arg_true().to_list() == [0, 21]
    assert set(verdicts["basis"]) == {"kpi"}


@given(st.lists(st.integers(0, 300), min_size=1), st.lists(st.integers(0, 20), max_size=3))
def test_verdicts_outlast_batch_cuts_and_a_new_rnti(packets, places):
    steady = reports(packets, ue_id=7, ue="0x0046")
    changing = reports(packets, ue_id=7, ue=[f"0x{row:04x}" for row in range(len(packets))])
    assert judge(*cut(changing, places)).drop("ue").equals(judge(steady).drop("ue"))
