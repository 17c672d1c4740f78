"""All of one `watch`'s errands, started and ended together."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import inf

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import SecretStr

from cellsight.errors import InputError, needing_extra
from cellsight.learning import Model
from cellsight.live.outlets.couriers import Courier
from cellsight.live.outlets.errands import Errand
from cellsight.live.outlets.hook import Hook
from cellsight.live.outlets.response import Responder
from cellsight.outputs.receivers import receivers_of
from cellsight.settings import Settings
from cellsight.store import Store
from cellsight.store.bans import BANNED, DRY_RUN, Bans

GRACE_S = 5.0
"""At the end, for what still waits. It is within the 10 s that Docker gives a process to stop."""

_log = logging.getLogger(__name__)


class Outlets(Collector):
    """In a cluster, only the worker that leads sends and responds. The others keep up with it."""

    def __init__(self, store: Store, settings: Settings, model: Model) -> None:
        if settings.response.enabled and model.method == "paper":
            cause = "cannot be used with the paper's method, which accuses innocent crowds"
            raise InputError("setting response.enabled", cause)
        self.bans = Bans(store, settings)
        self._settings, response = settings, settings.response
        self._leads_until = -inf
        is_shared = any(source.startswith("kafka:") for source in settings.sources)
        self._responder = Responder(store, self.bans, response, self._leads, is_shared=is_shared)
        self._hook = (
            Hook(store.decisions, self.bans, response, self._leads) if response.command else None
        )
        self._outward: list[Errand] = [
            Courier(receiver, store, self._leads, is_shared=is_shared)
            for receiver in receivers_of(settings)
        ]
        self._outward += [self._hook] if self._hook else []
        if response.redis and not is_shared:
            self.copy_bans_to(response.redis, "cellsight")

    @property
    def _errands(self) -> list[Errand]:
        return [self._responder, *self._outward]

    def copy_bans_to(self, redis: SecretStr, prefix: str) -> None:
        with needing_extra("cluster"):
            from cellsight.live.outlets.redis_list import RedisList
        self._outward.append(RedisList(self.bans, redis, prefix, self._settings, self._leads))

    def lead(self, seconds: float = inf) -> None:
        """A worker that is cut off must stop by itself, so it leads for a while at a time."""
        self._leads_until = time.monotonic() + seconds
        self.stir()

    def stand_down(self) -> None:
        """On return, nothing is being sent, and each errand has noted how far it came."""
        self._leads_until = -inf
        for errand in self._errands:
            errand.await_turn()

    def stir(self) -> None:
        """There are new alerts."""
        for errand in self._errands:
            if errand.error:
                raise errand.error
            errand.stir()

    @contextmanager
    def running(self) -> Iterator[None]:
        response = self._settings.response
        if (response.command or response.file or response.redis) and not response.enabled:
            _log.info("The response is a dry run: response.enabled switches it on.")
        for errand in self._errands:
            errand.start()
        try:
            yield
            self._wind_up()
        finally:
            self._leads_until = -inf
            if self._hook:
                self._hook.kill()
            for errand in self._errands:
                errand.join(lambda: -inf)

    def collect(self) -> Iterator[Metric]:
        bans = GaugeMetricFamily("cellsight_bans", "On the block-list.", labels=["state"])
        for state in BANNED, DRY_RUN:
            bans.add_metric([state], sum(it.value == state for it in self._responder.listed))
        waiting = GaugeMetricFamily("cellsight_outlet_waiting", "Not yet done.", labels=["outlet"])
        failures = CounterMetricFamily("cellsight_outlet_failures", "Tries.", labels=["outlet"])
        for errand in self._outward:
            waiting.add_metric([errand.label], errand.waiting)
            failures.add_metric([errand.label], errand.failures)
        yield from (bans, waiting, failures)

    def _leads(self) -> bool:
        return time.monotonic() < self._leads_until

    def _wind_up(self) -> None:
        """A recording's alerts are sent for as long as they are taken. A stop waits less."""
        if was_leading := self._leads():
            self.lead()
        ending_at = time.monotonic()

        def give_up_at(errand: Errand) -> float:
            return (errand.progressed_at if self._settings.exit_at_end else ending_at) + GRACE_S

        # The responder goes first, as it makes work for the hook.
        for group in [self._responder], self._outward:
            for errand in group:
                errand.wind_up()
            for errand in group:
                errand.join(partial(give_up_at, errand))
        self.stir()
        for errand in self._outward:
            if was_leading and errand.waiting:
                _log.warning("%s: %s are left for the next run", errand.label, errand.waiting)
