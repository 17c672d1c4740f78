"""The block-list in Redis: a key for each ban, which ends by itself even if `watch` has died."""

import logging
import time
from collections.abc import Callable
from threading import Event
from typing import Any

import redis
from pydantic import SecretStr

from cellsight.live.cluster.redis_server import RedisServer
from cellsight.live.outlets.errands import Errand
from cellsight.settings import Settings
from cellsight.store.bans import Bans
from cellsight.store.decisions import Decision

_REWRITE_S = 5
"""An unchanged list is written this often all the same, for a Redis that has lost it."""

_log = logging.getLogger(__name__)


class RedisList(Errand):
    def __init__(
        self,
        bans: Bans,
        url: SecretStr,
        prefix: str,
        settings: Settings,
        is_leading: Callable[[], bool],
    ) -> None:
        super().__init__("the block-list in Redis", is_leading)
        self._bans, self._prefix = bans, prefix
        self._redis = RedisServer(url, settings.cluster.redis_options, Event()).client
        self._tried: list[Decision] | None = None
        self._due_at = 0.0

    def take_turn(self) -> bool:
        if not self.is_leading():
            return False
        blocked = self._bans.blocked()
        if blocked != self._tried or time.monotonic() >= self._due_at:
            self._tried, self._due_at = blocked, time.monotonic() + _REWRITE_S
            try:
                self._write(blocked)
                self.waiting = 0
            except redis.RedisError as error:
                self._redis.connection_pool.disconnect()  # it may have become a replica
                if not self.waiting:
                    _log.warning("%s cannot be written, and will be: %s", self.label, error)
                self.failures, self.waiting = self.failures + 1, 1
        return False

    def close(self) -> None:
        self._redis.close()

    def _write(self, blocked: list[Decision]) -> None:
        index = f"{self._prefix}:bans"
        commands: Any = self._redis.pipeline(transaction=True)
        commands.delete(index, *(self._key(it.decode()) for it in self._redis.smembers(index)))
        for ban in blocked:
            commands.set(self._key(ban.subject), ban.reason, pxat=ban.ends_at // 1000)
        if blocked:
            commands.sadd(index, *(ban.subject for ban in blocked))
            commands.pexpireat(index, max(ban.ends_at for ban in blocked) // 1000)
        commands.execute()

    def _key(self, subscriber: str) -> str:
        return f"{self._prefix}:ban:{subscriber}"
