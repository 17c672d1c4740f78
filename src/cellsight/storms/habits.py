"""The default detector's features: how fast and how regularly a subscriber repeats itself.

They come from one procedure and the same subscriber's earlier ones, and from nothing else: not its
identity, the time of day or the size of the network. A *repeat* is a procedure of the same kind on
the same session. `rhythm` and `haste` are surprises: roughly, minus the logarithm of the chance
that a restless but aimless subscriber would leave such even gaps, or so many short ones.
"""

from math import log

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Ints, helper

HORIZON_S = 600
"""How far back anything is remembered: ten turns of a loop that takes a minute."""

NEVER_MS = 2 * HORIZON_S * 1000
"""The gap to a procedure that is not there."""

# A remembered procedure is one integer: milliseconds, kind, session, faulted, failed.
FAILED, FAULTED, _SESSION_SHIFT, KIND_SHIFT, _TIME_SHIFT = 1, 2, 2, 6, 9
KIND = 7 << KIND_SHIFT
_SESSION = 15 << _SESSION_SHIFT
WHAT = KIND | _SESSION
ENTRY = (
    pl.col("began") // 1000 * (1 << _TIME_SHIFT)
    + pl.col("kind") * (1 << KIND_SHIFT)
    + pl.col("session") * (1 << _SESSION_SHIFT)
    + pl.col("faulted").cast(pl.Int64) * FAULTED
    + pl.col("failed").cast(pl.Int64) * FAILED
)

_SPANS_S = (5, 15, 60, 180, HORIZON_S)
_SERIES = ("repeat", "kind", "burst", "period", "swing")
_MEASURES = {"gap": 0, "gaps": 1, "rhythm": 1, "haste": 1}

FEATURES: dict[str, int] = {
    "procedure": 0,
    "session_known": 0,
    "failures": 1,
    **{f"repeats_{span}s": 1 for span in _SPANS_S},
    **{f"procedures_{span}s": 0 for span in _SPANS_S},
    **{f"{series}_{name}": sign for series in _SERIES for name, sign in _MEASURES.items()},
}
"""Each feature, and whether more of it can only raise suspicion (1) or only lower it (-1)."""

_FAILURES, _REPEATS = 2, 3
_PROCEDURES = _REPEATS + len(_SPANS_S)
_REPEAT, _KIND, _BURST, _PERIOD, _SWING = (
    list(FEATURES).index(f"{series}_gap") for series in _SERIES
)

_AIMLESS_GAP_MS = 60_000
_CLOCK_NOISE_MS = 40
_BURST_MS = 3_000
_MOST_GAPS = 24


@helper
def age_ms(newer: int, older: int) -> int:
    return (newer >> _TIME_SHIFT) - (older >> _TIME_SHIFT)


@helper
def describe(past: Ints, repeats: Ints, gaps: Ints, features: NDArray[np.float32]) -> None:
    """Both lists run backwards in time from the procedure itself. `gaps` is scratch space."""
    entry = past[0]
    features[0] = (entry & KIND) >> KIND_SHIFT
    features[1] = entry & _SESSION != 0
    repeated = known = failures = 0
    for window, span_s in enumerate(_SPANS_S):
        while known < len(past) and age_ms(entry, past[known]) <= span_s * 1000:
            known += 1
        while repeated < len(repeats) and age_ms(entry, repeats[repeated]) <= span_s * 1000:
            failures += repeats[repeated] & FAILED
            repeated += 1
        features[_REPEATS + window] = repeated
        features[_PROCEDURES + window] = known
    features[_FAILURES] = failures

    _measure(gaps[: _gaps(repeats, 0, gaps)], features[_REPEAT:])
    # Of the same kind, for a loop that moves from one session to the next.
    _measure(gaps[: _gaps(past, 0, gaps)], features[_KIND:])
    # Between bursts, for a loop that opens several sessions where their ids are not shown.
    _measure(gaps[: _gaps(repeats, _BURST_MS, gaps)], features[_BURST:])

    # The cycle is what came since the last repeat. Each procedure that copies the cycle before
    # gives another reading of the period, which shows a loop in half the time.
    cycle = 1
    while cycle < len(past) and (past[cycle] ^ entry) & WHAT:
        cycle += 1
    echoes = 0
    while cycle + echoes < len(past) and echoes < _MOST_GAPS:
        if (past[echoes] ^ past[cycle + echoes]) & WHAT:
            break
        gaps[echoes] = age_ms(past[echoes], past[cycle + echoes])
        echoes += 1
    _measure(gaps[:echoes], features[_PERIOD:])
    # A swing turns one thing off and on, and one timer often drives both of its halves.
    is_swing = cycle == 2 and echoes > 1 and not (past[1] ^ entry) & _SESSION
    swings = echoes + 1 if is_swing else 0
    for at in range(swings):
        gaps[at] = age_ms(past[at], past[at + 1])
    _measure(gaps[:swings], features[_SWING:])


@helper
def _gaps(entries: Ints, burst_ms: int, gaps: Ints) -> int:
    """Between those of the first one's kind. Any within `burst_ms` of the last count as one."""
    count = 0
    newer = previous = entries[0]
    for entry in entries[1:]:
        if count == _MOST_GAPS:
            break
        if not (entry ^ entries[0]) & KIND:
            if age_ms(previous, entry) >= burst_ms:
                gaps[count] = age_ms(newer, entry)
                count += 1
                newer = entry
            previous = entry
    return count


@helper
def _measure(gaps: Ints, features: NDArray[np.float32]) -> None:
    """The `_MEASURES`. The surprises are the greatest over the newest 1, 2, 3, 4, 6, 8... gaps."""
    shortest, longest, total = NEVER_MS, 0, 0
    rhythm = haste = 0.0
    most_even = 0
    check = 1
    for at, gap in enumerate(gaps):
        shortest, longest, total = min(shortest, gap), max(longest, gap), total + gap
        count = at + 1
        if count == check or count == len(gaps):
            check += max(1, check // 3)
            mean = (total / count + _CLOCK_NOISE_MS) / _AIMLESS_GAP_MS
            if mean >= 1.5:
                break
            # Chernoff's bound on the sum of exponential gaps.
            haste = max(haste, count * (mean - 1 - log(mean)) if mean < 1 else 0.0)
            evenness = at * log(_AIMLESS_GAP_MS / (longest - shortest + _CLOCK_NOISE_MS))
            if evenness > rhythm:
                rhythm, most_even = evenness, count
    features[0] = (max(gaps[0], gaps[min(1, len(gaps) - 1)]) if len(gaps) else NEVER_MS) / 1000
    features[1] = most_even
    features[2] = rhythm
    features[3] = haste
