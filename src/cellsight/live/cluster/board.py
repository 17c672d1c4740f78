"""Redis: the view that the workers share. All of it can be made again from Kafka.

For each partition it holds a flag, "processed up to", and the scored rows that the judge's last
checkpoint does not yet cover. Every write is idempotent, since one that times out is repeated.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from threading import Event
from typing import Any, Literal, NamedTuple, Self

import polars as pl

from cellsight.errors import InputError
from cellsight.live.cluster.redis_server import RedisServer
from cellsight.live.ordering import BEGINNING
from cellsight.settings import Cluster
from cellsight.tables.writing import to_json_lines

_ENTRIES_AT_ONCE, _ROWS_AT_ONCE = 16, 1 << 15
"""A read of a partition ends at either: an entry may hold one row, or a hundred thousand."""

# Numbers are compared as text of one width: Lua's own have only 53 bits.
_POST = """
local flags, rows, cursors = unpack(KEYS)
local partition, since, through, rest, last, content = unpack(ARGV)
local known = string.sub(redis.call('HGET', flags, partition) or '', 1, 20)
local cursor = redis.call('HGET', cursors, partition)
local kept = cursor and string.rep('0', 20 - #cursor) .. cursor or ''
if known < since and kept < since then return 0 end
if content ~= '' and known < last then redis.call('XADD', rows, last .. '-1', 'rows', content) end
redis.call('HSET', flags, partition, (known > through and known or through) .. rest)
return 1
"""

State = Literal["flowing", "resting", "ended"]
Cursors = dict[int, int]
"""For each partition, a `seq`."""


class Flag(NamedTuple):
    through: int = BEGINNING
    """The partition's rows up to this `seq` have been posted."""
    promised: int = BEGINNING
    """The furthest that a collector has said it has come."""
    state: State = "flowing"

    @classmethod
    def parse(cls, text: Any) -> Self:
        through, promised, state = text.decode().split()
        return cls(int(through), int(promised), state)


class Posted(NamedTuple):
    flag: Flag
    rows: list[pl.DataFrame]
    is_all: bool
    """Whether `rows` go as far as the flag."""


class Board:
    def __init__(self, cluster: Cluster, prefix: str, stop: Event) -> None:
        self._prefix = prefix
        self._server = RedisServer(cluster.redis, cluster.redis_options, stop)
        if self._server.evicts_any_key():
            # Rows could go while their flag stayed, and nothing would notice.
            raise InputError("Redis", "may evict any key: set its maxmemory-policy to noeviction")
        self._post = self._server.client.register_script(_POST)
        self._at_once = defaultdict[int, int](lambda: _ENTRIES_AT_ONCE)

    def post(self, partition: int, since: int | None, flag: Flag, scored: pl.DataFrame) -> bool:
        """Add what follows `since`. False if what came before is neither here nor kept."""
        content, last = b"", BEGINNING
        if len(scored):
            # A clone, since Polars locks a frame that it writes and then waits for the GIL. A judge
            # that held the GIL to look at the same frame would wait for ever.
            content = scored.clone().write_ipc_stream(None, compression="lz4").getvalue()
            last = scored["seq"][-1]
        arguments: list[int | str | bytes] = [
            partition,
            "" if since is None else f"{since:020}",
            f"{flag.through:020}",
            f" {flag.promised} {flag.state}",
            f"{last:020}",
            content,
        ]
        keys = [self._key("flags"), self._key(f"rows:{partition}"), self._key("kept")]
        return bool(self._server.insist(lambda: self._post(keys, arguments)))

    def read(self, after: Cursors) -> tuple[dict[int, Posted], Cursors]:
        """What some partitions have posted after a `seq`, and `kept`, at one instant."""

        def ask(commands: Any) -> None:
            commands.hgetall(self._key("flags")).hgetall(self._key("kept"))
            for partition, seq in after.items():
                stream = self._key(f"rows:{partition}")
                commands.xrange(stream, f"{seq}-2", "+", self._at_once[partition])

        flags, kept, *streams = self._atomically(ask)
        posted = {}
        for partition, entries in zip(after, streams, strict=True):
            flag = Flag.parse(text) if (text := flags.get(b"%d" % partition)) else Flag()
            rows, asked = [], self._at_once.pop(partition)
            for _, fields in entries:
                rows.append(pl.read_ipc_stream(fields[b"rows"]))
                if sum(map(len, rows)) >= _ROWS_AT_ONCE:
                    self._at_once[partition] = len(rows)
                    break
            posted[partition] = Posted(flag, rows, is_all=len(rows) == len(entries) < asked)
        return posted, _to_cursors(kept)

    def kept(self) -> Cursors:
        """How far a checkpoint covers each partition. Redis has only the rows after that."""
        return self.read({})[1]

    def keep(self, before: Cursors, cursors: Cursors, finished_at: int | None) -> bool:
        """Move `kept`, unless it is no longer `before`: then a rival has, or Redis has lost it."""

        def tell(commands: Any) -> bool:
            known = _to_cursors(commands.hgetall(self._key("kept")))
            if known not in (before, cursors):
                return False
            commands.multi()
            commands.hset(self._key("kept"), mapping=cursors)
            commands.set(self._key("finished"), "" if finished_at is None else finished_at)
            for partition, seq in cursors.items():
                rows = self._key(f"rows:{partition}")
                commands.xtrim(rows, minid=f"{seq}-2", approximate=False)
                if seq < known.get(partition, BEGINNING):
                    # Rows that are needed again are gone. With no flag, their owner replays them.
                    commands.delete(rows).hdel(self._key("flags"), partition)
            return True

        transact = partial(self._server.client.transaction, value_from_callable=True)
        return bool(self._server.insist(lambda: transact(tell, self._key("kept"))))

    def is_finished(self) -> bool:
        """Whether every partition has ended, and the judge has closed its incidents since."""
        flags, finished_at = self._atomically(
            lambda commands: commands.hvals(self._key("flags")).get(self._key("finished"))
        )
        flags = list(map(Flag.parse, flags))
        has_ended = bool(finished_at) and {flag.state for flag in flags} == {"ended"}
        return has_ended and int(finished_at) >= max(flag.through for flag in flags)

    def show(self, still_open: pl.DataFrame) -> None:
        """Replace the hash of open incidents: JSON by id."""

        def tell(commands: Any) -> None:
            commands.delete(self._key("open"))
            if len(still_open):
                lines = to_json_lines(still_open).splitlines()
                commands.hset(
                    self._key("open"), mapping=dict(zip(still_open["id"], lines, strict=True))
                )

        self._atomically(tell)

    def _key(self, name: str) -> str:
        return f"{self._prefix}:{name}"

    def _atomically(self, fill: Callable[[Any], object]) -> list[Any]:
        def run() -> list[Any]:
            fill(commands := self._server.client.pipeline(transaction=True))
            return list(commands.execute())

        return self._server.insist(run)


def _to_cursors(fields: Mapping[bytes, bytes]) -> Cursors:
    return {int(partition): int(seq) for partition, seq in fields.items()}
