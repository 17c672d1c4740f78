"""Scored rows on their way to the judge: through Redis or, if it is on this worker, by hand.

Rows that go by hand are never encoded, and Redis's flag stays behind them until a checkpoint covers
them. If the judge starts again or moves before that, Redis refuses the next post for the gap that
it would leave, and the partition is replayed from Kafka.
"""

from dataclasses import dataclass, field
from threading import Lock

import polars as pl

from cellsight.live.cluster.board import Board, Cursors, Flag, Posted
from cellsight.live.ordering import BEGINNING, NO_ROWS


@dataclass
class _Tray:
    follows: int
    """The partition's rows up to this `seq` went through Redis, and are yet to be read there."""
    flag: Flag
    rows: list[pl.DataFrame] = field(default_factory=list)


class Relay:
    def __init__(self, board: Board) -> None:
        self.board = board
        self._has_judge = False
        self._trays: dict[int, _Tray] = {}
        self._lock = Lock()

    def reset(self, *, has_judge: bool) -> None:
        """A judge starts here from a checkpoint, or has left."""
        self._has_judge, self._trays = has_judge, {}

    def forget(self, partition: int) -> None:
        """Its rows will come again, from a replay here or on another worker."""
        self._trays.pop(partition, None)

    def post(self, partition: int, since: int | None, flag: Flag, scored: pl.DataFrame) -> bool:
        """As `Board.post`. Threads may call this beside the judge, each for its own partition."""
        if not self._has_judge:
            return self.board.post(partition, since, flag, scored)
        if tray := self._trays.get(partition):
            with self._lock:
                tray.rows += [scored] if len(scored) else []
                tray.flag = flag
            return True
        # As flowing from now on, or a successor would not wait for the rows that Redis never had.
        is_posted = self.board.post(partition, since, flag._replace(state="flowing"), scored)
        if is_posted:
            self._trays[partition] = _Tray(flag.through, flag)
        return is_posted

    def unread(self, partition: int) -> int:
        """How many of its rows wait in this worker's memory."""
        return sum(map(len, tray.rows)) if (tray := self._trays.get(partition)) else 0

    def read(self, after: Cursors) -> tuple[dict[int, Posted], Cursors]:
        """As `Board.read`, but rows that go by hand are given only once."""
        trays = {n: tray for n in after if (tray := self._trays.get(n))}
        posted, kept = self.board.read(
            {n: seq for n, seq in after.items() if n not in trays or trays[n].follows}
        )
        for partition, tray in trays.items():
            earlier = posted.get(partition, Posted(Flag(), [], is_all=True))
            if earlier.flag.through < tray.follows:  # Redis has dropped them since
                self.forget(partition)
            elif earlier.is_all:
                with self._lock:
                    posted[partition] = Posted(tray.flag, earlier.rows + tray.rows, is_all=True)
                    tray.follows, tray.rows = BEGINNING, []
        return posted, kept

    def keep(self, before: Cursors, cursors: Cursors, finished_at: int | None) -> bool:
        """As `Board.keep`. The flags of the partitions that go by hand follow."""
        if not self.board.keep(before, cursors, finished_at):
            return False
        for partition, tray in list(self._trays.items()):
            cursor, flag = cursors[partition], tray.flag
            if flag.state != "ended" or flag.through > cursor:
                flag = Flag(cursor, flag.promised)
            self.board.post(partition, cursor, flag, NO_ROWS)
        return True
