import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.tables import sorting


@given(st.lists(st.integers(0, 40), min_size=1, max_size=120), st.integers(1, 30), st.booleans())
def test_any_order_comes_out_sorted_with_ties_together(times, batch_rows, is_sorted):
    frame = pl.DataFrame({"time": sorted(times) if is_sorted else times}).with_row_index()
    frame = frame.with_columns(rare=pl.when(pl.col("index") == 20).then(pl.lit("x")))
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {
            "RUN_BYTES": 400,
            "CHUNK_BYTES": 90,
            "FRAME_ROWS": 5,
            "_PLAIN_BYTES": 4000,
        }.items():
            patch.setattr(sorting, name, size)
        frames = list(sorting.in_order(frame.iter_slices(batch_rows), "time"))
    assert pl.concat(frames)["time"].to_list() == sorted(times)
    assert pl.concat(frames).sort("index").equals(frame)
    assert sum(part["time"].n_unique() for part in frames) == len(set(times))
