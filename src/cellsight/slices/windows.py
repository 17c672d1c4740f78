"""What each UE has sent and received in the last 5 ms to 5 s, from its records so far.

The evidence is payload on MAC rows or, where a source has none, the size of each block. Time is
the air's, by frame and slot, because a host's clock stalls under load and so gives away eMBB.
Nothing here depends on an identity, the time of day, a channel number or the radio conditions.

A UE's features are taken once in 5 ms, and the records in between share them. That is what makes
scoring cheap: a busy UE logs dozens of records in that time. They are also taken whenever a burst
has doubled, since a drive-test tool gives one timestamp to a hundred blocks.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints, Row, Rows, helper, kernel
from cellsight.radio.rows import DL, MAC, PUSCH, UL, UNKNOWN
from cellsight.slices.ues import MAX_UES, PLACE, find_place, ue_keys

Matrix = NDArray[np.float32]
Totals = NDArray[np.float64]

IDLE = -1
IDLE_AFTER_US = 5_000_000

WINDOWS_MS = (5, 20, 80, 320, 1280, 5120)
_PER_WINDOW = (
    *("kbit_per_s", "packets_per_s", "dl_byte_share", "dl_packet_share"),
    *("dl_packet_bytes", "ul_packet_bytes", "size_variation", "busy_share"),
)
FEATURES = (
    *(f"{name}_{ms}ms" for ms in WINDOWS_MS for name in _PER_WINDOW),
    *("quiet_ms", "active_ms", "burst_ms", "pause_ms", "steady_share_5120ms"),
    *("dl_quiet_ms", "dl_pause_ms", "dl_pause_jitter"),
)

_MIN_TRAFFIC_BYTES = 20
"""An IP header. Anything smaller is an RLC status report or random access."""
_BROADCAST_RNTIS = ("0xffff", "0xfffe")
"""System information and paging (TS 38.321, table 7.1-1)."""

_MAX_EMPTY_BLOCKS = 8
"""After this many lone blocks with no traffic, they are the gNB polling an idle UE."""

_TICK_US = 5_000
_COARSE_TICK_US = 80_000
_PAUSE_US = 150_000
"""A silence that ends a burst: longer than a round trip, and than any URLLC period."""
_JITTER_FADE = 0.5
"""The weight of the newest pause. A ping's are all alike, where a sensor's reports are not."""
_FORGET_AFTER_US = 60_000_000
"""An RNTI that comes back after this long belongs to another UE."""
_MAX_STEP_BACK_US = 1_000_000
"""Lines are out of order by a few slots. Further back, the log has started again."""
_LONG_AGO = -(1 << 50)

_FRAME_US = 10_000
_FRAME_CYCLE_US = 1024 * _FRAME_US

# A window is its newest four buckets. It is read as a UE's running totals, less their value when
# the oldest bucket began.
_BUCKETS = 4
_BUCKET_US = np.array(WINDOWS_MS) * 1000 // _BUCKETS
_BYTES, _PACKETS = 0, 2  # each is followed by its uplink twin
_BLOCKS, _SQUARED_BYTES, _BUSY_TICKS, _BUSY_COARSE_TICKS, _TOTALS = range(4, 9)

_SOURCE = np.dtype([("records", "i8"), ("slots_per_frame", "i8")])
_UE = np.dtype(
    [
        *PLACE,
        ("now", "i8"),  # microseconds since the UE's first record; never runs backwards
        ("anchor", "i8"),  # the same at its last record, which may have been out of order...
        ("anchor_time", "i8"),  # ...and that record's timestamp
        ("phase", "i8"),  # the place in the frame cycle, less `anchor`
        ("windows_at", "i8"),
        ("mac_at", "i8"),
        ("empty_blocks", "i8"),
        ("traffic_at", "i8"),
        ("active_at", "i8"),
        ("burst_at", "i8"),
        ("pause", "i8"),
        ("burst_bytes", "i8"),
        ("dl_at", "i8"),
        ("dl_pause", "i8"),  # the downlink has no polling to break up its pauses
        ("dl_jitter", "f8"),
        ("taken_at", "i8"),
        ("taken_bytes", "i8"),  # `burst_bytes` then
        ("given_in", "i8"),  # the batch in which its features were last given out...
        ("given_as", "i8"),  # ...and their row there
    ]
)

_COLUMNS = (
    pl.col("time").to_physical().fill_null(0),
    pl.col("frame", "slot").fill_null(UNKNOWN),
    pl.col("channel", "direction").to_physical().fill_null(DL),
    pl.when(pl.any_horizontal(pl.col("ue").eq_missing(rnti) for rnti in _BROADCAST_RNTIS))
    .then(0)
    .when(pl.col("channel").to_physical() <= PUSCH)
    .then("tb_len")
    .otherwise("payload_len")
    .fill_null(0)
    .alias("size"),
    pl.col("sdus").fill_null(1),
)


class Snapshots(NamedTuple):
    """Rows of features, and for each record the row that describes it, or `IDLE`."""

    features: Matrix
    row_of_record: Ints


def by_record(table: pl.DataFrame, row_of_record: Ints) -> pl.DataFrame:
    """Each record's row of `table`, or nulls for an idle one."""
    return pl.concat([table, table.clear(1)], rechunk=True)[row_of_record % (len(table) + 1)]


