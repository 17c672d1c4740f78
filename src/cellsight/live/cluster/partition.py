"""One partition on the worker that owns it: messages in and stored, scored rows out, in order.

It has no checkpoint of its own. Its committed offset stays far enough back for a replay to rebuild
its subscribers' windows, and every row that the judge's checkpoint does not cover.
"""

import json
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl
from confluent_kafka import Message

from cellsight.live.cluster.board import Flag, State
from cellsight.live.cluster.delivery import Delivery, header_of
from cellsight.live.cluster.messages import Envelope, UnreadableError, unpack
from cellsight.live.cluster.storing import Storing
from cellsight.live.detection import MEMORY_NS
from cellsight.live.ordering import (
    BEGINNING,
    Lane,
    Sequencer,
    Watermark,
    own_seq,
    procedure_sieve,
    settled_us,
    to_seq,
    unique_seq,
)
from cellsight.live.slicing import Slicing
from cellsight.live.sources.health import Health
from cellsight.live.sources.lines import read_rows
from cellsight.live.station import Station
from cellsight.storms.detector import Scorer, without_echoes
from cellsight.storms.xdr import EarlierPieces, read_xdr
from cellsight.tables import TableOptions

MAX_COLLECTORS = 32
"""Whose progress is committed with the offset, where a broker allows 4 KiB."""
MAX_WAITING_ROWS = 1 << 20
"""Once so many wait for the slowest sender, it is left behind."""

_RESENT = "procedures no newer than their collector had sent already"
_UNKEYED = "JSON records with no key, whose subscribers may be split between partitions"


class Resume(NamedTuple):
    """Where a replay starts, and how far each collector had come by then."""

    offset: int
    collectors: str = "{}"


@dataclass
class _Collector:
    through: int = BEGINNING
    has_ended: bool = False
    heard_at: float = 0


