import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.radio.records import PAPER_FIELDS
from cellsight.slices import paper
from tests.slices.builders import cut, table


def features(*batches, by_rows=False):
    windows = paper.PaperWindows(by_rows=by_rows)
    parts = [*map(windows.feed, batches), windows.finish()]
    return pd.DataFrame(np.vstack([part for _, part in parts]), columns=paper.FEATURES)


@pytest.fixture(scope="module")
def records():
    rng, rows = np.random.default_rng(0), 400
    fields = {
        name: rng.integers(0, 30, rows) if kind.is_integer() else rng.random(rows).round(2)
        for name, kind in PAPER_FIELDS.items()
    }
    fields["tb_len"] = rng.integers(0, 150_000, rows)
    gappy = {
        name: [v.item() if rng.random() < 0.6 else None for v in fields[name]] for name in fields
    }
    return table(rng.choice([0, 0.1, 0.5, 2.5, 7], rows).cumsum(), channel="PDSCH", **gappy)


def test_a_worked_example():
    found = features(table([0, 1, 2, 3.5, 9], tb_len=[100, None, 300, 800, 50]))
    nan = math.nan
    for name, expected in {
        "inter_packet_time_ns": [nan, 1e6, 1e6, 1.5e6, 5.5e6],
        "time_to_next_packet_ns": [1e6, 1e6, 1.5e6, 5.5e6, nan],
        "tb_len_rolling_mean": [200, 400, 400, 550, 50],
        "tb_len_rolling_std": [141.42, 360.56, 360.56, 353.55, nan],
        "snr_rolling_mean": [nan] * 5,
    }.items():
        np.testing.assert_allclose(found[name], expected, atol=0.01, err_msg=name)


@pytest.mark.parametrize("window", ["5ms", 5])
def test_all_26_features_equal_pandas(records, window):
    times = pd.DatetimeIndex(records["time"].to_numpy())
    fields = {name: records[name].to_numpy() for name in PAPER_FIELDS}
    rolling = pd.DataFrame(fields, times, dtype=float).rolling(window, min_periods=1, center=True)
    gaps = pd.Series(times).diff() / pd.Timedelta(1, "ns")
    expected = {
        "inter_packet_time_ns": gaps,
        "time_to_next_packet_ns": gaps.shift(-1),
        **rolling.mean().add_suffix("_rolling_mean"),
        **rolling.std().add_suffix("_rolling_std"),
    }
    assert len(expected) == len(paper.ENGINEERED) == 26
    found = features(records, by_rows=window == 5)
    for name, values in (expected | fields).items():
        np.testing.assert_allclose(
            found[name],
            values,
            rtol=1e-5,
            atol=1e-2 if name == "tb_len_rolling_std" else 1e-5,
            err_msg=name,
        )


@given(places=st.lists(st.integers(0, 400), max_size=8), by_rows=st.booleans())
def test_features_do_not_depend_on_batches(records, places, by_rows):
    whole = features(records, by_rows=by_rows)
    assert features(*cut(records, places), by_rows=by_rows).equals(whole)