class Windows:
    """Follows the UEs of one source. Results do not depend on where batches are cut."""

    def __init__(self, *, by_payload: bool) -> None:
        self._by_payload = by_payload
        self._state = (
            np.array([(0, 10)], _SOURCE),
            np.zeros(MAX_UES, _UE),
            np.zeros((MAX_UES, _TOTALS)),
            np.zeros((MAX_UES, len(WINDOWS_MS), _BUCKETS, _TOTALS)),
            np.zeros((MAX_UES, len(FEATURES)), np.float32),
        )

    def feed(self, records: pl.DataFrame) -> Snapshots:
        columns = records.select(_COLUMNS)
        features = np.empty((len(records), len(FEATURES)), np.float32)
        row_of_record = np.empty(len(records), np.int64)
        # One type of array, whatever Polars has to copy, so that the kernel is compiled once.
        arrays = [np.array(column.to_numpy()) for column in columns]
        inputs: list[Any] = [self._by_payload, ue_keys(records), *arrays, features, row_of_record]
        count = _follow(*self._state, *inputs)
        return Snapshots(features[:count], row_of_record)


@kernel
def _follow(
    sources: Rows,
    ues: Rows,
    totals: Totals,
    marks: Totals,
    latest: Matrix,
    by_payload: bool,
    keys: Ints,
    times: Ints,
    frames: Ints,
    slots: Ints,
    channels: Ints,
    directions: Ints,
    sizes: Ints,
    sdus: Ints,
    features: Matrix,
    row_of_record: Ints,
) -> int:
    source = sources[0]
    batch, count = source.records + 1, 0
    for i in range(len(keys)):
        source.records += 1
        place, is_new = find_place(ues, keys[i], source.records)
        ue = ues[place]
        if is_new or not -_MAX_STEP_BACK_US < times[i] - ue.anchor_time < _FORGET_AFTER_US:
            _start_afresh(ue, times[i], totals[place], marks[place])
        _advance_clock(ue, times[i], frames[i], slots[i], source)

        is_block, is_mac = channels[i] <= PUSCH, channels[i] == MAC
        is_sizeable = sizes[i] >= _MIN_TRAFFIC_BYTES
        # An uplink block is logged before the MAC line that tells what it held.
        may_be_traffic = is_block and is_sizeable and ue.now - ue.mac_at > _PAUSE_US
        may_be_traffic &= by_payload and ue.empty_blocks < _MAX_EMPTY_BLOCKS
        ue.empty_blocks += may_be_traffic
        if is_mac:
            ue.mac_at = ue.now
        if is_sizeable and (is_mac if by_payload else is_block):
            _advance_windows(ue, totals[place], marks[place])
            _add_traffic(ue, totals[place], directions[i], sizes[i], max(sdus[i], 1))
        if ue.now - ue.traffic_at > IDLE_AFTER_US and not may_be_traffic:
            row_of_record[i] = IDLE
            continue

        is_due = (is_block or is_mac) and ue.now - ue.taken_at >= _TICK_US
        is_due |= ue.burst_bytes > 2 * ue.taken_bytes
        if is_due:
            _advance_windows(ue, totals[place], marks[place])
            _take_features(ue, totals[place], marks[place], latest[place])
        if is_due or ue.given_in != batch:
            for feature in range(len(FEATURES)):
                features[count, feature] = latest[place, feature]
            ue.given_in, ue.given_as = batch, count
            count += 1
        row_of_record[i] = ue.given_as
    return count


