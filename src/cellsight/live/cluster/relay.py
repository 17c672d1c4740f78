"""Scored rows on their way to the judge: through Redis or, if it is on this worker, by hand.

A crowded worker withholds from Redis the rows that its own judge takes, and a checkpoint usually
covers them before they would be encoded. Redis's flag stays behind them, as flowing, so that after
a crash the next judge waits for their replay.
"""

from typing import NamedTuple

import polars as pl

from cellsight.live.cluster.board import Board, Cursors, Flag, Posted
from cellsight.live.ordering import BEGINNING, NO_ROWS

MAX_WITHHELD_ROWS = 1 << 20
"""Of all partitions: about 270 MB, and twice as many as lie between two checkpoints."""


class _Withheld(NamedTuple):
    """All of a partition's rows after `follows`, as far as `flag`."""

    follows: int
    flag: Flag
    frames: list[pl.DataFrame]


class Relay:
    def __init__(self, board: Board) -> None:
        self.board = board
        self.may_withhold = False
        self._withheld: dict[int, _Withheld] = {}
        self._kept: Cursors = {}

    def post(
        self, partition: int, since: int | None, flag: Flag, scored: pl.DataFrame, is_late: bool
    ) -> bool:
        """As `Board.post`. Threads may call this beside the judge, each for its own partition.

        A batch that `is_late` is never withheld: a replay would give its rows an earlier `seq`.
        """
        if since is None:
            self.forget(partition)
            return self.board.post(partition, None, flag, scored)
        follows, _, frames = self._withheld.get(partition, (since, flag, []))
        frames = [*frames, scored] if len(scored) else frames
        if self.may_withhold and flag.state == "flowing" and not (is_late or self._is_full()):
            follows = max(follows, self._kept.get(partition, BEGINNING))
            self._withheld[partition] = _Withheld(follows, flag, _after(frames, follows))
            return self.board.post(partition, follows, Flag(follows, flag.promised), NO_ROWS)
        self.forget(partition)
        for rows in frames[:-1]:
            if not self.board.post(partition, follows, Flag(last := rows["seq"][-1]), rows):
                return False
            follows = last
        return self.board.post(partition, follows, flag, frames[-1] if frames else NO_ROWS)

    def forget(self, partition: int) -> None:
        self._withheld.pop(partition, None)

    def read(self, after: Cursors) -> tuple[dict[int, Posted], Cursors]:
        """As `Board.read`, followed by what is withheld."""
        withheld = self._withheld.copy()
        posted, self._kept = self.board.read(after)
        for partition, (flag, rows, is_all) in list(posted.items()):
            if (own := withheld.get(partition)) and is_all and flag.through >= own.follows:
                furthest = own.flag._replace(through=max(flag.through, own.flag.through))
                posted[partition] = Posted(
                    furthest, rows + _after(own.frames, after[partition]), is_all
                )
        return posted, self._kept

    def _is_full(self) -> bool:
        withheld = list(self._withheld.values())
        return sum(len(rows) for it in withheld for rows in it.frames) > MAX_WITHHELD_ROWS


def _after(frames: list[pl.DataFrame], seq: int) -> list[pl.DataFrame]:
    return [rows for rows in frames if rows["seq"][-1] > seq]
