"""The network-wide half of detection, on the one worker that owns partition 0.

It merges all partitions' scored rows, as far as the lowest flag. Alerts are confirmed by
Kafka before the checkpoint that covers them, and the checkpoint before any offset is committed.

A worker that has lost partition 0 may go on for a moment, beside its successor. Both are right as
long as each sees every row, so one that finds `kept` moved starts again from the newest checkpoint.
"""

import time
from dataclasses import dataclass, field

import polars as pl

from cellsight.errors import InputError
from cellsight.live.cluster.alerts import send_alerts
from cellsight.live.cluster.board import Cursors, Flag
from cellsight.live.cluster.checkpoints import Checkpoint, read_newest
from cellsight.live.cluster.kafka import Sender, Topics
from cellsight.live.cluster.relay import Relay
from cellsight.live.detection import HEARTBEAT_NS, abandoned
from cellsight.live.ordering import BEGINNING, NS_PER_US
from cellsight.live.sieve import JUMP_US
from cellsight.live.sources.health import Health
from cellsight.live.station import Every, Station
from cellsight.store.incidents import alert_table
from cellsight.storms.detector import BATCH_ROWS, Judge
from cellsight.storms.incidents import Alert

CHECKPOINT_ROWS = 1 << 19
"""A checkpoint comes early after this many rows, so that Redis can let go of them."""

_AHEAD_ROWS = 1 << 16
"""A partition with so many waiting is ahead of the others, and the rest stays where it is."""
_TOO_LATE = "procedures too old to judge, which were only stored"


@dataclass
class _Lane:
    cursor: int
    """Its rows up to this `seq` have been judged."""
    flag: Flag = field(default_factory=Flag)
    waiting: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def last_read(self) -> int:
        return self.waiting["seq"][-1] if len(self.waiting) else self.cursor


class Judging:
    def __init__(
        self,
        station: Station,
        topics: Topics,
        relay: Relay,
        sender: Sender,
        partitions: int,
        health: Health,
    ) -> None:
        self._station, self._topics, self._relay, self._health = station, topics, relay, health
        self._partitions, self._sender = partitions, sender
        self._is_checkpoint = Every(station.settings.checkpoint_s, wait=True)
        self.has_sent = False
        """Whether the last step gave alerts."""
        self._restore()

    def _restore(self) -> None:
        # Before the checkpoints, so that the one which it stands for is among them.
        self._kept = self._relay.board.kept()
        newest = read_newest(self._topics, self._kept)
        self._model = self._station.models["storms"]
        self._judge = Judge(self._model)
        if newest.state is not None:
            try:
                self._judge = Judge.restore(self._model, newest.state)
            except InputError as error:
                self._send(abandoned(self._station, error))
        self._lanes = {n: _Lane(newest.cursors.get(n, BEGINNING)) for n in range(self._partitions)}
        self._through = self._advanced = newest.through
        self._saved: Cursors | None = None
        self._unkept, self._resting_since = 0, time.monotonic()
        self._finished_at: int | None = None
        self._keep()

    def step(self) -> bool:
        """Judge what every partition has got to. Gives whether there was any."""
        self.has_sent = False
        if not self._refill():
            self._restore()
            return True
        if (model := self._station.models["storms"]) is not self._model:
            self._judge.use(model)
            self._model = model
        flags = [lane.flag for lane in self._lanes.values()]
        promised, furthest = max(it.promised for it in flags), max(it.through for it in flags)
        # A collector writes to every partition, so one that lacks its last word is only behind.
        holding = [it.through for it in flags if it.state == "flowing" or it.promised < promised]
        judged = self._judge_until(min(holding, default=furthest))
        is_silent = time.monotonic() - self._resting_since > self._station.settings.silence_s
        if holding or judged:
            self._resting_since, self._finished_at = time.monotonic(), None
        elif furthest > BEGINNING and (is_silent or {it.state for it in flags} == {"ended"}):
            self._finish(furthest)
        self._sender.poll()
        if self._unkept >= CHECKPOINT_ROWS or self._is_checkpoint():
            self.checkpoint()
        return judged

    def checkpoint(self) -> None:
        if (cursors := self._cursors()) != self._saved:
            self._sender.confirm()
            value = Checkpoint(self._through, cursors, self._judge.save()).to_bytes()
            self._sender.send(self._topics.state, value, key="checkpoint")
            self._sender.confirm()
            self._saved, self._unkept = cursors, 0
        self._keep()

    def _cursors(self) -> Cursors:
        return {partition: lane.cursor for partition, lane in self._lanes.items()}

    def _keep(self) -> None:
        cursors = self._cursors()
        if self._relay.board.keep(self._kept, cursors, self._finished_at):
            self._kept = cursors

    def _send(self, alerts: pl.DataFrame) -> None:
        send_alerts(self._sender, self._topics, alerts)
        self.has_sent = True

    def _refill(self) -> bool:
        """False if rows may be gone: a rival has checkpointed, or Redis has lost what it knew."""
        short = {n: it.last_read for n, it in self._lanes.items() if len(it.waiting) < _AHEAD_ROWS}
        posted, kept = self._relay.read(short)
        if kept != self._kept:
            return False
        for partition, (flag, frames, is_all) in posted.items():
            lane = self._lanes[partition]
            if frames:
                # A replay may have cut its batches elsewhere, so that they overlap.
                rows = pl.concat(frames)
                seq = rows["seq"]
                rows = rows.filter(seq > seq.cum_max().shift(fill_value=0).clip(short[partition]))
                lane.waiting = pl.concat([lane.waiting, rows]) if len(lane.waiting) else rows
                flag = flag if is_all else Flag(seq[-1], flag.promised)
            # A replay's flag starts again from behind the rows that were read before it.
            lane.flag = flag._replace(through=max(flag.through, lane.flag.through))
        return True

    def _judge_until(self, watermark: int) -> bool:
        """A batch at a time, since merging copies the rows twice."""
        each, reached, has_judged = BATCH_ROWS // len(self._lanes), None, False
        while reached != watermark:
            long = [it.waiting for it in self._lanes.values() if len(it.waiting) > each]
            reached = min([watermark, *(rows["seq"][each] for rows in long)])
            has_judged |= self._judge_batch(reached)
        return has_judged

    def _judge_batch(self, watermark: int) -> bool:
        ready = []
        for lane in self._lanes.values():
            if len(lane.waiting):
                count = lane.waiting["seq"].search_sorted(watermark, "right")
                ready.append(lane.waiting[:count])
                lane.waiting = lane.waiting[count:]
            lane.cursor = max(lane.cursor, min(watermark, lane.flag.through))
        if count := sum(map(len, ready)):
            rows = pl.concat(ready).sort("seq", maintain_order=True)
            recent = rows.filter(pl.col("clock") >= self._through // NS_PER_US - JUMP_US)
            self._health.losses[_TOO_LATE] += count - len(recent)
            self._health.hear(0, None)
            self._publish(self._judge.push(recent))
            self._unkept += count
        self._through = max(self._through, watermark)
        if self._through >= self._advanced + HEARTBEAT_NS:
            self._advanced = self._through
            self._publish(self._judge.advance(self._through // NS_PER_US))
        return count > 0

    def _finish(self, furthest: int) -> None:
        if self._finished_at != furthest:
            self._publish(self._judge.finish())
            self._finished_at, self._saved = furthest, None
            self.checkpoint()

    def _publish(self, alerts: list[Alert]) -> None:
        if alerts:
            self._send(alert_table(alerts))