class Partition:
    def __init__(self, name: str, resume: Resume, station: Station, health: Health) -> None:
        self.name, self.resume, self.next_offset = name, resume, resume.offset
        self.reported: dict[str, Health] = {}
        """The collectors' own sources, as they last described them."""
        self.is_at_end = False
        self.was_late = False
        """Whether the last release began with rows that had missed their turn."""
        self.caught_up_at = time.monotonic()
        """When the worker last found that no message was waiting for it."""
        self._station, self._health, settings = station, health, station.settings
        self._options = TableOptions.of(settings)
        self._collectors = {
            name: _Collector(through, has_ended, time.monotonic())
            for name, (through, has_ended) in json.loads(resume.collectors).items()
        }
        self._read_json = partial(read_xdr, options=self._options, earlier=EarlierPieces())
        self._json_sieve = procedure_sieve(self._reject)
        self._json_latest_us: int | None = None
        self._json_heard_at = time.monotonic()
        self._watermark, self._sequencer = Watermark(settings), Sequencer()
        self.storing = Storing(station.store, name)
        self._model = station.models["storms"]
        self._scorer = Scorer(self._model)
        self._slicings: dict[str, tuple[Slicing, ExitStack]] = {}
        self._newest_seq = BEGINNING
        self._resumes: deque[tuple[int, Resume]] = deque()

    def take(self, delivery: Delivery) -> None:
        for message in delivery.collected:
            self._take_own(message)
        if delivery.json_values:
            self._take_json(delivery)
        if delivery.offsets:
            self.next_offset = delivery.offsets.stop
        self.is_at_end = delivery.is_at_end

    def release(self) -> tuple[pl.DataFrame, Flag]:
        """Score the rows that the watermark has passed."""
        promised = max((it.through for it in self._collectors.values()), default=BEGINNING)
        limit, state = self._limit()
        next_seq = self._sequencer.through + 1
        rows = self._sequencer.take(limit)
        self.was_late = not rows.is_empty() and rows["seq"][0] == next_seq
        if limit is None:
            # The judge will pass this point, so a row that comes from behind it must be late.
            self._sequencer.through = max(self._sequencer.through, promised)
        flag = Flag(self._sequencer.through, promised, state)
        if state == "ended":
            self.storing.save()  # the other workers may now exit, and would not take over
        if rows.is_empty():
            return rows, flag
        self._station.metrics.procedures += len(without_echoes(rows))
        if (model := self._station.models["storms"]) is not self._model:
            self._scorer.use(model)
            self._model = model
        return self._scorer.push(rows), flag

    def mark(self) -> None:
        """Note this offset as one that a replay may one day start from. Timelines must be saved."""
        if self.next_offset != (self._resumes[-1][1] if self._resumes else self.resume).offset:
            newest = sorted(self._collectors.items(), key=lambda it: it[1].through)[
                -MAX_COLLECTORS:
            ]
            progress = json.dumps({name: [it.through, it.has_ended] for name, it in newest})
            self._resumes.append((self._newest_seq, Resume(self.next_offset, progress)))

    def move_up(self, kept: int) -> bool:
        """The judge's checkpoint covers the rows up to `kept`. Gives whether `resume` moved."""
        before, kept = self.resume, min(kept, self.storing.through)
        while self._resumes and self._resumes[0][0] <= max(kept - MEMORY_NS, BEGINNING):
            self.resume = self._resumes.popleft()[1]
        return self.resume != before

    def close(self) -> None:
        for _, finishing in self._slicings.values():
            finishing.close()

    def _limit(self) -> tuple[int | None, State]:
        settings = self._station.settings
        limits = [
            it.through
            for it in self._collectors.values()
            if not it.has_ended and self._quiet_s(it.heard_at) < settings.idle_s
        ]
        lane = Lane(self._json_latest_us, self._quiet_s(self._json_heard_at))
        if self._watermark.is_resting(lane) or (settings.exit_at_end and lane.quiet_s > 1):
            self._admit_json(self._json_sieve.release(has_ended=settings.exit_at_end))
        elif lane.latest_us is not None or not self._collectors:
            limits.append(to_seq(self._watermark.promise(lane)))
        if len(self._sequencer) > MAX_WAITING_ROWS:
            limits = sorted(limits)[1:] or limits
        if limits:
            return min(limits), "flowing"
        if not self.is_at_end:
            return None, "flowing"
        is_over = settings.exit_at_end and all(it.has_ended for it in self._collectors.values())
        return None, "ended" if is_over else "resting"

    def _quiet_s(self, heard_at: float) -> float:
        """A backlog may hide anything, also one that grew while this worker waited for Redis."""
        return max(self.caught_up_at - heard_at, 0.0) if self.is_at_end else 0.0

    def _take_own(self, message: Message) -> None:
        try:
            envelope, rows = unpack(header_of(message), message.value())
        except UnreadableError as error:
            self._reject(f"offset {message.offset()}", str(error), message.value())
            return
        self._health.hear(0 if rows is None else len(rows), envelope.through // 1000)
        if envelope.holds == "radio":
            self._take_radio(envelope, rows)
            return
        for report in envelope.sources:
            self.reported[report.name] = report.to_health()
        if envelope.sources:
            return
        collector = self._collectors.setdefault(envelope.sender, _Collector())
        if rows is not None:
            fresh = rows[rows["seq"].to_numpy().searchsorted(collector.through, "right") :]
            self._health.losses[_RESENT] += len(rows) - len(fresh)
            if len(fresh):
                is_intact = len(fresh) == len(rows) and "is_echo" not in rows
                self._admit_own(fresh, envelope.sender, message.value() if is_intact else None)
        if envelope.through > collector.through or envelope.is_last:
            collector.has_ended = envelope.is_last
        collector.through, collector.heard_at = (
            max(collector.through, envelope.through),
            time.monotonic(),
        )

    def _admit_own(self, rows: pl.DataFrame, sender: str, parquet: bytes | None) -> None:
        """`parquet` holds just these rows."""
        if pseudonyms := self._options.pseudonyms:
            as_sent, rows = rows, pseudonyms.procedures(rows)
            parquet = parquet if rows.equals(as_sent) else None
        self.storing.add(without_echoes(rows), sender, parquet)
        self._station.metrics.late += self._sequencer.add(rows, rows["seq"].to_numpy())
        self._newest_seq = max(self._newest_seq, rows["seq"][-1])

    def _take_radio(self, envelope: Envelope, records: pl.DataFrame | None) -> None:
        source = envelope.sender
        if records is not None:
            if source not in self._slicings:
                stack = ExitStack()
                self._slicings[source] = stack.enter_context(self._station.slicing(source)), stack
            self._slicings[source][0].feed(records)
        if (envelope.is_first or envelope.is_last) and source in self._slicings:
            slicing, finishing = self._slicings.pop(source)
            with finishing:
                if envelope.is_last:
                    slicing.end()

    def _take_json(self, delivery: Delivery) -> None:
        def refuse(index: int, cause: str) -> None:
            self._reject(f"offset {delivery.json_offsets[index]}", cause, values[index])

        values = delivery.json_values
        # Whatever is not an object would be taken for the header of some other kind of table.
        lines = [(value or b"").strip().replace(b"\n", b" ") for value in values]
        for index in [index for index, line in enumerate(lines) if line[:1] != b"{"]:
            refuse(index, "is not a JSON object")
            lines[index] = b""
        if delivery.is_unkeyed:
            self._health.losses[_UNKEYED] += len(values)
        for rows in read_rows(lines, b"", self._read_json, refuse):
            self._admit_json(self._json_sieve.sift(rows))
        self._json_heard_at = time.monotonic()

    def _admit_json(self, sifted: list[pl.DataFrame]) -> None:
        for rows in sifted:
            latest = self._json_latest_us = max(
                self._json_latest_us or 0, int(settled_us(rows)[-1])
            )
            self.storing.add(rows.with_columns(seq=unique_seq(own_seq(rows))))
            self._station.metrics.late += self._sequencer.add(rows)
            self._newest_seq = max(self._newest_seq, to_seq(latest), self._sequencer.through)
            self._health.hear(len(rows), latest)

    def _reject(self, place: str, reason: str, content: bytes | None) -> None:
        self._health.losses["records that went to the dead letters"] += 1
        self._station.keep_dead_letter(self.name, place, reason, content or b"")
