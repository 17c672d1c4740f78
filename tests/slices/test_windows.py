from itertools import accumulate, pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.slices import ues, windows
from tests.slices.builders import table


def features(records, *, by_payload=True):
    values, rows = windows.Windows(by_payload=by_payload).feed(records)
    return [
        None if row == windows.IDLE else dict(zip(windows.FEATURES, values[row], strict=True))
        for row in rows
    ]


def macs(ms, size=100, direction="DL", **columns):
    return table(ms, channel="MAC", direction=direction, payload_len=size, **columns)


def reference(pdus):
    """The features after the last of some (ms, direction, bytes, packets), from all of them."""
    times = [pdu[0] for pdu in pdus]
    now = times[-1]

    def silences(times, over):
        return [(b, min(b - a, 5000)) for a, b in pairwise([-1e9, *times]) if b - a > over]

    active, bursts = now - silences(times, 5000)[-1][0], silences(times, 150)
    expected = {
        "quiet_ms": 0,
        "active_ms": min(active, 5000),
        "burst_ms": min(now - bursts[-1][0], 5000),
        "pause_ms": bursts[-1][1],
    }
    for ms in windows.WINDOWS_MS:
        start = (now // (ms / 4) - 3) * ms / 4
        span = min(now - start, active + 5)
        inside = np.array([(t, d == "DL", size, n) for t, d, size, n in pdus if t >= start])
        at, down, size, count = inside.T
        values = {
            "kbit_per_s": size.sum() * 8 / span,
            "packets_per_s": count.sum() * 1000 / span,
            "dl_byte_share": size @ down / size.sum(),
            "dl_packet_share": count @ down / count.sum(),
            "dl_packet_bytes": size @ down / max(count @ down, 1),
            "ul_packet_bytes": size @ (1 - down) / max(count @ (1 - down), 1),
            "size_variation": size.std() / size.mean(),
            "busy_share": min(len(set(at // 5)) * 5 / span, 1),
        }
        expected |= {f"{name}_{ms}ms": value for name, value in values.items()}
    expected["steady_share_5120ms"] = min(len(set(at // 80)) * 80 / span, 1)

    downlink = [time for time, direction, *_ in pdus if direction == "DL"]
    pauses, jitter = [5000, *(pause for _, pause in silences(downlink, 150))], 1
    for pair in pairwise(pauses):
        jitter = (jitter + (1 if pair[1] == 5000 else 1 - min(pair) / max(pair))) / 2
    quiet = min(now - downlink[-1], 5000) if downlink else 5000
    return expected | {"dl_quiet_ms": quiet, "dl_pause_ms": pauses[-1], "dl_pause_jitter": jitter}


@given(
    st.lists(
        st.tuples(
            st.integers(5, 40) | st.integers(5, 7000),
            st.sampled_from(["DL", "UL"]),
            st.integers(20, 90_000),
            st.integers(1, 9),
        ),
        min_size=1,
        max_size=30,
    )
)
def test_features_equal_a_plain_reference(steps):
    gaps, directions, sizes, sdus = zip(*steps, strict=True)
    times = list(accumulate(gaps[1:], initial=0))
    pdus = list(zip(times, directions, sizes, sdus, strict=True))
    for count, found in enumerate(features(macs(times, sizes, directions, sdus=sdus)), 1):
        assert found == pytest.approx(reference(pdus[:count]), rel=1e-5, abs=1e-5)


def test_a_ue_is_idle_before_its_traffic_and_five_seconds_after():
    records = table(
        [0, 10, 5009, 5011],
        channel=["PUCCH", "MAC", "PUCCH", "PUCCH"],
        payload_len=[None, 100, None, None],
    )
    assert [row is None for row in features(records)] == [True, False, False, True]


def test_status_reports_and_broadcasts_are_no_traffic():
    assert features(macs([0, 10], [3, 500], ue=["0x4601", "0xffff"])) == [None, None]


def test_time_is_the_airs_through_a_frame_wrap_and_a_stalled_host():
    on_air = macs([0, 700, 701], frame=[1023, 0, 2], slot=[0, 0, 0])
    assert features(on_air) == features(macs([0, 10, 30]))


def test_a_burst_under_one_timestamp_is_seen_to_grow():
    last = features(macs([0] * 100, 10_000))[-1]
    assert last["packets_per_s_5120ms"] >= 50 / 0.005


def test_an_rnti_starts_afresh_in_another_cell_and_after_a_minute():
    first, elsewhere, later = features(macs([0, 50, 61_000], ue="0x4601", cell=[1, 2, 1]))
    assert first == elsewhere == later


def test_a_busy_ue_keeps_its_history_while_others_overflow_the_table():
    number = pl.int_range(6 * ues.MAX_UES, eager=True)
    records = macs(number / 100, ue_id=number * (number % 2))
    assert features(records)[-2]["active_ms"] == pytest.approx(number[-1] / 100, abs=5)