@helper
def _start_afresh(ue: Row, time: int, totals: Totals, marks: Totals) -> None:
    ue.now = ue.anchor = ue.windows_at = ue.given_in = ue.empty_blocks = 0
    ue.anchor_time, ue.phase, ue.pause = time, UNKNOWN, IDLE_AFTER_US
    ue.mac_at = ue.traffic_at = ue.active_at = ue.burst_at = ue.taken_at = ue.dl_at = _LONG_AGO
    ue.burst_bytes, ue.taken_bytes, ue.dl_pause, ue.dl_jitter = 0, 0, IDLE_AFTER_US, 1
    for total in range(_TOTALS):
        totals[total] = 0
        for mark in range(len(_BUCKET_US) * _BUCKETS):
            marks[mark // _BUCKETS, mark % _BUCKETS, total] = 0


@helper
def _advance_clock(ue: Row, time: int, frame: int, slot: int, source: Row) -> None:
    """Frame and slot give the time within 10.24 s; the timestamp only picks the cycle."""
    now = ue.anchor + time - ue.anchor_time
    if frame >= 0 and slot >= 0:
        while slot >= source.slots_per_frame:  # no log states its numerology on every line
            source.slots_per_frame *= 2
        in_cycle = frame * _FRAME_US + slot * _FRAME_US // source.slots_per_frame
        if ue.phase == UNKNOWN:
            ue.phase = (in_cycle - now) % _FRAME_CYCLE_US
        half = _FRAME_CYCLE_US // 2
        now += (in_cycle - ue.phase - now + half) % _FRAME_CYCLE_US - half
        if now < ue.now - _MAX_STEP_BACK_US:  # the frame number jumped, as in a handover
            ue.phase, now = (in_cycle - ue.now) % _FRAME_CYCLE_US, ue.now
    ue.anchor, ue.anchor_time = now, time
    ue.now = max(ue.now, now)


@helper
def _advance_windows(ue: Row, totals: Totals, marks: Totals) -> None:
    for window in range(len(_BUCKET_US)):
        before, newest = ue.windows_at // _BUCKET_US[window], ue.now // _BUCKET_US[window]
        if newest == before:
            break  # each bucket lies within one of the next window
        for bucket in range(max(before, newest - _BUCKETS) + 1, newest + 1):
            for total in range(_TOTALS):
                marks[window, bucket % _BUCKETS, total] = totals[total]
    ue.windows_at = ue.now


@helper
def _add_traffic(ue: Row, totals: Totals, direction: int, size: int, packets: int) -> None:
    totals[_BYTES + direction] += size
    totals[_PACKETS + direction] += packets
    totals[_BLOCKS] += 1
    totals[_SQUARED_BYTES] += float(size) * size
    totals[_BUSY_TICKS] += ue.now // _TICK_US != ue.traffic_at // _TICK_US
    totals[_BUSY_COARSE_TICKS] += ue.now // _COARSE_TICK_US != ue.traffic_at // _COARSE_TICK_US
    silence = ue.now - ue.traffic_at
    if silence > IDLE_AFTER_US:
        ue.active_at = ue.now
    if silence > _PAUSE_US:
        ue.burst_at, ue.pause = ue.now, min(silence, IDLE_AFTER_US)
        ue.burst_bytes = ue.taken_bytes = 0
    ue.burst_bytes += size
    ue.traffic_at, ue.empty_blocks = ue.now, 0
    if direction == DL:
        if ue.now - ue.dl_at > _PAUSE_US:
            pause = min(ue.now - ue.dl_at, IDLE_AFTER_US)
            change = 1 - min(pause, ue.dl_pause) / max(pause, ue.dl_pause)
            ue.dl_jitter += _JITTER_FADE * ((change if pause < IDLE_AFTER_US else 1) - ue.dl_jitter)
            ue.dl_pause = pause
        ue.dl_at = ue.now


@helper
def _take_features(ue: Row, totals: Totals, marks: Totals, out: Matrix) -> None:
    """Fill `out` in the order of `FEATURES`. A window with no traffic has 0 for its ratios."""
    ue.taken_at, ue.taken_bytes = ue.now, ue.burst_bytes
    is_active = ue.now - ue.traffic_at <= IDLE_AFTER_US
    active_us = ue.now - ue.active_at if is_active else 0
    at = 0
    for window in range(len(_BUCKET_US)):
        oldest = ue.now // _BUCKET_US[window] - _BUCKETS + 1
        then = marks[window, oldest % _BUCKETS]
        # Rates count from the start of the traffic, so that its first second looks like the rest.
        span_us = min(ue.now - oldest * _BUCKET_US[window], active_us + _TICK_US)
        dl_bytes = totals[_BYTES + DL] - then[_BYTES + DL]
        ul_bytes = totals[_BYTES + UL] - then[_BYTES + UL]
        dl_packets = totals[_PACKETS + DL] - then[_PACKETS + DL]
        ul_packets = totals[_PACKETS + UL] - then[_PACKETS + UL]
        size, packets = dl_bytes + ul_bytes, dl_packets + ul_packets
        squares = totals[_SQUARED_BYTES] - then[_SQUARED_BYTES]
        spread = squares * (totals[_BLOCKS] - then[_BLOCKS]) / max(size * size, 1) - 1
        out[at] = size * 8000 / span_us
        out[at + 1] = packets * 1e6 / span_us
        out[at + 2] = dl_bytes / max(size, 1)
        out[at + 3] = dl_packets / max(packets, 1)
        out[at + 4] = dl_bytes / max(dl_packets, 1)
        out[at + 5] = ul_bytes / max(ul_packets, 1)
        out[at + 6] = np.sqrt(max(spread, 0))
        out[at + 7] = min((totals[_BUSY_TICKS] - then[_BUSY_TICKS]) * _TICK_US / span_us, 1)
        at += len(_PER_WINDOW)
    out[at] = min(ue.now - ue.traffic_at, IDLE_AFTER_US) / 1000
    out[at + 1] = min(active_us, IDLE_AFTER_US) / 1000
    out[at + 2] = min(ue.now - ue.burst_at, IDLE_AFTER_US) / 1000 if is_active else 0
    out[at + 3] = ue.pause / 1000
    coarse_ticks = totals[_BUSY_COARSE_TICKS] - then[_BUSY_COARSE_TICKS]
    out[at + 4] = min(coarse_ticks * _COARSE_TICK_US / span_us, 1)
    out[at + 5] = min(ue.now - ue.dl_at, IDLE_AFTER_US) / 1000
    out[at + 6] = ue.dl_pause / 1000
    out[at + 7] = ue.dl_jitter
