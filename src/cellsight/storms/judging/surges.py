"""Finds when a count runs far above its own past, for the whole network or for one part of it.

Each scope keeps a count that fades within `fade_s`, and a memory of what has faded out of it,
which stands still during a surge. The verdict is given row by row, from earlier rows alone.
"""

from dataclasses import dataclass, field
from math import exp, inf, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellsight.kernels import Ints, Rows, kernel
from cellsight.storms.events import SECOND
from cellsight.storms.judging.batch import Mask
from cellsight.storms.keys import Keys
from cellsight.storms.slots import Slots
from cellsight.storms.snapshot import saved

MEMORY_S = 1200.0
"""How fast the usual rate is forgotten: it must follow the morning's rise."""

LONGEST_SURGE_S = 6 * 3600
"""After this long, the new level is the usual one."""

_DEVIATIONS = 5.0
_HEADROOM = 1.5
_FORGOTTEN_US = int(8 * MEMORY_S) * SECOND

_SCOPE = np.dtype(
    [
        ("watched_since", "i8"),
        ("updated", "i8"),
        ("surge_since", "i8"),
        ("recent", "f8"),
        ("recent_s", "f8"),
        ("recent_others", "f8"),
        ("past", "f8"),
        ("past_s", "f8"),
    ]
)


class Rule(NamedTuple):
    """A surge is at least `floor` recent rows that are also unusual in one of two ways.

    Once `warm_s` of the past are known, they are `ratio` times the usual number, and `least_odds`
    to one against the other rows of their scope. Or they are `sure_odds` to one, whatever the past.
    """

    fade_s: float
    floor: float
    ratio: float
    warm_s: float
    least_odds: float = 0
    sure_odds: float = inf
    blind_s: float = 0
    """The start of the input is passed over for this long."""


@saved
@dataclass
class Surges:
    _scopes: Slots = field(default_factory=lambda: Slots(np.zeros(0, _SCOPE), _FORGOTTEN_US))

    def push(
        self, rule: Rule, scopes: Keys, clock: Ints, watched_since: Ints, counts: Mask, others: Mask
    ) -> NDArray[np.float64]:
        """For rows that are part of a surge, the usual number a second; for the rest, NaN.

        The input has run unbroken since `watched_since`. A row `counts`, or is one of the `others`
        that those are weighed against, or neither.
        """
        slots, usual = self._scopes.find(scopes, clock), np.full(len(scopes), np.nan)
        rows = slots, clock, watched_since, counts, others
        _watch(self._scopes.rows, *rows, np.array(rule, np.float64), usual)
        return usual


@kernel
def _watch(
    scopes: Rows,
    slots: Ints,
    clock: Ints,
    watched_since: Ints,
    counts: Mask,
    others: Mask,
    rule: NDArray[np.float64],
    usual: NDArray[np.float64],
) -> None:
    fade_s, floor, ratio, warm_s, least_odds, sure_odds, blind_s = rule
    for row in range(len(slots)):
        scope, now = scopes[slots[row]], clock[row]
        start = max(watched_since[row] + int(blind_s) * SECOND, now - _FORGOTTEN_US)
        if now < start:
            continue
        overdue = scope.surge_since and now - scope.surge_since > LONGEST_SURGE_S * SECOND
        if scope.watched_since != watched_since[row] or scope.updated < start or overdue:
            scope.watched_since, scope.updated = watched_since[row], now if overdue else start
            scope.surge_since = 0
            scope.recent = scope.recent_s = scope.recent_others = scope.past = scope.past_s = 0

        passed_s = max(now - scope.updated, 0) / SECOND
        kept = exp(-passed_s / fade_s)
        recent_s = scope.recent_s * kept + fade_s * (1 - kept)
        if not scope.surge_since:
            remembered = exp(-passed_s / MEMORY_S)
            scope.past = scope.past * remembered + scope.recent * (1 - kept)
            scope.past_s = scope.past_s * remembered + scope.recent_s + passed_s - recent_s
        scope.updated, scope.recent_s = now, recent_s
        scope.recent = scope.recent * kept + counts[row]
        scope.recent_others = scope.recent_others * kept + others[row]

        is_warm = scope.past_s >= warm_s
        rate = scope.past / scope.past_s if is_warm else 0.0
        expected, bar = rate * recent_s, sure_odds * max(scope.recent_others, 1)
        if is_warm:
            unusual = max(ratio * expected, expected + _DEVIATIONS * sqrt(expected))
            bar = min(bar, max(unusual, least_odds * scope.recent_others))
        bar = max(bar, floor)
        # A surge lasts until it has sunk half-way back, so that it does not flicker.
        if scope.recent >= ((bar + min(expected, bar)) / 2 if scope.surge_since else bar):
            scope.surge_since = scope.surge_since or now
            # A great surge would otherwise take in everyday rows for long after its end.
            scope.recent = min(scope.recent, _HEADROOM * bar)
            usual[row] = rate
        else:
            scope.surge_since = 0
