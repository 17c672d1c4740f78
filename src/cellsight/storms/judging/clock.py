"""Event time that never runs backwards."""

from dataclasses import dataclass

from cellsight.kernels import Ints, kernel
from cellsight.storms.events import SECOND
from cellsight.storms.snapshot import saved

NEVER = -(1 << 62)
"""Before every time, and safe to subtract from one."""

_FAR_BEHIND_S = 3600
_ROWS_TO_BELIEVE = 8
"""So many in a row that are far behind show that the clock was wrong, and not they."""


@saved
@dataclass
class Clock:
    now: int = NEVER
    _behind: int = 0

    def steady(self, clock: Ints) -> int:
        """Move late rows up to the present, in place.

        Gives how many rows belong to this recording. Any others begin an earlier one.
        """
        rows, self.now, self._behind = _steady(clock, self.now, self._behind)
        return rows


@kernel
def _steady(clock: Ints, now: int, behind: int) -> tuple[int, int, int]:
    for row in range(len(clock)):
        behind = behind + 1 if now - clock[row] > _FAR_BEHIND_S * SECOND else 0
        if behind == _ROWS_TO_BELIEVE:
            return row, now, behind
        now = clock[row] = max(now, clock[row])
    return len(clock), now, behind
